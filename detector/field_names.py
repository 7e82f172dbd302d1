"""What a field holds, as far as its name or a file's address tells: content of some kind, or metadata."""

import re
from functools import lru_cache
from typing import Literal

Kind = Literal["text", "image", "video", "audio", "attachment"]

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


@lru_cache(4096)
def _words(name: str) -> str:
    """`imageURL2` as `image_url_2`."""
    return "_".join(re.findall(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+", name)).lower()


def _words_of(name: object) -> str:
    return _words(str(name)[-100:])


@lru_cache(4096)
def _meaning(words: str) -> Kind | Literal["metadata"] | None:
    if _METADATA.search(words):
        return "metadata"
    return next((kind for kind, pattern in _NAMES if pattern.search(words)), None)


def is_metadata(name: object) -> bool:
    return _meaning(_words_of(name)) == "metadata"


def is_heading(name: object) -> bool:
    return bool(_HEADING.search(_words_of(name)))


def relation_of(name: object) -> str | None:
    """For a field about another post, such as `parent_text`: how that post is related."""
    return next((relation for relation, pattern in _RELATIONS if pattern.search(_words_of(name))), None)


def kind_of_field(name: object) -> Kind | None:
    """What a field of this name carries, or None if it isn't plainly content."""
    meaning = _meaning(_words_of(name))
    return None if meaning == "metadata" else meaning


def kind_of_file(address: str) -> Kind | None:
    """What a URL, path or data URI names, by its ending or media type."""
    path = address.strip().partition("?")[0].partition("#")[0].lower()
    for kind, suffixes in _SUFFIXES:
        if path.endswith(suffixes) or path.startswith(f"data:{kind}/"):
            return kind
    return None


def is_sign(name: str) -> bool:
    """Whether the field only says that there is such a part, as `has_video` and `media_ids` do."""
    words = _words_of(name)
    return bool(_SIGN.search(words)) and not words.endswith(("vid", "vids"))


def says_base64(name: str) -> bool:
    return bool(re.search(r"(base|(^|_)b)_64", _words_of(name)))


def names_encoding(name: str) -> bool:
    return _words_of(name).endswith("encoding")
