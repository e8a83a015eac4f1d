"""A consumer's handlers, with the event types and versions that each one reads."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from ._content import Envelope, json_or_bytes
from ._durations import Duration, seconds
from ._events import AnyEvent, EventType, is_of_type
from ._message import Message


class Retries(TypedDict, total=False):
    """A consumer's, or one handler's. The waits double from `backoff` to `max_backoff`."""

    timeout: Duration
    attempts: int
    backoff: Duration
    max_backoff: Duration


@dataclass(frozen=True)
class Upgrade:
    old: EventType
    new: EventType
    convert: Callable[[Any], Any]


@dataclass
class Handler:
    function: Callable[..., Any]
    # Empty for the handler of `AnyEvent`.
    events: list[EventType]
    ack: Literal["after-commit", "after-call", "before-call"]
    retries: Retries
    # The most messages in one call, for a handler that takes a list.
    batch: int | None = None
    # The most messages in one transaction, for a handler that takes one at a time.
    group: int = 1
    # For each type and version: the class that reads it, and the upgrades that lead from there to the handler's.
    routes: dict[tuple[str, int], tuple[EventType, list[Upgrade]]] = field(init=False)

    def __post_init__(self) -> None:
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise TypeError(f"the handler of {self.name} is a generator, so calling it would do nothing")
        self.routes = {(one.name, one.version): (one, []) for one in self.events}
        self.is_async = any(map(inspect.iscoroutinefunction, [self.function, type(self.function).__call__]))

    @property
    def name(self) -> str:
        return ", ".join(map(str, self.events)) or "AnyEvent"

    @property
    def has_transaction(self) -> bool:
        return self.ack == "after-commit"

    def adopt(self, upgrade: Upgrade) -> bool:
        """Reads the upgrade's old version too, if its new one is among those that this handler reads."""
        reader, steps = self.routes.get((upgrade.new.name, upgrade.new.version), (None, []))
        if reader == upgrade.new:
            self.routes[upgrade.old.name, upgrade.old.version] = (upgrade.old, [upgrade, *steps])
        return reader == upgrade.new

    def route(self, envelope: Envelope) -> tuple[EventType, list[Upgrade]] | None:
        """The first that fits, since a subject can match several."""
        for (name, version), route in self.routes.items():
            if version == envelope["eventVersion"] and is_of_type(envelope, name):
                return route
        return None

    def read(self, delivery: Mapping[str, Any]) -> Message[Any]:
        envelope = delivery["envelope"]
        if route := self.route(envelope):
            reader, steps = route
            event = reader.read(envelope)
            for step in steps:
                event = step.convert(event)
                if not isinstance(event, step.new.cls):
                    raise TypeError(f"the upgrade of {step.old} must return {step.new.cls.__name__}")
        else:
            event = AnyEvent(json_or_bytes(envelope))
        return Message(
            event,
            envelope["aggregateId"],
            envelope["messageId"],
            delivery["attempt"],
            delivery["idempotencyKey"],
            delivery.get("traceparent"),
            envelope,
        )

    def contracts(self) -> list[dict[str, Any]]:
        return [reader.contract(written=False) for reader, _ in self.routes.values()]

    def declaration(self) -> dict[str, Any]:
        """As the engine takes it."""
        retries: Mapping[str, Any] = self.retries
        times = {"timeout": "timeoutSeconds", "backoff": "backoffSeconds", "max_backoff": "maxBackoffSeconds"}
        return {
            "name": self.name,
            "events": self.contracts(),
            "takesOtherTypes": not self.events,
            "ack": self.ack,
            "batch": self.batch or 1,
            "group": self.group,
            **{key: seconds(name, retries[name]) for name, key in times.items() if name in retries},
            **({"attempts": retries["attempts"]} if "attempts" in retries else {}),
        }
