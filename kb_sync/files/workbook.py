"""Reads the sheet of an xlsx workbook that holds the table."""

import io
import re
import warnings
from contextlib import closing
from typing import Any

from openpyxl import load_workbook

from detector.errors import BadInput
from kb_sync.files.rows import Cells
from kb_sync.files.tables import HEADER_WITHIN, Header, find_header

# xlsx writes a control character as `_x000D_`, and openpyxl leaves it so.
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-F])_")
_EXACT_BELOW = 1e15


def read_sheet(name: str, data: bytes, known: frozenset[str]) -> tuple[list[Cells], Header | None]:
    """The rows and header of the visible sheet whose header has the most known names."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            sheets = _sheets(data)
    except Exception as error:  # openpyxl passes on whatever zipfile, the XML parser or its own checks raise.
        raise BadInput(
            f"{name} is a zip archive but no readable xlsx workbook ({error}). Unpack it, or save it as xlsx or CSV."
        ) from None
    headers = {title: header for title, rows in sheets.items() if (header := find_header(rows[:HEADER_WITHIN], known))}
    if not headers:
        return [], None
    title = max(headers, key=lambda title: (headers[title].known, headers[title].filled))
    rivals = [other for other, header in headers.items() if header.known == headers[title].known]
    rivals = [other for other in rivals if sheets[other][-1][0] > headers[other].number] or [title]
    if len(rivals) > 1 and headers[title].known:
        raise BadInput(
            f"{name} has a table on each of the sheets {', '.join(map(repr, rivals))}. "
            "Hide the ones that you don't want read, or save each as a file of its own."
        )
    title = title if title in rivals else rivals[0]
    return sheets[title], headers[title]


def _sheets(data: bytes) -> dict[str, list[Cells]]:
    typed = _values(data, computed=False)
    has_formulas = any(str(value).startswith("=") for rows in typed.values() for row in rows for value in row)
    computed = _values(data, computed=True) if has_formulas else typed
    sheets: dict[str, list[Cells]] = {}
    for title, rows in typed.items():
        sheets[title] = []
        for number, (entries, results) in enumerate(zip(rows, computed[title], strict=True), 1):
            # A post such as "=D nice" becomes a formula with no result. What was typed is the post.
            pairs = zip(entries, results, strict=True)
            cells = [_text(entry if result in (None, "#NAME?") else result) for entry, result in pairs]
            if any(cell.strip() for cell in cells):
                sheets[title].append((number, cells))
    return sheets


def _values(data: bytes, *, computed: bool) -> dict[str, list[tuple[Any, ...]]]:
    values = {}
    with closing(load_workbook(io.BytesIO(data), read_only=True, data_only=computed)) as book:
        sheets: list[Any] = book.worksheets
        for sheet in sheets:
            if sheet.sheet_state == "visible":
                # Some writers state a wrong size, and openpyxl would drop the rows beyond it.
                sheet.reset_dimensions()
                values[sheet.title] = list(sheet.iter_rows(values_only=True))
    return values


def _text(value: object) -> str:
    """The cell as it would be in a CSV export."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        # A spreadsheet keeps 15 digits. The exponent shows that the rest are gone.
        return str(int(value)) if abs(value) < _EXACT_BELOW else f"{value:.14E}"
    return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), str(value))
