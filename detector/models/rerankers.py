"""Rerankers: how alike a post and each candidate are in one modality, from 0 to 1."""

import asyncio
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

from detector.concurrency import Batcher
from detector.errors import Unavailable
from detector.models.encoders import Item, Vector, as_input, cut_to_fit, opening
from detector.models.endpoint import Endpoint, picture_part
from detector.models.local import cached_first, fast_dtype, loading
from detector.settings import RerankerSettings


@dataclass(frozen=True, eq=False)
class Piece:
    """One text or picture. A candidate's `item` is loaded only for a reranker that reads it."""

    vector: Vector
    item: Item = ""


class Reranker(Protocol):
    reads_items: bool

    async def scores(self, query: Piece, candidates: Sequence[Piece]) -> list[float]: ...


class CosineReranker:
    """The encoder's own cosine, with negative values as 0."""

    reads_items = False

    async def scores(self, query: Piece, candidates: Sequence[Piece]) -> list[float]:
        return [_clamped(query.vector @ candidate.vector) for candidate in candidates]


class CrossEncoderReranker:
    """A sentence-transformers cross-encoder in this process; the score is the sigmoid of its logit."""

    reads_items = True

    def __init__(self, name: str, setting: str, thread: Executor, full_precision: bool = False) -> None:
        self._name, self._setting, self._full_precision = name, setting, full_precision
        self._pairs, self._thread = Batcher(self._predict, thread, 64), thread

    async def load(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, lambda: self._model)

    @cached_property
    def _model(self) -> Any:
        with loading(self._name, f"{self._setting}.model"):
            import torch
            from sentence_transformers import CrossEncoder

            model = cached_first(CrossEncoder, self._name, activation_fn=lambda logits: torch.sigmoid(logits.float()))
            return model if self._full_precision else model.to(fast_dtype())

    def _predict(self, pairs: list[tuple[Item, Item]]) -> list[float]:
        inputs: list[list[Any]] = [[as_input(item) for item in pair] for pair in pairs]
        if not self._model.supports("message"):  # Such a model refuses wrapped text, and never opens a bare pair.
            inputs = [[part.get("text", part) for part in pair] for pair in inputs]
        try:
            return [_clamped(score) for score in self._model.predict(inputs, batch_size=16, show_progress_bar=False)]
        except (ValueError, TypeError) as error:
            raise Unavailable(f"{self._name} can't score such pairs ({error}): check {self._setting}.model") from None

    async def scores(self, query: Piece, candidates: Sequence[Piece]) -> list[float]:
        return await self._pairs.map((query.item, candidate.item) for candidate in candidates)


class ServerReranker:
    """A server's `/v1/rerank`. vLLM's scores are between 0 and 1, and llama.cpp gives raw logits."""

    reads_items = True

    def __init__(self, settings: RerankerSettings, setting: str) -> None:
        assert settings.url
        self._model, self._setting = settings.model, setting
        self._endpoint = Endpoint(settings.url, settings.api_key, 120, setting)
        self._slots = asyncio.Semaphore(8)
        self._gives_logits = False

    async def scores(self, query: Piece, candidates: Sequence[Piece]) -> list[float]:
        if not candidates:
            return []
        async with self._slots:
            reply = await self._endpoint.blame(
                lambda: cut_to_fit(partial(self._rerank, query.item, [candidate.item for candidate in candidates])),
                lambda: self._rerank("a", ["b"], 1),
            )
        try:
            by_place = {result["index"]: float(result["relevance_score"]) for result in reply["results"]}
            scores = [by_place[place] for place in range(len(candidates))]
        except (KeyError, TypeError, ValueError):
            raise Unavailable(f"the answer from {self._setting}.url is not a reranking: check it") from None
        self._gives_logits |= any(not -0.01 <= score <= 1.01 for score in scores)
        return [_clamped(_sigmoid(score) if self._gives_logits else score) for score in scores]

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    async def _rerank(self, query: Item, documents: list[Item], most: int) -> Any:
        body = {
            "model": self._model or await self._endpoint.listed_model(),
            "query": _document(query, most),
            "documents": [_document(document, most) for document in documents],
        }
        if isinstance(query, str):
            body["truncate_prompt_tokens"] = -1  # To the model's limit; otherwise a long pair is refused.
        return await self._endpoint.call("rerank", body)


def _clamped(score: Any) -> float:
    return min(1.0, max(0.0, float(score)))


def _sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2


def _document(item: Item, most: int) -> Any:
    return opening(item, most) if isinstance(item, str) else {"content": [picture_part(item)]}
