"""From a file's reference to what it shows and says. Videos have slots of their own, so no image waits for one."""

import asyncio
import os
import pickle
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Protocol

from cachetools import TTLCache

from detector.concurrency import SharedWork, step_aside
from detector.content import digest
from detector.errors import Unjudgeable
from detector.media import failures, files, images
from detector.media.fetch import Fetcher, Resolver
from detector.media.files import Recording, Seen, Sound
from detector.media.settings import MediaSettings
from detector.messages import Problem

_LARGEST_REMEMBERED = 2**21
MAX_CLIPS = 2
"""In one image. Some Samsung phones add a short preview to the clip."""
_MAX_CLIP_SECONDS = 15
"""A motion photo's clip lasts about three. A post may have many more images than videos, so each must cost less."""


class Transcriber(Protocol):
    async def transcribe(self, sounds: Sequence[Sound]) -> Seen:
        """The speech, and a problem if some of the sound went unheard."""


class Viewer:
    """It never raises for a bad file, and gives at most `most` pictures of each. Copies of one share the work."""

    def __init__(self, settings: MediaSettings, transcriber: Transcriber, resolver: Resolver | None) -> None:
        self._settings = settings
        self._recent: TTLCache[tuple[str, int], Seen] = TTLCache(2**25, 600, getsizeof=_size)
        self._seeing = SharedWork[Seen]()
        self._image_fetcher = Fetcher(settings, resolver)
        self._decoders = ThreadPoolExecutor(settings.decode_concurrency, "media-decode")
        video_limits = {
            "max_bytes": settings.max_video_bytes,
            "fetch_deadline_s": settings.video_fetch_deadline_s,
            "fetch_concurrency": 4 * settings.video_concurrency,
        }
        self._video_fetcher = Fetcher(settings.model_copy(update=video_limits), resolver)
        self._video_slots = asyncio.Semaphore(settings.video_concurrency)
        self._transcriber = transcriber

    async def see_image(self, reference: str, folder: Path | None, most: int) -> Seen:
        """Only a data URI is remembered afterwards: what an address shows can change."""
        if files.is_url(reference):
            async with self._image_fetcher.host_of(reference).aside_if_slow():
                return await self._seeing.run((reference, most), lambda: self._image(reference, folder, most))
        if not reference.startswith("data:") or len(reference) > _LARGEST_REMEMBERED:
            return await self._seeing.run((reference, folder, most), lambda: self._image(reference, folder, most))
        key = (digest(reference), most)
        if (found := self._recent.get(key)) is None:
            found = await self._seeing.run(key, lambda: self._image(reference, folder, most))
            if not (found.problem and found.problem.code in failures.TEMPORARY):
                with suppress(ValueError):  # It is larger than the whole cache.
                    self._recent[key] = found
        return found

    async def see_video(self, reference: str, folder: Path | None, most: int) -> Seen:
        """It takes seconds, so other posts may pass meanwhile."""
        with step_aside.get()():
            key = ("video", reference, folder, most)
            return await self._seeing.run(key, lambda: self._video(reference, folder, most))

    async def aclose(self) -> None:
        await self._video_fetcher.aclose()
        await self._image_fetcher.aclose()
        self._decoders.shutdown(wait=False, cancel_futures=True)

    async def _image(self, reference: str, folder: Path | None, most: int) -> Seen:
        loop = asyncio.get_running_loop()
        try:
            async with self._image_fetcher.open(reference, folder) as read:
                # The decoding thread reads, so that the files and data URIs which wait take no memory.
                seen, clips = await loop.run_in_executor(self._decoders, lambda: self._still_and_clips(read(), most))
                if clips:
                    with step_aside.get()():
                        async with self._video_slots:
                            await self._add_clips(seen, clips, most)
                return seen
        except Unjudgeable as error:
            return Seen(digest(reference), problem=Problem.of(error))

    async def _video(self, reference: str, folder: Path | None, most: int) -> Seen:
        try:
            async with self._video_fetcher.open(reference, folder) as read, self._video_slots:
                data = await asyncio.to_thread(read)
                if not files.is_image(data):
                    source = await asyncio.to_thread(digest, data)
                    return replace(await self._play(data, self._settings, most), source=source)
                # Platforms list GIFs and motion photos among their videos.
                seen, clips = await asyncio.to_thread(self._still_and_clips, data, min(most, self._settings.max_frames))
                await self._add_clips(seen, clips, most)
                return seen
        except Unjudgeable as error:
            return Seen(digest(reference), problem=self._unfetched(error))

    def _unfetched(self, error: Unjudgeable) -> Problem:
        """Names the limits that hold for videos."""
        if error.code == failures.TOO_MANY_BYTES:
            limit = f"media.max_video_bytes ({self._settings.max_video_bytes:,})"
            return Problem(code=failures.VIDEO_TOO_LARGE, message=f"it is larger than {limit}")
        if error.code == failures.TIMEOUT:
            limit = f"media.video_fetch_deadline_s ({self._settings.video_fetch_deadline_s:g} s)"
            return Problem(code=error.code, message=f"it didn't arrive within {limit}")
        return Problem.of(error)

    def _still_and_clips(self, image: bytes, most: int) -> tuple[Seen, list[bytes]]:
        """With one clip more than will be seen, if it has too many. Call it off the event loop."""
        still = replace(images.decode(image, self._settings, most), source=digest(image))
        return still, list(islice(files.clips_in(image), MAX_CLIPS + 1))

    async def _add_clips(self, still: Seen, clips: Sequence[bytes], most: int) -> None:
        """Adds what a motion photo's clips show and say. Each gives at most `most` pictures."""
        if clips and not self._settings.max_videos:
            still.note(failures.TOO_MANY_IMAGES, "media.max_videos left out its clip")
            return
        seconds = min(self._settings.max_video_seconds, _MAX_CLIP_SECONDS)
        too_long = f"it takes too long; a photo's may last {seconds:g} seconds"
        for clip in clips[:MAX_CLIPS]:
            seen = await self._play(clip, self._settings.model_copy(update={"max_video_seconds": seconds}), most)
            if seen.problem:
                cause = too_long if seen.problem.code == failures.VIDEO_TOO_LONG else seen.problem.message
                still.note(seen.problem.code, f"its clip: {cause}")
            still.add(seen)
        if len(clips) > MAX_CLIPS:
            still.note(failures.VIDEO_TOO_LARGE, f"it carries more than {MAX_CLIPS} clips")

    async def _play(self, data: bytes, settings: MediaSettings, most: int) -> Seen:
        try:
            recording = await _decode_apart(data, settings, most)
        except Unjudgeable as error:
            return Seen(problem=Problem.of(error))
        heard = await self._transcriber.transcribe(recording.sounds)
        speech = "\n".join(filter(None, [heard.speech, recording.speech]))
        problem = recording.problem or heard.problem
        return Seen(pictures=recording.pictures, problem=problem, warnings=recording.warnings, speech=speech)


async def _decode_apart(data: bytes, settings: MediaSettings, most: int) -> Recording:
    """With at most `most` pictures. Raises Unjudgeable if it is no video, or the decoder dies."""
    files.video_demuxer(data)  # Spares the process.
    decoder = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "detector.media.video"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the worker, which may let this finish.
    )
    try:
        output, _ = await decoder.communicate(pickle.dumps((data, settings, most)))
    finally:
        with suppress(ProcessLookupError):
            decoder.kill()
        await decoder.wait()
    if decoder.returncode == -signal.SIGXCPU:
        limit = f"media.video_cpu_seconds ({settings.video_cpu_seconds})"
        raise Unjudgeable(failures.VIDEO_TOO_LONG, f"decoding it takes more than {limit}")
    if decoder.returncode:
        raise Unjudgeable(failures.VIDEO_DAMAGED, f"the decoder died on it, with status {decoder.returncode}")
    recording: Recording = pickle.loads(output)
    return recording


def _size(seen: Seen) -> int:
    return 1000 + sum(len(picture.data) for picture in seen.pictures)
