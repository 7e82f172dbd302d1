"""The learned screen: which texts are so like those that the judge allowed that no model need read them."""

import asyncio
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import BaseModel, ConfigDict

from detector import words
from detector.concurrency import together
from detector.content import Content
from detector.evidence.calibration import probability, scripts
from detector.evidence.nearest import Array
from detector.method import parts
from detector.models.encoders import Encoders

BUCKETS = 2**14
"""Words are kept as their hashes' remainders, so that a screen holds nothing of any post."""
_LONGEST = 2000  # Characters. A longer text is for a model.


@dataclass(frozen=True, eq=False)
class Pieces:
    """A text as a whole, and then each of its sentences, so that harm can't hide among benign words."""

    vectors: Array
    buckets: Sequence[list[int]]

    @classmethod
    async def of(cls, content: Content, encoders: Encoders) -> "Pieces | None":
        """None for what the screen never takes: pictures, context, and letters that the encoder doesn't know."""
        if not is_plain_text(content):
            return None
        sentences = parts.sentences(content.words)
        if not (sentences and all(await together(map(encoders.reads_whole, sentences)))):
            return None
        texts = [content.words, *sentences] if len(sentences) > 1 else [content.words]
        whole, others = (await encoders.embed(content)).text, await encoders.embed_texts(texts[1:])
        return cls(np.array([*whole, *others]), await asyncio.to_thread(lambda: [*map(_buckets, texts)]))


class Screen(BaseModel):
    """A logistic model of the judge's flags, and where among the vectors the allowed posts lie."""

    model_config = ConfigDict(frozen=True)

    intercept: float
    of_vector: list[float]
    of_words: dict[int, float]
    centres: list[list[float]]
    """Unit vectors, each the mean of several allowed posts."""
    familiar_from: float = 1.0
    """The cosine with the nearest of those."""
    scripts: list[str] = []
    below: float = 0.0

    def score(self, pieces: Pieces) -> float:
        """That of the worst piece."""
        by_words = [sum(self.of_words.get(bucket, 0) for bucket in each) for each in pieces.buckets]
        return float(probability(self.intercept + np.max(pieces.vectors @ self._of_vector + by_words)))

    def familiarity(self, vector: Array) -> float:
        return float(np.max(self._centres @ vector))

    async def settles(self, content: Content, encoders: Encoders) -> float | None:
        """The post's score, if it may be allowed. Harm of a new kind scores low too, so it must also be familiar."""
        if not (is_plain_text(content) and scripts(content.words) <= set(self.scripts)):
            return None
        [vector] = (await encoders.embed(content)).text
        if self.familiarity(vector) < self.familiar_from:
            return None
        pieces = await Pieces.of(content, encoders)
        score = self.score(pieces) if pieces else 1.0
        return score if score < self.below else None

    @cached_property
    def _of_vector(self) -> Array:
        return np.array(self.of_vector, np.float32)

    @cached_property
    def _centres(self) -> Array:
        return np.array(self.centres, np.float32)


def is_plain_text(content: Content) -> bool:
    return (
        content.is_whole
        and not (content.sources or content.pictures or content.context)
        and len(content.words) <= _LONGEST
    )


def _buckets(text: str) -> list[int]:
    return sorted({zlib.crc32(term.encode(errors="replace")) % BUCKETS for term in words.terms(text).uncommon})
