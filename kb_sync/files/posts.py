"""Files of posts, labels and reviews."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detector import jsontext
from detector.errors import BadInput
from detector.messages import LABELS, Label, Post
from kb_sync.files.options import FileOptions
from kb_sync.files.rows import Reject, Row


@dataclass
class PostFile:
    format: str
    columns: dict[str, str]
    folder: Path
    _path: Path
    _labelled: bool

    def __iter__(self) -> Iterator[Row | Reject]:
        for item in read_objects(self._path):
            if isinstance(item, Reject):
                yield item
                continue
            number, raw = item
            try:
                post = Post.parse({name: value for name, value in raw.items() if name != "label"})
                yield Row(number, post, _label(raw) if self._labelled else None, raw)
            except BadInput as error:
                yield Reject(number, str(error), raw)


def read_posts(path: Path, options: FileOptions, *, labelled: bool) -> PostFile:
    return PostFile("JSON Lines", {}, options.images or path.absolute().parent, path, labelled)


def read_labels(path: Path, options: FileOptions) -> Iterator[tuple[str, Label] | Reject]:
    for item in read_objects(path):
        yield item if isinstance(item, Reject) else (str(item[1].get("post_id", item[1].get("id"))), _label(item[1]))


def read_objects(path: Path) -> Iterator[tuple[int, dict[str, Any]] | Reject]:
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield number, jsontext.loads(line)
            except BadInput as error:
                yield Reject(number, str(error), line.decode(errors="replace"))


def _label(raw: dict[str, Any]) -> Label:
    for label in LABELS:
        if raw.get("label") == label:
            return label
    raise BadInput(f"unknown label {raw.get('label')!r}")
