"""What a field holds, as its name tells: content of some kind, another post, or metadata."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

Kind = Literal["text", "image", "video", "audio", "attachment"]

ADDRESS = re.compile(r"(?i)\s*(https?://|data:)")

# A name is read as words, such as `post_image_urls_2`. It is plainly content if it ends in a noun, or in a noun and
# words for the form that this takes.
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
        "quote|poll_(option|choice|question|answer)",
        _TEXT_FORMS,
    ),
)
_NAMES = [(kind, re.compile(rf"(^|_)({nouns})s?(_?({forms})s?|_\d+)*$")) for kind, nouns, forms in _NOUNS]

# A noun elsewhere in a name, as in `text_en` or `video_720p`, is a hint that the value must bear out. So are these.
_WEAK_NOUNS: tuple[tuple[Kind, str, str], ...] = (
    ("image", "cover|banner|artwork|poster_url", ""),
    ("attachment", "asset|album|slide|carousel|reel|playback|stream_url|pdf", ""),
    ("text", "spoiler|cw", ""),
)
_HINTS = [(kind, re.compile(rf"(?:^|_)(?:{nouns})s?(?=_|$)")) for kind, nouns, _ in (*_NOUNS, *_WEAK_NOUNS)]
# After a noun, these make a fact about the content, such as `image_width` or `content_type`.
_FACT = re.compile(
    r"_(type|kind|mime|mimetype|format|encoding|charset|lang|language|locale|dir|direction|disposition|policy|"
    r"count|total|num|number|len|length|size|width|height|ratio|duration|range|index|position|offset|order|level|"
    r"id|uid|uuid|guid|ref|slug|permalink|hash|md_5|sha|checksum|digest|signature|etag|token|version|"
    r"at|on|date|time|timestamp|ts|created|status|state|visibility|flag|mode|style|color|colour|font|align|"
    r"score|rating|class|category|sentiment|split|source|origin|author|user|username|owner|license|provider|"
    r"meta|metadata|attribute|setting)s?(_|$)"
)
_LOCATOR = re.compile(r"_(url|uri|href|link|path|key)s?$")
_FILE_LIKE = re.compile(r"<\w|\s*(\S+/\S|/\S|\S+\.[A-Za-z]\w{2,3}$|\S{32})")
_NO_WORDS = re.compile(r"(?i)[\d\s.,:+-]*|true|false|yes|no|none|null|nan|n/a")
# Reddit's words for a post with no thumbnail.
_NO_THUMBNAIL = ("self", "default", "nsfw", "spoiler")

_TYPE_FIELD = re.compile(r"(?i)kind|mime|(mime|content|media|file|post)?[_-]?type")
_ADDRESS_FIELD = re.compile(r"(?i)url|uri|src|href|path|data|(source|download|original)_?url")
_DOCUMENT_TYPE = re.compile(r"(?i)pdf|application/(pdf|zip|msword|octet-stream|vnd\.(ms-|openxml|oasis).*)")

_HEADING = re.compile(r"(title|subject|headline|heading)s?$")
_SIGN = re.compile(r"^(has|is|num|n)_|_?ids?$")
_BASE64_NAME = re.compile(r"(base|(^|_)b)_64")

_PEOPLE_AND_PLACES = (
    r"user|author|account|sender|owner|creator|actor|member|from|\w+_by|channel|community|site|app|client"
)
_THEIR_OWN = "(image|img|photo|picture|pic|thumbnail|cover|banner|title|description|file)(_(?!upload).*)?"
_METADATA = re.compile(
    # About something else than the post, wherever the word stands.
    r"(^|_)((gr)?avatar|pfp|profile(?!_(post|comment))|icon|favicon|logo|badge|flair|error|log|utm|accept|"
    r"label|annotation|annotator|prediction|moderator|moderation|reviewer)s?(_|$)"
    # Who wrote it and where. `user_photo` is an avatar, but `user_comment` is a post.
    rf"|^({_PEOPLE_AND_PLACES})(_{_THEIR_OWN})?$"
    # Other people's posts, counts and switches.
    r"|^(meta|comments|replies|drafts|votes|stats|counts|metrics|permissions|settings|document_id)$"
    r"|^source(_file(_?name|_path)?)?$"
    r"|^(allow|allows|can|enable|disable|show|hide|no|max)_"
)
_METADATA_UNLESS_CONTENT = re.compile(r"(^|_)(reaction|social)s?(_|$)")
_ABOUT_A_PLACE = re.compile(
    r"(category|forum|board|chat|group|room|location|place|venue)_(title|description|(image|photo|cover|banner)(_url)?)"
    r"|(thread|topic|conversation)_title"
)
_RELATIONS = (
    ("parent", re.compile(r"(^|_)(parent|reply_to|replied)(_|$)")),
    ("quoted", re.compile(r"(^|_)quoted?(_|$)")),
    ("topic", re.compile(r"(^|_)(thread|topic|root|forum|category)(_|$)")),
)
# Narrower than those, as a `forum_post` or a `root` may well be the post itself.
_OTHER_POST = re.compile(
    r"(parent|(in_)?reply_to|replied_to|quoted)(_(post|message|comment|status|tweet))?|thread|topic"
)
_SUFFIXES: tuple[tuple[Kind, tuple[str, ...]], ...] = (
    ("image", (".jpg", ".jpeg", ".png", ".gif", ".webp", ".avif", ".heic", ".bmp", ".tif", ".tiff")),
    ("video", (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".ogv", ".3gp", ".m3u8", ".mpd")),
    ("audio", (".mp3", ".m4a", ".ogg", ".oga", ".opus", ".wav", ".flac", ".aac")),
)


def kind_of_field(name: object, value: object = None) -> Kind | None:
    """What a field of this name carries, or None if it isn't content. With no value, only a plain name counts."""
    words = _words(name)
    if words.endswith("thumbnail") and value in _NO_THUMBNAIL:
        return None
    if meaning := _meaning(words):
        return None if meaning == "metadata" else meaning
    if not (kind := _hint(words)):
        return None
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    strings = [item for item in items if isinstance(item, str) and not _NO_WORDS.fullmatch(item)]
    if kind != "text":
        return kind if any(map(_FILE_LIKE.match, strings)) else None
    if any(ADDRESS.match(each) and kind_of_file(each) and " " not in each for each in strings):
        return "attachment"
    # An object's single words are mostly its settings.
    return kind if any(" " in each or not isinstance(value, dict) for each in strings) else None


def declared_kinds(fields: Mapping[Any, Any]) -> dict[str, Kind]:
    """The fields, such as `url`, that hold a file because a `type` or `mime` beside them says so."""
    strings = {name: value for name, value in fields.items() if isinstance(value, str)}
    types = (_kind_of_type(value) for name, value in strings.items() if _TYPE_FIELD.fullmatch(str(name)))
    kind = next(filter(None, types), None)
    # Where the file has a field of its own, `url` is the page that shows it.
    own = (name for name, value in fields.items() if value and kind_of_field(name) == kind)
    if not kind or any("thumb" not in _words(name) and not only_mentions(name) for name in own):
        return {}
    return {name: kind for name in strings if _ADDRESS_FIELD.fullmatch(str(name))}


def is_metadata(name: object) -> bool:
    return _meaning(_words(name)) == "metadata"


def is_about_a_place(name: object, inner_name: object) -> bool:
    """Whether a field of an object describes where the post stands, as a `chat`'s `title` does."""
    return bool(_ABOUT_A_PLACE.fullmatch(f"{_words(name)}_{_words(inner_name)}"))


def is_heading(name: object) -> bool:
    return bool(_HEADING.search(_words(name)))


def is_other_post(name: object) -> bool:
    """Whether an object of this name, such as `parent`, is surely another post than the one that holds it."""
    return bool(_OTHER_POST.fullmatch(_words(name)))


def only_mentions(name: object) -> bool:
    """Whether the field only says that there is such a part, as `has_video` and `media_ids` do."""
    words = _words(name)
    return bool(_SIGN.search(words)) and not words.endswith(("vid", "vids"))


def says_base64(name: object) -> bool:
    return bool(_BASE64_NAME.search(_words(name)))


def says_encoded(name: object, value: object) -> bool:
    """Whether the field says that the text beside it is encoded."""
    return _words(name).endswith("encoding") and str(value).lower() in ("base64", "base64url", "b64", "hex", "gzip")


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


def is_voice_note(address: str) -> bool:
    """Chat apps send them as Ogg, which is read as a video with no picture."""
    return has_suffix(address, ".ogg", ".oga", ".opus") or address.lower().startswith("data:audio/ogg")


def has_suffix(address: str, *suffixes: str) -> bool:
    """Whether the path of a URL or key ends in one of these."""
    return address.partition("?")[0].partition("#")[0].lower().endswith(suffixes)


def _kind_of_type(value: str) -> Kind | None:
    """For such a value as `photo` or `video/mp4`."""
    if _DOCUMENT_TYPE.fullmatch(value):
        return "attachment"
    kind = kind_of_field(value.partition("/")[0])
    return None if kind == "text" else kind


def _words(name: object) -> str:
    """`imageURL2` as `image_url_2`."""
    return _split(str(name)[-100:])


@lru_cache(16_384)
def _split(name: str) -> str:
    words = "_".join(re.findall(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+", name)).lower()
    return words.replace("social_media", "social")


@lru_cache(16_384)
def _meaning(words: str) -> Kind | Literal["metadata"] | None:
    if _METADATA.search(words):
        return "metadata"
    kind = next((kind for kind, pattern in _NAMES if pattern.search(words)), None)
    return "metadata" if _METADATA_UNLESS_CONTENT.search(words) and not (kind or _hint(words)) else kind


@lru_cache(16_384)
def _hint(words: str) -> Kind | None:
    """The kind of the name's last noun, unless what follows makes it a fact or, for text, a page's address."""
    nouns = [(found.end(), kind) for kind, pattern in _HINTS for found in pattern.finditer(words)]
    if not nouns:
        return None
    end, kind = max(nouns)
    return None if _FACT.search(words, end) or (kind == "text" and _LOCATOR.search(words, end)) else kind
