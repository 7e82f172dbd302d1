"""Finds a table's header, and names each row's cells by it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kb_sync.files.columns import column_key
from kb_sync.files.rows import Cells, Record, Reject

HEADER_WITHIN = 30
"""How many rows may be a title or notes."""


@dataclass(frozen=True)
class Header:
    number: int
    cells: list[str]
    known: int
    """How many of the names are ones that we expect."""

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def names(self) -> dict[int, str]:
        """The name of each column that has one, by position. A second `text` is `text (2)`."""
        names = {}
        seen: Counter[str] = Counter()
        for index, cell in enumerate(self.cells):
            if name := cell.strip():
                seen[name] += 1
                names[index] = name if seen[name] == 1 else f"{name} ({seen[name]})"
        return names


def find_header(top: Sequence[Cells], known: frozenset[str]) -> Header | None:
    """The row with the most known column names, then the fullest, then the first."""
    rows = [Header(number, cells, len(known.intersection(map(column_key, cells)))) for number, cells in top]
    if not rows:
        return None
    best = max(rows, key=lambda row: (row.known, row.filled))
    if best.known > 1:
        return best
    # One known word may be a post that says "message". A title is narrower than its table; data above it isn't.
    width = best.filled if best.known else Counter(row.filled for row in reversed(rows)).most_common(1)[0][0]
    return next(row for row in rows if row.filled >= width)


def name_cells(rows: Iterable[Cells | Reject], header: Header, separator: str = "") -> Iterator[Record | Reject]:
    """The rows below the header. With a `separator`, a row that has the wrong number of cells is rejected."""
    names = header.names
    heading = _trimmed(header.cells)
    for row in rows:
        if isinstance(row, Reject):
            if row.number > header.number:
                yield row
            continue
        number, cells = row
        # Exports joined end to end repeat the header. In a single column, the same word is more likely a post.
        if number <= header.number or (len(names) > 1 and _trimmed(cells) == heading):
            continue
        spills = len(cells) > len(header.cells) and len(_trimmed(cells)) > len(heading)
        if separator and (spills or len(cells) == 1 < len(names)):
            reason = f"the header has {len(heading)} cells and this row has {len(cells)}"
            advice = f"Put quotes around a cell that holds {separator!r} or a line break"
            yield Reject(number, f"{reason}. {advice}", separator.join(cells))
        else:
            filled = ((index, cell) for index, cell in enumerate(cells) if cell or index in names)
            yield number, {names.get(index, f"column {index + 1}"): cell for index, cell in filled}


def _trimmed(cells: list[str]) -> list[str]:
    trimmed = [cell.lstrip("\ufeff").strip() for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed
