"""Gathers a post's text, images and videos into its Content."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from detector.content import MAX_PICTURES, Content, Picture, Related, digest
from detector.media import failures, files, plan
from detector.media.fetch import Resolver
from detector.media.files import Seen
from detector.media.settings import MediaSettings
from detector.media.viewer import Viewer
from detector.messages import Post, Problem
from detector.models.lettering import LetteringReader

_IMAGES_AT_ONCE = 4
"""For each post, so that one with many slow images can't take every slot."""
_MOST_DECODED = 4 * MAX_PICTURES
"""The pictures that a post's files may give together before they are cut down to MAX_PICTURES. It bounds memory."""


class MediaLoader:
    """One serves all posts in flight, on one event loop, and bounds the memory that they take together."""

    def __init__(self, settings: MediaSettings, *, resolver: Resolver | None = None) -> None:
        self.settings = settings
        self._viewer = Viewer(settings, resolver)
        self._lettering = LetteringReader()

    async def load(self, post: Post, folder: Path | None = None, left_out: Sequence[Problem] = ()) -> Content:
        """Never raises for bad content: what can't be seen is listed in `unseen`, and the rest is loaded.

        `folder` is that of the user's file which held the post. Without one, no local file is read.
        `left_out` is what the post's event had that `post` doesn't carry.
        """
        own, others, problems = plan.split(post, self.settings)
        found = await self._see_all([file for part in (own, *others) for file in part.files], folder)
        content = await self._content(own, found, folder)
        unseen = [*left_out, *(each for each in problems if each not in left_out), *content.unseen]
        warnings, context = [*content.warnings], []
        for other in others:
            entry = other.entry
            if not plan.has_content(entry):
                context.append(Related(entry.relation, digest("post", str(entry.id)), None, entry.id))
                continue
            shown = await self._content(other, found, folder)
            context.append(Related(entry.relation, shown.fingerprint, shown, entry.id))
            unseen += [_named(other.name, problem) for problem in shown.unseen]
            warnings += [f"{other.name}: {warning}" for warning in shown.warnings]
        return replace(content, unseen=tuple(unseen), warnings=tuple(warnings), context=tuple(context))

    async def read_lettering(self, pictures: Sequence[Picture]) -> str:
        """What `load` puts in `Content.lettering` when `media.ocr` is on. This reads whether or not it is."""
        return await self._lettering.read(pictures)

    async def aclose(self) -> None:
        self._lettering.close()
        await self._viewer.aclose()

    async def _content(self, part: plan.Part, found: Mapping[plan.File, Seen], folder: Path | None) -> Content:
        results = [found[file] for file in part.files]
        pictures = tuple(picture for seen in results for picture in seen.pictures)
        said = "\n".join(seen.speech for seen in results if seen.speech)
        speech, speech_cuts = plan.cut(said, self.settings.max_text_chars, "max_text_chars", "the speech")
        unseen, warnings = [*part.cuts, *speech_cuts], []
        for file, seen in zip(part.files, results, strict=True):
            origin = files.describe(file.reference, folder)
            name = f"{file.name} ({origin})" if origin else file.name
            warnings += [f"{name}: {warning}" for warning in seen.warnings]
            if seen.problem:
                unseen.append(_named(name, seen.problem))
        return Content(
            text=part.text,
            pictures=pictures,
            sources=(*(seen.source for seen in results), *(digest(file.reference) for file in part.surplus)),
            unseen=(*unseen, *part.surplus_problems),
            warnings=tuple(warnings),
            speech=speech,
            lettering=await self.read_lettering(pictures) if self.settings.ocr else "",
        )

    async def _see_all(self, wanted: Sequence[plan.File], folder: Path | None) -> dict[plan.File, Seen]:
        """Together they have at most MAX_PICTURES."""
        if not wanted:
            return {}
        most = _MOST_DECODED // len(wanted)
        turns = asyncio.Semaphore(_IMAGES_AT_ONCE)

        async def in_turn(file: plan.File) -> Seen:
            if file.is_video:
                return await self._viewer.see_video(file.reference, folder, min(most, self.settings.max_video_frames))
            async with turns:
                return await self._viewer.see_image(file.reference, folder, min(most, self.settings.max_frames))

        results = await asyncio.gather(*map(in_turn, wanted))
        share = plan.picture_share([len(seen.pictures) for seen in results])
        return {file: _within(seen, share) for file, seen in zip(wanted, results, strict=True)}


def _named(name: str, problem: Problem) -> Problem:
    return Problem(code=problem.code, message=f"{name}: {problem.message}")


def _within(seen: Seen, share: int) -> Seen:
    """With at most so many pictures, spread over all that it has."""
    count = len(seen.pictures)
    if count <= share:
        return seen
    message = f"it takes {count} pictures, and the post's other files leave it {share} of {MAX_PICTURES}"
    problem = seen.problem or Problem(code=failures.TOO_MANY_PICTURES, message=message)
    return replace(seen, pictures=[seen.pictures[number * count // share] for number in range(share)], problem=problem)
