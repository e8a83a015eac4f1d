"""Applies Jetbox's SQL migrations from a Django migration."""

from importlib import resources
from typing import Any

from django.db import migrations, transaction


def migrate_to(version: int) -> migrations.RunPython:
    """Brings both schemas to this version. It skips what `jetbox migrate` has applied, and takes the same lock."""

    def apply(_apps: object, editor: Any) -> None:
        connection = editor.connection
        if connection.vendor != "postgresql":
            return
        for schema in ("outbox", "inbox"):
            for file in sorted((resources.files("jetbox") / "_sql" / schema).iterdir(), key=lambda file: file.name):
                if not file.name.endswith(".sql") or (number := int(file.name[:4])) > version:
                    continue
                with transaction.atomic(connection.alias), connection.cursor() as cursor:
                    cursor.execute("select pg_advisory_xact_lock(x'4a42584d'::integer, hashtext(%s))", [schema])
                    if _installed(cursor, schema) < number:
                        cursor.execute(file.read_text(encoding="utf-8"))

    # Going back keeps the schemas, because they may hold messages.
    return migrations.RunPython(apply, migrations.RunPython.noop, atomic=False)


def _installed(cursor: Any, schema: str) -> int:
    cursor.execute("select to_regclass(%s)", [f"{schema}.schema_version"])
    if cursor.fetchone()[0] is None:
        return 0
    cursor.execute(f"select version from {schema}.schema_version")  # noqa: S608 (one of two fixed names)
    if row := cursor.fetchone():
        return int(row[0])
    raise RuntimeError(
        f"the {schema} schema is a copy without its rows; run `jetbox migrate`, with and without --inbox"
    )
