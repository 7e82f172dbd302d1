"""Reads the words in pictures, with RapidOCR and the models in its wheel."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from cachetools import TTLCache

from detector import concurrency
from detector.concurrency import SharedWork
from detector.content import Picture, digest
from detector.letters import normalised

MAX_LINES = 200
"""The most lines that are read in one picture. Each takes a run of the recogniser."""
_THINNEST = 32
"""RapidOCR fails on a picture so thin that its scaling rounds a side to nothing."""

_OPTIONS = {
    "Global.log_level": "critical",  # It warns of each picture that has no text.
    # Pictures are upright already, and by default a small one is scaled up. The two take over half of the time.
    "Global.use_cls": False,
    "Det.limit_type": "max",
    "Det.limit_side_len": 960,
    "Det.max_candidates": MAX_LINES,
    "Rec.rec_batch_num": 1,  # A batch is padded to its longest line.
    "EngineConfig.onnxruntime.intra_op_num_threads": 1,
    "EngineConfig.onnxruntime.inter_op_num_threads": 1,
}


class RapidOcrReader:
    """It loads on first use. Copies of a picture share one reading."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "media-ocr")  # The engine keeps state between its steps.
        self._recent: TTLCache[str, Sequence[str]] = TTLCache(2_000, 600)
        self._reading = SharedWork[Sequence[str]]()

    async def read(self, pictures: Sequence[Picture]) -> str:
        """The lines in reading order, without those that an earlier picture had."""
        lines: list[str] = []
        for picture in pictures:
            known = set(map(_letters, lines))
            lines += [line for line in await self._lines(picture) if _letters(line) not in known]
        return "\n".join(lines)

    async def aclose(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _lines(self, picture: Picture) -> Sequence[str]:
        key = digest(picture.data)

        async def read() -> Sequence[str]:
            lines = await asyncio.get_running_loop().run_in_executor(self._thread, self._recognise, picture)
            self._recent[key] = lines
            concurrency.made()
            return lines

        known = self._recent.get(key)
        return await self._reading.run(key, read) if known is None else known

    def _recognise(self, picture: Picture) -> Sequence[str]:
        image = picture.open()
        least = max(image.size) // _THINNEST
        padded = image.crop((0, 0, max(image.width, least), max(image.height, least)))
        return [line.strip() for line in self._engine(padded).txts or ()]

    @cached_property
    def _engine(self) -> Any:
        # onnxruntime otherwise reports its use to its maker over the network.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        from rapidocr import RapidOCR

        return RapidOCR(params=_OPTIONS)


def _letters(line: str) -> str:
    """Two frames' readings of one line often differ in spaces."""
    return normalised(line).replace(" ", "")
