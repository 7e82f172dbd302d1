"""What reading one row of a file gives."""

from dataclasses import dataclass
from typing import Any

from detector.messages import Label, Post


@dataclass(frozen=True)
class Row:
    """A post. `number` is its line or spreadsheet row as an editor shows it, and `raw` is what the row held."""

    number: int
    post: Post
    label: Label | None
    raw: Any


@dataclass(frozen=True)
class Reject:
    """A row that can't be used. `raw` is its fields, or its text where it couldn't be parsed."""

    number: int
    reason: str
    raw: Any
