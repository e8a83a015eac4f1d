"""A Django app. With "jetbox.django" in `INSTALLED_APPS`, `migrate` creates the outbox and the inbox, and
`manage.py jetbox_consume` runs consumers."""
