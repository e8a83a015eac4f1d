"""Classes as event types, and the contracts that are made of them."""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from . import _content
from ._content import Envelope
from ._errors import InvalidEvent, Reject
from ._payloads import codec_of

Class = TypeVar("Class", bound=type)

_MARK = "__jetbox_event__"
_TYPE = re.compile(r"(([\w-]+|\*)\.)*([\w-]+|[*>])", re.ASCII)


@dataclass(frozen=True)
class AnyEvent:
    """Stands for every event type that has no handler of its own."""

    payload: Any
    """As `json.loads` gives it, or `bytes` if it is not JSON."""


def event(
    *,
    aggregate: str,
    type: str | None = None,
    version: int = 1,
    content_type: str | None = None,
    encode: Callable[[Any], bytes] | None = None,
    decode: Callable[[bytes], Any] | None = None,
) -> Callable[[Class], Class]:
    """Declares a class to be an event's payload. A dataclass or a Pydantic model travels as JSON.

    `aggregate` is the kind of thing that the event is about; order is kept for each such thing. `type` is the name on
    the wire, by default the class's. Raise `version` for a change that an old consumer could not read.
    For a consumer of a stream, `type` is a subject, and may have the wildcards `*` and `>`.

    With a `content_type`, any class travels as the bytes that `encode` gives and `decode` reads. A subclass of `bytes`
    needs neither function. A message that `decode` cannot read, or that has another content type, is a dead letter.
    """

    def declare(cls: Class) -> Class:
        name = cls.__name__ if type is None else type
        if len(name) > 128 or not _TYPE.fullmatch(name):
            raise ValueError(
                f"an event's type must be 1 to 128 of A-Z a-z 0-9 _ - and inner dots, not {name!r}; for a stream's "
                "subjects, * stands for any word, and > for the rest"
            )
        if not 1 <= len(aggregate) <= 255:
            raise ValueError(f"the aggregate of {name} must be 1 to 255 characters, not {aggregate!r}")
        if not isinstance(version, int) or not 1 <= version < 2**31:
            raise ValueError(f"the version of {name} must be an integer of 1 or more, not {version!r}")
        kind = EventType(cls, name, version, aggregate, _encoding(cls, content_type, encode, decode))
        # A generated class may be meant for several events, but `enqueue` has only the class to tell which.
        if str(earlier := vars(cls).get(_MARK, kind)) != str(kind):
            raise ValueError(f"{cls.__name__} is the event {earlier} already; give {kind} a class of its own")
        setattr(cls, _MARK, kind)
        return cls

    return declare


@dataclass(frozen=True)
class Encoding:
    content_type: str
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


def _encoding(cls: type, content_type: str | None, encode: Any, decode: Any) -> Encoding | None:
    if content_type is None and encode is None and decode is None:
        return None
    if content_type is None or not _content.is_content_type(content_type):
        raise ValueError(
            f"the content_type of {cls.__name__} must be like type/subtype or type/subtype; name=value, in at most 255 "
            f"ASCII characters, not {content_type!r}"
        )
    if issubclass(cls, bytes):
        encode, decode = encode or bytes, decode or cls
    if not callable(encode) or not callable(decode):
        raise TypeError(f"{cls.__name__} needs the functions `encode` and `decode`, or must be a subclass of bytes")
    return Encoding(content_type, encode, decode)


@dataclass(frozen=True)
class EventType:
    cls: type
    name: str
    version: int
    aggregate: str
    # None if the payload is JSON.
    encoding: Encoding | None

    @staticmethod
    def of(cls: type) -> "EventType":
        # Not inherited: a subclass with more fields would go out under its parent's name.
        mark: EventType | None = vars(cls).get(_MARK) if isinstance(cls, type) else None
        if mark is None:
            raise TypeError(f"{cls!r} is not an event's class; decorate it with @jetbox.event(aggregate=...)")
        # A decorator such as `dataclass(slots=True)` makes a new class, with a copy of the mark.
        return mark if mark.cls is cls else replace(mark, cls=cls)

    def __str__(self) -> str:
        return f"{self.name} v{self.version}"

    def write(self, event: object) -> str:
        """JSON, or base64 if it has an encoding."""
        if self.encoding:
            try:
                return base64.b64encode(self.encoding.encode(event)).decode()
            except Exception as error:
                raise InvalidEvent(f"{self} cannot be encoded as bytes: {error}") from error
        try:
            return codec_of(self.cls).write(event)
        except ValueError as error:
            raise InvalidEvent(f"the event does not fit {self}: {error}") from None

    def read(self, envelope: Envelope) -> Any:
        """A payload that does not fit is rejected, because it will not fit the next time either."""
        # Each decoder has errors of its own.
        misfits = (Exception,) if self.encoding else (ValueError, RecursionError)
        try:
            if self.encoding:
                return self._decode(self.encoding, envelope)
            payload = _content.json_of(envelope)
            return codec_of(self.cls).read({} if payload is None else payload)
        except misfits as error:
            raise Reject(f"the payload does not fit {self}: {str(error) or repr(error)}") from None

    def _decode(self, encoding: Encoding, envelope: Envelope) -> Any:
        event = encoding.decode(_content.bytes_as(envelope, encoding.content_type))
        if not isinstance(event, self.cls):
            raise TypeError(f"`decode` must return {self.cls.__name__}, not {type(event).__name__}")
        return event

    def contract(self, *, written: bool) -> dict[str, Any]:
        names = {"eventType": self.name, "eventVersion": self.version}
        if self.encoding:
            return names | {"schema": None, "contentType": self.encoding.content_type}
        return names | {"schema": codec_of(self.cls).schema(written=written)}


def is_of_type(envelope: Envelope, name: str) -> bool:
    """As the engine decides it. For a stream's message, `name` is a filter of subjects."""
    subject = envelope.get("subject")
    if envelope["eventType"] == name or not isinstance(subject, str):
        return bool(envelope["eventType"] == name)
    wanted, words = name.split("."), subject.split(".")
    for own, word in zip(wanted, words, strict=False):
        if word == ">" or own not in (word, "*"):
            return own == ">"
    return len(wanted) == len(words)


def producer_contract(queue: str, *events: type) -> str:
    """The JSON that `jetbox contract check` takes, for a producer that writes these events to the queue."""
    return json.dumps(
        {"queue": queue, "events": [EventType.of(cls).contract(written=True) for cls in events]}, indent=2
    )
