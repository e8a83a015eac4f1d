"""The command that starts the worker of each adapter."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PYTHON = ["psycopg", "psycopg-async", "asyncpg", "sqlalchemy", "sqlalchemy-async", "django", "django-pool"]
# The worker also takes postgres3 and drizzle-postgres, which share their code with these and run in typescript/test.
TYPESCRIPT = ["pg", "postgres", "kysely", "drizzle", "prisma"]

WORKERS = {f"python-{name}": [sys.executable, str(ROOT / "python/tests/worker.py"), name] for name in PYTHON}
WORKERS |= {f"typescript-{name}": ["node", str(ROOT / "typescript/build/test/worker.js"), name] for name in TYPESCRIPT}
# For what a library does in the same way with every adapter.
ONE_OF_EACH = ["python-psycopg", "typescript-pg"]
# It only reads Protobuf.
RUST = {"rust": [str(ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/examples/protobuf")]}
