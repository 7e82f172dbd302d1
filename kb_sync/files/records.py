"""Tells a file's format by its content, and gives its rows as fields under the file's own names."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from detector.errors import BadInput
from kb_sync.files.columns import column_key
from kb_sync.files.delimited import split_rows, split_table
from kb_sync.files.json_records import document_records, json_kind, line_records
from kb_sync.files.rows import Record, Reject
from kb_sync.files.source import Source
from kb_sync.files.tables import Header, name_cells

_SAMPLE = 100
_SAVE_AS = "Save it as JSON Lines, JSON, CSV, TSV or xlsx."
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    b"\x1f\x8b": "compressed with gzip",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"%PDF-": "a PDF",
    b"PAR1\x15": "a Parquet file",
}


@dataclass(frozen=True)
class Records:
    source: Source
    format: str
    read: Callable[[], Iterator[Record | Reject]]
    sample: list[dict[str, Any]]
    """The first rows."""
    header: list[str] | None = None
    """A table's column names. JSON has none."""

    @property
    def names(self) -> list[str]:
        return self.header or list(dict.fromkeys(name for fields in self.sample for name in fields))

    @property
    def usual_names(self) -> list[str]:
        """Those that most rows have, so that one odd row doesn't decide how the others are read."""
        counts = Counter(name for fields in self.sample for name in fields)
        return self.header or [name for name, count in counts.items() if 2 * count > len(self.sample)]

    def __iter__(self) -> Iterator[Record | Reject]:
        self.source.last_pass()
        return self.read()


def open_records(path: Path, known: frozenset[str], wanted: Sequence[frozenset[str]]) -> Records:
    """Raises BadInput if the file as a whole can't be read.

    `known` holds the column names that mark a header. JSON Lines on a pipe is sampled only until it has shown a
    name from each set in `wanted`, as the next line may be long in coming.
    """
    source = Source(path)
    if source.head.startswith(b"PK\x03\x04"):
        from kb_sync.files.workbook import read_sheet

        rows, header = read_sheet(source.name, source.data(), known)
        sheet_header = _required(source, header)
        return _table(source, "xlsx", sheet_header, lambda: name_cells(rows, sheet_header))
    if records := _json(source, wanted):
        return records
    text = source.text()
    if len(_CONTROL.findall(text, 0, 4096)) > max(2, len(text[:4096]) / 16):
        raise BadInput(f"{source.name} is a binary file. {_SAVE_AS}")
    dialect, header = split_table(text, known)
    text_header = _required(source, header)
    kind = "TSV" if dialect.separator == "\t" else "CSV"
    return _table(
        source, kind, text_header, lambda: name_cells(split_rows(text, dialect), text_header, dialect.separator)
    )


def read_objects(path: Path) -> Iterator[Record | Reject]:
    """The objects of JSON Lines or a JSON array, each with its line. Raises BadInput if the file is neither."""
    source = Source(path)
    if records := _json(source, ()):
        return iter(records)
    if not source.text().strip():
        raise _empty(source)
    raise BadInput(f"{source.name} is neither JSON Lines nor a JSON array. Write one JSON object on each line.")


def _json(source: Source, wanted: Sequence[frozenset[str]]) -> Records | None:
    for magic, what in _OTHER_FORMATS.items():
        if source.head.startswith(magic):
            raise BadInput(f"{source.name} is {what}. {_SAVE_AS}")
    kind = json_kind(source.lines())
    if kind is None:
        return None
    text = source.text() if kind == "JSON" else None

    def read() -> Iterator[Record | Reject]:
        return line_records(source.lines()) if text is None else document_records(text)

    sample = []
    for _, fields in islice((item for item in read() if isinstance(item, tuple)), _SAMPLE):
        sample.append(fields)
        wanted = [names for names in wanted if names.isdisjoint(map(column_key, fields))]
        if source.is_pipe and text is None and not wanted:
            break
    if not sample:
        first = next(read(), None)
        if isinstance(first, Reject):
            raise BadInput(f"{source.name} has no JSON object that can be read. Row {first.number}: {first.reason}.")
        raise _empty(source)
    return Records(source, kind, read, sample)


def _table(source: Source, kind: str, header: Header, read: Callable[[], Iterator[Record | Reject]]) -> Records:
    names = list(header.names.values())
    top = list(islice(read(), _SAMPLE))
    if not top:
        raise BadInput(f"{source.name} has a header and no rows below it. Export it again.")
    return Records(source, kind, read, [item[1] for item in top if isinstance(item, tuple)], names)


def _required(source: Source, header: Header | None) -> Header:
    if header is None:
        raise _empty(source)
    return header


def _empty(source: Source) -> BadInput:
    return BadInput(f"{source.name} is empty: it has no row that can be read.")
