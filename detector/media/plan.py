"""What of a post is within the limits, worked out before anything is fetched."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from detector.content import MAX_PICTURES
from detector.media import failures
from detector.media.settings import MediaSettings
from detector.messages import Context, Post, Problem


@dataclass(frozen=True)
class File:
    name: str
    """For messages, such as `image 2`."""
    reference: str
    is_video: bool = False


@dataclass(frozen=True)
class Part:
    """What one author wrote and attached."""

    text: str
    cuts: Sequence[Problem]
    """What was cut from the text."""
    files: Sequence[File]
    surplus: Sequence[File]
    """The files past the limits."""

    @property
    def surplus_problems(self) -> list[Problem]:
        if not self.surplus:
            return []
        files = [*self.files, *self.surplus]
        videos = sum(file.is_video for file in files)
        which = f"those after {self.files[-1].name}" if self.files else "them all"
        if videos:
            has = f"images: {len(files) - videos:,}, videos: {videos:,}"
            message = f"the post has too many files ({has}); media.max_images and max_videos left out {which}"
        else:
            message = f"the post has {len(files):,} images; media.max_images left out {which}"
        return [Problem(code=failures.TOO_MANY_IMAGES, message=message)]


@dataclass(frozen=True)
class OthersPart(Part):
    name: str
    entry: Context


def has_content(entry: Context) -> bool:
    return bool(entry.text.strip() or entry.images)


def split(post: Post, settings: MediaSettings) -> tuple[Part, list[OthersPart], list[Problem]]:
    """The author's part, those of its context, and what is in neither. The author's files are counted first."""
    problems = failures.left_out(post)
    room = min(settings.max_images, MAX_PICTURES)
    files = [*_files("image", post.images), *_files("video", post.videos)]
    count = min(room, len(post.images) + settings.max_videos)
    own = Part(*cut(post.text, settings.max_text_chars, "max_text_chars"), files[:count], files[count:])
    room -= len(own.files)

    # Lazily, as a post may have any number of entries.
    entries = ((number, entry) for number, entry in enumerate(post.context, 1) if has_content(entry) or entry.id)
    others = []
    for number, entry in islice(entries, settings.max_context):
        text, cuts = cut(entry.text, settings.max_context_chars, "max_context_chars")
        images = _files("image", entry.images)
        taken, surplus = images[:room], images[room:]
        others.append(OthersPart(text, cuts, taken, surplus, f"context {number} ({entry.relation})", entry))
        room -= len(taken)
    if next(entries, None):
        message = f"the context has {len(post.context):,} entries; media.max_context kept the first {len(others)}"
        problems.append(Problem(code=failures.TOO_MUCH_CONTEXT, message=message))
    return own, others, problems


def picture_share(counts: Sequence[int]) -> int:
    """The most pictures that a file may keep, given how many each has. What one doesn't need goes to the others."""
    shares = range(MAX_PICTURES, 0, -1)
    return next(share for share in shares if sum(min(count, share) for count in counts) <= MAX_PICTURES)


def cut(text: str, limit: int, setting: str, name: str = "the text") -> tuple[str, list[Problem]]:
    if len(text) <= limit:
        return text, []
    message = f"{name} has {len(text):,} characters; media.{setting} cut it at {limit:,}"
    return text[:limit], [Problem(code=failures.TEXT_TOO_LONG, message=message)]


def _files(kind: str, references: Sequence[str]) -> list[File]:
    return [File(f"{kind} {number}", reference, kind == "video") for number, reference in enumerate(references, 1)]
