"""Signs that an event shows readers more than its mapping takes. Each sends the post to a moderator."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from detector import field_names, jsontext, post_fields
from detector.errors import BadInput
from stream.formats.draft import PostDraft, names_video
from stream.formats.field_map import Event
from stream.formats.values import as_flag

_VIDEO_FIELD = re.compile(r"(?i)(has_?|is_?)?videos?(_?(url|uri|id|key|file|path|src)s?)?")
_KIND_FIELD = re.compile(r"(?i).*(type|kind|mime|format|category)")
_VIDEO_KIND = re.compile(r"(?i)(\w{1,40}_)?(video|gifv)([/_]\S+)?")
_MAX_ADDRESS_CHARS = 4096


def notice(event: Event, parts: PostDraft, plain_texts: list[str]) -> Iterator[str]:
    """The unseen parts, each worded to say which setting would take it."""
    table, format, value = event.mapping.table, event.mapping.format, event.root["value"]
    if any(post_fields.INLINE_MEDIA.search(text) for text in plain_texts):
        yield f"media inside its text, which {table}.text can read with from_markdown() or from_html()"
    row = value.get("after") if format == "debezium" else value
    if not parts.videos and _has_video(row, "", in_json=False):
        yield f"a video that {table}.videos doesn't take"
    elif missed := next(post_fields.Shown(parts.fields()).misses("", row, partial(_is_no_sign, event)), None):
        yield f"{post_fields.describe(*missed)}, which {table} doesn't take"
    if format == "cloudevents" and value.get("data") is None:
        if value.get("dataref"):
            yield "data that is kept elsewhere, at the event's `dataref`"
        elif value.get("data_base64") and not event.mapping.names("data_base64"):
            yield f"binary data, which {table} can read as `data_base64`"


def _is_no_sign(event: Event, name: str, value: object) -> bool:
    """Whether a field may be left out without a word."""
    if name == "data_base64" or field_names.relation_of(name):  # The mapping chooses how much context to give.
        return True
    kind = field_names.kind_of_field(name)
    if kind == "text" and isinstance(value, str):
        # Events often hold the body twice, as source and as HTML. A title is never a copy of it.
        return event.mapping.names(name) or not field_names.is_heading(name)
    # An expression may turn what it names into anything, such as a key into a URL.
    return kind != "text" and event.mapping.names(name) and (kind is not None or isinstance(value, str))


def _has_video(value: object, name: str, *, in_json: bool) -> bool:
    if isinstance(value, list):
        return any(_has_video(item, name, in_json=in_json) for item in value)
    if isinstance(value, dict):
        return (bool(_VIDEO_FIELD.fullmatch(name)) and any(map(as_flag, value.values()))) or any(
            _has_video(item, field[-100:], in_json=in_json) for field, item in value.items()
        )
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
    return names_video(start) and len(start.split()) == 1
