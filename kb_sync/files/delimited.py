"""Splits CSV and TSV into cells.

The `csv` module lets one unbalanced quote swallow the rows after it, drops the quotes of `"Hi" she said`, and limits
a cell's length by a setting shared with the whole process.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from kb_sync.files.encoding import is_damaged, unmarked
from kb_sync.files.labels import is_label
from kb_sync.files.rows import Cells, Reject
from kb_sync.files.tables import HEADER_WITHIN, Header, find_header

_SEPARATORS = "\t,;|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[ ,;\t]*(?=[\r\n])', re.IGNORECASE)
_LINE_END = re.compile(r"\r\n?|\n")
_FENCE = re.compile(r"```\w*")
_NUMBERED = re.compile(r"([^\s\d]*+)\d++(\S*+)")
_IMAGE = re.compile(r"\S+\.(?:jpe?g|png|gif|webp)", re.IGNORECASE)
_CODE = re.compile(r"[\w-]{5,}", re.ASCII)
_UNCLOSED = 'a quote is opened and not closed. Close it, and write a quote inside a cell as ""'


@dataclass(frozen=True)
class Dialect:
    separator: str
    """Empty in a file of one column."""
    padded: bool = False
    """Whether a space follows each separator."""
    width: int = 0


def split_table(text: str, known: frozenset[str]) -> tuple[Dialect, Header | None]:
    """Takes the separator under which a row looks most like a header. `known` holds the column names to expect."""
    declared = _SEPARATOR_LINE.match(text)
    found = []
    for separator in declared[1] if declared else _SEPARATORS:
        top = [row for row in islice(split_rows(text, Dialect(separator)), HEADER_WITHIN) if isinstance(row, tuple)]
        if header := find_header(top, known):
            found.append((separator, header))
    if not found:
        return Dialect(","), None
    separator, header = max(found, key=lambda pair: (pair[1].known, pair[1].filled))
    if len(header.cells) == 1:
        return Dialect(""), header
    padded = all(cell.startswith(" ") for cell in header.cells[1:] if cell)
    return Dialect(separator, padded, len(header.cells)), header


def split_rows(text: str, dialect: Dialect) -> Iterator[Cells | Reject]:
    """The rows that aren't empty, each with the number of its first line."""
    splitter = _Splitter(dialect)
    declared = _SEPARATOR_LINE.match(text)
    position, number = declared.end() if declared else 0, 1
    while position < len(text):
        cells, end, fault = splitter.row(text, position)
        raw = text[position:end]
        if is_damaged(raw):
            yield Reject.undecodable(number, unmarked(raw))
        elif fault:
            yield Reject(number, fault, raw)
        elif any(cell.strip() for cell in cells) and not _FENCE.fullmatch(raw):
            yield number, cells
        number += 1 + len(_LINE_END.findall(raw))
        position = end + (2 if text.startswith("\r\n", end) else 1)


class _Splitter:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._by_tabs = dialect.separator == "\t"
        stops = re.escape(dialect.separator) + r"\r\n"
        self._cell = re.compile(rf' *+"(?P<quoted>(?:[^"]++|"")*+)" *+(?![^{stops}])|(?P<bare>[^{stops}]*+)')

    def row(self, text: str, start: int) -> tuple[list[str], int, str | None]:
        """The cells of the row at `start`, where it ends, and what is wrong with it."""
        cells, end, unclosed = self._cells(text, start, len(text))
        lines = _LINE_END.split(text[start:end])
        swallowed = self._count_rows(cells, lines) if len(lines) > 1 else 0
        if swallowed == 1 and self._dialect.width == 2 and not self._by_tabs:
            return cells, end, f"these {len(lines)} lines may be one row or two: check the quotes"
        if swallowed:
            cells, end, unclosed = self._cells(text, start, start + len(lines[0]))
        # Tab-separated files are often written with no quoting at all, so there a stray quote is just text.
        return cells, end, _UNCLOSED if unclosed and not self._by_tabs else None

    def _cells(self, text: str, position: int, limit: int) -> tuple[list[str], int, bool]:
        cells: list[str] = []
        unclosed = False
        while match := self._cell.match(text, position, limit):
            cell = match["bare"]
            if cell is None:
                # The space is kept for `split_table`, which looks for padding before it knows the width.
                lead = " " if not self._dialect.width and match[0].startswith(" ") else ""
                cell = lead + match["quoted"].replace('""', '"')
            else:
                unclosed |= cell.lstrip(" ").startswith('"') and cell.count('"') % 2 == 1
                cell = cell.removeprefix(" ") if self._dialect.padded and cells else cell
            cells.append(cell)
            position = match.end()
            if position == limit or text[position] in "\r\n":
                break
            position += 1
        return cells, position, unclosed

    def _count_rows(self, cells: list[str], lines: list[str]) -> int:
        """How many of a row's later lines look like rows of their own: two stray quotes can pair up across them."""
        width = self._dialect.width
        opening, *later = (self._cells(line, 0, len(line))[0] for line in lines if line.strip())
        if width < 2 or len(opening) < width:
            return 0
        # An outer cell that isn't the multi-line one shows what that column holds, however the quotes are read.
        keys = [key for key in (0, -1) if not _LINE_END.search(cells[key]) and _alike(opening[key], cells[key])]
        count = sum(len(row) >= width and any(_alike(row[key], cells[key]) for key in keys) for row in later)
        return count if 2 * count >= len(later) else 0


def _alike(cell: str, other: str) -> bool:
    """Whether two cells look like one column's: `p9` and `p10`, two labels, two images, or codes of one length."""
    return bool(_shapes(cell) & _shapes(other))


def _shapes(cell: str) -> set[str]:
    if is_label(cell) and not cell.isdigit():
        # Prose often starts a line with "No,", which is no sign of a row where the labels are other words.
        return {"answer" if cell.strip().lower() in ("yes", "no") else "label"}
    shapes = set()
    if numbered := _NUMBERED.fullmatch(cell):
        shapes.add(f"{numbered[1]}0{numbered[2]}")
    if _IMAGE.fullmatch(cell):
        shapes.add("image")
    if _CODE.fullmatch(cell):
        shapes.add(f"code of {len(cell)}")
    return shapes
