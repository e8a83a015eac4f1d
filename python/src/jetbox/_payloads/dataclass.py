"""Dataclasses as payloads. Python does not enforce their annotations, so this does, in both directions."""

import dataclasses
import enum
import json
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from . import shapes
from .shapes import Misfit, Shape


@dataclasses.dataclass(frozen=True)
class _Field:
    name: str
    shape: Shape
    is_argument: bool
    has_default: bool
    is_nullable: bool

    @property
    def is_required(self) -> bool:
        return self.is_argument and not self.has_default and not self.is_nullable


class DataclassCodec:
    def __init__(self, cls: type) -> None:
        # The event's own class, and then each that its fields lead to.
        self._classes: dict[type, list[_Field]] = {}
        self._shape = self._shape_of_class(cls)

    def write(self, event: Any) -> str:
        try:
            return json.dumps(self._shape.write(event), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        except TypeError as error:
            raise Misfit(str(error)) from None

    def read(self, payload: Any) -> Any:
        return self._shape.read(payload)

    def schema(self, *, written: bool) -> dict[str, Any]:
        root, *others = (
            {
                "type": "object",
                "properties": {one.name: one.shape.schema(written) for one in fields if written or one.is_argument},
                "required": [one.name for one in fields if written or one.is_required],
            }
            for fields in self._classes.values()
        )
        return root | ({"$defs": {str(index): one for index, one in enumerate(others, 1)}} if others else {})

    def _shape_of_class(self, cls: type) -> Shape:
        if cls not in self._classes:
            # Registered before its fields are looked at, because one of them may lead back to it.
            self._classes[cls] = []
            self._classes[cls].extend(self._fields_of(cls))
        fields = self._classes[cls]
        index = list(self._classes).index(cls)

        def read(values: object) -> object:
            if not isinstance(values, dict):
                shapes.refuse("object", values)
            arguments = {}
            for field in fields:
                if field.is_required and field.name not in values:
                    raise Misfit(f"the field {field.name} is missing")
                if field.is_argument and (field.name in values or not field.has_default):
                    arguments[field.name] = shapes.within(f".{field.name}", field.shape.read, values.get(field.name))
            return cls(**arguments)

        def write(value: object) -> object:
            if not isinstance(value, cls):
                shapes.refuse(cls.__name__, value)
            return {
                one.name: shapes.within(f".{one.name}", one.shape.write, getattr(value, one.name)) for one in fields
            }

        return Shape(read, write, lambda _: {"$ref": f"#/$defs/{index}" if index else "#"})

    def _fields_of(self, cls: type) -> list[_Field]:
        hints = typing.get_type_hints(cls, localns={cls.__name__: cls})
        return [
            _Field(
                field.name,
                self._shape_of(hints[field.name], f"{cls.__name__}.{field.name}"),
                is_argument=field.init,
                has_default=not (field.default is field.default_factory is dataclasses.MISSING),
                is_nullable=_is_union(hints[field.name]) and type(None) in typing.get_args(hints[field.name]),
            )
            for field in dataclasses.fields(cls)
        ]

    def _shape_of(self, hint: Any, field: str) -> Shape:
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if isinstance(hint, typing.NewType):
            return self._shape_of(hint.__supertype__, field)
        if origin is typing.Literal:
            return shapes.choice(arguments)
        if origin in shapes.SCALARS:
            return shapes.SCALARS[origin]
        if isinstance(hint, type) and issubclass(hint, enum.Enum):
            return shapes.choice(hint)
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            return self._shape_of_class(hint)

        parts = [self._shape_of(argument, field) for argument in arguments if argument is not ...]
        if _is_union(hint):
            return shapes.union(parts)
        if origin is tuple and parts and ... not in arguments:
            return shapes.fixed_array(parts)
        if origin in (list, tuple, set, frozenset, Sequence):
            return shapes.array(list if origin is Sequence else origin, parts[0] if parts else shapes.ANYTHING)
        if origin in (dict, Mapping) and arguments[:1] in ((), (str,)):
            return shapes.mapping(parts[1] if parts else shapes.ANYTHING)
        raise TypeError(f"{field} has the type {hint!r}, which has no JSON form in a dataclass; use a Pydantic model")


def _is_union(hint: object) -> bool:
    return typing.get_origin(hint) in (typing.Union, types.UnionType)
