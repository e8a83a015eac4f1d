"""A transactional outbox for PostgreSQL and NATS JetStream.

`enqueue` saves an event in your transaction. A `Consumer` runs a handler for each event, in a transaction whose writes
happen once and in order. It starts `jetbox-push` as a child process, its *engine*, which does all the scheduling.

`jetbox.testing` has helpers for tests, and `jetbox.django` is a Django app.
"""

from ._consumer import Consumer, run
from ._errors import Error, InvalidEvent, Reject, RetryAfter, TransactionError
from ._events import AnyEvent, event, producer_contract
from ._message import Message
from ._producer import SlowDown, cancel, enqueue, pressure
from ._scope import outside_transaction

__all__ = [
    "AnyEvent",
    "Consumer",
    "Error",
    "InvalidEvent",
    "Message",
    "Reject",
    "RetryAfter",
    "SlowDown",
    "TransactionError",
    "cancel",
    "enqueue",
    "event",
    "outside_transaction",
    "pressure",
    "producer_contract",
    "run",
]
