"""Files of posts, with or without labels."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from detector import jsontext
from detector.errors import BadInput
from detector.messages import Post
from kb_sync.files.columns import Columns, column_key, mapped, names_for
from kb_sync.files.ids import IdMaker, IdReader
from kb_sync.files.images import image_folder, images_in_cell, locate
from kb_sync.files.labels import LabelReader
from kb_sync.files.layouts import recognise
from kb_sync.files.options import FIELDS, FileOptions
from kb_sync.files.records import Records, open_records
from kb_sync.files.rows import Reject, Row


def read_posts(path: Path, options: FileOptions, *, labelled: bool) -> "PostFile":
    """Opens a file, or standard input for `-`. Raises BadInput if no row of it could be read.

    On a pipe it waits for the first post. A fault in one row comes later, as a Reject.
    """
    wanted = [names_for(options, "text", "images") | {"deleted"}]
    wanted += [frozenset([column_key(column)]) for column in options.columns.values()]
    if labelled:
        wanted.append(names_for(options, "label"))
    return PostFile(open_records(path, names_for(options, *FIELDS), wanted), options, labelled=labelled)


class PostFile:
    """Yields a Row or a Reject for each row, in order. A real file can be read again; a pipe can't."""

    format: str
    """Such as `JSON Lines` or `CSV (MultiOFF)`."""
    encoding: str | None
    """None for a workbook."""
    columns: dict[str, str]
    """The column that was taken for each field."""
    folder: Path
    """What the posts' relative image paths start from."""

    def __init__(self, records: Records, options: FileOptions, *, labelled: bool) -> None:
        self._records = records
        self._in_table = records.header is not None
        self._by_name = options.images is not None
        self._layout = layout = recognise(records)
        self._labels = LabelReader(options, layout.policy) if labelled else None
        self.format = f"{records.format} ({layout.name})" if layout.name else records.format
        self.encoding = None if records.format == "xlsx" else records.source.encoding
        self.columns = self._choose_columns(options)
        self._mapped = mapped(options)
        # Post itself joins `image` to `images`, should a row have both.
        self._consumed = {*self.columns.values(), "label"} - ({"image"} - {*self._mapped.values()})
        if not labelled:
            self.columns.pop("label", None)
        self._is_native = all(
            column_key(self.columns.get(field, field)) in (field, "image") for field in ("id", "text", "images")
        )
        ids = [fields.get(self.columns.get("id", "id")) for fields in records.sample]
        self._ids = IdReader(ids, in_table=self._in_table)
        if options.images is not None:
            self.folder = options.images.absolute()
        else:
            self.folder = image_folder(records.source.folder, layout.folders, self._sample_images())

    def __iter__(self) -> Iterator[Row | Reject]:
        maker = None if "id" in self.columns else IdMaker()
        for item in self._records:
            if isinstance(item, Reject):
                yield item
                continue
            number, raw = item
            # A pipe shows only now that its rows have ids.
            maker = maker if self._value(raw, "id") is None else None
            try:
                post = self._post(raw, maker)
                label = self._labels.read(self._value(raw, "label")) if self._labels else None
            except BadInput as error:
                yield Reject(number, str(error), raw)
            else:
                yield Row(number, post, label, raw)

    def _choose_columns(self, options: FileOptions) -> dict[str, str]:
        records, layout = self._records, self._layout
        columns = Columns(records.source.name, records.names, records.usual_names, options)
        preferred = {"label": layout.label, **layout.columns} if layout.name else {}
        found = {field: columns.find(field, preferred) for field in ("id", "text", "images")}
        # A pipe may open with a deletion, which has no content.
        only_deletions = not self._in_table and all(raw.get("deleted") for raw in records.sample)
        if found["text"] is None and found["images"] is None and not only_deletions:
            raise columns.missing("text or image", "text", "images")
        if self._labels:
            found["label"] = columns.find("label", preferred)
            if found["label"] is None:
                raise columns.missing("label", "label")
        else:
            # Looked for only to keep it off the posts.
            with suppress(BadInput):
                found["label"] = columns.find("label", preferred)
        # In JSON, a `user` of unknown shape is better left as an unknown field than made a reason to reject.
        if self._in_table or "author" in options.columns or "author" in records.names:
            found["author"] = columns.find("author", preferred)
        return {field: column for field, column in found.items() if column is not None}

    def _value(self, raw: dict[str, Any], field: str) -> Any:
        # Rows of JSON differ, and this one may use our name for a field that the first rows lacked.
        if not self._in_table and field in raw and field not in self._mapped and field not in self._mapped.values():
            return raw[field]
        return raw.get(self.columns[field]) if field in self.columns else None

    def _post(self, raw: dict[str, Any], maker: IdMaker | None) -> Post:
        fields = self._other_fields(raw)
        author = self._value(raw, "author")
        fields.update(
            id="unnamed" if maker else self._ids.read(self._value(raw, "id")),
            text=self._value(raw, "text"),
            images=self._images(raw),
            author=author.strip() or None if self._in_table and author is not None else author,
        )
        if fields["id"] is None:
            raise BadInput("it has no id, and other rows have one. Fill it in")
        post = Post.parse(fields)
        return post.model_copy(
            update={
                "id": maker.make(post) if maker else post.id,
                "images": [locate(image, self.folder, by_name=self._by_name) for image in post.images],
            }
        )

    def _images(self, raw: dict[str, Any]) -> Any:
        value = self._value(raw, "images")
        suffix = self._layout.image_suffix
        if suffix and value is not None and (name := str(self._ids.read(value))).isdigit():
            return [name + suffix]
        if not isinstance(value, str):
            return value
        return images_in_cell(value) if self._in_table else [value] if value else []

    def _sample_images(self) -> list[str]:
        images: list[str] = []
        for raw in self._records.sample:
            with suppress(BadInput):
                if isinstance(found := self._images(raw), list):
                    images.extend(image for image in found if isinstance(image, str))
        return images

    def _other_fields(self, raw: dict[str, Any]) -> dict[str, Any]:
        rest = {name: value for name, value in raw.items() if name not in self._consumed}
        if not self._in_table:
            return rest
        # In somebody else's export, `deleted` or `version` may mean anything.
        if not self._is_native:
            return {}
        cells = {column_key(name): cell.strip() for name, cell in rest.items() if cell.strip()}
        names = ["version", "deleted", *(["image"] if column_key(self.columns.get("images", "")) == "images" else [])]
        fields: dict[str, Any] = {name: cells[name] for name in names if name in cells}
        if policies := cells.get("policies"):
            listed = (name.strip("[]'\" ") for name in policies.replace(";", ",").split(","))
            fields["policies"] = [name for name in listed if name]
        if meta := cells.get("meta"):
            try:
                fields["meta"] = jsontext.loads(meta)
            except BadInput as error:
                raise BadInput(f"meta is {error}") from None
        return fields
