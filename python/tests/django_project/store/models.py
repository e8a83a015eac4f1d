from django.db import models


class Grant(models.Model):
    order = models.TextField()
