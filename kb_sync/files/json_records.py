"""The objects in JSON Lines or in a JSON document, each standing or falling alone."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from detector import jsontext
from detector.errors import BadInput
from kb_sync.files.encoding import is_damaged, unmarked
from kb_sync.files.rows import Record, Reject

_SNIFFED_LINES = 50
_ASIDES = ("//", "```")
_OPENING = re.compile(r'\[\s*(?:[{\]]|$)|\{\s*(?:["}]|$)')
_BETWEEN_ITEMS = re.compile(r"(?:[\s,\ufeff]++|(?://|```)[^\r\n]*+)*+")
_NEXT_ITEM = re.compile(r"(?<=\})\s*,\s*(?=\{)")
_LINE_END = re.compile(r"\r\n?|\n")
# Only finds where a value ends. `jsontext.loads` reads it.
_SCANNER = json.JSONDecoder(strict=False, parse_int=str)


def json_kind(lines: Iterable[str]) -> Literal["JSON Lines", "JSON"] | None:
    """Reads no further than the first line that is an object of its own, as a pipe may have no more yet."""
    is_document = None
    previous = ""
    for _, line in islice(_filled(lines), _SNIFFED_LINES):
        if is_document is None:
            is_document = bool(_OPENING.match(line))
        if line.startswith("{") and not (is_document and previous.endswith((",", "[", ":"))):
            item = _record(0, line)
            if not isinstance(item, Reject) and item[1]:
                return "JSON Lines"
        previous = line
    return "JSON" if is_document else None


def line_records(lines: Iterable[str]) -> Iterator[Record | Reject]:
    return (_record(number, line) for number, line in _filled(lines))


def document_records(text: str) -> Iterator[Record | Reject]:
    """The items of an array, or objects one after another. All on one line, they are numbered by position."""
    by_position = not _LINE_END.search(text.strip())
    in_array = False
    position = counted = items = 0
    line = 1
    while (position := _skip(text, position)) < len(text):
        if text[position] == ("]" if in_array else "["):
            in_array = not in_array
            position += 1
            continue
        line += len(_LINE_END.findall(text, counted, position))
        counted, items = position, items + 1
        end = _item_end(text, position)
        item = _record(items if by_position else line, text[position:end].rstrip(", \t\r\n"))
        yield item
        if end == len(text) and isinstance(item, Reject):
            return
        position = end
    if in_array:
        last = items + 1 if by_position else line + len(_LINE_END.findall(text, counted))
        yield Reject(last, "the array is never closed, so the file may be cut short", "")


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN_ITEMS.match(text, position)
    return gap.end() if gap else position


def _item_end(text: str, start: int) -> int:
    try:
        return _SCANNER.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        pass
    # A broken item runs to the next one: the next `{` at the same indent, or else the next `}, {`.
    indent = text[text.rfind("\n", 0, start) + 1 : start]
    aligned = None if indent.strip() else re.compile(rf"\n{re.escape(indent)}(?=\{{)").search(text, start)
    following = aligned or _NEXT_ITEM.search(text, start + 1)
    return following.end() if following else len(text)


def _filled(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        # Files joined with `cat` have a BOM in the middle.
        content = line.lstrip("\ufeff").strip()
        if content and not content.startswith(_ASIDES):
            yield number, content


def _record(number: int, text: str) -> Record | Reject:
    if is_damaged(text):
        return Reject.undecodable(number, unmarked(text))
    try:
        value = jsontext.loads(text)
    except BadInput as error:
        return Reject(number, str(error), text)
    return (number, value) if isinstance(value, dict) else Reject(number, "not a JSON object", text)
