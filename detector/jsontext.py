"""JSON that keeps whatever users write: long integers, NUL and lone surrogates."""

import json
import math
import re
from datetime import date, datetime, time
from itertools import accumulate
from typing import Any

import orjson
import pydantic_core

from detector.errors import BadInput

MAX_DEPTH = 100
MAX_EMBEDDED_DEPTH = 90
"""For a user's value inside a message of ours, which a page of the queue or a backup wraps in turn."""

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BRACKET = re.compile(r"[\[\]{}]")
_STRING_OR_BRACKET = re.compile(f"{_STRING.pattern}|{_BRACKET.pattern}", re.DOTALL)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def loads(source: bytes | str) -> Any:
    """Parses one JSON value, or raises BadInput. orjson would round long integers and refuse lone surrogates."""
    try:
        text = source.decode("utf-8-sig", "surrogatepass") if isinstance(source, bytes) else source
    except UnicodeDecodeError as error:
        raise BadInput(f"not UTF-8 (byte {error.start})") from None
    if text.count("[") + text.count("{") > MAX_DEPTH:
        steps = (1 if bracket[0] in "[{" else -1 for bracket in _BRACKET.finditer(_STRING.sub("", text)))
        if any(depth > MAX_DEPTH for depth in accumulate(steps)):
            raise BadInput(f"JSON nested deeper than {MAX_DEPTH} levels")
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise BadInput(f"not JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1})") from None
    except ValueError as error:
        raise BadInput(f"not JSON ({error})") from None


def salvage(source: bytes) -> Any:
    """What can be read of JSON that `loads` refuses, or None.

    Bytes that aren't UTF-8 become U+FFFD, what is nested too deep becomes null, and all from a break on is left out.
    """
    text = _shallow(source.decode("utf-8-sig", "replace"))
    try:
        return json.loads(text, parse_int=_short, parse_float=_finite, parse_constant=_finite, strict=False)
    except json.JSONDecodeError as error:
        text = text[: error.pos]
    try:
        # A number at the break may have lost digits, and be another post's id.
        return pydantic_core.from_json(text.rstrip("0123456789"), allow_partial=True, allow_inf_nan=False)
    except ValueError:
        return None


def dumps(value: Any) -> bytes:
    """Compact JSON in valid UTF-8, with times as `2026-01-31T12:00:00Z`."""
    try:
        return orjson.dumps(value, option=orjson.OPT_UTC_Z)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":"), default=time_text).encode("ascii")


def time_text(value: object) -> str:
    """A date or time as `dumps` writes it. Raises TypeError for anything else, as `json` expects."""
    if not isinstance(value, date | time):
        raise TypeError(f"{type(value).__name__} is not JSON")
    return value.isoformat().replace("+00:00", "Z")


def embeddable(value: Any, levels: int = MAX_EMBEDDED_DEPTH) -> Any:
    """The value with what lies too deep replaced by a note, so that `loads` can read a message that holds it."""
    if not isinstance(value, dict | list):
        return value
    if not levels:
        return f"(cut: nested deeper than {MAX_EMBEDDED_DEPTH} levels)"
    if isinstance(value, list):
        return [embeddable(item, levels - 1) for item in value]
    return {name: embeddable(item, levels - 1) for name, item in value.items()}


def well_formed(text: str) -> str:
    """The text with each lone surrogate as U+FFFD, for tokenizers and terminals, which refuse them."""
    return _SURROGATE.sub("\ufffd", text)


def printable(value: object) -> str:
    """The value as text that can't move a terminal's cursor or reverse the direction of writing."""
    if isinstance(value, datetime):
        value = f"{value:%Y-%m-%d %H:%M:%S}Z"
    return _CONTROL.sub("\ufffd", well_formed("" if value is None else str(value)))


def _shallow(text: str) -> str:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept.append(text[start : token.start()] + "null")
                start = len(text)
        elif token[0] in ("]", "}"):
            depth -= 1
            if depth == MAX_DEPTH:
                start = token.end()
    return "".join([*kept, text[start:]])


def _finite(spelling: str) -> float | None:
    # Python and pandas write NaN for a missing value. It has no place in the JSON that we emit.
    number = float(spelling)
    return number if math.isfinite(number) else None


def _short(spelling: str) -> int | None:
    # Python refuses an integer of thousands of digits.
    return int(spelling) if len(spelling) <= 1000 else None


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)
