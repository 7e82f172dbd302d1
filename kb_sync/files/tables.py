"""Splits CSV, TSV and xlsx into cells, finds a table's header, and names each row's cells by it."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from detector import jsontext
from detector.bytetext import DAMAGE
from detector.errors import BadInput
from kb_sync.files.columns import column_key
from kb_sync.files.options import Reject
from kb_sync.files.source import Record, Source

Cells = tuple[int, list[str]]
"""A row's number, and its cells."""

_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[\s,;]*', re.IGNORECASE)
_NO_SEPARATOR = "\x1f"
_LABEL = re.compile(r"(?i)(\w+[ _-])?(harm|benign|hate|offens|sarcas|misog|true|false)\w*")
_QUOTE_ADVICE = 'Put quotes around the cell, and write each quote inside it as ""'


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


def split_table(source: Source, known: frozenset[str]) -> tuple[str, list[Cells | Reject]]:
    """The separator under which a row looks most like a header, and the rows that it gives.

    Raises BadInput for a CSV with a quote that is never closed, after which no row can be told from a cell.
    """
    csv.field_size_limit(2**31 - 1)  # For the whole process. A cell may hold a data URI.
    lines = list(source.lines())
    separators = "\t,;|"
    if lines and (declared := _SEPARATOR_LINE.fullmatch(lines[0])):
        separators, lines[0] = declared[1], "\n"
    headers = {each: find_header(_split_lines(lines, each), known) for each in separators}
    separator = max(headers, key=lambda each: (headers[each].known, headers[each].filled))
    cells = headers[separator].cells
    separator = separator if len(cells) > 1 else _NO_SEPARATOR
    return separator, list(_csv_rows(source, lines, separator, cells))


def read_sheet(source: Source, known: frozenset[str]) -> list[Cells]:
    """The rows of the visible sheet with the most known column names. Raises BadInput on a tie."""
    from openpyxl import load_workbook  # It is slow to import.

    try:
        with source.stream, warnings.catch_warnings(action="ignore", category=UserWarning):
            data = source.stream.read()
            typed = load_workbook(io.BytesIO(data), read_only=True)
            computed = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            visible = [sheet for sheet in typed.worksheets if sheet.sheet_state == "visible"]
            sheets = {sheet.title: list(_sheet_rows(sheet, computed[sheet.title])) for sheet in visible}
    except Exception as error:  # openpyxl passes on whatever zipfile or the XML parser raises.
        raise BadInput(f"{source.name} is no xlsx workbook ({error}). Save it as CSV.") from None
    headers = {title: find_header(rows, known) for title, rows in sheets.items() if len(rows) > 1}
    most = max((header.known for header in headers.values()), default=0)
    best = [title for title in headers if headers[title].known == most]
    if len(best) > 1 and most:
        raise BadInput(f"{source.name} has a table on each of the sheets {best}. Hide all but one.")
    return sheets[best[0]] if best else []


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


def _split_lines(lines: list[str], separator: str) -> Iterator[Cells]:
    """Each line by itself, to look for the header in. Under a wrong separator, quotes don't pair up."""
    for number, line in enumerate(lines, 1):
        cells = next(csv.reader([line], delimiter=separator), [])
        if "".join(cells).strip():
            yield number, cells


def _csv_rows(source: Source, lines: list[str], separator: str, header: list[str]) -> Iterator[Cells | Reject]:
    """Every line that isn't empty is part of exactly one row or Reject."""
    padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)
    end = broke_at = 0
    while end < len(lines):
        first = end + 1
        # A quote that opens here would run on to the line where an earlier one broke, and break there too.
        rest = (lines[index] for index in range(end, first if first < broke_at else len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=padded, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            cells, broke_at = None, max(broke_at, end + reader.line_num)
        own_lines, end = lines[end : end + reader.line_num], end + reader.line_num
        are_joined = len(own_lines) > 1 and _are_rows(own_lines, separator, len(header))
        if (cells is None or are_joined) and separator in ("\t", _NO_SEPARATOR):
            # Such files are often written with no quoting at all, so this line's quote is text.
            line, end = own_lines[0], first
            yield from _checked(source, first, line.rstrip("\r\n").split(separator), line)
        elif cells is None:
            fault = "a cell opens with a quote and doesn't end with one"
            raise BadInput(f"{source.name}, line {first}: {fault}. {_QUOTE_ADVICE}.")
        elif are_joined:
            fault = f"a quote joins lines {first} to {end}, which look like separate rows"
            yield Reject(first, f"{fault}. {_QUOTE_ADVICE}", jsontext.well_formed("".join(own_lines).rstrip("\r\n")))
        else:
            yield from _checked(source, first, cells, "".join(own_lines))


def _checked(source: Source, number: int, cells: list[str], raw: str) -> Iterator[Cells | Reject]:
    """The row, a Reject if its bytes were damaged, or nothing if it is empty."""
    if DAMAGE in raw:
        yield Reject.undecodable(number, raw.rstrip("\r\n"), source.encoding)
    elif "".join(cells).strip():
        yield number, cells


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


def _sheet_rows(typed: Any, computed: Any) -> Iterator[Cells]:
    # Some writers state a wrong size, and openpyxl would drop the rows beyond it.
    typed.reset_dimensions()
    computed.reset_dimensions()
    for number, (entries, results) in enumerate(zip(typed.values, computed.values, strict=True), 1):
        cells = list(map(_cell_text, entries, results))
        if "".join(cells).strip():
            yield number, cells


def _cell_text(entry: object, result: object) -> str:
    """The cell's value as text."""
    # A post such as "=D nice" becomes a formula with no result. What was typed is the post.
    value = entry if result in (None, "#NAME?") else result
    if isinstance(value, float) and value.is_integer():
        # A spreadsheet keeps 15 digits. The exponent shows that the rest are gone.
        return str(int(value)) if abs(value) < 1e15 else f"{value:.14E}"
    # xlsx escapes the CR of a line break, and openpyxl leaves it so.
    return "" if value is None else str(value).replace("_x000D_", "\r")
