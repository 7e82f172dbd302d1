"""Ids as they were before a spreadsheet saw them, and ids for rows that have none."""

import re
from collections.abc import Iterable
from decimal import Decimal

from detector.content import digest
from detector.errors import BadInput
from detector.messages import Post
from kb_sync.files.images import file_name, is_address

_WHOLE = re.compile(r"(\d+)[.,]0+")
_FRACTION = re.compile(r"\d+[.,]0*[1-9]\d*")
_EXPONENT = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d{1,3}")
_EXACT_DIGITS = 15


class IdReader:
    """`sample` is the id column's first values. Where `1.1` is among them, `1.0` is an id of its own."""

    def __init__(self, sample: Iterable[object], *, in_table: bool) -> None:
        self._in_table = in_table
        self._dotted = any(_FRACTION.fullmatch(str(value)) for value in sample)

    def read(self, value: object) -> object:
        """Raises BadInput for a number that has lost digits, as it could be another post's id."""
        if isinstance(value, float) and value.is_integer():
            return self._exact(value, str(int(value)), _EXACT_DIGITS)
        if not (self._in_table and isinstance(value, str)):
            return value
        cell = value.strip()
        if not self._dotted and (whole := _WHOLE.fullmatch(cell)):
            return whole[1]
        if _EXPONENT.fullmatch(cell):
            number = Decimal(cell.replace(",", "."))
            if number == int(number):
                return self._exact(cell, str(int(number)), min(len(number.as_tuple().digits), _EXACT_DIGITS))
        return cell or None

    @staticmethod
    def _exact(value: object, digits: str, kept: int) -> str:
        if len(digits) > kept:
            raise BadInput(f"the id {value} was rounded as a number. Format the column as text and export it again")
        return digits


class IdMaker:
    """Makes ids that depend on a row's content and not on where it stands."""

    def __init__(self) -> None:
        self._first_use: dict[str, str] = {}

    def make(self, post: Post) -> str:
        content = digest(post.text, *post.images)[:16]
        name = file_name(post.images[0])[:200] if post.images and not is_address(post.images[0]) else ""
        if not name:
            return content
        # One template under two captions is two posts. With one id, the second would be an edit of the first.
        return name if self._first_use.setdefault(name, content) == content else f"{name}-{content}"
