"""Tells which encoding a file is in, and marks the bytes that don't fit it."""

import codecs
import re
from collections.abc import Iterable

MARK_DAMAGE = "patmd.mark_damage"
"""The name of a codec error handler. It lets one row be rejected where `strict` would fail the whole file."""

# Lone surrogates, so that no well-formed text holds the mark.
_DAMAGE = "\udcff\udcfe"
_EVIDENCE_BYTES = 1 << 16
_HIGH_BYTES = re.compile(rb"[\x80-\xff]+")


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, if the first bytes are in one of them."""
    if head.startswith(codecs.BOM_UTF32_LE):
        return "utf-32-le"
    if head.startswith(codecs.BOM_UTF32_BE):
        return "utf-32-be"
    # Every line end and separator has a zero byte, so a BOM with none after it is only a damaged first line.
    if b"\0" in head and head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16-le" if head.startswith(codecs.BOM_UTF16_LE) else "utf-16-be"
    start = head[:128]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) / 8, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def narrow_encoding(lines: Iterable[bytes]) -> str:
    """UTF-8, unless nearly all the lines that aren't ASCII speak against it."""
    valid = size = 0
    invalid = []
    for line in lines:
        if line.isascii():
            continue
        if line.startswith(codecs.BOM_UTF8):
            return "utf-8"
        if is_damaged(line.decode("utf-8", MARK_DAMAGE)):
            invalid.append(line)
        else:
            valid += 1
        size += len(line)
        if size > _EVIDENCE_BYTES:
            break
    return "utf-8" if 4 * valid >= len(invalid) else _code_page(b"".join(invalid))


def is_damaged(text: str) -> bool:
    return _DAMAGE in text


def unmarked(text: str) -> str:
    r"""The text with each byte that couldn't be decoded spelled as `\xe9`."""
    return text.replace(_DAMAGE, "")


def _code_page(sample: bytes) -> str:
    # charset-normalizer can't tell the Latin code pages apart by a few accents. Accents stand alone among ASCII
    # letters, while other scripts come in runs, so it is asked only about those.
    runs = [len(run) for run in _HIGH_BYTES.findall(sample)]
    if 2 * sum(run for run in runs if run > 3) <= sum(runs):
        return "cp1252"
    from charset_normalizer import from_bytes

    pages = ["cp1252", "cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "cp950"]
    best = from_bytes(sample, cp_isolation=pages).best()
    return best.encoding if best else "cp1252"


def _mark_damage(error: UnicodeError) -> tuple[str | bytes, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    try:
        return codecs.lookup_error("surrogatepass")(error)
    except UnicodeDecodeError:
        return _DAMAGE + "".join(f"\\x{byte:02x}" for byte in error.object[error.start : error.end]), error.end


codecs.register_error(MARK_DAMAGE, _mark_damage)
