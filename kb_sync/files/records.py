"""Tells a file's format by its content, and gives its rows as fields under its own names."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from detector.errors import BadInput
from kb_sync.files.columns import Columns, column_key, finds, names_for
from kb_sync.files.options import FIELDS, FileOptions, Reject
from kb_sync.files.source import Record, Source, document_records, json_format, line_records
from kb_sync.files.tables import Cells, find_header, name_cells, read_sheet, split_table

T = TypeVar("T")


class Records:
    """A file's rows. Raises BadInput if the file as a whole can't be read."""

    def __init__(self, path: Path, options: FileOptions, wanted: list[frozenset[str]]) -> None:
        self.source = source = Source(path, options.encoding)
        self.header: list[str] = []
        self.format = "xlsx" if source.is_workbook else json_format(source) or "CSV"
        self._streams = self.format == "JSON Lines"
        self._rows = list(document_records(source)) if self.format == "JSON" else []
        if self.format in ("xlsx", "CSV"):
            self._read_table(names_for(options, *FIELDS))
        self.sample = self._sample(wanted, options)
        self.columns = Columns(source.name, self.header, self.sample, options)
        if not self.sample and not self._rows:
            raise BadInput(f"{source.name} is empty: it has no rows. Export it again.")

    def each(self, read: Callable[[int, dict[str, Any]], T]) -> Iterator[T | Reject]:
        """Calls `read` on each row's number and fields. A BadInput rejects that row alone."""
        for row in line_records(self.source) if self._streams else self._rows:
            if isinstance(row, Reject):
                yield row
                continue
            number, fields = row
            try:
                yield read(number, fields)
            except BadInput as error:
                yield Reject(number, str(error), fields)

    def at_hand(self) -> list[dict[str, Any]]:
        """The rows that are in memory: all but those of JSON Lines, of which it is the sample."""
        return [row[1] for row in self._rows if isinstance(row, tuple)] or self.sample

    def _read_table(self, known: frozenset[str]) -> None:
        rows: Sequence[Cells | Reject]
        if self.source.is_workbook:
            separator, rows = "", read_sheet(self.source, known)
        else:
            separator, rows = split_table(self.source, known)
            self.format = "TSV" if separator == "\t" else "CSV"
        header = find_header(rows, known)
        # The header itself may be the damaged row.
        if rows and isinstance(rows[0], Reject) and not header.known:
            raise BadInput(f"{self.source.name}, line {rows[0].number}: {rows[0].reason}.")
        self.header = [name for name in header.names if name]
        self._rows = list(name_cells(rows, header, separator))

    def _sample(self, wanted: list[frozenset[str]], options: FileOptions) -> list[dict[str, Any]]:
        """The first 100 rows. A pipe is read only until it has shown a name of each set."""
        rows = line_records(self.source, keep=True) if self._streams else self._rows
        sample = []
        for _, fields in (row for row in rows if isinstance(row, tuple)):
            sample.append(fields)
            shown = [*fields, *(column for column in options.columns.values() if finds(column, fields))]
            wanted = [names for names in wanted if names.isdisjoint(map(column_key, shown))]
            if len(sample) == 100 or (self._streams and self.source.is_pipe and not wanted):
                break
        return sample


def read_objects(path: Path, encoding: str | None = None) -> Iterator[Record | Reject]:
    """The objects of JSON Lines or a JSON array, with their lines. Raises BadInput for a table."""
    records = Records(path, FileOptions(encoding=encoding), [])
    if records.header:
        raise BadInput(f"{path} is neither JSON Lines nor a JSON array. Write an object a line.")
    return records.each(lambda number, fields: (number, fields))
