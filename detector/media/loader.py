"""Gathers a post's text, images and videos into its Content."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cachetools import TTLCache

from detector.concurrency import SharedWork, step_aside
from detector.content import MAX_PICTURES, Content, Picture, Related, digest
from detector.errors import Unjudgeable
from detector.media import failures, plan
from detector.media.decode import Seen, decode
from detector.media.fetch import Fetcher, Resolver
from detector.media.hosts import Hosts
from detector.media.settings import MediaSettings
from detector.media.viewer import VideoViewer, clips_of
from detector.messages import Context, Post, Problem
from detector.models.lettering import LetteringReader

_IMAGES_AT_ONCE = 4
"""For each post, so that one with many slow images can't take every slot."""
_LARGEST_REMEMBERED = 2**21


def _size(found: tuple[str, Seen]) -> int:
    return 1000 + sum(len(picture.data) for picture in found[1].pictures)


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


def _content(
    part: plan.Part, found: Mapping[plan.File, tuple[str, Seen]], folder: Path | None, settings: MediaSettings
) -> Content:
    results = [found[file] for file in part.files]
    said = "\n".join(seen.speech for _, seen in results if seen.speech)
    speech, speech_cuts = plan.cut(said, settings.max_text_chars, "max_text_chars", "the speech")
    unseen, warnings = [*part.cuts, *speech_cuts], []
    for file, (_, seen) in zip(part.files, results, strict=True):
        origin = plan.describe(file.reference, folder)
        name = f"{file.name} ({origin})" if origin else file.name
        warnings += [f"{name}: {warning}" for warning in seen.warnings]
        if seen.problem:
            unseen.append(_named(name, seen.problem))
    return Content(
        text=part.text,
        pictures=tuple(picture for _, seen in results for picture in seen.pictures),
        sources=(*(source for source, _ in results), *(digest(file.reference) for file in part.surplus)),
        unseen=(*unseen, *part.surplus_problems),
        warnings=tuple(warnings),
        speech=speech,
    )


def _related(entry: Context, content: Content) -> Related:
    if plan.has_content(entry):
        return Related(entry.relation, content.fingerprint, content, entry.id)
    return Related(entry.relation, digest("post", str(entry.id)), None, entry.id)


class MediaLoader:
    """One serves all posts in flight, on one event loop, and bounds the memory that they take together."""

    def __init__(self, settings: MediaSettings, *, resolver: Resolver | None = None) -> None:
        self.settings = settings
        self._fetcher = Fetcher(settings, resolver)
        self._hosts = Hosts(settings.fetch_concurrency)
        self._recent: TTLCache[tuple[str, int], tuple[str, Seen]] = TTLCache(2**25, 600, getsizeof=_size)
        self._seeing = SharedWork[tuple[str, Seen]]()
        self._decoders = ThreadPoolExecutor(settings.decode_concurrency, "media-decode")
        self._videos = VideoViewer(settings, resolver)
        self._lettering = LetteringReader()

    async def load(self, post: Post, folder: Path | None = None, left_out: Sequence[Problem] = ()) -> Content:
        """Never raises for bad content: what can't be seen is listed in `unseen`, and the rest is loaded.

        `folder` is that of the user's file which held the post. Without one, no local file is read.
        `left_out` is what the post's event had that `post` doesn't carry.
        """
        own, others, problems = plan.split(post, self.settings)
        files = [file for each in (own, *others) for file in each.files]
        from_image, from_video = plan.picture_limits(files, self.settings)
        turns = asyncio.Semaphore(_IMAGES_AT_ONCE)

        async def in_turn(file: plan.File) -> tuple[str, Seen]:
            if file.is_video:
                return await self._see_video(file.reference, folder, from_video)
            async with turns:
                return await self._see_once(file.reference, folder, from_image)

        results = await asyncio.gather(*map(in_turn, files)) if files else []
        share = plan.picture_share([len(seen.pictures) for _, seen in results])
        found = {file: (source, _within(seen, share)) for file, (source, seen) in zip(files, results, strict=True)}
        content = await self._with_lettering(_content(own, found, folder, self.settings))
        unseen = [*left_out, *(each for each in problems if each not in left_out), *content.unseen]
        warnings, context = [*content.warnings], []
        for other in others:
            shown = await self._with_lettering(_content(other, found, folder, self.settings))
            related = _related(other.entry, shown)
            context.append(related)
            if related.content:
                unseen += [_named(other.name, problem) for problem in related.content.unseen]
                warnings += [f"{other.name}: {warning}" for warning in related.content.warnings]
        return replace(content, unseen=tuple(unseen), warnings=tuple(warnings), context=tuple(context))

    async def read_lettering(self, pictures: Sequence[Picture]) -> str:
        """What `load` puts in `Content.lettering` when `media.ocr` is on. This reads whether or not it is."""
        return await self._lettering.read(pictures)

    async def aclose(self) -> None:
        self._lettering.close()
        await self._videos.aclose()
        await self._fetcher.aclose()
        self._decoders.shutdown(wait=False, cancel_futures=True)

    async def _with_lettering(self, content: Content) -> Content:
        if not (self.settings.ocr and content.pictures):
            return content
        return replace(content, lettering=await self.read_lettering(content.pictures))

    async def _see_video(self, reference: str, folder: Path | None, most: int) -> tuple[str, Seen]:
        """Copies share the work. It takes seconds, so other posts may pass meanwhile."""
        with step_aside.get()():
            key = ("video", reference, folder, most)
            return await self._seeing.run(key, lambda: self._videos.see(reference, folder, most))

    async def _see_once(self, reference: str, folder: Path | None, most: int) -> tuple[str, Seen]:
        """Copies share the work. Only a data URI is remembered afterwards: what an address shows can change."""
        if plan.is_url(reference):
            async with self._hosts.of(reference).aside_if_slow():
                return await self._seeing.run((reference, most), lambda: self._see(reference, folder, most))
        if not reference.startswith("data:") or len(reference) > _LARGEST_REMEMBERED:
            return await self._seeing.run((reference, folder, most), lambda: self._see(reference, folder, most))
        key = (digest(reference), most)
        if (found := self._recent.get(key)) is None:
            found = await self._seeing.run(key, lambda: self._see(reference, folder, most))
            problem = found[1].problem
            if not (problem and problem.code in failures.TEMPORARY):
                with suppress(ValueError):  # It is larger than the whole cache.
                    self._recent[key] = found
        return found

    async def _see(self, reference: str, folder: Path | None, most: int) -> tuple[str, Seen]:
        """The image's digest, and what it shows."""
        try:
            if not plan.is_url(reference):
                return await self._decode(lambda: plan.read(reference, folder, self.settings.max_bytes), most)
            async with self._fetcher.fetch(reference, self._hosts.of(reference)) as data:
                return await self._decode(lambda: data, most)
        except Unjudgeable as error:
            return digest(reference), Seen(problem=Problem.of(error))

    async def _decode(self, read: Callable[[], bytes], most: int) -> tuple[str, Seen]:
        # Files and data URIs are read by the decoding thread, so that those which wait take no memory.
        def work() -> tuple[str, Seen, list[bytes]]:
            data = read()
            return digest(data), decode(data, self.settings, most), clips_of(data)

        source, seen, clips = await asyncio.get_running_loop().run_in_executor(self._decoders, work)
        if clips:
            with step_aside.get()():
                seen = await self._videos.see_motion_photo(seen, clips, most)
        return source, seen
