"""Lengths of time, which callers give as seconds or as a `timedelta`."""

import math
from datetime import timedelta

Duration = float | timedelta


def seconds(name: str, duration: Duration) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {duration!r}")
    if not (math.isfinite(value) and value >= 0):
        raise ValueError(f"{name} must be zero or more, not {duration!r}")
    return value
