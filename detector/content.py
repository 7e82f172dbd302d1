"""A post's content as the model sees it."""

import base64
import hashlib
import io
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from detector.letters import normalised, skeleton
from detector.messages import Problem, Relation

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


@dataclass(frozen=True)
class Picture:
    """An upright, opaque RGB still, encoded as JPEG or PNG."""

    data: bytes
    seconds: float | None = field(default=None, compare=False)
    """For a frame, how far into its video or animation it appears."""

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
class Related:
    """Another's post that gives a post its meaning."""

    relation: Relation
    key: str
    """Stands for it in the post's hash: its own fingerprint or, if only that is known, a digest of its id."""
    content: "Content | None"
    """None if it isn't known, or was erased."""
    post_id: str | None = None

    @property
    def is_erased(self) -> bool:
        return not (self.content or self.post_id)

    @property
    def pictures(self) -> tuple[Picture, ...]:
        return self.content.pictures if self.content else ()

    @property
    def text(self) -> str:
        return self.content.words if self.content else ""


@dataclass(frozen=True)
class Content:
    text: str = ""
    pictures: tuple[Picture, ...] = ()
    sources: tuple[str, ...] = ()
    """A digest for each image and video: of its original bytes, or of its address if they couldn't be had."""
    unseen: tuple[Problem, ...] = ()
    """What the post holds beyond `text` and `pictures`. A post with any is never allowed."""
    warnings: tuple[str, ...] = ()
    context: tuple[Related, ...] = ()
    speech: str = ""
    """What is said in its videos, whose frames are among `pictures`."""
    lettering: str = ""
    """The words that were read in its pictures."""

    @cached_property
    def hash(self) -> str:
        return digest(self.text, *self.sources, *(problem.code for problem in self.unseen), *self._setting)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for duplicates: the same image bytes, and the same text but for case, spacing and what is invisible."""
        return digest(normalised(self.text), *self.sources, *self._setting)

    @cached_property
    def wording(self) -> str:
        """Equal for posts whose texts may be the same. With no text, for those with as many files."""
        return digest(skeleton(self.text)) if self.text.strip() else digest("", str(len(self.sources)))

    @property
    def _setting(self) -> list[str]:
        return [f"{each.relation} {each.key}" for each in self.context]

    @property
    def words(self) -> str:
        """The author's text, then what is said and shown."""
        extra = [each for each in (self.speech, self.lettering) if each.strip()]
        return "\n".join([self.text, *extra]).strip() if extra else self.text

    @property
    def has_context(self) -> bool:
        """Whether it has some that can be read."""
        return any(each.content for each in self.context)

    @property
    def unknown_context(self) -> list[str]:
        """The ids of the posts that it names, and that weren't known when it was loaded."""
        return [each.post_id for each in self.context if each.post_id and not each.content]

    @property
    def all_pictures(self) -> tuple[Picture, ...]:
        """As a model is shown them: its own, then those of its context."""
        return (*self.pictures, *(picture for each in self.context for picture in each.pictures))

    def without_pictures(self) -> "Content":
        context = (replace(each, content=each.content and each.content.without_pictures()) for each in self.context)
        return replace(self, pictures=(), context=tuple(context))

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
        return bool(self.words.strip())

    @property
    def is_empty(self) -> bool:
        return not (self.has_text or self.pictures)
