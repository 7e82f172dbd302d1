"""The files of public benchmarks and of Label Studio: how to tell each, and where it keeps its images."""

import os
from pathlib import Path
from typing import NamedTuple

from kb_sync.files import nested
from kb_sync.files.columns import Columns, column_key
from kb_sync.files.options import FileOptions
from kb_sync.files.records import Records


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
    columns = {field: nested.path("data", name) for field in unmapped if (name := inside.find(field))}
    return Layout("Label Studio", columns, label=_CHOICES, unread=("file_upload",))
