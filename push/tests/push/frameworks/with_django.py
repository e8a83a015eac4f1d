"""A Django application that makes the mistake which its path names."""

import json
import os
import time
from urllib.parse import urlsplit

from django.conf import settings
from django.core.servers.basehttp import run
from django.core.wsgi import get_wsgi_application
from django.db import DatabaseError, connection, transaction
from django.http import HttpRequest, HttpResponse
from django.urls import path

url = urlsplit(os.environ["DATABASE_URL"])
login = {"NAME": url.path[1:], "USER": url.username, "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **login}},
)
shared: dict[str, str] = {}


def claim(token: str, message_id: str) -> bool:
    with connection.cursor() as cursor:
        cursor.execute("select inbox.claim_delivery(%s, %s)", [token, message_id])
        return bool(cursor.fetchone()[0])


def write(mistake: str, number: object) -> None:
    with connection.cursor() as cursor:
        cursor.execute("insert into effect (aggregate, number) values (%s, %s)", [mistake, number])


def handle(mistake: str, token: str, message_id: str, number: int) -> int:
    if mistake == "swapped":
        shared["token"] = token
        time.sleep(0.3)
        token = shared["token"]
    if mistake == "autocommit":
        if claim(token, message_id):
            write(mistake, "not a number")
    elif mistake == "error-commits":
        with transaction.atomic():
            claim(token, message_id)
            return 503
    elif mistake == "halfway":
        with transaction.atomic():
            claim(token, message_id)
        write(mistake, "not a number")
    elif mistake == "forgotten":
        write(mistake, number)
    elif mistake == "rolled-back":
        with transaction.atomic():
            claim(token, message_id)
            transaction.set_rollback(True)
        write(mistake, number)
    else:
        with transaction.atomic():
            if claim(token, message_id):
                write(mistake, number)
    return 200


def view(request: HttpRequest, mistake: str) -> HttpResponse:
    event = json.loads(request.body)
    try:
        status = handle(mistake, request.headers["Jetbox-Delivery"], event["messageId"], event["payload"])
    except DatabaseError as error:
        return HttpResponse(str(error), status=500)
    return HttpResponse(status=status)


urlpatterns = [path("<mistake>", view)]
run("127.0.0.1", int(os.environ["PORT"]), get_wsgi_application(), threading=True)
