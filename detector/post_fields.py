"""Content that a post carries under other names than ours, such as `title`, `image_url` or `attachments`.

What can be read joins the post's own fields. The rest is named in `unseen`, so that the post is held.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from detector import bytetext, field_names
from detector.field_names import ADDRESS, Kind, is_metadata, kind_of_field, kind_of_file, only_mentions, relation_of

MAX_CONTEXT_ENTRIES = 1000
MAX_OTHER_VALUES = 10_000

INLINE_MEDIA = re.compile(r"(?i)!\[[^\[\]]*\]\(|<(img|video|audio|iframe)\s")
TOO_MUCH_CONTEXT = f"context of over {MAX_CONTEXT_ENTRIES:,} entries"
TOO_MANY_VALUES = f"other fields with over {MAX_OTHER_VALUES:,} values"
ENCODED_TEXT = "text that seems to be bytes in base64 or hex"

_ENTRY_FIELDS = ("relation", "id", "text", "images")
# Each level of objects named like content goes over all that is below it.
_MAX_DEPTH = 8
_NO = ("", "0", "0.0", "false", "no", "none", "null", "nan", "n/a", "-", "[]", "{}")
_YES = re.compile(r"(?i)true|yes|\d{1,3}(\.0)?")

_WORDING = {"text": "text", "image": "an image", "video": "a video", "audio": "audio", "attachment": "an attachment"}
_RELATED_POSTS = {
    "parent": "the post that it answers",
    "quoted": "the post that it quotes",
    "topic": "the post that it stands under",
}


def has_too_many_values(value: object) -> bool:
    """Whether there are too many fields and items, at any depth, to look through. Metadata and bytes count as one."""
    count, waiting = 0, [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict | list | tuple) and not bytetext.is_byte_list(item):
            count += len(item)
            if count > MAX_OTHER_VALUES:
                return True
            waiting += (
                [each for name, each in item.items() if not is_metadata(name)] if isinstance(item, dict) else item
            )
    return False


def strings_in(value: object) -> Iterator[str]:
    """The strings at any depth, in order."""
    return (item for _, item in _walk(value) if isinstance(item, str))


class Shown:
    """What the judge will be shown of a post, to tell which of an event's values that leaves out."""

    def __init__(self, fields: dict[str, Any]) -> None:
        parts = [fields, *(entry for entry in fields.get("context", ()) if isinstance(entry, dict))]
        self._has_images = bool(fields.get("images"))
        self._has_videos = bool(fields.get("videos"))
        # Kept apart, as a file isn't seen just because the text spells its address.
        self.files = set(strings_in([[part.get("images"), part.get("videos")] for part in parts]))
        self._lines: set[str] = set()
        for text in strings_in([part.get("text") for part in parts]):
            self.add_text(text)

    def add_text(self, text: str) -> None:
        self._lines.update(map(str.strip, text.splitlines()))

    def has_text(self, text: str) -> bool:
        return all(line in self._lines for line in map(str.strip, text.splitlines()) if line)

    def misses(
        self,
        name: str,
        value: object,
        ignores: Callable[[str, object], bool] | None = None,
        depth: int = 0,
        declared: Kind | None = None,
    ) -> Iterator[tuple[Kind, str]]:
        """The kind and name of each field, this one or one inside it, whose content isn't shown."""
        if not value or is_metadata(name) or (ignores and ignores(name, value)):
            return
        kind = declared or kind_of_field(name, value)
        if kind == "text" and bytetext.is_byte_list(value):
            yield kind, name
        elif isinstance(value, list | tuple):
            for item in set(value) if bytetext.is_byte_list(value) else value:
                yield from self.misses(name, item, ignores, depth)
        elif not isinstance(value, dict):
            if missed := self._missed_value(name, kind, value):
                yield missed, name
        elif kind and (depth > _MAX_DEPTH or self._misses_whole(kind, value)):
            yield kind, name
        else:
            files = field_names.declared_kinds(value)
            if any(value[each] in self.files for each in files):  # The rest are other addresses of the same file.
                files = {}
            for inner_name, inner in value.items():
                if not field_names.is_about_a_place(name, inner_name):
                    yield from self.misses(str(inner_name), inner, ignores, depth + 1, files.get(inner_name))

    def _misses_whole(self, kind: Kind, value: dict[Any, Any]) -> bool:
        """Where a part of an object is shown, the rest is mostly its id, size and type."""
        strings = [each for each in strings_in(value) if each.strip()]
        if kind != "text":
            return not _is_blank(value) and self.files.isdisjoint(strings)
        holds_fields = any(kind_of_field(name) for name, _ in _walk(value))
        return bool(strings) and not holds_fields and not any(map(self.has_text, strings))

    def _missed_value(self, name: str, kind: Kind | None, value: object) -> Kind | None:
        if kind == "text":
            return kind if isinstance(value, str) and not only_mentions(name) and not self.has_text(value) else None
        if _is_blank(value) or (isinstance(value, str) and value in self.files):
            return None
        if kind is None and field_names.says_encoded(name, value):
            return "text"
        if kind is None:
            return kind_of_file(value) if isinstance(value, str) and ADDRESS.match(value) else None
        # `has_video` or `image_id` may speak of a file that the post does carry.
        has_files = self._has_images or self._has_videos
        is_carried = {"image": self._has_images, "video": self._has_videos, "attachment": has_files}.get(kind)
        only_says_so = only_mentions(name) or _YES.fullmatch(str(value))
        return None if only_says_so and is_carried else kind


def describe(kind: Kind, name: str) -> str:
    return f"{_WORDING[kind]} in the field {name[:60]!r}"


def unseen_in_context(relation: object, unseen: Iterable[str], *, has_video: bool) -> list[str]:
    """Words for the parts of a related post that an entry of `Post.context` can't carry."""
    parts = ["a video", *unseen] if has_video else unseen
    return [f"{part} in {_RELATED_POSTS.get(str(relation), 'its context')}" for part in parts]


def gather(fields: dict[str, Any], own_names: Iterable[str]) -> dict[str, Any]:
    """A post's fields with all content in `text`, `images`, `videos` and `context`, or named in `unseen`.

    Fields that carry none stay as they are. Gathering the result again changes nothing.
    """
    own_names = {*own_names}
    post = _within_limit(_as_json(fields), own_names)
    context = post.get("context")
    if isinstance(context, list) and isinstance(post.get("unseen", []), list):
        left_out = [TOO_MUCH_CONTEXT] if len(context) > MAX_CONTEXT_ENTRIES else []
        post["context"] = []
        for entry in context[:MAX_CONTEXT_ENTRIES]:
            if isinstance(entry, Mapping | BaseModel):
                entry, parts = _context_entry(dict(entry))
                # A post that was gathered before may name its encoded text in other words.
                left_out += [part for part in parts if not (post.get("unseen") and part.startswith(ENCODED_TEXT))]
            post["context"].append(entry)
        _add_unseen(post, left_out)
    return _gathered(post, own_names)


def _within_limit(post: dict[str, Any], own_names: set[str]) -> dict[str, Any]:
    """The post as it is or, if it and its context have too much in other fields, held and without those."""
    context = post.get("context")
    entries = context[:MAX_CONTEXT_ENTRIES] if isinstance(context, list) else []
    others = [_without(post, own_names), *(_without(each, _ENTRY_FIELDS) for each in entries if isinstance(each, dict))]
    if not isinstance(post.get("unseen", []), list) or not has_too_many_values(others):
        return post
    kept = {name: value for name, value in post.items() if name in own_names}
    if entries:
        kept["context"] = [
            {name: each[name] for name in _ENTRY_FIELDS if name in each} if isinstance(each, dict) else each
            for each in entries
        ]
    _add_unseen(kept, [TOO_MANY_VALUES])
    return kept


def _without(fields: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def _as_json(given: dict[str, Any]) -> dict[str, Any]:
    """The fields with a list for one item or any other collection, and with Python's bytes marked as bytes."""
    fields = dict(given)
    for name, value in given.items():
        if isinstance(value, bytes | bytearray):
            fields[name] = bytetext.Binary.of(bytes(value)) if kind_of_field(name) == "text" else value
        elif isinstance(value, str):
            fields[name] = [value] if name in ("images", "videos", "unseen") else value
        elif isinstance(value, Iterable) and not isinstance(value, Mapping | BaseModel):
            fields[name] = list(value)
    return fields


def _context_entry(given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The entry as far as context can carry it, and words for the rest."""
    fields = _as_json({name: value for name, value in given.items() if value is not None})
    entry = _gathered(fields, {*_ENTRY_FIELDS, "unseen"})
    relation, unseen = entry.get("relation", "parent"), strings_in(entry.get("unseen"))
    left_out = unseen_in_context(relation, unseen, has_video=bool(entry.get("videos")))
    return {name: entry[name] for name in _ENTRY_FIELDS if name in entry}, left_out


def _gathered(given: dict[str, Any], own_names: set[str]) -> dict[str, Any]:
    lists = [given.get(name, []) for name in own_names & {"images", "videos", "unseen", "context"}]
    if not isinstance(given.get("text", ""), str) or not all(isinstance(each, list) for each in lists):
        return given  # Validation will name the wrong field.
    post = {name: value for name, value in given.items() if name in own_names}
    others = _without(given, own_names)
    unseen: list[str] = []
    if "text" in post:
        post["text"] = _readable(post["text"], "text", unseen)
    own_text = post.get("text", "")
    if others:
        found = _OtherContent(post, unseen, takes_context="context" in own_names)
        others = {name: value for name, value in others.items() if not found.take(name, value)}
        untyped = {name: value for name, value in others.items() if not kind_of_field(name)}
        # Before and after, as a thumbnail is now among the images, and a `photo` may have proved unreadable.
        files = field_names.declared_kinds(given) | field_names.declared_kinds(untyped | found.fields())
        others = _without(others, {name for name, kind in files.items() if found.take(name, given[name], kind)})
        post |= found.fields()
        shown = Shown(post)
        for name, value in others.items():
            if missed := next(shown.misses(name, value, declared=files.get(name)), None):
                unseen.append(describe(missed[0], name))
            else:
                post[name] = value
    is_held = post.get("unseen") or unseen
    if not is_held and any(map(bytetext.seems_encoded, {own_text, post.get("text", "")})):
        unseen.append(ENCODED_TEXT)
    _add_unseen(post, unseen)
    return post


class _OtherContent:
    """The content of the fields that can be read as they are: words, and the addresses of images and videos."""

    def __init__(self, post: dict[str, Any], unseen: list[str], *, takes_context: bool) -> None:
        self._post, self._unseen = post, unseen
        self._own = Shown(post | {"context": []})
        self._headings: list[str] = []
        self._texts: list[str] = []
        self._lists: dict[str, list[Any]] = {name: [*post.get(name, [])] for name in ("images", "videos", "context")}
        self._takes_context = takes_context

    def take(self, name: str, value: object, declared: Kind | None = None) -> bool:
        """Whether all of the field was taken."""
        if isinstance(value, dict):
            return self._takes_context and field_names.is_other_post(name) and self._take_post(name, value)
        kind = declared or kind_of_field(name, value)
        items: list[Any] = value if isinstance(value, list) else [value]
        if kind == "text" and bytetext.is_byte_list(value):
            items = [bytetext.Binary.of(value)]
        if not kind or only_mentions(name) or not all(isinstance(item, str) for item in items):
            return False
        if kind != "text":
            return self._take_files(name, kind, [item for item in items if not _is_blank(item)])
        for item in filter(str.strip, items):
            self._take_text(name, _readable(item, name, self._unseen))
        return True

    def _take_post(self, name: str, fields: dict[str, Any]) -> bool:
        entry, left_out = _context_entry(fields | {"relation": relation_of(name), "id": None})
        text, images = entry.get("text", ""), entry.get("images", [])
        is_valid = isinstance(text, str) and isinstance(images, list) and all(isinstance(each, str) for each in images)
        if not is_valid or not (text or images):
            return False
        self._unseen += left_out
        self._add_context(entry)
        return True

    def _add_context(self, entry: dict[str, Any]) -> None:
        if len(self._lists["context"]) < MAX_CONTEXT_ENTRIES:
            self._lists["context"].append(entry)
        else:
            self._unseen.append(TOO_MUCH_CONTEXT)

    def _take_text(self, name: str, text: str) -> None:
        if bytetext.seems_encoded(text) or field_names.says_base64(name):
            self._unseen.append(f"{ENCODED_TEXT}, in the field {name[:60]!r}")
        elif INLINE_MEDIA.search(text):
            self._unseen.append(f"media in the field {name[:60]!r}")
        relation = relation_of(name)
        if relation and self._takes_context:
            self._add_context({"relation": relation, "text": text})
        elif not self._own.has_text(text):
            self._own.add_text(text)
            (self._headings if field_names.is_heading(name) else self._texts).append(text)

    def _take_files(self, name: str, kind: Kind, addresses: list[str]) -> bool:
        if relation_of(name):  # They are not the author's.
            return False
        # With no telling ending, an address names a file all the same. So does any `image`, as is documented.
        kinds = [kind_of_file(each) or (kind if ADDRESS.match(each) or name == "image" else None) for each in addresses]
        kinds = [
            "video" if field_names.is_voice_note(each) else own for each, own in zip(addresses, kinds, strict=True)
        ]
        for address, own_kind in zip(addresses, kinds, strict=True):
            if own_kind in ("image", "video") and address not in self._own.files:
                self._own.files.add(address)
                files = self._lists[f"{own_kind}s"]
                # The order is part of a post's content hash, and `image` is the first.
                files.insert(0 if name == "image" and len(addresses) == 1 else len(files), address)
        return all(each in ("image", "video") for each in kinds)

    def fields(self) -> dict[str, Any]:
        """The post's fields that have grown."""
        grown: dict[str, Any] = {name: items for name, items in self._lists.items() if items}
        if self._headings or self._texts:
            grown["text"] = "\n".join(filter(None, [*self._headings, self._post.get("text"), *self._texts]))
        return grown


def _readable(text: str, name: str, unseen: list[str]) -> str:
    """The text, decoded if it is known to be bytes. If those aren't all text, `unseen` gets words for that."""
    if not isinstance(text, bytetext.Binary):
        return text
    decoded = text.text()
    if "\ufffd" in decoded:
        unseen.append(f"{bytetext.NOT_TEXT} in the field {name[:60]!r}")
    return decoded


def _add_unseen(post: dict[str, Any], parts: list[str]) -> None:
    if parts:
        named = set(strings_in(post.get("unseen")))
        post["unseen"] = [*post.get("unseen", []), *(part for part in dict.fromkeys(parts) if part not in named)]


def _is_blank(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_blank, value.values() if isinstance(value, dict) else value))
    return value.strip().lower() in _NO if isinstance(value, str) else not value


def _walk(value: object) -> Iterator[tuple[object, object]]:
    """Each value at any depth, with its field's name if it has one. Nested generators would cost by the depth."""
    waiting: list[tuple[object, object]] = [("", value)]
    while waiting:
        name, item = waiting.pop()
        yield name, item
        if isinstance(item, dict):
            waiting += reversed(item.items())
        elif isinstance(item, list | tuple):
            waiting += [("", each) for each in reversed(item)]
