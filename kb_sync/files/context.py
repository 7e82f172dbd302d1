"""What a file says that a post answers or quotes."""

import ast
from contextlib import suppress
from itertools import islice
from typing import Any

from detector import jsontext
from detector.errors import BadInput
from detector.post_fields import MAX_CONTEXT_ENTRIES

_MAX_LITERAL_CHARS = 100_000


def read_context(value: object) -> list[dict[str, Any]]:
    """The entries of `Post.context`, from a parent's text, an entry or a list of those. Raises BadInput."""
    if isinstance(value, str):
        value = _unpacked(value)
    items = value if isinstance(value, list) else [value]
    # One more than a post takes, so that it can tell that some are left out.
    return list(islice(filter(None, map(_entry, items)), MAX_CONTEXT_ENTRIES + 1))


def _unpacked(cell: str) -> object:
    """The entries that a cell spells as JSON, or as pandas writes them. Any other, such as `[deleted]`, is text."""
    spelling = cell.strip()
    if spelling != "[]" and not spelling.removeprefix("[").lstrip().startswith(('{"', "{'")):
        return cell
    with suppress(BadInput):
        return jsontext.loads(spelling)
    if len(spelling) <= _MAX_LITERAL_CHARS:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(spelling)
    return cell


def _entry(item: object) -> dict[str, Any] | None:
    if isinstance(item, str):
        return {"text": item} if item.strip() else None
    if item is None or item == {}:
        return None
    if not isinstance(item, dict) or not item.keys() & {"text", "images", "videos", "id"}:
        raise BadInput("its context must be the parent's text, or objects with `text`, `images` or `id`")
    entry = {str(name): field for name, field in item.items()}
    is_filled = any(field for name, field in entry.items() if name != "relation")
    return entry if is_filled or entry.get("id") is not None else None
