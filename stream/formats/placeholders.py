"""Debezium's stand-in for a long PostgreSQL value that an update left unchanged, and so out of the log."""

import base64
import hashlib
import uuid
from contextlib import suppress
from typing import Any

from detector import jsontext
from detector.errors import BadInput
from detector.messages import Problem

_WORD = "__debezium_unavailable_value"
_BYTES = _WORD.encode()
# By column type: text and json; bytea under each `binary.handling.mode`; an item of uuid[]; integer[] and bigint[].
_SPELLINGS = {
    _WORD,
    base64.b64encode(_BYTES).decode(),
    _BYTES.hex(),
    str(uuid.UUID(bytes=hashlib.md5(_BYTES, usedforsecurity=False).digest(), version=3)),
}
_NUMBERS = list(_BYTES)


def unavailable(setting: str) -> Problem:
    return Problem(
        code="value_unavailable",
        message=f"A column that {setting} reads wasn't in the event: PostgreSQL leaves out long values that an update "
        "didn't change. Run ALTER TABLE … REPLICA IDENTITY FULL on the table.",
    )


def remove_placeholders(value: Any, name: str) -> tuple[Any, set[str]]:
    """The value with each placeholder emptied, and the names of the fields that held one. `name` is its own."""
    lost: set[str] = set()
    return _emptied(value, name, lost, in_json=False), lost


def _emptied(value: Any, name: str, lost: set[str], *, in_json: bool) -> Any:
    # Empty rather than null, so that functions such as join() still accept it.
    if _is_placeholder(value):
        lost.add(name)
        return type(value)()
    if isinstance(value, dict):
        return {field: _emptied(item, field, lost, in_json=in_json) for field, item in value.items()}
    if isinstance(value, list):
        return [_emptied(item, name, lost, in_json=in_json) for item in value]
    # A jsonb column is JSON in a string. One level only: writing each level back would double its backslashes.
    if isinstance(value, str) and not in_json and _WORD in value:
        with suppress(BadInput):  # Prose that mentions the placeholder is judged like any other.
            lost_inside: set[str] = set()
            inner = _emptied(jsontext.loads(value), name, lost_inside, in_json=True)
            if lost_inside:
                lost.add(name)
                return jsontext.dumps(inner).decode() if inner else ""
    return value


def _is_placeholder(value: object) -> bool:
    if isinstance(value, str):
        return value in _SPELLINGS
    return value in (_NUMBERS, {_WORD: _WORD})  # The second is an hstore.
