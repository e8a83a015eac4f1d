"""The Django app, through the commands of a small project."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import psycopg
import pytest
from servers import PATIENCE, wait_for
from shop import OrderPaid

import jetbox

HERE = Path(__file__).parent
DJANGO = [sys.executable, "-m", "django"]


@pytest.fixture
def project(url: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(HERE / "django_project")
    monkeypatch.setenv("PYTHONPATH", str(HERE), prepend=os.pathsep)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "settings")
    monkeypatch.setenv("STORE_URL", url)
    monkeypatch.delenv("DATABASE_URL")


@pytest.mark.usefixtures("project")
def test_the_helpers_work_in_the_test_database() -> None:
    run = subprocess.run([*DJANGO, "test", "--noinput", "store"], capture_output=True, text=True, check=False)
    assert (run.returncode, "Ran 4 tests" in run.stderr) == (0, True), run.stderr


@pytest.mark.usefixtures("project")
def test_the_migrations_lead_to_the_schemas_that_the_programs_need(
    admin: psycopg.Connection[Any], url: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    admin.execute("create database store")
    store = f"{url.rpartition('/')[0]}/store"
    monkeypatch.setenv("STORE_URL", store)
    subprocess.run([*DJANGO, "migrate"], check=True)
    for flags in [[], ["--inbox"]]:
        output = subprocess.check_output(["jetbox", "migrate", *flags], env=os.environ | {"DATABASE_URL": store})
        assert b"is up to date" in output


@pytest.mark.usefixtures("project")
def test_the_command_runs_a_consumer_on_a_database_that_had_the_schemas(admin: psycopg.Connection[Any]) -> None:
    subprocess.run([*DJANGO, "migrate"], check=True)
    with admin.transaction():
        jetbox.enqueue(admin, "store", "ord-1", OrderPaid(500))
    with subprocess.Popen([*DJANGO, "jetbox_consume", "store.consumers.points"]) as worker:
        try:
            wait_for("the grant", lambda: admin.execute("table store_grant").fetchall() or worker.poll() is not None)
        finally:
            worker.terminate()
        assert worker.wait(PATIENCE) == 0
    assert admin.execute("table store_grant").fetchall() == [(1, "ord-1")]

    wrong = subprocess.run([*DJANGO, "jetbox_consume", "store.consumers.grant"], capture_output=True, check=False)
    assert (wrong.returncode, wrong.stderr) == (1, b"CommandError: store.consumers.grant is not a jetbox.Consumer\n")
