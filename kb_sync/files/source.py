"""A file or a pipe, as bytes or text that can be read from the start more than once."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from detector.errors import BadInput
from kb_sync.files.encoding import MARK_DAMAGE, narrow_encoding, wide_encoding

_CHUNK = 1 << 16


class Source:
    """A pipe's bytes are kept while its format is worked out. After `last_pass()` they no longer are."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._kept: list[bytes] = []
        self._keeping = True
        self._pipe: BinaryIO | None = None
        self.name = "standard input" if str(path) == "-" else str(path)
        if str(path) == "-":
            self._pipe = sys.stdin.buffer
        elif not path.is_file():
            self._pipe = self._open()
        self.is_pipe = self._pipe is not None
        self.folder = Path.cwd() if self.is_pipe else path.absolute().parent
        self.head = self._read_head()
        self._wide = wide_encoding(self.head)
        self.encoding = self._wide or self._narrow_encoding()

    def lines(self) -> Iterator[str]:
        """Each line with its end, as soon as it has arrived. Only CR and LF end a line."""
        with io.TextIOWrapper(self._bytes(), self.encoding, MARK_DAMAGE, newline="") as text:
            yield from text

    def text(self) -> str:
        data = self.data()
        if self.is_pipe and not self._wide:
            self.encoding = narrow_encoding(io.BytesIO(data))
        return data.decode(self.encoding, MARK_DAMAGE).lstrip("\ufeff")

    def data(self) -> bytes:
        with self._bytes() as file:
            return file.read()

    def last_pass(self) -> None:
        self._keeping = False

    def _open(self) -> BinaryIO:
        if self._path.is_dir():
            raise BadInput(f"{self.name} is a folder. Give the file that lists the posts; --images takes a folder.")
        try:
            return self._path.open("rb")
        except FileNotFoundError:
            raise BadInput(f"{self.name}: no such file. Check the path.") from None
        except OSError as error:
            raise BadInput(f"{self.name} can't be read: {error.strerror}.") from None

    def _bytes(self) -> BinaryIO:
        return io.BufferedReader(_Chunks(self._replay(self._pipe))) if self._pipe else self._open()

    def _replay(self, pipe: BinaryIO) -> Iterator[bytes]:
        kept = list(self._kept)
        if not self._keeping:
            self._kept.clear()
        yield from kept
        # `read` would wait for a full chunk.
        while chunk := getattr(pipe, "read1", pipe.read)(_CHUNK):
            if self._keeping:
                self._kept.append(chunk)
            yield chunk

    def _read_head(self) -> bytes:
        if not self._pipe:
            with self._open() as file:
                return file.read(4096)
        head = b""
        for chunk in self._replay(self._pipe):
            head += chunk
            if len(head) >= 8:
                break
        return head[:4096]

    def _narrow_encoding(self) -> str:
        if not self._pipe:
            with self._open() as file:
                return narrow_encoding(file)
        # The last line may have been cut in the middle of a character.
        arrived = b"".join(self._kept)
        return narrow_encoding(io.BytesIO(arrived[: arrived.rfind(b"\n") + 1]))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._rest or next(self._chunks, b"")
        size = min(len(buffer), len(chunk))
        buffer[:size], self._rest = chunk[:size], chunk[size:]
        return size
