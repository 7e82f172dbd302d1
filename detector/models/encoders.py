"""Turning pictures and text into unit vectors, in this process or on a server, in batches across posts."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, Protocol, get_args

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from pydantic import SecretStr

from detector.concurrency import Batcher, SharedWork, together
from detector.content import Content, Picture
from detector.errors import Unavailable
from detector.jsontext import well_formed
from detector.letters import folded
from detector.models.endpoint import Busy, Endpoint, Suspect, picture_part, square
from detector.models.local import cached_first, fast_dtype, loading
from detector.telemetry import logger

log = logger(__name__)

Modality = Literal["image", "text"]
MODALITIES: tuple[Modality, ...] = get_args(Modality)
Vector = NDArray[np.float32]
Item = str | Picture

# Encoders read only a text's first few hundred tokens, but their tokenizers would work through all of it.
OPENING_CHARS = 4000

_AT_ONCE_ON_A_CPU = 8  # Texts are sorted by length and padded to the longest of these. A CPU pays for the padding.
_INSTRUCTION = "Represent the user's input."
_OVER_THE_BATCH = re.compile("physical batch size|context size")
_UNKNOWN_TOKENS = {"<unk>", "[UNK]"}


@dataclass(frozen=True, eq=False)
class Vectors:
    """Unit vectors: one for each picture, and one for the text if there is any."""

    image: tuple[Vector, ...] = ()
    text: tuple[Vector, ...] = ()

    def of(self, modality: Modality) -> tuple[Vector, ...]:
        return self.image if modality == "image" else self.text


class Encoder(Protocol):
    name: str

    async def load(self) -> None:
        """Does now whatever slow work the first item would cause."""

    async def vectors(self, items: Iterable[Item]) -> list[Vector]:
        """A unit vector for each item."""

    async def reads_whole(self, text: str) -> bool:
        """Whether it reads all of the text. An encoder drops what is too long, and letters that it doesn't know."""


def opening(text: str, most: int = OPENING_CHARS) -> str:
    return well_formed(text[:most])


async def cut_to_fit(request: Callable[[int], Awaitable[Any]]) -> Any:
    """`request` takes the most characters of a text. llama.cpp cuts none, and refuses more than its batch size."""
    most = OPENING_CHARS
    while True:
        try:
            return await request(most)
        except Suspect as error:
            if most < 64 or not _OVER_THE_BATCH.search(str(error)):
                raise
            most //= 2


def as_input(item: Item) -> dict[str, Any]:
    # sentence-transformers opens a bare string that looks like an image's URL or path. A user's text must stay text.
    return {"text": opening(item)} if isinstance(item, str) else {"image": item.open()}


def unit_vectors(rows: Any, name: str, setting: str) -> list[Vector]:
    with np.errstate(invalid="ignore", divide="ignore"):
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    if not np.isfinite(rows).all():  # Milvus would accept them.
        raise Unavailable(f"{name} gives vectors that aren't finite: check {setting}")
    return list(rows)


class SentenceEncoder:
    """Any sentence-transformers model, on CUDA when present. It loads on first use. Call it off the event loop."""

    def __init__(self, name: str, setting: str, full_precision: bool = False) -> None:
        self.name, self._setting, self._full_precision = name, setting, full_precision

    @cached_property
    def _model(self) -> Any:
        with loading(self.name, self._setting):
            from sentence_transformers import SentenceTransformer

            model = cached_first(SentenceTransformer, self.name)
            return model if self._full_precision else model.to(fast_dtype())

    def load(self) -> object:
        return self._model

    def encode(self, items: list[Item]) -> Sequence[Vector]:
        inputs = [as_input(item) for item in items]
        at_once = _AT_ONCE_ON_A_CPU if self._model.device.type == "cpu" else len(inputs)
        try:
            vectors = self._model.encode(inputs, batch_size=at_once, show_progress_bar=False).astype(np.float32)
        except ValueError as error:
            raise Unavailable(f"{self.name} can't encode this kind of input ({error}): check {self._setting}") from None
        return unit_vectors(vectors, self.name, self._setting)

    def reads_whole(self, texts: list[str]) -> Sequence[bool]:
        most = self._model.max_seq_length or OPENING_CHARS
        tokens = self._model.tokenizer([opening(text) for text in texts])["input_ids"]
        unknown = self._model.tokenizer.unk_token_id
        return [
            len(text) <= OPENING_CHARS and len(ids) <= most and unknown not in ids
            for text, ids in zip(texts, tokens, strict=True)
        ]


class LocalEncoder:
    """Runs a model in that thread, in batches across posts."""

    def __init__(self, model: SentenceEncoder, thread: Executor, batch_size: int) -> None:
        self.name, self._model, self._thread = model.name, model, thread
        self._items, self._texts = Batcher(model.encode, thread, batch_size), Batcher(model.reads_whole, thread, 64)

    async def load(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._model.load)

    async def vectors(self, items: Iterable[Item]) -> list[Vector]:
        return await self._items.map(items)

    async def reads_whole(self, text: str) -> bool:
        return await self._texts.submit(text)


class Encoders:
    def __init__(self, image: Encoder, text: Encoder, lettering: bool = False) -> None:
        """Reading the words in pictures changes what vectors and calibrations mean, as another encoder would."""
        self.name = f"{image.name} + {text.name}{' + OCR' if lettering else ''}"
        self._image, self._text, self.lettering = image, text, lettering
        self._recent = SharedWork[Vectors](LRUCache(512))
        self._nodes: LRUCache[str, Vector] = LRUCache(10_000)

    async def load(self) -> None:
        await self._text.load()
        await self._image.load()

    async def embed(self, content: Content) -> Vectors:
        key = (content.hash, len(content.pictures), content.lettering)
        return await self._recent.run(key, lambda: self._embed(content))

    async def _embed(self, content: Content) -> Vectors:
        texts = [folded(content.words)] if content.has_text else []
        image, text = await together([self._image.vectors(content.pictures), self._text.vectors(texts)])
        return Vectors(tuple(image), tuple(text))

    async def covers(self, content: Content) -> bool:
        """Whether one vector for each modality stands for all of the post. Otherwise harm could hide from the cases."""
        return content.is_whole and len(content.pictures) <= 1 and await self._text.reads_whole(content.words)

    async def reads_whole(self, text: str) -> bool:
        return await self._text.reads_whole(text)

    async def embed_texts(self, texts: Iterable[str]) -> list[Vector]:
        return await self._text.vectors(map(folded, texts))

    async def embed_nodes(self, nodes: Iterable[str]) -> dict[str, Vector]:
        """Vectors for tree nodes. The same few recur, so they are cached."""
        known = {node: self._nodes.get(node) for node in nodes}
        missing = [node for node, vector in known.items() if vector is None]
        fresh = dict(zip(missing, await self._text.vectors(missing), strict=True))
        self._nodes.update(fresh)
        return {node: fresh[node] if vector is None else vector for node, vector in known.items()}


class ServerEncoder:
    """It sends a request for each item, which the server batches, so that a refusal is one post's alone."""

    def __init__(self, name: str, url: str, api_key: SecretStr | None, url_key: str) -> None:
        # Qwen3-VL-Embedding was trained on chats. Its vectors of a bare input are others, so the name says which.
        self._model, self._wants_a_chat = name, "qwen3-vl-embedding" in name.lower()
        self.name = f"{name} (as a chat)" if self._wants_a_chat else name
        self._endpoint = Endpoint(url, api_key, 120, "encoders", url_key)
        self._tokenize, self._not_before = url.removesuffix("/v1") + "/tokenize", 0.0
        self._slots = asyncio.Semaphore(32)

    async def load(self) -> None:
        pass  # The server holds the weights.

    async def vectors(self, items: Iterable[Item]) -> list[Vector]:
        return await together(map(self._vector, items))

    async def reads_whole(self, text: str) -> bool:
        """It takes vLLM's `/tokenize` to know. Without that the answer is no, which errs towards the judge."""
        if time.monotonic() < self._not_before or len(text) > OPENING_CHARS:
            return False
        body = {"model": self._model, "prompt": well_formed(text), "return_token_strs": True}
        try:
            async with self._slots:
                reply = await self._endpoint.call(self._tokenize, body)
            return bool(reply["count"] <= reply["max_model_len"] and _UNKNOWN_TOKENS.isdisjoint(reply["token_strs"]))
        except Busy:
            raise
        except Suspect:
            return False
        except (Unavailable, KeyError, TypeError):
            log.warning("the encoders' server has no /tokenize, so the cases screen no post and clear no flag")
            self._not_before = time.monotonic() + 300
            return False

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    async def _vector(self, item: Item) -> Vector:
        probe = "a" if isinstance(item, str) else square("grey")
        async with self._slots:
            reply = await self._endpoint.blame(lambda: self._embed(item), lambda: self._embed(probe))
        setting = self._endpoint.url_setting
        try:
            row = np.array([reply["data"][0]["embedding"]], np.float32)
        except (LookupError, TypeError, ValueError):
            raise Unavailable(f"the answer from {setting} is not an embedding: check it") from None
        return unit_vectors(row, self.name, setting)[0]

    async def _embed(self, item: Item) -> Any:
        body: dict[str, Any] = {"model": self._model, "encoding_format": "float"}
        part = _text_part(opening(item)) if isinstance(item, str) else picture_part(item)
        if self._wants_a_chat:
            turns = {"system": _text_part(_INSTRUCTION), "user": part, "assistant": _text_part("")}
            body["messages"] = [{"role": role, "content": [each]} for role, each in turns.items()]
            body |= {"continue_final_message": True, "add_special_tokens": True}
        elif isinstance(item, str):  # Cut to the model's limit, as in process. Otherwise a long text is refused.
            body |= {"truncate_prompt_tokens": -1, "truncation_side": "right"}
            call = partial(self._endpoint.call, "embeddings")
            return await cut_to_fit(lambda most: call(body | {"input": opening(item, most)}))
        else:
            body["messages"] = [{"role": "user", "content": [part]}]
        return await self._endpoint.call("embeddings", body)


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
