"""Loose JSON values as the text, flags, versions and times that posts and reviews need. All raise only BadInput."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from detector.bytetext import NOT_TEXT, Binary, is_byte_list
from detector.errors import BadInput

T = TypeVar("T")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_INTEGER = re.compile(r"-?[0-9]{1,40}")
_LEAP_SECOND = re.compile(r"(?<=[T ]\d\d:\d\d:)60(\.\d+)?")
_KINDS: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "a string",
    Binary: "bytes",
    int: "an integer",
    float: "a fraction",
    bool: "a boolean",
    type(None): "nothing",
}


def kind_of(value: object) -> str:
    return _KINDS.get(type(value), "something else")


def required(value: object, kind: type[T], name: str) -> T:
    if not isinstance(value, kind):
        raise BadInput(f"{name}: expected {_KINDS[kind]}, found {kind_of(value)}")
    return value


def optional(value: object, kind: type[T], name: str) -> T:
    """As `required`, but null gives the kind's empty value."""
    return kind() if value is None else required(value, kind, name)


def objects(value: object, name: str) -> list[dict[str, Any]]:
    return [required(item, dict, f"{name}[]") for item in optional(value, list, name)]


def as_parts(value: object) -> list[str]:
    """The strings of a nested list, less the empty ones. `false` is what `condition && part` leaves behind."""
    if value is False or value in (None, "", {}):
        return []
    if isinstance(value, list):
        return [part for item in value for part in as_parts(item)]
    if isinstance(value, str | int | float) and value is not True:
        return [str(value)]
    raise BadInput(f"expected a string or a list of strings, found {kind_of(value)}")


def as_texts(value: object) -> list[str]:
    """As `as_parts`, for words: bytes are read as UTF-8."""
    if is_byte_list(value):
        return [decoded(Binary.of(value))]
    if isinstance(value, list):
        return [part for item in value for part in as_texts(item)]
    return as_parts(decoded(value) if isinstance(value, Binary) else value)


def as_text(value: object) -> str:
    return "\n".join(as_texts(value))


def decoded(value: Binary) -> str:
    text = value.text()
    if "\ufffd" in text:
        raise BadInput(f"found {NOT_TEXT}")
    return text


def unless_empty(value: Any) -> Any:
    return None if value == "" else value


def as_flag(value: object) -> bool:
    """JMESPath holds 0 and "false" to be true, yet that is how MySQL and Kafka headers spell false."""
    if isinstance(value, str):
        return value.strip().lower() not in ("", "false", "0")
    return bool(value)


def as_word(value: object) -> str | None:
    """A decision or reason as the tables in the settings spell it."""
    if isinstance(value, dict | list):
        raise BadInput(f"expected one word or code, found {kind_of(value)}")
    return None if value is None else str(value).strip().casefold() or None


def as_version(value: object) -> int | None:
    """An integer as it is, a time as microseconds since 1970."""
    if value is None or value == "":
        return None
    number = _integer(value)
    if number is None:
        return (_parse_time(value) - _EPOCH) // timedelta(microseconds=1)
    if not -(2**63) <= number < 2**63:
        raise BadInput("the number doesn't fit in 64 bits")
    return number


def as_time(value: object) -> datetime | None:
    """An RFC 3339 time, or a Unix time in seconds, milli-, micro- or nanoseconds, told apart by size."""
    if value is None or value == "":
        return None
    number = value if isinstance(value, float) else _integer(value)
    if number is None:
        return _parse_time(value)
    for per_second in (1, 10**3, 10**6, 10**9):
        # 10^11 seconds is the year 5138, and 10^11 milliseconds 1973.
        if 0 <= number < 10**11 * per_second:
            return _EPOCH + timedelta(microseconds=number * 10**6 // per_second)
    raise BadInput("the time is out of range")


def _integer(value: object) -> int | None:
    if isinstance(value, str):
        return int(value) if _INTEGER.fullmatch(value) else None
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def _parse_time(value: object) -> datetime:
    if isinstance(value, str):
        with suppress(ValueError):
            time = datetime.fromisoformat(_LEAP_SECOND.sub("59.999999", value.strip().upper()))
            return time if time.tzinfo else time.replace(tzinfo=UTC)
    raise BadInput(f"expected an integer or an RFC 3339 time, found {kind_of(value)} that is neither")
