"""Text that arrives as bytes: a file in some encoding, or a JSON field in base64 or hex."""

import base64
import codecs
import re
from contextlib import suppress
from typing import Self, TypeGuard

from detector.errors import BadInput, UsageError

NOT_TEXT = "bytes that aren't UTF-8 text"

DAMAGE = "\udcff"
"""What the error handler `patmd.damage` puts for bytes that don't fit the encoding. No valid text holds it."""
codecs.register_error("patmd.damage", lambda error: (DAMAGE, error.end))

_BASE64 = re.compile(r"[A-Za-z0-9+/_-]+={0,2}")
_HEX = re.compile(r"(?:\\x|0x)?([0-9a-fA-F]+)")
# A data URI, a mail header's encoded word, and Python's way to print bytes.
_LABELLED = re.compile(r"(?i)data:(\w+/[^,\s]*,\S+$|[^,\s]*;base64,)|=\?[\w-]+\?b\?")
_QUOTED = re.compile(r"""b?(['"])(\S+)\1""")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f]")
# Below these lengths, words and numbers would now and then pass for bytes.
_SHORTEST_UNPADDED = 12
_SHORTEST_OPAQUE = 32
_FEWEST_LETTERS = 3


def check_encoding(name: str | None) -> None:
    """Raises UsageError if a name is given and Python has no such text encoding."""
    try:
        "".encode("utf-8" if name is None else name)
    except (LookupError, ValueError):
        raise UsageError(f"--encoding {name}: no such encoding. Try utf-8, utf-16 or cp1252.") from None


def guess_encoding(data: bytes) -> str:
    """Raises BadInput for binary data."""
    import chardet

    # Left to choose among DOS and Mac code pages too, chardet often misreads Windows-1252.
    era = chardet.EncodingEra.MODERN_WEB
    guess = chardet.detect(data, encoding_era=era, max_bytes=len(data) + 1, compat_names=False)
    if guess["encoding"] is None:
        raise BadInput("it is a binary file")
    # `data` may be only the start of a file, and UTF-8 can follow ASCII.
    return "utf-8" if guess["encoding"] == "ascii" else guess["encoding"]


def decode(data: bytes, encoding: str | None = None) -> str:
    """The text without its BOM. Raises BadInput with the cause, to which the caller adds the next step."""
    check_encoding(encoding)
    encoding = encoding or guess_encoding(data)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise BadInput(f"line {line} has bytes that aren't {encoding}") from None


class Binary(str):
    """A value that the event's schema says is bytes, spelled in base64. As an id or an image, it stays so."""

    @classmethod
    def of(cls, data: bytes | list[int]) -> Self:
        unsigned = bytes(number % 256 for number in data) if isinstance(data, list) else data
        return cls(base64.b64encode(unsigned).decode())

    def text(self) -> str:
        """The bytes as UTF-8, with U+FFFD for whatever isn't text."""
        data = _from_base64("".join(self.split())) if self else b""
        return "\ufffd" if data is None else _CONTROL.sub("\ufffd", data.decode(errors="replace"))


def is_byte_list(value: object) -> TypeGuard[list[int]]:
    """Whether this is bytes as Rust, Node.js and, with a sign, Java write them in JSON."""
    if not isinstance(value, list) or len(value) < 2:
        return False
    return all(type(item) is int and -128 <= item < 256 for item in value)


def seems_encoded(text: str) -> bool:
    """Whether the whole text is bytes in base64 or hex, by its looks. Without a schema, nothing else tells."""
    text = text.strip()
    if _LABELLED.match(text):
        return True
    if quoted := _QUOTED.fullmatch(text):
        text = quoted[2]
    # MIME and PostgreSQL break base64 into lines of 76 characters, and PEM into lines of 64.
    lines = text.splitlines()
    if not lines or any(len(line) < 60 for line in lines[:-1]):
        return False
    spelling = "".join(lines)
    is_long = len(spelling) >= _SHORTEST_UNPADDED
    if digits := _HEX.fullmatch(spelling):
        if spelling.startswith("\\x"):  # PostgreSQL's bytea.
            return True
        spelled = bytes.fromhex(digits[1]) if is_long and len(digits[1]) % 2 == 0 else b""
        if spelling.isdigit():  # A number, such as 666666666666, unless it spells several letters.
            return _is_words(spelled) and len(set(re.findall(b"[a-z]", spelled.lower()))) >= _FEWEST_LETTERS
        if spelled and _is_words(spelled):
            return True
    data = _from_base64(spelling)
    if data is None:
        return False
    is_padded = spelling.endswith("=") and len(spelling) % 4 == 0
    if (is_long or is_padded) and _is_words(data):
        return True
    # Compressed text, or that of another encoding. No word or number of this length is so mixed.
    is_mixed = all(re.search(kind, spelling) for kind in ("[a-z]", "[A-Z]", "[0-9+/=]"))
    return is_mixed and len(spelling) % 4 == 0 and len(spelling) >= (8 if is_padded else _SHORTEST_OPAQUE)


def _from_base64(spelling: str) -> bytes | None:
    """Takes the URL-safe alphabet too, with or without padding."""
    if _BASE64.fullmatch(spelling):
        with suppress(ValueError):
            return base64.urlsafe_b64decode(spelling + "==")
    return None


def _is_words(data: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        text = data.decode()
        return not _CONTROL.search(text) and not text.isdigit()
    return False
