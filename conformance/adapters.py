"""The command that starts the worker of each adapter."""

import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PYTHON = ["psycopg", "psycopg-async", "asyncpg", "sqlalchemy", "sqlalchemy-async", "django", "django-pool"]

WORKERS = {f"python-{name}": [sys.executable, str(ROOT / "python/tests/worker.py"), name] for name in PYTHON}
