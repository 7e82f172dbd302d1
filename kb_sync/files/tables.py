"""Splits CSV and TSV into cells, finds a table's header, and names each row's cells by it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from typing import NamedTuple

from kb_sync.files.columns import column_key
from kb_sync.files.options import Reject
from kb_sync.files.source import DAMAGE, Record, Source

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


_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[\s,;]*', re.IGNORECASE)
_NO_SEPARATOR = "\x1f"
_LABEL = re.compile(r"(?i)(\w+[ _-])?(harm|benign|hate|offens|sarcas|misog|true|false)\w*")
_QUOTE_ADVICE = 'Put quotes around the cell, and write each quote inside it as ""'


def split_table(source: Source, known: frozenset[str]) -> tuple[str, list[Cells | Reject]]:
    """The separator under which a row looks most like a header, and the rows that it gives."""
    csv.field_size_limit(2**31 - 1)  # For the whole process. A cell may hold a data URI.
    lines = list(source.lines())
    separators = "\t,;|"
    if lines and (declared := _SEPARATOR_LINE.fullmatch(lines[0])):
        separators, lines[0] = declared[1], "\n"
    headers = {each: find_header(_rows(source, lines, each, []), known) for each in separators}
    separator = max(headers, key=lambda each: (headers[each].known, headers[each].filled))
    cells = headers[separator].cells
    separator = separator if len(cells) > 1 else _NO_SEPARATOR
    return separator, list(_rows(source, lines, separator, cells))


def _rows(source: Source, lines: list[str], separator: str, header: list[str]) -> Iterator[Cells | Reject]:
    """Every line that isn't empty is part of exactly one row or Reject."""
    padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)
    end = broke_at = 0
    while end < len(lines):
        start, fault = end, None
        # A quote that opens here would run on to the line where an earlier one broke, and break there too.
        stop = start + 1 if start + 1 < broke_at else len(lines)
        rest = (lines[index] for index in range(start, stop))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=padded, strict=True)
        try:
            cells = next(reader)
            end = start + reader.line_num
            if reader.line_num > 1 and _are_rows(lines[start:end], separator, len(header)):
                fault = f"a quote joins lines {start + 1} to {end}, which look like separate rows"
        except csv.Error:
            broke_at = max(broke_at, start + reader.line_num)
            end, fault = start + 1, "a cell opens with a quote and doesn't end with one"
        if fault and separator in ("\t", _NO_SEPARATOR):
            # Such files are often written with no quoting at all, so the quote is text.
            end, fault, cells = start + 1, None, lines[start].rstrip("\r\n").split(separator)
        raw = "".join(lines[start:end]).rstrip("\r\n")
        if DAMAGE in raw:
            yield Reject.undecodable(start + 1, raw, source.encoding)
        elif fault:
            yield Reject(start + 1, f"{fault}. {_QUOTE_ADVICE}", raw)
        elif "".join(cells).strip():
            yield start + 1, cells


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether most of a row's lines start or end as it does: stray quotes may have paired up."""
    rows = [line.split(separator) for line in lines if line.strip()]
    for edge, own in ((0, rows[0]), (-1, rows[-1])):
        shapes = [_shape(row, edge) for row in rows if len(row) >= width > 1]
        # An outer cell with no quote shows what its column holds, however the quotes are read.
        if shapes and '"' not in own[edge] and 2 * shapes.count(_shape(own, edge)) > len(rows):
            return True
    return False


def _shape(row: list[str], edge: int) -> str:
    """What the ids, labels or dates of one column share. In prose, a space follows a comma."""
    cell = row[edge].strip()[:200]  # The patterns below are quadratic.
    after_separator = row[1] if edge == 0 else row[-1]
    if _LABEL.fullmatch(cell) or (cell.isalpha() and not after_separator[:1].isspace()):
        return "<word>"
    return "<code>" if re.fullmatch(r"\S*\d\S*", cell) else re.sub(r"\d+", "0", cell)
