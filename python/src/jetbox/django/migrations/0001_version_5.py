from django.db import migrations

from jetbox.django.schemas import migrate_to


class Migration(migrations.Migration):
    # Each version of each schema has a transaction of its own.
    atomic = False
    operations = (migrate_to(5),)
