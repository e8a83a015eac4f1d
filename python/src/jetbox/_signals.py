"""SIGTERM and Ctrl-C, shared by all consumers that run on the main thread."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_listeners: list[Callable[[], None]] = []
_previous: dict[int, Any] = {}


def is_handled_by_application() -> bool:
    """Whether something else, such as a web server, has taken charge of shutting down."""
    handler = signal.getsignal(signal.SIGTERM)
    return callable(handler) and handler is not _on_signal


@contextlib.contextmanager
def listening(on_signal: Callable[[], None]) -> Iterator[None]:
    """Does nothing off the main thread, where Python allows no signal handler."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    if not _listeners:
        _previous.update({number: signal.signal(number, _on_signal) for number in (signal.SIGINT, signal.SIGTERM)})
    _listeners.append(on_signal)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            _listeners.remove(on_signal)
        if not _listeners:
            _restore()


def _on_signal(number: int, _frame: object) -> None:
    if number == signal.SIGINT:
        # A second Ctrl-C does not wait for the handlers.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for listener in _listeners:
        listener()


def _restore() -> None:
    _listeners.clear()
    while _previous:
        number, handler = _previous.popitem()
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


# A forked child runs no consumer, so SIGTERM must end it as usual.
os.register_at_fork(after_in_child=_restore)
