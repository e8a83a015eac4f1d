import os

from drivers import django_database

INSTALLED_APPS = ["jetbox.django", "store"]
DATABASES = {"default": django_database(os.environ["STORE_URL"])}
DATABASES["other"] = DATABASES["default"] | {"TEST": {"MIRROR": "default"}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
