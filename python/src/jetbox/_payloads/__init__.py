"""How an event's class is written as JSON, read from it, and described by a JSON Schema."""

import dataclasses
import functools
from typing import Any, Protocol

from .dataclass import DataclassCodec


class Codec(Protocol):
    """`write` and `read` raise `ValueError` for a value that does not fit."""

    def write(self, event: Any) -> str: ...

    def read(self, payload: Any) -> Any: ...

    def schema(self, *, written: bool) -> dict[str, Any]: ...


@functools.cache
def codec_of(cls: type) -> Codec:
    if hasattr(cls, "__pydantic_validator__"):
        from .pydantic import PydanticCodec

        return PydanticCodec(cls)
    if dataclasses.is_dataclass(cls):
        return DataclassCodec(cls)
    raise TypeError(f"the event {cls.__name__} must be a dataclass or a Pydantic model")
