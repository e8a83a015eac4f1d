"""Classes as event types, and the contracts that are made of them."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ._errors import InvalidEvent, Reject
from ._payloads import codec_of

Class = TypeVar("Class", bound=type)

_MARK = "__jetbox_event__"


@dataclass(frozen=True)
class AnyEvent:
    """Stands for every event type that has no handler of its own. The payload is as `json.loads` gives it."""

    payload: Any


def event(*, aggregate: str, type: str | None = None, version: int = 1) -> Callable[[Class], Class]:
    """Declares a dataclass or a Pydantic model to be an event's payload.

    `aggregate` is the kind of thing that the event is about; order is kept for each such thing. `type` is the name on
    the wire, by default the class's. Raise `version` for a change that an old consumer could not read.
    """

    def declare(cls: Class) -> Class:
        name = cls.__name__ if type is None else type
        if len(name) > 128 or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name, re.ASCII):
            raise ValueError(f"an event's type must be 1 to 128 of A-Z a-z 0-9 _ - and inner dots, not {name!r}")
        if not 1 <= len(aggregate) <= 255:
            raise ValueError(f"the aggregate of {name} must be 1 to 255 characters, not {aggregate!r}")
        if not isinstance(version, int) or not 1 <= version < 2**31:
            raise ValueError(f"the version of {name} must be an integer of 1 or more, not {version!r}")
        setattr(cls, _MARK, (name, version, aggregate))
        return cls

    return declare


@dataclass(frozen=True)
class EventType:
    cls: type
    name: str
    version: int
    aggregate: str

    @staticmethod
    def of(cls: type) -> "EventType":
        # Not inherited: a subclass with more fields would go out under its parent's name.
        mark = vars(cls).get(_MARK) if isinstance(cls, type) else None
        if mark is None:
            raise TypeError(f"{cls!r} is not an event's class; decorate it with @jetbox.event(aggregate=...)")
        return EventType(cls, *mark)

    def __str__(self) -> str:
        return f"{self.name} v{self.version}"

    def write(self, event: object) -> str:
        try:
            return codec_of(self.cls).write(event)
        except ValueError as error:
            raise InvalidEvent(f"the event does not fit {self}: {error}") from None

    def read(self, payload: object) -> Any:
        try:
            return codec_of(self.cls).read({} if payload is None else payload)
        except (ValueError, RecursionError) as error:
            # It will not fit the next time either.
            raise Reject(f"the payload does not fit {self}: {error}") from None

    def contract(self, *, written: bool) -> dict[str, Any]:
        schema = codec_of(self.cls).schema(written=written)
        return {"eventType": self.name, "eventVersion": self.version, "schema": schema}


def producer_contract(queue: str, *events: type) -> str:
    """The JSON that `jetbox contract check` takes, for a producer that writes these events to the queue."""
    return json.dumps(
        {"queue": queue, "events": [EventType.of(cls).contract(written=True) for cls in events]}, indent=2
    )
