"""Content that a post carries under other names than ours, such as `title`, `image_url` or `attachments`.

What can be read joins the post's own fields. The rest is named in `unseen`, so that the post is held.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel

from detector import bytetext

Kind = Literal["text", "image", "video", "audio", "attachment"]

MAX_CONTEXT_ENTRIES = 1000

ADDRESS = re.compile(r"(?i)\s*(https?://|data:)")
INLINE_MEDIA = re.compile(r"(?i)!\[[^\[\]]*\]\(|<(img|video|audio|iframe)\s")
TOO_MUCH_CONTEXT = f"context of over {MAX_CONTEXT_ENTRIES:,} entries"
ENCODED_TEXT = "text that seems to be bytes in base64 or hex"

# A name is read as words, such as `post_image_urls_2`. Its last noun says what it holds, and may be followed by
# words for the form that this takes. So `image_width` and `content_type` are not content.
_TEXT_FORMS = "text|html|markdown|md|raw|plain|rendered|cooked|original|line|value|base_?64|b_?64|bytes"
_FILE_FORMS = (
    "url|uri|src|srcset|href|link|path|file|name|key|id|data|blob|base_?64|b_?64|bytes|list|https|"
    "original|full|large|medium|small|hd|attachment|note|message"
)
_NOUNS: tuple[tuple[Kind, str, str], ...] = (
    ("image", "image|img|photo|picture|pic|gif|meme|screenshot|thumbnail|thumb|gallery", _FILE_FORMS),
    ("video", "video|vid|clip|movie|animation", _FILE_FORMS),
    ("audio", "audio|voice|sound|recording", _FILE_FORMS),
    ("attachment", "attachment|attached|media|file|upload|embed|enclosure|document|sticker|poll", _FILE_FORMS),
    ("attachment", "(content|body)_?(url|uri|href|path|file)", _FILE_FORMS),
    (
        "text",
        "text|txt|title|subtitle|subject|headline|heading|body|bodies|content|message|msg|comment|caption|tweet|"
        "description|summary|excerpt|selftext|plaintext|fulltext|alt|html|markdown|transcript|transcription|hashtag|"
        "quote",
        _TEXT_FORMS,
    ),
)
_NAMES = [(kind, re.compile(rf"(^|_)({nouns})s?(_?({forms})s?|_\d+)*$")) for kind, nouns, forms in _NOUNS]
_HEADING = re.compile(r"(title|subject|headline|heading)s?$")
_SIGN = re.compile(r"^(has|is|num|n)_|_?ids?$")

_BASE64_NAME = re.compile(r"(base|(^|_)b)_64")
_PEOPLE_AND_PLACES = "user|author|account|sender|owner|creator|actor|from|channel|community|site|app|client|source"
_METADATA = re.compile(
    # About something else than the post, wherever the word stands.
    r"(^|_)(avatar|profile|icon|favicon|logo|badge|flair|reaction|error|log|social|"
    r"label|annotation|annotator|prediction|moderator|moderation|reviewer)s?(_|$)"
    # Who wrote it and where. `user_photo` is an avatar, but `user_comment` is a post.
    rf"|^({_PEOPLE_AND_PLACES})(_(image|img|photo|picture|pic|thumbnail|title|description|file)(_.*)?)?$"
    # Other people's posts, counts and switches.
    r"|^(meta|comments|replies|drafts|votes|stats|counts|metrics|permissions|settings|document_id)$"
    r"|^(allow|allows|can|enable|disable|show|hide|no|max)_"
)
_RELATIONS = (
    ("parent", re.compile(r"(^|_)(parent|reply_to|replied)(_|$)")),
    ("quoted", re.compile(r"(^|_)quoted?(_|$)")),
    ("topic", re.compile(r"(^|_)(thread|topic|root|forum|category)(_|$)")),
)
_SUFFIXES: tuple[tuple[Kind, tuple[str, ...]], ...] = (
    ("image", (".jpg", ".jpeg", ".png", ".gif", ".webp", ".avif", ".heic", ".bmp", ".tif", ".tiff")),
    ("video", (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".ogv", ".3gp", ".m3u8", ".mpd")),
    ("audio", (".mp3", ".m4a", ".ogg", ".opus", ".wav", ".flac", ".aac")),
)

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


def kind_of_field(name: object) -> Kind | None:
    """What a field of this name carries, or None if it isn't plainly content."""
    meaning = _meaning(_words(name))
    return None if meaning == "metadata" else meaning


def is_metadata(name: object) -> bool:
    return _meaning(_words(name)) == "metadata"


def is_heading(name: object) -> bool:
    return bool(_HEADING.search(_words(name)))


def relation_of(name: object) -> str | None:
    """For a field about another post, such as `parent_text`: how that post is related."""
    return next((relation for relation, pattern in _RELATIONS if pattern.search(_words(name))), None)


def kind_of_file(address: str) -> Kind | None:
    """What a URL, path or data URI names, by its ending or media type."""
    address = address.strip().lower()
    for kind, suffixes in _SUFFIXES:
        if has_suffix(address, *suffixes) or address.startswith(f"data:{kind}/"):
            return kind
    return None


def has_suffix(address: str, *suffixes: str) -> bool:
    """Whether the path of a URL or key ends in one of these."""
    return address.partition("?")[0].partition("#")[0].lower().endswith(suffixes)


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
        self, name: str, value: object, ignores: Callable[[str, object], bool] | None = None, depth: int = 0
    ) -> Iterator[tuple[Kind, str]]:
        """The kind and name of each field, this one or one inside it, whose content isn't shown."""
        if not value or is_metadata(name) or (ignores and ignores(name, value)):
            return
        kind = kind_of_field(name)
        if kind == "text" and bytetext.is_byte_list(value):
            yield kind, name
        elif isinstance(value, list | tuple):
            for item in value:
                yield from self.misses(name, item, ignores, depth)
        elif not isinstance(value, dict):
            if missed := self._missed_value(name, kind, value):
                yield missed, name
        elif kind and (depth > _MAX_DEPTH or self._misses_whole(kind, value)):
            yield kind, name
        else:
            for inner_name, inner in value.items():
                yield from self.misses(str(inner_name), inner, ignores, depth + 1)

    def _misses_whole(self, kind: Kind, value: dict[Any, Any]) -> bool:
        """Where a part of an object is shown, the rest is mostly its id, size and type."""
        strings = [each for each in strings_in(value) if each.strip()]
        if kind != "text":
            return not _is_blank(value) and self.files.isdisjoint(strings)
        holds_fields = any(kind_of_field(name) for name, _ in _walk(value))
        return bool(strings) and not holds_fields and not any(map(self.has_text, strings))

    def _missed_value(self, name: str, kind: Kind | None, value: object) -> Kind | None:
        if kind == "text":
            return kind if isinstance(value, str) and not _only_mentions(name) and not self.has_text(value) else None
        if _is_blank(value) or (isinstance(value, str) and value in self.files):
            return None
        if kind is None and _words(name).endswith("encoding"):
            return "text" if str(value).lower() in ("base64", "base64url", "b64", "hex", "gzip") else None
        if kind is None:
            return kind_of_file(value) if isinstance(value, str) and ADDRESS.match(value) else None
        # `has_video` or `image_id` may speak of a file that the post does carry.
        has_files = self._has_images or self._has_videos
        is_carried = {"image": self._has_images, "video": self._has_videos, "attachment": has_files}.get(kind)
        only_says_so = _only_mentions(name) or _YES.fullmatch(str(value))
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
    post = _as_json(fields)
    context = post.get("context")
    if isinstance(context, list) and isinstance(post.get("unseen", []), list):
        left_out = [TOO_MUCH_CONTEXT] if len(context) > MAX_CONTEXT_ENTRIES else []
        post["context"] = []
        for entry in context[:MAX_CONTEXT_ENTRIES]:
            if isinstance(entry, Mapping | BaseModel):
                entry, parts = _context_entry(dict(entry))
                left_out += parts
            post["context"].append(entry)
        _add_unseen(post, left_out)
    return _gathered(post, {*own_names})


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
    own_names = ("relation", "id", "text", "images")
    fields = _as_json({name: value for name, value in given.items() if value is not None})
    entry = _gathered(fields, {*own_names, "unseen"})
    relation, unseen = entry.get("relation", "parent"), strings_in(entry.get("unseen"))
    left_out = unseen_in_context(relation, unseen, has_video=bool(entry.get("videos")))
    return {name: entry[name] for name in own_names if name in entry}, left_out


def _gathered(given: dict[str, Any], own_names: set[str]) -> dict[str, Any]:
    lists = [given.get(name, []) for name in own_names & {"images", "videos", "unseen", "context"}]
    if not isinstance(given.get("text", ""), str) or not all(isinstance(each, list) for each in lists):
        return given  # Validation will name the wrong field.
    post = {name: value for name, value in given.items() if name in own_names}
    others = {name: value for name, value in given.items() if name not in own_names}
    unseen: list[str] = []
    if "text" in post:
        post["text"] = _readable(post["text"], "text", unseen)
    if others:
        found = _OtherContent(post, unseen, takes_context="context" in own_names)
        others = {name: value for name, value in others.items() if not found.take(name, value)}
        post |= found.fields()
        shown = Shown(post)
        for name, value in others.items():
            if missed := next(shown.misses(name, value), None):
                unseen.append(describe(missed[0], name))
            else:
                post[name] = value
    is_held = post.get("unseen") or unseen
    if not is_held and bytetext.seems_encoded(post.get("text", "")):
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

    def take(self, name: str, value: object) -> bool:
        """Whether all of the field was taken."""
        kind = kind_of_field(name)
        items: list[Any] = value if isinstance(value, list) else [value]
        if kind == "text" and bytetext.is_byte_list(value):
            items = [bytetext.Binary.of(value)]
        if not kind or _only_mentions(name) or not all(isinstance(item, str) for item in items):
            return False
        if kind != "text":
            return self._take_files(name, kind, [item for item in items if not _is_blank(item)])
        for item in filter(str.strip, items):
            self._take_text(name, _readable(item, name, self._unseen))
        return True

    def _take_text(self, name: str, text: str) -> None:
        if bytetext.seems_encoded(text) or _BASE64_NAME.search(_words(name)):
            self._unseen.append(f"{ENCODED_TEXT}, in the field {name[:60]!r}")
        elif INLINE_MEDIA.search(text):
            self._unseen.append(f"media in the field {name[:60]!r}")
        relation = relation_of(name)
        if relation and self._takes_context and len(self._lists["context"]) < MAX_CONTEXT_ENTRIES:
            self._lists["context"].append({"relation": relation, "text": text})
        elif not self._own.has_text(text):
            self._own.add_text(text)
            (self._headings if is_heading(name) else self._texts).append(text)

    def _take_files(self, name: str, kind: Kind, addresses: list[str]) -> bool:
        if relation_of(name):  # They are not the author's.
            return False
        # With no telling ending, an address names a file all the same. So does any `image`, as is documented.
        kinds = [kind_of_file(each) or (kind if ADDRESS.match(each) or name == "image" else None) for each in addresses]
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


def _words(name: object) -> str:
    """`imageURL2` as `image_url_2`."""
    return _split(str(name)[-100:])


@lru_cache(4096)
def _split(name: str) -> str:
    return "_".join(re.findall(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+", name)).lower()


@lru_cache(4096)
def _meaning(words: str) -> Kind | Literal["metadata"] | None:
    if _METADATA.search(words):
        return "metadata"
    return next((kind for kind, pattern in _NAMES if pattern.search(words)), None)


def _only_mentions(name: str) -> bool:
    """Whether the field only says that there is such a part, as `has_video` and `media_ids` do."""
    words = _words(name)
    return bool(_SIGN.search(words)) and not words.endswith(("vid", "vids"))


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
