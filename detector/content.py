"""A post's content as the model sees it."""

import base64
import hashlib
import io
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from detector.messages import Problem

if TYPE_CHECKING:
    from PIL import Image

MAX_PICTURES = 64
"""The most pictures that one post can yield, frames of animations included."""


def digest(*parts: str | bytes) -> str:
    """128 bits of SHA-256 over the parts, each with its length, so that no two lists run together alike."""
    state = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode("utf-8", "surrogatepass")
        state.update(len(data).to_bytes(8, "big"))
        state.update(data)
    return state.hexdigest()[:32]


def normalised(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@dataclass(frozen=True)
class Picture:
    """An upright, opaque RGB still, encoded as JPEG or PNG."""

    data: bytes

    def open(self) -> "Image.Image":
        from PIL import Image

        return Image.open(io.BytesIO(self.data)).convert("RGB")

    @property
    def media_type(self) -> str:
        return "image/png" if self.data.startswith(b"\x89PNG") else "image/jpeg"

    @property
    def data_uri(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


@dataclass(frozen=True)
class Content:
    text: str = ""
    pictures: tuple[Picture, ...] = ()
    sources: tuple[str, ...] = ()
    """A digest for each image of the post: of its original bytes, or of its address if they couldn't be had."""
    unseen: tuple[Problem, ...] = ()
    """What the post holds beyond `text` and `pictures`. A post with any is never allowed."""
    warnings: tuple[str, ...] = ()

    @cached_property
    def hash(self) -> str:
        return digest(self.text, *self.sources, *(problem.code for problem in self.unseen))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for duplicates: the same image bytes, and the same text but for case, spacing and Unicode form."""
        return digest(normalised(self.text), *self.sources)

    @cached_property
    def wording(self) -> str:
        """Equal for duplicates, and also for copies whose images were encoded anew."""
        return digest(normalised(self.text), str(len(self.sources)))

    @property
    def is_whole(self) -> bool:
        """Whether there is something to see, and all of it was seen."""
        return not (self.unseen or self.is_empty)

    @property
    def flaw(self) -> str:
        """Why it isn't whole."""
        return "; ".join(problem.message for problem in self.unseen) or "it has no text and no image"

    @property
    def has_text(self) -> bool:
        return bool(self.text.strip())

    @property
    def is_empty(self) -> bool:
        return not (self.has_text or self.pictures)
