"""Pydantic's models and dataclasses as payloads."""

import json
import re
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from .shapes import INT64, refuse

_MANY_DIGITS = re.compile(r"\d{19}")


class PydanticCodec:
    def __init__(self, cls: type) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(cls)

    def write(self, event: Any) -> str:
        text = self._adapter.dump_json(event, by_alias=True, warnings="error").decode()
        if _MANY_DIGITS.search(text):
            json.loads(text, parse_int=lambda digits: int(digits) in INT64 or refuse("integer of 64 bits", digits))
        return text

    def read(self, payload: Any) -> Any:
        try:
            # As JSON, because a strict model takes a time as text only from there.
            return self._adapter.validate_json(json.dumps(payload))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
            raise ValueError("; ".join(problems)) from None

    def schema(self, *, written: bool) -> dict[str, Any]:
        if written:
            return self._adapter.json_schema(mode="serialization", schema_generator=_AsWritten)
        return self._adapter.json_schema()


class _AsWritten(GenerateJsonSchema):
    """Adds what `write` promises: integers have 64 bits, and a field with a default is written too."""

    def int_schema(self, schema: Any) -> dict[str, Any]:
        return super().int_schema(schema) | {"format": "int64"}

    def field_is_required(self, field: Any, total: bool) -> bool:
        if field["type"] == "typed-dict-field":
            return super().field_is_required(field, total)
        return not field.get("serialization_exclude_if")
