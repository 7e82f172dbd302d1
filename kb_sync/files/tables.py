"""Finds a table's header, and names each row's cells by it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from typing import NamedTuple

from kb_sync.files.columns import column_key
from kb_sync.files.json_records import Record
from kb_sync.files.rejects import Reject

Cells = tuple[int, list[str]]


class Header(NamedTuple):
    known: int = 0
    filled: int = 0
    number: int = 0
    cells: list[str] = []

    @property
    def names(self) -> list[str]:
        """The name of each column. A second `text` is `text (2)`."""
        names = []
        copies: Counter[str] = Counter()
        for name in map(str.strip, self.cells):
            copies[name] += 1
            names.append(f"{name} ({copies[name]})" if name and copies[name] > 1 else name)
        return names


def find_header(rows: Iterable[Cells | Reject], known: frozenset[str]) -> Header:
    """Of the first 30 rows, the one with the most known names, then the fullest, then the first."""
    top = []
    for number, cells in (row for row in islice(rows, 30) if isinstance(row, tuple)):
        keys = [column_key(cell) for cell in cells if cell.strip()]
        top.append(Header(len(known.intersection(keys)), len(keys), number, cells))
    best = max(top, key=lambda row: (row.known, row.filled), default=Header())
    # One known word may be a post that says "message". A title is narrower than its table.
    return best if best.known > 1 else next((row for row in top if row.filled >= best.filled), best)


def name_cells(rows: Iterable[Cells | Reject], header: Header, separator: str) -> Iterator[Record | Reject]:
    """The rows below the header. With a `separator`, a row that doesn't fit it is rejected."""
    names = header.names
    width = max((position for position, name in enumerate(names, 1) if name), default=0)
    for row in rows:
        if isinstance(row, Reject):
            yield row
            continue
        number, cells = row
        # Exports joined end to end repeat the header.
        if number <= header.number or (width > 1 and [cell.strip() for cell in cells] == names):
            continue
        spills = len(cells) > len(names) and "".join(cells[width:]).strip()
        if separator and (spills or len(cells) == 1 < header.filled):
            reason = f"the header has {width} cells and this row has {len(cells)}"
            advice = f"Put quotes around a cell that holds {separator!r} or a line break"
            yield Reject(number, f"{reason}. {advice}", separator.join(cells))
        else:
            pairs = enumerate(zip_longest(names[: len(cells)], cells), 1)
            yield number, {name or f"column {n}": cell for n, (name, cell) in pairs if name or cell}
