"""Tells a file's format by its content, and gives its rows as fields under its own names."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from detector.errors import BadInput
from kb_sync.files import options
from kb_sync.files.columns import Columns, column_key, names_for
from kb_sync.files.options import FIELDS, FileOptions, Reject, finds
from kb_sync.files.source import Record, Source, document_records, json_format, line_records
from kb_sync.files.tables import Cells, find_header, name_cells, split_table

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
            try:
                yield row if isinstance(row, Reject) else read(*row)
            except BadInput as error:
                yield Reject(row[0], str(error), row[1])  # type: ignore[index]

    def at_hand(self) -> list[dict[str, Any]]:
        """The rows that are in memory: all but those of JSON Lines, of which it is the sample."""
        return [row[1] for row in self._rows if isinstance(row, tuple)] or self.sample

    def _read_table(self, known: frozenset[str]) -> None:
        rows: Sequence[Cells | Reject]
        if self.source.is_workbook:
            from kb_sync.files.workbook import read_sheet  # openpyxl is slow to import.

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


class Layout(NamedTuple):
    name: str = ""
    columns: dict[str, str] = {}
    folders: tuple[str, ...] = ()
    policy: str = "harmful"
    label: str = ""
    unread: tuple[str, ...] = ()
    """Fields that are named like content, and are none."""

    def folder(self, base: Path, images: list[str]) -> Path:
        """Of the benchmark's usual folders, the one that holds most of these images."""
        folders = [(base / name).resolve() for name in self.folders if (base / name).is_dir()]
        return max([*folders, base], key=lambda folder: sum(os.path.isfile(folder / each) for each in images))


_MEMES = {"id": "id", "images": "img", "text": "text"}
_HARMEME = {"id": "id", "images": "image", "text": "text", "label": "labels"}
_MULTIOFF = {"images": "image_name", "text": "sentence"}
_MAMI = {"images": "file_name", "text": "Text Transcription"}
_MMSD = {"id": "image_id", "images": "image_id", "text": "text"}
MMSD = Layout("MMSD2.0", _MMSD, ("dataset_image", "../dataset_image"))
_BENCHMARKS = (
    Layout("GOAT-Bench", _MEMES, ("images",)),
    Layout("HarMeme", _HARMEME, ("../images", "images"), label="labels"),
    Layout("MultiOFF", _MULTIOFF, ("../Labelled Images", "Labelled Images"), "offensive"),
    Layout("MAMI", _MAMI, (".", "images"), "misogynistic", "misogynous"),
)
# For each annotation that wasn't skipped, the list of its choices.
_CHOICES = "annotations[?!was_cancelled].[result[].value.choices[]][] | [?@]"


def recognise(records: Records) -> Layout:
    """The benchmark that these records come from, or a layout with no name."""
    names = {column_key(name): name for name in records.columns.usual}
    if not records.header and names.keys() >= {"data", "annotations"}:
        return _label_studio(records)
    images = (str(raw.get(names["img"])) for raw in records.sample)
    if names.keys() >= {"id", "img", "text"} and any(image.startswith("img/") for image in images):
        return Layout("Hateful Memes", _MEMES, (".",))
    # `image_id` beside an id or an image of its own is somebody else's column.
    layouts = _BENCHMARKS if names.keys() & {"id", "image", "images"} else (*_BENCHMARKS, MMSD)
    fitting = (each for each in layouts if names.keys() >= set(map(column_key, each.columns.values())))
    return next(fitting, Layout())


def _label_studio(records: Records) -> Layout:
    """A task keeps the post under `data`, by whatever names it had when it was uploaded."""
    posts = [task["data"] for task in records.sample if isinstance(task.get("data"), dict)]
    inside = Columns(f"{records.columns.file}, under `data`", [], posts, FileOptions())
    unmapped = {"id", "text", "images", "videos", "context"} - records.columns.options.columns.keys()
    columns = {field: options.path("data", name) for field in unmapped if (name := inside.find(field))}
    return Layout("Label Studio", columns, label=_CHOICES, unread=("file_upload",))
