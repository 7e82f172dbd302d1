"""Finds the images and videos that a file's rows name."""

import os
import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from detector import jsontext
from detector.errors import BadInput

_AFTER_IMAGE_NAME = re.compile(r"(?i)(\.(?:jpe?g|png|gif|webp|avif|heic|bmp|tiff?|mp4|m4v|mov|webm))\s*[,;|]\s*")
_BEFORE_ADDRESS = re.compile(r"(?i)[\s|](?=https?://|data:)|[,;](?=https?://)")


def is_address(image: str) -> bool:
    """Whether this is a URL or a data URI, and so no path."""
    return bool(re.match(r"\s*(?:data:|[a-z][a-z0-9+.-]+://)", image, re.IGNORECASE))


def images_in_cell(cell: str) -> list[str]:
    """One image, a list in brackets, or several with a line break, `,`, `;` or `|` between."""
    cell = cell.strip()
    if cell.startswith("[") and cell.endswith("]"):
        # pandas writes a list with single quotes.
        for spelling in (cell, cell.replace("'", '"')):
            with suppress(BadInput):
                return [str(image) for image in jsontext.loads(spelling)]
    parts = _BEFORE_ADDRESS.split(cell) if is_address(cell) else _AFTER_IMAGE_NAME.sub("\\1\n", cell).split("\n")
    return [name for part in parts if (name := part.strip(" \t\r\n,;|"))]


def locate(image: str, folder: Path, *, by_name: bool) -> str:
    """The path that `folder` has, or else as written. `by_name` also tries the name alone."""
    spellings = [image, image.replace("\\", "/"), PureWindowsPath(image).name if by_name else image]
    # Unlike Path.is_file, this never raises on a name that is too long.
    found = (spelling for spelling in spellings if os.path.isfile(folder / spelling))
    return image if is_address(image) else next(found, image)
