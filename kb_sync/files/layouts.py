"""The public benchmarks' files: how to tell each, and where it keeps its images."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kb_sync.files.columns import column_key
from kb_sync.files.records import Records


@dataclass(frozen=True)
class Layout:
    name: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The columns that tell this layout, by field."""
    folders: tuple[str, ...] = ()
    """Where the images may be, from the file's folder."""
    policy: str | None = None
    """The policy whose words its labels use."""
    label: str = "label"
    """Not among `columns`, as some test splits come without it."""
    image_prefix: str = ""
    image_suffix: str = ""


_MEMES = {"id": "id", "images": "img", "text": "text"}
_BENCHMARKS = (
    Layout("Hateful Memes", _MEMES, (".",), image_prefix="img/"),
    Layout("GOAT-Bench", _MEMES, ("images",)),
    Layout("HarMeme", {"id": "id", "images": "image", "text": "text", "label": "labels"}, ("../images", "images")),
    Layout(
        "MultiOFF", {"images": "image_name", "text": "sentence"}, ("../Labelled Images", "Labelled Images"), "offensive"
    ),
    Layout(
        "MAMI", {"images": "file_name", "text": "Text Transcription"}, (".", "images"), "misogynistic", "misogynous"
    ),
    Layout(
        "MMSD2.0",
        {"id": "image_id", "images": "image_id", "text": "text"},
        ("dataset_image", "../dataset_image"),
        image_suffix=".jpg",
    ),
)


def recognise(records: Records) -> Layout:
    """The benchmark that these records come from, or a layout with no name."""
    names = {column_key(name): name for name in records.usual_names}
    for layout in _BENCHMARKS:
        if not names.keys() >= set(map(column_key, layout.columns.values())):
            continue
        # `image_id` beside an id or an image of its own is somebody else's column.
        if layout.image_suffix and names.keys() & {"id", "image", "images"}:
            continue
        column = names[column_key(layout.columns["images"])]
        if any(str(fields.get(column)).startswith(layout.image_prefix) for fields in records.sample):
            return layout
    return Layout()
