from django.apps import AppConfig


class JetboxConfig(AppConfig):
    name = "jetbox.django"
    label = "jetbox"
