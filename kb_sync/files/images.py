"""Finds the images that a file's rows name."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from detector import jsontext
from detector.errors import BadInput

_ADDRESS = re.compile(r"\s*(?:data:|[a-z][a-z0-9+.-]+://)", re.IGNORECASE)
_AFTER_IMAGE_NAME = re.compile(r"(\.(?:jpe?g|png|gif|webp|avif|heic|bmp|tiff?))\s*[,;|]\s*", re.IGNORECASE)
_BEFORE_ADDRESS = re.compile(r"\s*[\s|]\s*(?=https?://|data:)|\s*[,;]\s*(?=https?://)", re.IGNORECASE)


def is_address(image: str) -> bool:
    """Whether this is a URL or a data URI, and so no path."""
    return bool(_ADDRESS.match(image))


def file_name(image: str) -> str:
    return image.replace("\\", "/").rpartition("/")[2]


def images_in_cell(cell: str) -> list[str]:
    """A cell holds one image, a list in brackets, or several with a line break, `,`, `;` or `|` between them."""
    cell = cell.strip()
    if cell.startswith("[") and cell.endswith("]"):
        # pandas writes a list with single quotes.
        for spelling in (cell, cell.replace("'", '"')):
            try:
                return [str(image) for image in jsontext.loads(spelling)]
            except BadInput:
                continue
    parts = _BEFORE_ADDRESS.split(cell) if is_address(cell) else _AFTER_IMAGE_NAME.sub("\\1\n", cell).split("\n")
    return [part.strip(" \r,;") for part in parts if part.strip(" \r,;")]


def image_folder(base: Path, candidates: Sequence[str], images: Sequence[str]) -> Path:
    """Of a benchmark's usual folders, the one that holds most of these images."""
    folders = [folder.resolve() for candidate in candidates if (folder := base / candidate).is_dir()]
    if not folders:
        return base
    return max([*folders, base], key=lambda folder: sum(os.path.isfile(folder / image) for image in images))


def locate(image: str, folder: Path, *, by_name: bool) -> str:
    """The path under which `folder` has the image, or the path as written if it has none.

    With `by_name`, the file's name alone is tried too: `--images img` then serves a row that says `img/1.png`.
    """
    if is_address(image):
        return image
    spellings = [image, image.replace("\\", "/"), *([file_name(image)] if by_name else [])]
    # Unlike Path.is_file, this never raises on a name that is too long.
    return next((spelling for spelling in spellings if os.path.isfile(folder / spelling)), image)
