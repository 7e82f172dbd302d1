"""What the user tells us about a file."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from detector.charsets import check_encoding
from detector.errors import UsageError
from detector.messages import LABELS, Label

FIELDS = ("id", "text", "images", "videos", "context", "label", "author", "policy", "note", "reviewer", "time")
_ALIASES = {"image": "images", "video": "videos", "parent": "context"}


@dataclass(frozen=True)
class FileOptions:
    """The values of `--map`, `--label`, `--images`, `--policy` and `--encoding`."""

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, Label] = field(default_factory=dict)
    images: Path | None = None
    policy: str | None = None
    encoding: str | None = None
    ignored: Collection[str] = ()
    """Columns that are no part of the post, whatever their names suggest: `--map ignore=COLUMN`."""

    def __post_init__(self) -> None:
        columns = {_ALIASES.get(key, key): name for key, name in self.columns.items()}
        object.__setattr__(self, "columns", columns)

    @classmethod
    def from_flags(
        cls,
        maps: list[str],
        labels: list[str],
        images: Path | None = None,
        policy: str | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Reads the command line's flags, or raises UsageError."""
        if images is not None and not images.is_dir():
            raise UsageError(f"--images {images}: no such folder. Give the images' folder.")
        check_encoding(encoding)
        columns: dict[str, str] = {}
        ignored = []
        for flag in maps:
            name, _, column = map(str.strip, flag.partition("="))
            name = _ALIASES.get(name.lower(), name.lower())
            if name == "ignore" and column:
                ignored.append(column)
            elif name not in FIELDS or not column or columns.setdefault(name, column) != column:
                raise UsageError(f"--map {flag}: write FIELD=COLUMN, once for any of {', '.join(FIELDS)}.")
        meanings: dict[str, Any] = {}
        for flag in labels:
            word, equals, label = map(str.strip, flag.lower().rpartition("="))
            if label not in LABELS or not equals or meanings.setdefault(word, label) != label:
                raise UsageError(f"--label {flag}: write VALUE=harmful or VALUE=benign, once for each value.")
        return cls(columns, meanings, images, policy, encoding, tuple(ignored))
