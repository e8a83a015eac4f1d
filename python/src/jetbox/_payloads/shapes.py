"""The JSON form of each type that a dataclass's field can have."""

import enum
import math
import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NoReturn
from uuid import UUID

# Producers promise 64 bits, so that a consumer in a language with fixed sizes can read what they write.
INT64 = range(-(2**63), 2**63)

Convert = Callable[[Any], Any]


class Misfit(ValueError):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""

    def __str__(self) -> str:
        return f"{self.path.removeprefix('.')}: {self.problem}" if self.path else self.problem


@dataclass(frozen=True)
class Shape:
    read: Convert
    write: Convert
    # Its argument says whether the schema is of what is written, or of what can be read.
    schema: Callable[[bool], dict[str, Any]]


def refuse(expected: str, value: object) -> NoReturn:
    raise Misfit(f"expected {expected}, got {reprlib.repr(value)}")


def within(step: str, convert: Convert, value: object) -> Any:
    """Converts a part of a value, and adds the step that leads to it to the path of an error."""
    try:
        return convert(value)
    except Misfit as misfit:
        misfit.path = step + misfit.path
        raise


def _plain(name: str, fits: Callable[[Any], bool]) -> Shape:
    def check(value: object) -> object:
        return value if fits(value) else refuse(name, value)

    return Shape(check, check, lambda _: {"type": name})


def _is_integer(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _is_number(value: object) -> bool:
    return _is_integer(value) or (isinstance(value, float) and math.isfinite(value))


def _text(expected: str, json_format: str | None, parse: Convert, fits: Callable[[Any], bool]) -> Shape:
    def read(text: object) -> object:
        try:
            value = parse(text) if isinstance(text, str) else None
        except (ValueError, ArithmeticError):
            value = None
        return value if fits(value) else refuse(expected, text)

    def write(value: object) -> str:
        if not fits(value):
            refuse(expected, value)
        return value.isoformat() if isinstance(value, date) else str(value)

    return Shape(read, write, lambda _: {"type": "string"} | ({"format": json_format} if json_format else {}))


ANYTHING = Shape(lambda value: value, lambda value: value, lambda _: {})
SCALARS: dict[object, Shape] = {
    Any: ANYTHING,
    object: ANYTHING,
    type(None): _plain("null", lambda value: value is None),
    bool: _plain("boolean", lambda value: isinstance(value, bool)),
    str: _plain("string", lambda value: isinstance(value, str)),
    float: _plain("number", _is_number),
    int: Shape(
        lambda value: value if _is_integer(value) else refuse("integer", value),
        lambda value: value if _is_integer(value) and int(value) in INT64 else refuse("integer of 64 bits", value),
        lambda written: {"type": "integer", "format": "int64"} if written else {"type": "integer"},
    ),
    datetime: _text(
        "time with a time zone",
        "date-time",
        datetime.fromisoformat,
        lambda value: isinstance(value, datetime) and value.utcoffset() is not None,
    ),
    date: _text("date", "date", date.fromisoformat, lambda value: type(value) is date),
    UUID: _text("UUID", "uuid", UUID, lambda value: isinstance(value, UUID)),
    Decimal: _text("decimal", None, Decimal, lambda value: isinstance(value, Decimal) and value.is_finite()),
}


def choice(members: Iterable[object]) -> Shape:
    """The members of an `Enum`, or the values of a `Literal`."""
    pairs = [(member, member.value if isinstance(member, enum.Enum) else member) for member in members]

    def converter(source: int) -> Convert:
        def convert(value: object) -> object:
            for pair in pairs:
                # In Python, True equals 1.
                if pair[source] == value and isinstance(pair[source], bool) == isinstance(value, bool):
                    return pair[1 - source]
            refuse(f"one of {[pair[source] for pair in pairs]}", value)

        return convert

    return Shape(converter(1), converter(0), lambda _: {"enum": [value for _, value in pairs]})


def union(options: list[Shape]) -> Shape:
    """The first option that fits is taken."""

    def converter(converts: list[Convert]) -> Convert:
        def convert(value: object) -> object:
            misfits = []
            for option in converts:
                try:
                    return option(value)
                except Misfit as misfit:
                    misfits.append(misfit)
            raise max(misfits, key=lambda misfit: len(misfit.path))

        return convert

    return Shape(
        converter([option.read for option in options]),
        converter([option.write for option in options]),
        lambda written: {"anyOf": [option.schema(written) for option in options]},
    )


def array(build: Convert, item: Shape) -> Shape:
    def convert(each: Convert, values: object) -> list[object]:
        if not isinstance(values, list | tuple | set | frozenset):
            refuse("array", values)
        converted = [within(f"[{index}]", each, value) for index, value in enumerate(values)]
        # A set's order differs between processes, and a repeated message id needs the same payload.
        return sorted(converted, key=repr) if isinstance(values, set | frozenset) else converted

    return Shape(
        lambda values: build(convert(item.read, values)),
        lambda values: convert(item.write, values),
        lambda written: {"type": "array", "items": item.schema(written)},
    )


def fixed_array(items: list[Shape]) -> Shape:
    def convert(converts: list[Convert], values: object) -> tuple[object, ...]:
        if not isinstance(values, list | tuple) or len(values) != len(items):
            refuse(f"array of {len(items)}", values)
        return tuple(within(f"[{index}]", converts[index], value) for index, value in enumerate(values))

    size = {"minItems": len(items), "maxItems": len(items)}
    return Shape(
        lambda values: convert([item.read for item in items], values),
        lambda values: convert([item.write for item in items], values),
        lambda written: {"type": "array", "prefixItems": [item.schema(written) for item in items], **size},
    )


def mapping(item: Shape) -> Shape:
    def convert(each: Convert, values: object) -> dict[str, object]:
        if not isinstance(values, dict) or not all(isinstance(key, str) for key in values):
            refuse("object with text for keys", values)
        return {key: within(f".{key}", each, value) for key, value in values.items()}

    return Shape(
        lambda values: convert(item.read, values),
        lambda values: convert(item.write, values),
        lambda written: {"type": "object", "additionalProperties": item.schema(written)},
    )
