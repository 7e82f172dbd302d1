"""What a reader sees of a mapped post, whether it comes as a post or inside a review."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, get_args

from detector.bytetext import is_byte_list, seems_encoded
from detector.errors import BadInput
from detector.messages import Relation
from detector.post_fields import ENCODED_TEXT, MAX_CONTEXT_ENTRIES, TOO_MUCH_CONTEXT
from stream.formats import unmapped
from stream.formats.draft import PostDraft
from stream.formats.expressions import Body
from stream.formats.field_map import Event
from stream.formats.image_urls import UrlTemplate
from stream.formats.settings import InputSettings
from stream.formats.values import as_flag, as_parts, as_texts

_CONTENT = ("text", "images", "videos", "unseen")
_ENTRY_FIELDS = ("relation", "id", *_CONTENT)


class ContentReader:
    """Raises UsageError if a URL template doesn't suit keys."""

    def __init__(self, settings: InputSettings) -> None:
        self._notices = settings.notice_unmapped
        self._image_urls = self._video_urls = None
        if settings.format == "bluesky":  # Its templates take blobs, so a review's keys stay as they are.
            return
        if settings.image_url_template:
            template = UrlTemplate(settings.image_url_template, "image_url_template", needs="key")
            self._image_urls = self._video_urls = template
        if settings.video_url_template:
            self._video_urls = UrlTemplate(settings.video_url_template, "video_url_template", needs="key")

    def read(self, event: Event, parts: PostDraft) -> None:
        """Adds the event's content to `parts`. What can't be read is an unseen part."""
        table = event.mapping.table
        plain_texts: list[str] = []
        with parts.attempt():
            event.read("text", partial(self._add_text, parts, plain_texts))
        for name in ("images", "videos", "unseen"):
            with parts.attempt():
                event.read(name, partial(self._add, parts, name))
        with parts.attempt():
            event.read("context", partial(self._add_context, parts))
        with parts.attempt():
            if event.read("unseen_when", as_flag):
                parts.unseen.append(f"a part that {table}.unseen_when marks as left out")
        if any(map(seems_encoded, parts.texts)):
            parts.unseen.append(f"{ENCODED_TEXT}, which {table}.text can read with from_base64()")
        if self._notices and not parts.unseen:
            parts.unseen += unmapped.notice(event, parts, plain_texts)

    def _add(self, parts: PostDraft, name: str, found: object) -> None:
        if name == "text":
            self._add_text(parts, [], found)
        elif name == "images":
            _each(found, lambda keys: parts.images.extend(_addresses(keys, self._image_urls)))
        elif name == "videos":
            _each(found, partial(self._add_videos, parts))
        else:
            parts.unseen += as_parts(found)

    def _add_videos(self, parts: PostDraft, found: object) -> None:
        for address in _addresses(found, self._video_urls):
            parts.add_video(address)

    def _add_text(self, parts: PostDraft, plain_texts: list[str], found: object) -> None:
        """`plain_texts` gets the pieces that weren't read as Markdown or HTML."""

        def add(piece: object) -> None:
            if isinstance(piece, Body):
                parts.texts.append(piece["text"].strip())
                for name in ("images", "videos", "unseen"):
                    self._add(parts, name, piece[name])
            else:
                texts = as_texts(piece)
                plain_texts.extend(texts)
                parts.texts += texts

        _each(found, add)

    def _add_context(self, parts: PostDraft, found: object) -> None:
        entries = [item for item in _flattened(found) if item is not None and item is not False]
        if len(entries) > MAX_CONTEXT_ENTRIES:
            parts.unseen.append(TOO_MUCH_CONTEXT)
        _each(entries[:MAX_CONTEXT_ENTRIES], partial(self._add_entry, parts))

    def _add_entry(self, parts: PostDraft, item: object) -> None:
        entry = {"text": item} if isinstance(item, str | Body) else item
        if not isinstance(entry, dict) or entry.keys() - _ENTRY_FIELDS:
            raise BadInput(f"each entry must be the parent's text, or an object of {', '.join(_ENTRY_FIELDS)}")
        relation: Any = entry.get("relation") or "parent"
        if relation not in get_args(Relation):
            raise BadInput("an entry's relation must be 'parent', 'quoted' or 'topic'")
        other = PostDraft()
        for name in _CONTENT:
            self._add(other, name, entry.get(name))
        parts.add_context(relation, entry.get("id"), other)


def _each(found: object, add: Callable[[Any], None]) -> None:
    """Adds each piece of a nested list. If some can't be read, raises the first BadInput once the rest are in."""
    first_fault = None
    for piece in _flattened(found):
        try:
            add(piece)
        except BadInput as error:
            first_fault = first_fault or error
    if first_fault:
        raise first_fault


def _addresses(found: object, urls: UrlTemplate | None) -> list[str]:
    return [urls.for_key(key) if urls else key for key in as_parts(found)]


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list) and not is_byte_list(value):
        for item in value:
            yield from _flattened(item)
    else:
        yield value
