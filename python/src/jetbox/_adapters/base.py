"""What an adapter provides.

Its methods are coroutines for blocking drivers too. Those never suspend, and `run_blocking` runs them without an event
loop. So the logic above the adapters is written once for both kinds.
"""

import contextlib
import enum
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from .._errors import TransactionError

T = TypeVar("T")

CLAIM = "select inbox.claim_deliveries(%s::text::text[])"
# The claim opens this cursor. Until it is closed, the database refuses to commit the transaction.
CONFIRM = "close jetbox_claimed"
SHORTEN_LOCK_WAITS = "select set_config('lock_timeout', '10ms', true)"


class Connection(ABC):
    """A connection or session of the application's."""

    is_async: bool

    @abstractmethod
    async def driver(self) -> Any:
        """The driver's own connection, beneath any ORM."""

    @abstractmethod
    async def is_autocommit(self) -> bool:
        """Whether a statement that ran now would commit by itself."""

    @abstractmethod
    async def value(self, sql: str, *parameters: str | None) -> Any:
        """Runs a statement for one value, or for no row. Each parameter has one `%s`, and `sql` has no other `%`."""


class Status(enum.IntEnum):
    """A connection's state, numbered as in libpq."""

    IDLE = 0
    BUSY = 1
    IN_TRANSACTION = 2
    ABORTED = 3
    LOST = 4


def status(driver: Any) -> int:
    """The `Status` of a connection of psycopg, psycopg2 or asyncpg, without asking the server."""
    if hasattr(driver, "pgconn"):
        return int(driver.pgconn.transaction_status)
    if hasattr(driver, "get_transaction_status"):
        return Status.LOST if driver.closed else int(driver.get_transaction_status())
    try:
        return (
            Status.LOST if driver.is_closed() else Status.IN_TRANSACTION if driver.is_in_transaction() else Status.IDLE
        )
    except Exception:
        # The pool of asyncpg takes a lost connection back at once, and its proxy then refuses every call.
        return Status.LOST


def _cut(driver: Any) -> None:
    # Each driver has its own error for a connection that is gone already.
    with contextlib.suppress(Exception):
        if hasattr(driver, "terminate"):
            driver.terminate()
        else:
            # Another thread may be inside libpq, so the connection cannot be closed under it.
            with socket.fromfd(driver.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)


class Transaction(ABC):
    """The transaction that claims some messages and runs their handler.

    Once the handler has ended it, a further statement would begin a new transaction, which nothing stops from
    committing. So each adapter calls `guard` before each of the handler's statements.
    """

    connection: Connection
    # What the handler gets.
    handle: Any
    # The driver's own connection, from the moment that the pool has given it.
    driver: Any = None

    def __init__(self) -> None:
        self.is_cancelled = False
        self.is_closed = False
        self._is_guarded = False
        self._is_reclaimed = False
        self._is_given_back = False
        # Keeps `close` apart from `cancel` and `abandon`, which run on other threads.
        self._closing = threading.Lock()

    @abstractmethod
    async def begin(self) -> None:
        """Takes a connection from the pool."""

    async def claim(self, tokens: str) -> bool:
        """Runs `CLAIM`, for tokens in the text form of an array."""
        return bool(await self.connection.value(CLAIM, tokens))

    async def flush(self) -> None:  # noqa: B027 (only an ORM holds writes back)
        """Sends what the handler has left pending."""

    @abstractmethod
    async def commit(self) -> None:
        """Runs `CONFIRM`, and commits."""

    @abstractmethod
    async def _roll_back(self) -> None:
        """Rolls back what has not committed."""

    @abstractmethod
    async def _give_back(self) -> None:
        """Returns the connection to the pool."""

    def _reclaim(self) -> None:  # noqa: B027 (a task can be cancelled, so async drivers need none)
        """From another thread: frees the connection's place in the pool, though the handler still runs."""

    def start_guarding(self) -> None:
        self._is_guarded = True

    def guard(self) -> None:
        if self.is_cancelled:
            raise TransactionError("the handler's time is up, so its transaction is rolled back")
        if self.is_closed:
            raise TransactionError(
                "a handler has used its transaction after that had ended; await every task that uses it, as "
                "asyncio.TaskGroup does"
            )
        if self._is_guarded and status(self.driver) == Status.IDLE:
            raise TransactionError(
                "the handler has ended its transaction, so all of it is rolled back; do not commit or roll back, "
                "and use a savepoint around a statement that may fail"
            )

    async def close(self) -> None:
        with self._closing:
            self.is_closed = True
        if self.driver is None:
            return
        try:
            await self._roll_back()
        finally:
            with self._closing:
                self._is_given_back = True
            await self._give_back()

    def cancel(self) -> None:
        """Cuts the connection. Nothing else ends a statement whose server has gone silent, and frees its place."""
        with self._closing:
            self.is_cancelled = True
            if self.driver is not None and not self._is_given_back:
                _cut(self.driver)

    def abandon(self) -> None:
        """For a cancelled handler whose thread goes on. It may block."""
        with self._closing:
            if self.driver is not None and not self.is_closed:
                self._reclaim()
                self._is_reclaimed = True


class Database(ABC):
    """The pool that a consumer takes its transactions from."""

    is_async: bool
    # The most connections that it lends at once, if there is a limit.
    size: int | None = None

    @abstractmethod
    def transaction(self) -> Transaction: ...

    def is_closed(self) -> bool:
        return False

    def url(self) -> str | None:
        """Its address and login, for the engine, if the driver tells them."""
        return None

    def tidy_thread(self, *, is_ending: bool) -> None:  # noqa: B027 (only Django ties connections to threads)
        """Called in a worker thread after each turn, and before the thread ends."""


def url_of(parameters: Mapping[str, Any]) -> str:
    """A URL from libpq's connection parameters."""
    given = {name: str(value) for name, value in parameters.items() if value not in (None, "")}
    user, password, name = (quote(given.get(key, ""), safe="") for key in ("user", "password", "dbname"))
    hosts, ports = given.get("host", "").split(","), given.get("port", "5432").split(",")
    servers = [
        f"[{host}]:{port}" if ":" in host else f"{quote(host, safe='') or 'localhost'}:{port}"
        for host, port in zip(hosts, ports * len(hosts), strict=False)
    ]
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    # The engine refuses a parameter that it cannot honour, so one about security is never dropped here.
    options = {key: value for key, value in given.items() if key.startswith(("ssl", "channel_binding", "passfile"))}
    return f"postgres://{login}{','.join(servers)}/{name}?{urlencode(options, quote_via=quote)}".removesuffix("?")


def sqlstate(error: BaseException | None) -> str | None:
    """PostgreSQL's code for an error, through the wrappers of any driver or ORM."""
    while error is not None:
        if code := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
            return str(code)
        error = error.__cause__
    return None


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    coroutine.close()
    raise RuntimeError("a blocking call has tried to suspend")
