"""What every format makes of a record, a post or a skip, and the draft in which it gathers a post piece by piece."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from detector.errors import BadInput, UsageError
from detector.field_names import ADDRESS, has_suffix
from detector.jsontext import time_text
from detector.messages import Post, Problem, Relation, Review, unreadable
from detector.post_fields import unseen_in_context

_SCHEME = re.compile(r"^https?://(www\.)?", re.IGNORECASE)
_STREAMS = (".m3u8", ".mpd")

_SLOT = re.compile(r"\{([^{}]*)\}")


@dataclass(frozen=True)
class Skip:
    """A well-formed record that asks nothing of us."""

    reason: str
    """One of a few fixed words, fit for a counter. Never taken from the record."""


@dataclass(frozen=True)
class PostEvent:
    """A new post, an edit or a delete."""

    post: Post
    unseen: tuple[Problem, ...] = ()
    """All that a reader sees and `post` lacks, what `post.unseen` names included. With any, it must not be allowed."""


@dataclass
class PostDraft:
    """What a reader sees of a post. `fields` gives it under the names of `Post`."""

    texts: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    videos: list[str] = field(default_factory=list)
    context: list[dict[str, Any]] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    plain_texts: list[str] = field(default_factory=list)
    """Those of `texts` that a mapping didn't read as Markdown or HTML."""

    @property
    def text(self) -> str:
        return "\n".join(filter(None, self.texts))

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Makes a BadInput an unseen part, so that the rest of the event is still read and the post is held."""
        try:
            yield
        except BadInput as error:
            self.unseen.append(unreadable(error))

    def add_video(self, address: str) -> None:
        """A playlist has no one file to fetch, so it is unseen."""
        if has_suffix(address, *_STREAMS):
            self.unseen.append("a video stream")
        else:
            self.videos.append(address)

    def add_unless_written(self, words: Iterable[str]) -> None:
        """Adds each address or hashtag that the text doesn't spell out already."""
        written = {plain_form(word) for word in self.text.split()}
        for word in filter(None, words):
            if plain_form(word) not in written:
                written.add(plain_form(word))
                self.texts.append(word)

    def add_context(self, relation: Relation, post_id: object, other: "PostDraft | None" = None) -> None:
        """Adds another post, by its id, its parts or both. Those that context can't carry are unseen."""
        other = other or PostDraft()
        post_id = None if post_id == "" else post_id
        if post_id is not None or other.text or other.images:
            self.context.append({"relation": relation, "id": post_id, "text": other.text, "images": other.images})
        self.unseen += unseen_in_context(relation, other.unseen, has_video=bool(other.videos))

    def fields(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "images": self.images,
            "videos": list(dict.fromkeys(self.videos)),
            "context": self.context,
            "unseen": list(dict.fromkeys(self.unseen)),
        }


class UrlTemplate:
    """Raises UsageError unless the template is a URL that has the slot `needs`, and no slot but those it `may_use`."""

    def __init__(self, template: str, setting: str, *, needs: str, may_use: tuple[str, ...] = ()) -> None:
        slots, known = set(_SLOT.findall(template)), (needs, *may_use)
        if needs not in slots or not slots.issubset(known) or not ADDRESS.match(template):
            others = "".join(f", may hold {{{slot}}}" for slot in may_use)
            raise UsageError(
                f"input.{setting}: for this format it must be an http(s) URL that holds {{{needs}}}{others}"
                " and has no other slot"
            )
        self._template = template

    def fill(self, **values: str) -> str:
        return _SLOT.sub(lambda slot: values[slot[1]], self._template)

    def for_key(self, key: str) -> str:
        """A key that is a URL already stays as it is."""
        if ADDRESS.match(key):
            return key
        inline = self._template.startswith("data:")
        return self.fill(key=key if inline else quote(key, safe="/", errors="surrogatepass"))


def plain_form(word: str) -> str:
    """An address or hashtag without what clients trim from it, or writers put around it."""
    return _SCHEME.sub("", word.strip("()<>\"'.,;:!?")).rstrip("/").casefold()


def outcome(decoded: PostEvent | Review | Skip, *, details: bool = False) -> dict[str, Any]:
    """The line that `patmd decode` prints. Write it with `jsontext.dumps`: text may hold lone surrogates."""
    if isinstance(decoded, Skip):
        return {"outcome": "skip", "reason": decoded.reason} if details else {"outcome": "skip"}
    if isinstance(decoded, Review):
        fields = decoded.model_dump(exclude_defaults=not details)
        if decoded.reviewed_at:
            fields["reviewed_at"] = time_text(decoded.reviewed_at)
        return {"outcome": "review", **fields}
    post = decoded.post
    line: dict[str, Any] = {"outcome": "delete" if post.deleted else "post", "id": post.id}
    if not post.deleted:
        line |= {"text": post.text, "images": post.images}
        line |= {name: found for name, found in post.model_dump(include={"videos", "context"}).items() if found}
    if details:
        unseen = [problem.model_dump() for problem in decoded.unseen]
        line |= {"author": post.author, "version": post.version, "unseen": unseen}
    return line
