"""Fetches, decodes and transcribes videos, in slots of their own so that no image waits for one."""

import asyncio
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from detector.content import digest
from detector.errors import Unjudgeable
from detector.media import failures, formats, plan
from detector.media.decode import Seen, decode
from detector.media.fetch import Fetcher, Resolver
from detector.media.hosts import Hosts
from detector.media.settings import MediaSettings
from detector.media.video_process import decode_apart
from detector.messages import Problem
from detector.models.speech import Transcriber

MAX_CLIPS = 2
"""In one image. Some Samsung phones add a short preview to the clip."""
_MAX_CLIP_SECONDS = 15
"""A motion photo's clip lasts about three. A post may have many more images than videos, so each must cost less."""


def clips_of(image: bytes) -> list[bytes]:
    """Those that will be seen, and one more if there are too many. Call it off the event loop."""
    return list(islice(formats.clips_in(image), MAX_CLIPS + 1))


class VideoViewer:
    def __init__(self, settings: MediaSettings, resolver: Resolver | None) -> None:
        self._settings = settings
        downloads = 4 * settings.video_concurrency
        limits = {
            "max_bytes": settings.max_video_bytes,
            "fetch_deadline_s": settings.video_fetch_deadline_s,
            "fetch_concurrency": downloads,
        }
        self._fetcher, self._hosts = Fetcher(settings.model_copy(update=limits), resolver), Hosts(downloads)
        self._slots = asyncio.Semaphore(settings.video_concurrency)
        self._transcriber = Transcriber(settings.speech_model)

    async def see(self, reference: str, folder: Path | None, most: int) -> tuple[str, Seen]:
        """The video's digest, and what it shows and says."""
        try:
            if plan.is_url(reference):
                async with self._fetcher.fetch(reference, self._hosts.of(reference)) as data, self._slots:
                    return await self._view(data, most)
            async with self._slots:
                data = await asyncio.to_thread(plan.read, reference, folder, self._settings.max_video_bytes)
                return await self._view(data, most)
        except Unjudgeable as error:
            return digest(reference), Seen(problem=self._unfetched(error))

    async def see_motion_photo(self, still: Seen, clips: Sequence[bytes], most: int) -> Seen:
        """The still, followed by what its clips show and say. Each gives at most `most` pictures."""
        async with self._slots:
            return await self._with_clips(still, clips, most)

    async def aclose(self) -> None:
        await self._fetcher.aclose()
        self._transcriber.close()

    async def _with_clips(self, still: Seen, clips: Sequence[bytes], most: int) -> Seen:
        found = [still]
        for clip in clips[:MAX_CLIPS]:
            found.append(await self._see_clip(clip, most))
        if len(clips) > MAX_CLIPS:
            message = f"it carries more than {MAX_CLIPS} clips"
            found.append(Seen(problem=Problem(code=failures.VIDEO_TOO_LARGE, message=message)))
        return Seen(
            pictures=[picture for each in found for picture in each.pictures],
            problem=next((each.problem for each in found if each.problem), None),
            warnings=still.warnings,
            speech="\n".join(each.speech for each in found if each.speech),
        )

    def _unfetched(self, error: Unjudgeable) -> Problem:
        """Names the limits that hold for videos."""
        if error.code == failures.TOO_MANY_BYTES:
            limit = f"media.max_video_bytes ({self._settings.max_video_bytes:,})"
            return Problem(code=failures.VIDEO_TOO_LARGE, message=f"it is larger than {limit}")
        if error.code == failures.TIMEOUT:
            limit = f"media.video_fetch_deadline_s ({self._settings.video_fetch_deadline_s:g} s)"
            return Problem(code=error.code, message=f"it didn't arrive within {limit}")
        return Problem.of(error)

    async def _view(self, data: bytes, most: int) -> tuple[str, Seen]:
        source = await asyncio.to_thread(digest, data)
        if not formats.is_image(data):
            return source, await self._play(data, self._settings, most)
        # Platforms list GIFs and motion photos among their videos.
        still = await asyncio.to_thread(decode, data, self._settings, min(most, self._settings.max_frames))
        return source, await self._with_clips(still, await asyncio.to_thread(clips_of, data), most)

    async def _see_clip(self, clip: bytes, most: int) -> Seen:
        if not self._settings.max_videos:
            return Seen(problem=Problem(code=failures.TOO_MANY_IMAGES, message="media.max_videos left out its clip"))
        seconds = min(self._settings.max_video_seconds, _MAX_CLIP_SECONDS)
        seen = await self._play(clip, self._settings.model_copy(update={"max_video_seconds": seconds}), most)
        if seen.problem:
            is_long = seen.problem.code == failures.VIDEO_TOO_LONG
            cause = f"it takes too long; a photo's may last {seconds:g} seconds" if is_long else seen.problem.message
            seen.problem = Problem(code=seen.problem.code, message=f"its clip: {cause}")
        return seen

    async def _play(self, data: bytes, settings: MediaSettings, most: int) -> Seen:
        try:
            formats.video_demuxer(data)
            recording = await decode_apart(data, settings, most)
        except Unjudgeable as error:
            return Seen(problem=Problem.of(error))
        heard = await self._transcriber.transcribe(recording.sounds)
        speech = "\n".join(filter(None, [heard.speech, recording.speech]))
        return Seen(recording.pictures, recording.problem or heard.problem, speech=speech)
