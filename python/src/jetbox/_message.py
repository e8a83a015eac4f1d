"""What a handler gets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeVar

from . import _content

Event_co = TypeVar("Event_co", covariant=True)


@dataclass(frozen=True)
class Message(Generic[Event_co]):
    """An event, the facts around it, and which try this is. `jetbox.testing.message` makes one for a test."""

    event: Event_co
    aggregate_id: str
    """Which thing the event is about."""
    message_id: str
    """Unique within its queue, and the same in every copy."""
    attempt: int
    """1 for the first try."""
    idempotency_key: str = field(repr=False)
    """The same in every attempt and copy, and different for each event and consumer. Pass it to outside services."""
    traceparent: str | None = field(repr=False)
    envelope: Mapping[str, Any] = field(repr=False)
    """The message as it is on the stream, before any upgrade."""

    @property
    def event_type(self) -> str:
        return str(self.envelope["eventType"])

    @property
    def event_version(self) -> int:
        return int(self.envelope["eventVersion"])

    @property
    def aggregate_type(self) -> str:
        return str(self.envelope["aggregateType"])

    @property
    def subject(self) -> str | None:
        """Only a message of a stream that Jetbox does not feed has one."""
        subject = self.envelope.get("subject")
        return subject if isinstance(subject, str) else None

    @property
    def payload_bytes(self) -> bytes:
        """A binary payload, byte for byte. One that was enqueued as JSON is written anew."""
        return _content.bytes_of(self.envelope)

    @property
    def content_type(self) -> str:
        """That of `payload_bytes`."""
        return _content.type_of(self.envelope)

    @property
    def occurred_at(self) -> datetime:
        return datetime.fromisoformat(self.envelope["occurredAt"].upper())

    @property
    def correlation_id(self) -> str | None:
        """Shared by all messages that stem from one request."""
        return self.envelope.get("correlationId") or None

    @property
    def causation_id(self) -> str | None:
        """The message or command that led to this one."""
        return self.envelope.get("causationId") or None

    @property
    def headers(self) -> dict[str, str]:
        # Another publisher may use the field for something else.
        fields = self.envelope.get("headers")
        return (
            {name: text for name, text in fields.items() if isinstance(text, str)} if isinstance(fields, dict) else {}
        )

    def header(self, name: str) -> str | None:
        """The value of a header, whose name may be in any letter case."""
        return next((value for other, value in self.headers.items() if other.lower() == name.lower()), None)
