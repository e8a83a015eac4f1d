"""An envelope's payload, which is either JSON or bytes with a content type. The rules are those of the Rust crates."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any, NoReturn

Envelope = Mapping[str, Any]

_JSON = "application/json"
_UNKNOWN = "application/octet-stream"
_NAME = r"[A-Za-z0-9][A-Za-z0-9!#$&^_.+-]*"
_CONTENT_TYPE = re.compile(rf'{_NAME}/{_NAME}( *;( *{_NAME}=([!#-:<-~]+|"[ !#-~]*")| *\Z)?)*')


def is_content_type(text: object) -> bool:
    return isinstance(text, str) and len(text) <= 255 and _CONTENT_TYPE.fullmatch(text) is not None


def _essence(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _is_binary(envelope: Envelope) -> bool:
    return envelope.get("payloadBase64") is not None


def type_of(envelope: Envelope) -> str:
    if not _is_binary(envelope):
        return _JSON
    given = envelope.get("contentType")
    return given if isinstance(given, str) else _UNKNOWN


def bytes_of(envelope: Envelope) -> bytes:
    if _is_binary(envelope):
        return base64.b64decode(envelope["payloadBase64"])
    # JSON can hold half of a surrogate pair, and UTF-8 cannot, so that goes back to being an escape.
    text = json.dumps(envelope.get("payload"), ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def bytes_as(envelope: Envelope, read: str) -> bytes:
    """Raises `ValueError` for another content type, since many decoders make nonsense of the wrong bytes."""
    # Many types began with `x-`, and are still written both ways.
    both = {_essence(one).replace("/x-", "/") for one in (type_of(envelope), read)}
    if len(both) > 1 and _UNKNOWN not in both:
        raise ValueError(f"its content type is {type_of(envelope)!r}, not {read}")
    return bytes_of(envelope)


def json_of(envelope: Envelope) -> Any:
    """Bytes count too, if their content type is JSON. Raises `ValueError` for any others."""
    if not _is_binary(envelope):
        return envelope.get("payload")
    essence = _essence(type_of(envelope))
    if essence != _JSON and not essence.endswith("+json"):
        raise ValueError(f"its content type is {type_of(envelope)!r}, not JSON")
    return json.loads(bytes_of(envelope).decode(), parse_constant=_refuse_constant)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def json_or_bytes(envelope: Envelope) -> Any:
    try:
        return json_of(envelope)
    except (ValueError, RecursionError):
        return bytes_of(envelope)
