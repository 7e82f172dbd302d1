"""A file or a pipe, as lines of text or as JSON objects."""

import io
import json
import os
import re
import sys
from collections.abc import Iterator
from itertools import islice, tee
from pathlib import Path
from typing import Any

from detector import jsontext
from detector.bytetext import DAMAGE, check_encoding, guess_encoding
from detector.errors import BadInput
from kb_sync.files.options import Reject

_HEAD_BYTES = 1 << 20

Record = tuple[int, dict[str, Any]]
"""A row's number, and its fields under the file's own names."""
_OPENING = re.compile(r'\[\s*(?:[{\]]|$)|\{\s*(?:["}]|$)')
_NEXT_TOKEN = re.compile(r"[^\s,]")


class Source:
    """The encoding is chosen from the first MiB of a file, or from what has arrived of a pipe."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        check_encoding(encoding)
        self.path = path
        self.name = "standard input" if str(path) == "-" else str(path)
        try:
            self.stream = self._open()
            self.is_pipe = str(path) == "-" or not path.is_file()
            head = self.stream.peek()
            self.is_workbook = head.startswith(b"PK\x03\x04")
            if self.is_pipe or len(head) == _HEAD_BYTES:
                # The last line may be cut in the middle of a character.
                head = head.rpartition(b"\n")[0] or head
            self.encoding = "utf-8" if self.is_workbook else encoding or guess_encoding(head)
        except OSError as error:
            raise BadInput(f"{self.name} can't be read: {error.strerror}. Check the path.") from None
        except BadInput as error:
            raise BadInput(f"{self.name}: {error}. Save it as JSON Lines, CSV or xlsx.") from None
        self._lines = self._decode(self.stream)

    def lines(self, *, keep: bool = False) -> Iterator[str]:
        """Each line as soon as it has arrived. A pipe can be read again only after `keep`."""
        if keep:
            self._lines, lines = tee(self._lines)
            return lines
        return self._lines if self.is_pipe else self._decode(self._open())

    def _open(self) -> io.BufferedReader:
        file = os.dup(sys.stdin.fileno()) if str(self.path) == "-" else self.path
        return io.BufferedReader(io.FileIO(file), _HEAD_BYTES)

    def _decode(self, stream: io.BufferedReader) -> Iterator[str]:
        with io.TextIOWrapper(stream, self.encoding, "patmd.damage", newline="") as text:
            try:
                # Files joined with `cat` have a BOM in the middle too.
                yield from (line.lstrip("\ufeff") for line in text)
            except UnicodeError as error:  # UTF-16 with no BOM raises past the error handler.
                raise BadInput(f"{self.name}, line 1: {error}. Correct --encoding.") from None


def json_format(source: Source) -> str | None:
    """`JSON Lines`, `JSON` or None. Reads no further than the first line that is an object."""
    top: list[str] = []
    for line in islice(filter(None, map(str.strip, source.lines(keep=True))), 50):
        is_nested = top and _OPENING.match(top[0]) and top[-1].endswith((",", "[", ":"))
        if line != "{}" and not is_nested and isinstance(_parse(source, 0, line), tuple):
            return "JSON Lines"
        top.append(line)
    return "JSON" if top and _OPENING.match(top[0]) else None


def line_records(source: Source, *, keep: bool = False) -> Iterator[Record | Reject]:
    for number, line in enumerate(map(str.strip, source.lines(keep=keep)), 1):
        if line:
            yield _parse(source, number, line)


def document_records(source: Source) -> Iterator[Record | Reject]:
    """The items of an array, or objects one after another. Raises BadInput if it is broken."""
    text = "\n".join(line.rstrip("\r\n") for line in source.lines())
    is_one_line = "\n" not in text.strip()
    scanner = json.JSONDecoder(strict=False, parse_int=str)
    in_array, end, line, items = False, 0, 1, 0
    while token := _NEXT_TOKEN.search(text, end):
        line += text.count("\n", end, token.start())
        if token[0] == ("]" if in_array else "["):
            in_array, end = not in_array, token.end()
            continue
        try:
            _, end = scanner.raw_decode(text, token.start())
        except (json.JSONDecodeError, RecursionError) as error:
            raise BadInput(f"{source.name} is broken or cut short: {error}. Correct it.") from None
        item, items = text[token.start() : end], items + 1
        yield _parse(source, items if is_one_line else line, item)
        line += item.count("\n")
    if in_array:
        raise BadInput(f"{source.name} is cut short at line {line}, with no `]`. Export it again.")


def _parse(source: Source, number: int, text: str) -> Record | Reject:
    if DAMAGE in text:
        return Reject.undecodable(number, text, source.encoding)
    try:
        value = jsontext.loads(text)
    except BadInput as error:
        return Reject(number, str(error), text)
    return (number, value) if isinstance(value, dict) else Reject(number, "not a JSON object", text)
