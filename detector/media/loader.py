"""Gathers a post's text, images and videos into its Content."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Protocol

from detector.content import MAX_PICTURES, Content, Picture, Related, digest
from detector.media import failures, files
from detector.media.fetch import Resolver
from detector.media.files import Seen
from detector.media.settings import MediaSettings
from detector.media.viewer import Transcriber, Viewer
from detector.messages import Context, Post, Problem

_IMAGES_AT_ONCE = 4
"""For each post, so that one with many slow images can't take every slot."""
_MOST_DECODED = 4 * MAX_PICTURES
"""The pictures that a post's files may give together before they are cut down to MAX_PICTURES. It bounds memory."""


class LetteringReader(Protocol):
    async def read(self, pictures: Sequence[Picture]) -> str:
        """The words in the pictures, a line at a time."""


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
        attached = [*self.files, *self.surplus]
        videos = sum(file.is_video for file in attached)
        which = f"those after {self.files[-1].name}" if self.files else "them all"
        if videos:
            has = f"images: {len(attached) - videos:,}, videos: {videos:,}"
            message = f"the post has too many files ({has}); media.max_images and max_videos left out {which}"
        else:
            message = f"the post has {len(attached):,} images; media.max_images left out {which}"
        return [Problem(code=failures.TOO_MANY_IMAGES, message=message)]


@dataclass(frozen=True)
class OthersPart(Part):
    name: str
    entry: Context


class MediaLoader:
    """One serves all posts in flight, on one event loop, and bounds the memory that they take together."""

    def __init__(
        self,
        settings: MediaSettings,
        transcriber: Transcriber,
        reader: LetteringReader,
        resolver: Resolver | None = None,
    ) -> None:
        self.settings = settings
        self._viewer = Viewer(settings, transcriber, resolver)
        self._reader = reader

    async def load(self, post: Post, folder: Path | None = None, left_out: Sequence[Problem] = ()) -> Content:
        """Never raises for bad content: what can't be seen is listed in `unseen`, and the rest is loaded.

        `folder` is that of the user's file which held the post. Without one, no local file is read.
        `left_out` is what the post's event had that `post` doesn't carry.
        """
        own, others, problems = split(post, self.settings)
        found = await self._see_all([file for part in (own, *others) for file in part.files], folder)
        content = await self._content(own, found, folder)
        unseen = [*left_out, *(each for each in problems if each not in left_out), *content.unseen]
        warnings, context = [*content.warnings], []
        for other in others:
            entry = other.entry
            if not _has_content(entry):
                context.append(Related(entry.relation, digest("post", str(entry.id)), None, entry.id))
                continue
            shown = await self._content(other, found, folder)
            context.append(Related(entry.relation, shown.fingerprint, shown, entry.id))
            unseen += [named(other.name, problem) for problem in shown.unseen]
            warnings += [f"{other.name}: {warning}" for warning in shown.warnings]
        return replace(content, unseen=tuple(unseen), warnings=tuple(warnings), context=tuple(context))

    async def read_lettering(self, pictures: Sequence[Picture]) -> str:
        """What `load` puts in `Content.lettering` when `media.ocr` is on. This reads whether or not it is."""
        return await self._reader.read(pictures)

    async def aclose(self) -> None:
        await self._viewer.aclose()

    async def _content(self, part: Part, found: Mapping[File, Seen], folder: Path | None) -> Content:
        results = [found[file] for file in part.files]
        pictures = tuple(picture for seen in results for picture in seen.pictures)
        said = "\n".join(seen.speech for seen in results if seen.speech)
        speech, speech_cuts = cut(said, self.settings.max_text_chars, "max_text_chars", "the speech")
        unseen, warnings = [*part.cuts, *speech_cuts], []
        for file, seen in zip(part.files, results, strict=True):
            origin = files.describe(file.reference, folder)
            name = f"{file.name} ({origin})" if origin else file.name
            warnings += [f"{name}: {warning}" for warning in seen.warnings]
            if seen.problem:
                unseen.append(named(name, seen.problem))
        return Content(
            text=part.text,
            pictures=pictures,
            sources=(*(seen.source for seen in results), *(digest(file.reference) for file in part.surplus)),
            unseen=(*unseen, *part.surplus_problems),
            warnings=tuple(warnings),
            speech=speech,
            lettering=await self.read_lettering(pictures) if self.settings.ocr else "",
        )

    async def _see_all(self, wanted: Sequence[File], folder: Path | None) -> dict[File, Seen]:
        """Together they have at most MAX_PICTURES."""
        if not wanted:
            return {}
        most = _MOST_DECODED // len(wanted)
        turns = asyncio.Semaphore(_IMAGES_AT_ONCE)

        async def in_turn(file: File) -> Seen:
            if file.is_video:
                return await self._viewer.see_video(file.reference, folder, min(most, self.settings.max_video_frames))
            async with turns:
                return await self._viewer.see_image(file.reference, folder, min(most, self.settings.max_frames))

        results = await asyncio.gather(*map(in_turn, wanted))
        share = picture_share([len(seen.pictures) for seen in results])
        return {file: _within(seen, share) for file, seen in zip(wanted, results, strict=True)}


def split(post: Post, settings: MediaSettings) -> tuple[Part, list[OthersPart], list[Problem]]:
    """The author's part, those of its context, and what is in neither. The author's files are counted first."""
    problems = failures.left_out(post)
    room = min(settings.max_images, MAX_PICTURES)
    attached = [*_files("image", post.images), *_files("video", post.videos)]
    count = min(room, len(post.images) + settings.max_videos)
    own = Part(*cut(post.text, settings.max_text_chars, "max_text_chars"), attached[:count], attached[count:])
    room -= len(own.files)

    # Lazily, as a post may have any number of entries.
    entries = ((number, entry) for number, entry in enumerate(post.context, 1) if _has_content(entry) or entry.id)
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


def _has_content(entry: Context) -> bool:
    return bool(entry.text.strip() or entry.images)


def named(name: str, problem: Problem) -> Problem:
    return Problem(code=problem.code, message=f"{name}: {problem.message}")


def _within(seen: Seen, share: int) -> Seen:
    """With at most so many pictures, spread over all that it has."""
    count = len(seen.pictures)
    if count <= share:
        return seen
    message = f"it takes {count} pictures, and the post's other files leave it {share} of {MAX_PICTURES}"
    problem = seen.problem or Problem(code=failures.TOO_MANY_PICTURES, message=message)
    return replace(seen, pictures=[seen.pictures[number * count // share] for number in range(share)], problem=problem)
