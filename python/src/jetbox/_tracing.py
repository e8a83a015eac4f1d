"""W3C trace context, from a request through the outbox to a handler.

OpenTelemetry is used if the application has imported it. Otherwise a handler passes its message's context on as it is.
"""

import contextlib
import re
import sys
from collections.abc import Sequence
from typing import Any

from ._message import Message

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"(?!.*Nats-)[ -~]{1,512}")
_MOST_HEADERS = 32
_MOST_HEADER_BYTES = 8192


def outgoing(given: str | None, cause: Message[Any] | None, headers: dict[str, str]) -> str | None:
    """The `traceparent` for a new message. Its `tracestate` is added to `headers`.

    Both come from outside, so what `outbox.enqueue` would refuse is left out, and never fails the transaction.
    """
    of_span: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        _propagator().inject(of_span)
    candidates = [(given, None), (of_span.get("traceparent"), of_span.get("tracestate"))]
    if cause:
        candidates.append((cause.traceparent, cause.header("tracestate")))
    for parent, state in candidates:
        if parent and _TRACEPARENT.fullmatch(parent):
            if state and _TRACESTATE.fullmatch(state) and _has_room(headers, state):
                headers["tracestate"] = state
            return parent
    return None


def _has_room(headers: dict[str, str], state: str) -> bool:
    size = sum(len(f"{name}{value}".encode()) for name, value in [*headers.items(), ("tracestate", state)])
    is_given = any(name.lower() == "tracestate" for name in headers)
    return len(headers) < _MOST_HEADERS and size <= _MOST_HEADER_BYTES and not is_given


def span(queue: str, consumer: str, messages: Sequence[Message[Any]]) -> contextlib.AbstractContextManager[object]:
    """A handler's span. It is a child of the first message's context, and is linked to that of each."""
    if "opentelemetry.trace" not in sys.modules:
        return contextlib.nullcontext()
    from opentelemetry import trace

    contexts = [
        _propagator().extract({"traceparent": one.traceparent, "tracestate": one.header("tracestate") or ""})
        for one in messages
        if one.traceparent
    ]
    return trace.get_tracer("jetbox").start_as_current_span(
        f"handle {queue}",
        context=contexts[0] if contexts else None,
        kind=trace.SpanKind.CONSUMER,
        links=[trace.Link(trace.get_current_span(context).get_span_context()) for context in contexts],
        attributes={
            "messaging.system": "nats",
            "messaging.operation.name": "handle",
            "messaging.operation.type": "process",
            "messaging.destination.name": queue,
            "messaging.consumer.group.name": consumer,
        },
    )


def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()
