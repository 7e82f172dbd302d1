"""What reading one row of a file gives."""

from dataclasses import dataclass
from typing import Any, Self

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

    @classmethod
    def undecodable(cls, number: int, raw: str) -> Self:
        return cls(number, "it has bytes that aren't in the file's encoding. Save the file as UTF-8", raw)


Record = tuple[int, dict[str, Any]]
"""A row's number and its fields, under the file's own names."""

Cells = tuple[int, list[str]]
"""A table row's number and its cells."""
