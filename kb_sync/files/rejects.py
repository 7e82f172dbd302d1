"""Saves the rows that couldn't be used, so that a person can correct them."""

import csv
from collections.abc import Iterable
from pathlib import Path

from detector import jsontext
from detector.errors import UsageError
from kb_sync.files.rows import Reject

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def write_rejects(path: Path, rejects: Iterable[Reject]) -> None:
    """Writes `row`, `reason` and `original` as JSON Lines, or as CSV if the name ends in .csv."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".csv":
            _write_csv(path, rejects)
        else:
            _write_json_lines(path, rejects)
    except OSError as error:
        raise UsageError(f"{path}: can't be written ({error.strerror}). Give --rejects another path.") from None


def _write_json_lines(path: Path, rejects: Iterable[Reject]) -> None:
    with path.open("wb") as file:
        for reject in rejects:
            file.write(jsontext.dumps({"row": reject.number, "reason": reject.reason, "original": reject.raw}) + b"\n")


def _write_csv(path: Path, rejects: Iterable[Reject]) -> None:
    # Without the BOM, Excel reads UTF-8 as Windows-1252.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        # Quoted, so that a spreadsheet set to another separator finds no formula in the middle of a cell.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["row", "reason", "original"])
        for reject in rejects:
            original = reject.raw if isinstance(reject.raw, str) else jsontext.dumps(reject.raw).decode()
            writer.writerow([reject.number, _inert(reject.reason), _inert(original)])


def _inert(cell: str) -> str:
    """A leading apostrophe makes a spreadsheet show the cell instead of running it."""
    return "'" + cell if cell.startswith(("\t", "\r")) or cell.lstrip().startswith(_FORMULA_STARTS) else cell
