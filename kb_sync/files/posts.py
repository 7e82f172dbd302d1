"""Files of posts, with or without labels."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from detector import jsontext
from detector.bytetext import seems_encoded
from detector.errors import BadInput
from detector.field_names import declared_kinds, is_metadata, kind_of_field, kind_of_file
from detector.messages import Label, Post
from detector.post_fields import ENCODED_TEXT
from kb_sync.files.cells import images_in_cell, is_address, locate, make_id, read_context, read_id
from kb_sync.files.columns import MMSD, column_key, names_for
from kb_sync.files.labels import as_answered, is_ignored, label_meanings, read_label
from kb_sync.files.options import FileOptions, Reject
from kb_sync.files.records import Records

_PLAIN = {"version", "deleted", "unseen"}
_CONTENT = ("id", "text", "images")
# A column named `video` may only say whether there is one.
_NO_VIDEO = ("0", "false", "no", "none")


@dataclass(frozen=True)
class Row:
    """A post. `number` is its line or spreadsheet row, and `raw` is what the row held."""

    number: int
    post: Post
    label: Label | None
    raw: Any
    policy: str | None = None
    note: str | None = None
    reviewer: str | None = None
    time: datetime | None = None
    rule: str | None = None
    is_repeat: bool = False
    """True for a further row on a post that an earlier Row settles. It carries that Row's decision."""


def read_posts(path: Path, options: FileOptions, *, labelled: bool) -> "PostFile":
    """Opens a file, or standard input for `-`. Raises BadInput if it can't be read as a whole."""
    return PostFile(path, options, labelled=labelled)


class PostFile:
    """Yields a Row or a Reject for each row, in order. A real file can be read again; a pipe can't.

    `format`, `encoding` and `columns` say what was taken. Image paths start from `folder`.
    """

    def __init__(self, path: Path, options: FileOptions, *, labelled: bool) -> None:
        content = names_for(options, "text", "images", "videos") | {"deleted"}
        others = [*options.columns, "label"] if labelled else options.columns
        self._records = records = Records(path, options, [content, *(names_for(options, field) for field in others)])
        self._options = options
        self._made_ids: dict[str, str] = {}
        self._in_table = bool(records.header)
        self._layout = layout = records.columns.layout()
        self._meanings = label_meanings(options, layout.policy) if labelled else None
        self.format = f"{records.format} ({layout.name})" if layout.name else records.format
        self.encoding = None if records.source.is_workbook else records.source.encoding
        self.columns = self._choose_columns()
        self._consumed = {*self.columns.values(), "label", *layout.unread}
        self._ignored = set(map(column_key, options.ignored))
        if labelled:  # Beside a text and its label, this is the remark of whoever labelled it.
            self._ignored.add("comment")
        else:
            self.columns.pop("label", None)
        base = Path.cwd() if records.source.is_pipe else records.source.path.absolute().parent
        images: list[str] = []
        for raw in records.sample:
            with suppress(BadInput):  # The row is rejected in its turn.
                images += map(str, self._files(raw, "images") or ())
        self.folder = options.images.absolute() if options.images else layout.folder(base, images)

    def __iter__(self) -> Iterator[Row | Reject]:
        def unless_ignored(number: int, raw: dict[str, Any]) -> Row | None:
            return None if self._meanings and is_ignored(raw) else self._row(number, raw)

        return filter(None, self._records.each(unless_ignored))

    @property
    def other_content(self) -> list[str]:
        """The further columns whose names say that they hold content."""
        names = [name for name in self._records.columns.names if not self._is_used(name)]
        rows = [{}, *self._records.sample]
        return [name for name in names if any(kind_of_field(name, raw.get(name)) for raw in rows)]

    def _choose_columns(self) -> dict[str, str]:
        columns, layout = self._records.columns, self._layout
        found = {
            field: columns.find(field, layout.columns.get(field, "")) for field in (*_CONTENT, "videos", "context")
        }
        # A pipe may open with a deletion, which has no content.
        deletes = not self._in_table and all(raw.get("deleted") for raw in self._records.sample)
        if not (found["text"] or found["images"] or found["videos"] or deletes):
            columns.missing("text or image column", "text")
        if self._meanings:
            columns.require("label", layout.label)
        with suppress(BadInput):  # Even a label that isn't needed is kept off the posts.
            found["label"] = columns.find("label", layout.label)
        # In JSON, a `user` may be of any shape, so it is left as an unknown field.
        if self._in_table or "author" in [*columns.names, *self._options.columns]:
            found["author"] = columns.find("author")
        return {field: column for field, column in found.items() if column}

    def _value(self, raw: dict[str, Any], field: str) -> Any:
        # Rows of JSON differ, and this one may use our name for a field that the first rows lacked.
        mapped = {*self._options.columns, *self._options.columns.values()}
        if not self._in_table and field in raw and field not in mapped and not self._is_expression(field):
            return raw[field]
        return self._records.columns.value(raw, self.columns.get(field))

    def _is_expression(self, field: str) -> bool:
        return self._records.columns.is_expression(self.columns.get(field))

    def _row(self, number: int, raw: dict[str, Any]) -> Row:
        fields = self._other_fields(raw)
        post_id, author = self._value(raw, "id"), self._value(raw, "author")
        has_id = post_id is not None or "id" in self.columns
        fields["id"] = read_id(post_id, in_table=self._in_table) if has_id else "unnamed"
        fields["author"] = ((author or "").strip() or None) if self._in_table else author
        text, parts = self._text(raw)
        fields |= {"text": text, "images": self._files(raw, "images"), "videos": self._files(raw, "videos")}
        post = Post.parse({**fields, "context": read_context(self._value(raw, "context"))})
        are_votes = self._is_expression("label")
        label = read_label(self._value(raw, "label"), self._meanings, are_votes=are_votes) if self._meanings else None
        changes = {
            "id": post.id if has_id else make_id(post, self._made_ids),
            "images": self._located(post.images),
            "videos": self._located(post.videos),
            "context": [entry.model_copy(update={"images": self._located(entry.images)}) for entry in post.context],
        }
        if not post.unseen and any(map(seems_encoded, parts)):
            changes["unseen"] = [ENCODED_TEXT]
        return Row(number, post.model_copy(update=changes), label and as_answered(label, raw), raw)

    def _located(self, paths: list[str]) -> list[str]:
        return [locate(path, self.folder, by_name=bool(self._options.images)) for path in paths]

    def _text(self, raw: dict[str, Any]) -> tuple[Any, list[str]]:
        """The row's text and, if it was joined from several, those."""
        value = self._value(raw, "text")
        if self._is_expression("text") and isinstance(value, list) and all(isinstance(p, str | None) for p in value):
            parts = list(filter(None, value))
            return "\n".join(parts), parts
        return value, []

    def _files(self, raw: dict[str, Any], field: str) -> list[Any] | None:
        """The row's `images` or `videos`."""
        value = self._value(raw, field)
        if field == "videos" and str(value).strip().lower() in _NO_VIDEO:
            return None
        if field == "images" and self._layout is MMSD and str(value).isdigit():
            return [f"{value}.jpg"]
        if isinstance(value, str) and (self._in_table or not value):
            return images_in_cell(value)
        return value if isinstance(value, list | None) else [value]

    def _other_fields(self, raw: dict[str, Any]) -> dict[str, Any]:
        """The fields that no column was chosen for. `Post` takes the content from them, or lists it as unseen."""
        rest = {name: value for name, value in raw.items() if not self._is_used(name)}
        if self._in_table:
            has_files = self.columns.keys() & {"images", "videos"}
            typed = {} if has_files else {f"{kind}_{name}": rest[name] for name, kind in declared_kinds(rest).items()}
            return self._own_cells(rest) | _content_cells(rest | typed)
        for field in ("text", "images", "videos"):
            # A row may have both our name for a field and the column that was chosen for it.
            for name in {field, self.columns.get(field, field)} & raw.keys():
                is_passed_over = raw[name] is not self._value(raw, field)
                if is_passed_over and column_key(name) not in self._ignored and (name != field or name in rest):
                    rest[_as_other(name)] = raw[name]
        return rest

    def _is_used(self, name: str) -> bool:
        return name in self._consumed or bool(self._ignored and column_key(name) in self._ignored)

    def _own_cells(self, rest: dict[str, str]) -> dict[str, Any]:
        # In somebody else's export, `deleted` or `version` may mean anything.
        if any(column_key(self.columns.get(key, key)) not in (key, "image") for key in _CONTENT):
            return {}
        cells = {column_key(name): cell.strip() for name, cell in rest.items() if cell.strip()}
        fields: dict[str, Any] = {name: cells[name] for name in cells.keys() & _PLAIN}
        fields["policies"] = re.findall(r"[^\s,;\[\]'\"]+", cells.get("policies", ""))
        fields["meta"] = jsontext.loads(cells.get("meta", "{}"))
        return fields


def _content_cells(cells: dict[str, str]) -> dict[str, Any]:
    """The cells that carry content, by their column's name or by naming an image, a video or a sound."""
    found: dict[str, Any] = {}
    for name, cell in cells.items():
        kind = kind_of_field(name, cell)
        names_files = is_address(cell) and any(map(kind_of_file, images_in_cell(cell)))
        if kind == "text":
            found[_as_other(name)] = cell
        elif kind or (names_files and not is_metadata(name)):
            found[_as_other(name)] = images_in_cell(cell)
    return found


def _as_other(name: str) -> str:
    """A name under which a column that wasn't chosen doesn't replace a field of the post."""
    return name.capitalize() if name in Post.model_fields else name
