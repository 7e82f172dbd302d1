"""What the user tells us about a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from detector.errors import UsageError
from detector.messages import LABELS, Label

FIELDS = ("id", "text", "images", "label", "author")


@dataclass(frozen=True)
class FileOptions:
    """All that a file doesn't say by itself."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """From `--map text=Body`: our field to their column."""
    labels: Mapping[str, Label] = field(default_factory=dict)
    """From `--label removed=harmful`: their word to our label."""
    images: Path | None = None
    """From `--images DIR`: the folder that relative image paths start from."""
    policy: str | None = None
    """The policy that the labels are for. Its name counts as a label column and as a word for harmful."""

    @classmethod
    def from_flags(
        cls, maps: list[str], labels: list[str], images: Path | None = None, policy: str | None = None
    ) -> Self:
        """Reads the command line's flags, or raises UsageError."""
        if images is not None and not images.is_dir():
            raise UsageError(f"--images {images}: no such folder. Give the folder that holds the images.")
        return cls(_columns(maps), _labels(labels), images, policy)


def _columns(flags: list[str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for flag in flags:
        name, _, column = (part.strip() for part in flag.partition("="))
        name = "images" if name.lower() == "image" else name.lower()
        if name not in FIELDS or not column:
            raise UsageError(
                f"--map {flag}: write FIELD=COLUMN, as in --map text=Body. The fields are {', '.join(FIELDS)}."
            )
        if columns.setdefault(name, column) != column:
            raise UsageError(f"--map {flag}: {name} is already mapped to {columns[name]!r}. Keep one of the two.")
    return columns


def _labels(flags: list[str]) -> dict[str, Label]:
    labels: dict[str, Label] = {}
    for flag in flags:
        word, equals, meaning = (part.strip().lower() for part in flag.rpartition("="))
        label = next((label for label in LABELS if label == meaning), None)
        if label is None or not equals:
            raise UsageError(f"--label {flag}: write VALUE=harmful or VALUE=benign, as in --label removed=harmful.")
        if labels.setdefault(word, label) != label:
            raise UsageError(f"--label {flag}: {word!r} is already mapped to {labels[word]}. Keep one of the two.")
    return labels
