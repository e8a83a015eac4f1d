"""What the library raises, and what a handler raises to choose its message's fate."""

from ._durations import Duration, seconds


class Error(Exception):
    """Jetbox cannot do what was asked. The text names the cause."""


class InvalidEvent(Error, ValueError):
    """An event's values do not fit the types of its class."""


class TransactionError(Error):
    """A write needs a transaction that is not open, or would escape from the transaction of a handler."""


class Reject(Exception):
    """Raise it in a handler when the message can never succeed. It becomes a dead letter at once."""


class RetryAfter(Exception):
    """Raise it in a handler to try again after a delay of your own, as an API's `Retry-After` asks."""

    def __init__(self, delay: Duration, reason: str = "the handler asked to wait") -> None:
        super().__init__(reason)
        self.seconds = seconds("delay", delay)
