"""Posts and reviews from the formats whose fields the operator names, each by an expression."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, get_args

from detector import field_names, jsontext, post_fields
from detector.bytetext import is_byte_list, seems_encoded
from detector.errors import BadInput, UsageError
from detector.messages import Post, Relation, Review
from detector.post_fields import ENCODED_TEXT, MAX_CONTEXT_ENTRIES, TOO_MUCH_CONTEXT
from stream.formats.draft import PostDraft, PostEvent, Skip, UrlTemplate
from stream.formats.expressions import Body
from stream.formats.field_map import Event, FieldMap
from stream.formats.settings import Decision, InputSettings, ReviewInputSettings
from stream.formats.values import as_flag, as_parts, as_text, as_texts, as_time, as_version, as_word, unless_empty

T = TypeVar("T")


_CONTENT = ("text", "images", "videos", "unseen")
_ENTRY_FIELDS = ("relation", "id", *_CONTENT)

_VIDEO_FIELD = re.compile(r"(?i)(has_?|is_?)?videos?(_?(url|uri|id|key|file|path|src)s?)?")
_KIND_FIELD = re.compile(r"(?i).*(type|kind|mime|format|category)")
_VIDEO_KIND = re.compile(r"(?i)(\w{1,40}_)?(video|gifv)([/_]\S+)?")
_MAX_ADDRESS_CHARS = 4096


class MappedPosts:
    def __init__(self, settings: InputSettings) -> None:
        self.mapping = FieldMap("input.map", settings.format, settings.map)
        self.mapping.require("id")
        self.mapping.require("text", "images", "videos")
        self._content = _ContentReader(settings)

    def read(self, event: Event | Skip) -> PostEvent | Skip:
        """Raises BadInput only for want of an id. Any other expression that fails is an unseen part."""
        if isinstance(event, Skip):
            return event
        parts = PostDraft()

        def read(name: str, convert: Callable[[Any], T]) -> T | None:
            with parts.attempt():
                return event.read(name, convert)
            return None

        if read("skip_when", as_flag):
            return Skip("skip_when")
        deleted = event.deletes_row or read("delete_when", as_flag)
        if event.is_tombstone and not deleted:
            return Skip("tombstone")
        fields = {
            "id": event.require("id"),
            "author": read("author", unless_empty),
            "version": read("version", as_version),
        }
        if deleted:
            return PostEvent(Post.salvage({**fields, "deleted": True}))
        fields |= {"policies": read("policies", as_parts), "meta": read("meta", unless_empty)}
        self._content.read(event, parts)
        return PostEvent(Post.salvage(fields | parts.fields()), event.unseen())


class MappedReviews:
    def __init__(self, settings: ReviewInputSettings, input: InputSettings) -> None:
        self.mapping = FieldMap("reviews.map", settings.format, settings.map)
        self.mapping.require("post_id")
        self.mapping.require("decision")
        if bool(settings.map.reason) != bool(settings.reasons):
            raise UsageError("reviews.map.reason and reviews.reasons go together: set both or neither")
        self._decisions = settings.decisions or {word: word for word in get_args(Decision)}
        self._reasons = settings.reasons
        carries_posts = settings.map.text or settings.map.images or settings.map.videos
        self._content = _ContentReader(input) if carries_posts else None

    def read(self, event: Event | Skip) -> Review | Skip:
        if isinstance(event, Skip):
            return event
        if event.read("skip_when", as_flag):
            return Skip("skip_when")
        decision = self._decision(event)
        if isinstance(decision, Skip):
            return decision
        fields = {
            "post_id": event.require("post_id"),
            **self._ground(event),
            **({"retract": True} if decision == "retract" else {"label": decision}),
            "rule": event.find("rule"),
            "note": event.read("note", as_text) or None,
            "reviewer": event.find("reviewer"),
            "reviewed_at": event.read("reviewed_at", as_time),
            "authority": event.find("authority"),
            "verdict_id": event.find("verdict_id"),
            "precedent": event.read("precedent", lambda found: None if found is None else as_flag(found)),
            "post": self._post(event),
        }
        return Review.parse(fields)

    def _ground(self, event: Event) -> dict[str, Any]:
        """The policy that the decision was made under or, if its reason is none of ours, that reason."""
        reason = event.read("reason", as_word)
        if reason is None:
            return {"policy": event.find("policy")}
        if reason in self._reasons:
            return {"policy": self._reasons[reason]}
        return {"reason": str(event.find("reason")).strip()}

    def _post(self, event: Event) -> dict[str, Any] | None:
        # A part of a post would be learned as if it were what the moderator saw.
        if self._content is None or event.unseen():
            return None
        parts = PostDraft()
        self._content.read(event, parts)
        return parts.fields() if parts.text or parts.images or parts.videos else None

    def _decision(self, event: Event) -> str | Skip:
        if event.read("retract_when", as_flag):
            return "retract"
        if event.deletes_row:
            # Tables of decisions get pruned, which says nothing of whether the decisions stand.
            return Skip("row_deleted")
        word = event.read("decision", as_word)
        return Skip("no_decision") if word is None else self._decisions.get(word) or Skip("unmapped_decision")


class _ContentReader:
    """Reads a post's content, for a post or a review. Raises UsageError if a URL template doesn't suit keys."""

    def __init__(self, settings: InputSettings) -> None:
        self._notices = settings.notice_unmapped
        self._image_url: Callable[[str], str] = str
        self._video_url: Callable[[str], str] = str
        if settings.format == "bluesky":  # Its templates take blobs, so a review's keys stay as they are.
            return
        if template := settings.image_url_template:
            self._image_url = self._video_url = UrlTemplate(template, "image_url_template", needs="key").for_key
        if template := settings.video_url_template:
            self._video_url = UrlTemplate(template, "video_url_template", needs="key").for_key

    def read(self, event: Event, parts: PostDraft) -> None:
        """Adds the event's content to `parts`. What can't be read is an unseen part."""
        table = event.mapping.table
        for name in (*_CONTENT, "context"):
            with parts.attempt():
                event.read(name, partial(self._add, parts, name))
        with parts.attempt():
            if event.read("unseen_when", as_flag):
                parts.unseen.append(f"a part that {table}.unseen_when marks as left out")
        if any(map(seems_encoded, parts.texts)):
            parts.unseen.append(f"{ENCODED_TEXT}, which {table}.text can read with from_base64()")
        if self._notices and not parts.unseen:
            parts.unseen += _left_out(event, parts)

    def _add(self, parts: PostDraft, name: str, found: object) -> None:
        """Adds each piece of a nested list. If some can't be read, raises the first BadInput once the rest are in."""
        pieces = [piece for piece in _flattened(found) if piece is not None and piece is not False]
        if name == "context" and len(pieces) > MAX_CONTEXT_ENTRIES:
            parts.unseen.append(TOO_MUCH_CONTEXT)
            pieces = pieces[:MAX_CONTEXT_ENTRIES]
        first_fault = None
        for piece in pieces:
            try:
                self._add_piece(parts, name, piece)
            except BadInput as error:
                first_fault = first_fault or error
        if first_fault:
            raise first_fault

    def _add_piece(self, parts: PostDraft, name: str, piece: object) -> None:
        match name:
            case "text" if isinstance(piece, Body):
                parts.texts.append(piece["text"].strip())
                for inner in ("images", "videos", "unseen"):
                    self._add(parts, inner, piece[inner])
            case "text":
                texts = as_texts(piece)
                parts.texts += texts
                parts.plain_texts += texts
            case "images":
                parts.images += map(self._image_url, as_parts(piece))
            case "videos":
                for key in as_parts(piece):
                    parts.add_video(self._video_url(key))
            case "unseen":
                parts.unseen += as_parts(piece)
            case "context":
                self._add_entry(parts, piece)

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


def _left_out(event: Event, parts: PostDraft) -> Iterator[str]:
    """The parts that the mapping misses, each worded to say which setting would take it."""
    table, format, value = event.mapping.table, event.mapping.format, event.root["value"]
    if any(post_fields.INLINE_MEDIA.search(text) for text in parts.plain_texts):
        yield f"media inside its text, which {table}.text can read with from_markdown() or from_html()"
    row = value.get("after") if format == "debezium" else value
    if post_fields.has_too_many_values(row):
        yield f"{post_fields.TOO_MANY_VALUES}, too many to check for what {table} doesn't take"
    elif not parts.videos and _has_video(row, "", in_json=False):
        yield f"a video that {table}.videos doesn't take"
    elif missed := next(post_fields.Shown(parts.fields()).misses("", row, partial(_may_be_left_out, event)), None):
        yield f"{post_fields.describe(*missed)}, which {table} doesn't take"
    if format == "cloudevents" and value.get("data") is None:
        if value.get("dataref"):
            yield "data that is kept elsewhere, at the event's `dataref`"
        elif value.get("data_base64") and not event.mapping.names("data_base64"):
            yield f"binary data, which {table} can read as `data_base64`"


def _may_be_left_out(event: Event, name: str, value: object) -> bool:
    if name == "data_base64" or field_names.relation_of(name):  # The mapping chooses how much context to give.
        return True
    kind = field_names.kind_of_field(name, value)
    if kind == "text" and isinstance(value, str):
        # Events often hold the body twice, as source and as HTML. A title is never a copy of it.
        return event.mapping.names(name) or not field_names.is_heading(name)
    # An expression may turn what it names into anything, such as a key into a URL.
    return kind != "text" and event.mapping.names(name) and (kind is not None or isinstance(value, str))


def _has_video(value: object, name: str, *, in_json: bool) -> bool:
    if isinstance(value, list):
        return any(_has_video(item, name, in_json=in_json) for item in value)
    if isinstance(value, dict):
        if _VIDEO_FIELD.fullmatch(name) and any(map(as_flag, value.values())):
            return True
        return any(_has_video(item, field[-100:], in_json=in_json) for field, item in value.items())
    if isinstance(value, str) and value.startswith(("{", "[")) and not in_json:
        with suppress(BadInput):  # A database's JSON column arrives as a string.
            return _has_video(jsontext.loads(value), name, in_json=True)
    if _VIDEO_FIELD.fullmatch(name):
        return as_flag(value)
    if not isinstance(value, str):
        return False
    start = value[:_MAX_ADDRESS_CHARS]
    if _KIND_FIELD.fullmatch(name) and _VIDEO_KIND.fullmatch(start):
        return True
    return field_names.kind_of_file(start) == "video" and len(start.split()) == 1


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list) and not is_byte_list(value):
        for item in value:
            yield from _flattened(item)
    else:
        yield value
