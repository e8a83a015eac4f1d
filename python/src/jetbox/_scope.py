"""Which handler the running code belongs to. Tasks that a handler starts inherit this, as they do any context."""

import contextlib
import dataclasses
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ._errors import TransactionError
from ._message import Message

if TYPE_CHECKING:
    from ._adapters.base import Transaction


@dataclasses.dataclass(frozen=True)
class Scope:
    # None in a batch, which has no single cause.
    cause: Message[Any] | None = None
    # None in a handler of outside calls.
    transaction: "Transaction | None" = None


current = ContextVar("jetbox_scope", default=Scope())  # noqa: B039 (it is frozen)


def open_transaction() -> "Transaction | None":
    """The transaction that the running code is meant to write in, if it belongs to a handler."""
    transaction = current.get().transaction
    return transaction if transaction and not transaction.is_closed else None


def refuse_outside_write() -> None:
    """Call it for a write on a connection other than the handler's."""
    if open_transaction():
        raise TransactionError(
            "this write is outside the handler's transaction, so it could happen twice; use the handler's first "
            "argument, or put the write in `with jetbox.outside_transaction():` if that is what you want"
        )


@contextlib.contextmanager
def outside_transaction() -> Iterator[None]:
    """Lets a handler write on other connections. Those writes stay if it fails, and are repeated when it is retried."""
    token = current.set(Scope(current.get().cause))
    try:
        yield
    finally:
        current.reset(token)
