"""What a reader sees of a post, gathered piece by piece from an event."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from detector.errors import BadInput
from detector.field_names import kind_of_file
from detector.messages import Relation, unreadable
from detector.post_fields import HOLDERS

_SCHEME = re.compile(r"^https?://(www\.)?", re.IGNORECASE)
_STREAMS = (".m3u8", ".mpd")


@dataclass
class PostDraft:
    """Each list is named for the field of `Post` that it fills."""

    texts: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    videos: list[str] = field(default_factory=list)
    context: list[dict[str, Any]] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)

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
        left_out = ["a video", *other.unseen] if other.videos else other.unseen
        self.unseen += [f"{part} in {HOLDERS[relation]}" for part in left_out]

    def fields(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "images": self.images,
            "videos": list(dict.fromkeys(self.videos)),
            "context": self.context,
            "unseen": list(dict.fromkeys(self.unseen)),
        }


def plain_form(word: str) -> str:
    """An address or hashtag without what clients trim from it, or writers put around it."""
    return _SCHEME.sub("", word.strip("()<>\"'.,;:!?")).rstrip("/").casefold()


def has_suffix(address: str, *suffixes: str) -> bool:
    """Whether the path of a URL or key ends in one of these."""
    return address.partition("?")[0].partition("#")[0].lower().endswith(suffixes)


def names_video(address: str) -> bool:
    return kind_of_file(address) == "video"
