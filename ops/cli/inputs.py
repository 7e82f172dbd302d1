"""Users' files as the commands take them: rows that can't be used are named and kept, and the rest go on."""

import os
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

from detector.errors import UsageError
from detector.messages import Post
from kb_sync.files.cells import is_address
from kb_sync.files.options import Reject, usable, write_rejects
from kb_sync.files.posts import PostFile, Row
from ops.cli import terminal

T = TypeVar("T")


class RejectLog:
    """Names each rejected row as it is met, and writes them all to `--rejects` at the end."""

    def __init__(self, source: Path, target: Path | None) -> None:
        if target and source.exists() and target.exists() and target.samefile(source):
            raise UsageError(f"--rejects {target} is the input file: choose another")
        if target and not target.parent.is_dir():
            raise UsageError(f"--rejects {target}: there is no folder {target.parent}")
        self._source, self._target = "standard input" if str(source) == "-" else source, target
        self._kept: list[Reject] = []
        self.count = 0

    def add(self, reject: Reject) -> None:
        terminal.note(f"{self._source}, line {reject.number}: {reject.reason}")
        self.count += 1
        if self._target:
            self._kept.append(reject)

    def usable(self, items: Iterable[T | Reject], limit: int | None = None) -> list[T]:
        return list(islice(usable(items, self.add), limit))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._target:
            write_rejects(self._target, sorted(self._kept, key=lambda reject: reject.number))


def dry_run(file: PostFile, rejects: RejectLog, as_json: bool, limit: int | None = None) -> bool:
    """Shows how the file is read. Loads no model, and fetches nothing."""
    rows: list[Row] = []
    repeats = 0
    for row in rejects.usable(file, limit):
        if missing := _missing_file(row.post, file.folder):
            rejects.add(Reject(row.number, missing, row.raw))
        elif row.is_repeat:
            repeats += 1
        else:
            rows.append(row)
    first = [_preview(row) for row in rows[:5]]
    summary: dict[str, Any] = {
        "format": file.format,
        "encoding": file.encoding,
        "columns": file.columns,
        **({"also_read": file.other_content} if file.other_content else {}),
        "rows": len(rows),
        "labels": dict(Counter(row.label for row in rows if row.label)),
        "rejected": rejects.count,
    }
    extras = {
        "repeats": repeats,
        "with_context": sum(bool(row.post.context) for row in rows),
        "with_videos": sum(bool(row.post.videos) for row in rows),
        "with_unseen": sum(bool(row.post.unseen) for row in rows),
    }
    summary |= {name: count for name, count in extras.items() if count}
    if "policy" in file.columns:
        summary["policies"] = dict(Counter(row.policy for row in rows))
    terminal.report(summary | {"first": first} if as_json else summary, as_json)
    if not as_json:
        shown = [(r["id"], r["label"], len(r["images"] or ()), terminal.shortened(str(r["text"]), 80)) for r in first]
        terminal.table(["id", "label", "images", "text"], shown)
    return not rejects.count


def _missing_file(post: Post, folder: Path) -> str | None:
    images = [*post.images, *(image for entry in post.context for image in entry.images)]
    for kind, names in (("image", images), ("video", post.videos)):
        for name in names:
            if not is_address(name) and not os.path.isfile(folder / name):
                return f"there is no {kind} file {folder / name}"
    return None


def _preview(row: Row) -> dict[str, Any]:
    post = row.post
    shown: dict[str, Any] = {"id": post.id, "label": row.label, "images": post.images, "text": post.text}
    shown |= post.model_dump(include={"videos", "context", "unseen"}, exclude_defaults=True)
    decision = {"note": row.note, "reviewer": row.reviewer, "time": row.time}
    return shown | {name: value for name, value in decision.items() if value}
