from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("jetbox", "0001_version_5"),)
    operations = (
        migrations.RunSQL("select outbox.create_queue('store')"),
        migrations.CreateModel(
            "Grant",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("order", models.TextField()),
            ],
        ),
    )
