import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest
from adapters import RUST, WORKERS
from case import Case
from servers import running_servers


def pytest_configure(config: pytest.Config) -> None:
    # The processes of pytest-xdist start later, and find the servers in the variables that they inherit.
    if hasattr(config, "workerinput"):
        return
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(running_servers())
    with psycopg.connect(os.environ["DATABASE_URL"]) as database:
        database.execute("""
            create table effect (id bigserial primary key, aggregate integer, number integer, nonce bigint,
                lock_timeout text default current_setting('lock_timeout'));
            create sequence aggregates;
            grant all on effect, effect_id_seq to public""")


@pytest.fixture(params=WORKERS)
def case(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Case]:
    with contextlib.closing(Case((WORKERS | RUST)[request.param], tmp_path)) as case:
        yield case
