from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.utils.module_loading import import_string

import jetbox


class Command(BaseCommand):
    help = "Runs Jetbox consumers until SIGTERM or Ctrl-C."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("consumers", nargs="+", metavar="CONSUMER", help="such as shop.consumers.points")

    def handle(self, *_: Any, **options: Any) -> None:
        try:
            jetbox.run(*map(_load, options["consumers"]))
        except jetbox.Error as error:
            raise CommandError(error) from error


def _load(path: str) -> jetbox.Consumer:
    try:
        consumer = import_string(path)
    except ImportError as error:
        raise CommandError(f"cannot import {path}: {error}") from error
    if not isinstance(consumer, jetbox.Consumer):
        raise CommandError(f"{path} is not a jetbox.Consumer")
    return consumer
