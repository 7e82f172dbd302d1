"""Models from a hub or a folder, in this process: any chat model, and a zero-shot classifier."""

import asyncio
import ctypes
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cachetools import TTLCache

from detector import concurrency, telemetry
from detector.concurrency import Batcher, SharedWork, together
from detector.content import digest
from detector.errors import Unavailable, Unjudgeable
from detector.jsontext import well_formed
from detector.models.protocol import Answer, InvalidOutput, Question, TooLong
from detector.models.slots import Slots
from detector.settings import ModelSettings
from detector.telemetry import logger

if TYPE_CHECKING:
    from detector.models.decoder import Decoder


log = logger(__name__)

# transformers imports lazily and swaps torch's global state while it builds a model: one thread at a time.
_one_at_a_time = threading.Lock()

BUILT_IN = "HuggingFaceTB/SmolLM3-3B"
CLASSIFIER = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"


@contextmanager
def loading(name: str, setting: str) -> Iterator[None]:
    """Keeps the libraries quiet, and turns their many errors into one that names the setting."""
    with _one_at_a_time:
        log.info("loading a model, and downloading it if it isn't cached", model=name)
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            yield
        except Unavailable:
            raise
        except Exception as error:
            cause = (str(error).strip() or repr(error)).splitlines()[0]
            raise Unavailable(f"can't load the model {name!r} ({cause}): check {setting} and the network") from error
        _return_freed_memory()


def _return_freed_memory() -> None:
    """glibc keeps what is freed between the blocks still in use, which here comes to about a gigabyte."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def cached_first(load: Callable[..., Any], name: str, **options: Any) -> Any:
    """The libraries ask the hub about a model that they have, and with no network they wait or fail."""
    with suppress(Exception):  # Whatever they raise for a file that they lack.
        return load(name, local_files_only=True, **options)
    return load(name, **options)


def fast_dtype() -> Any:
    """bfloat16 where the hardware computes in it, which is about three times as fast. Elsewhere it is slower."""
    import torch

    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


class LocalModel:
    """Loads on first use. Questions that gather while it is busy are answered as one batch."""

    def __init__(self, settings: ModelSettings, setting: str = "judge") -> None:
        self._name, self._setting = settings.model or BUILT_IN, setting
        self._pictures = settings.pictures
        self._decoder: Decoder | None = None
        self._closing = threading.Event()
        self._thread = ThreadPoolExecutor(1, "model")
        self._slots = Slots(settings.concurrency)
        # Processors refuse a batch in which only some prompts have pictures.
        self._batchers = {
            pictured: Batcher(self._answer, self._thread, settings.concurrency) for pictured in (False, True)
        }

    async def name(self) -> str:
        return self._name

    async def ask(self, question: Question) -> Answer:
        batcher = self._batchers[bool(question.pictures)]
        async with self._slots.taken():
            answer = await batcher.submit(question)
            concurrency.made()
            if isinstance(answer, InvalidOutput):
                answer = await batcher.submit(replace(question, max_tokens=question.max_tokens * 3))
        if isinstance(answer, Unjudgeable):
            raise answer
        telemetry.count_call(answer.prompt_tokens, answer.output_tokens)
        return answer

    async def sees_pictures(self) -> bool:
        await self.load()
        return bool(self._pictures and self._decoder and self._decoder.sees_pictures)

    async def load(self) -> None:
        if self._decoder is None:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._loaded)

    async def reach(self) -> None:
        pass

    async def check(self) -> None:
        pass  # It is part of this process, so a hang in it is ours, not a dependency's.

    async def aclose(self) -> None:
        self._closing.set()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _loaded(self) -> "Decoder":
        if self._decoder is None:
            with loading(self._name, f"{self._setting}.model"):
                from detector.models import weights
                from detector.models.decoder import Decoder

                self._decoder = Decoder(self._name, weights.folder_of(self._name, self._closing), self._closing)
        return self._decoder

    def _answer(self, questions: list[Question]) -> list[Answer | Unjudgeable]:
        try:
            return self._loaded().answer(questions)
        except (ValueError, RuntimeError) as error:  # The batch is then tried a question at a time.
            raise Unjudgeable("model_error", f"{self._name} failed on it: {str(error)[:300]}") from error
        finally:
            _return_freed_memory()


class Classifier:
    """Any model that was trained for natural language inference. It loads on first use."""

    def __init__(self, name: str, setting: str, thread: Executor) -> None:
        self.name, self._setting, self._thread = name, setting, thread
        self._pairs = Batcher(self._predict, thread, 4)  # On a CPU, padding eats what larger batches gain.
        self._recent = SharedWork[float](TTLCache(10_000, ttl=600))

    async def load(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, lambda: self._loaded)

    async def log_odds(self, text: str, statements: Sequence[str]) -> list[float]:
        """For each statement. Raises TooLong if the text doesn't fit beside one."""
        return await together(self._one(well_formed(text), statement) for statement in statements)

    async def _one(self, text: str, statement: str) -> float:
        async def asked() -> float:
            log_odds, tokens = await self._pairs.submit((text, statement))
            telemetry.count_call(tokens, 0)
            concurrency.made()
            return log_odds

        return await self._recent.run(digest(text, statement), asked)

    @cached_property
    def _loaded(self) -> tuple[Any, Any, int, int]:
        """The tokenizer, the model, and the places of its scores for true and for false."""
        with loading(self.name, self._setting):
            import torch
            import transformers

            # transformers 5.17 decorates DeBERTa's helpers with `torch.jit.script`, which torch 2.16 no longer has.
            vars(torch.jit).setdefault("script", lambda function: function)
            # A user's "[SEP]" must stay text, and not end the text early.
            tokenizer = cached_first(transformers.AutoTokenizer.from_pretrained, self.name, split_special_tokens=True)
            kind = transformers.AutoModelForSequenceClassification
            model = cached_first(kind.from_pretrained, self.name, dtype=fast_dtype())
            places = {label.lower(): place for label, place in model.config.label2id.items()}
            false = places.get("contradiction", places.get("not_entailment"))
            if false is None or "entailment" not in places:
                raise ValueError("it isn't a model for natural language inference")
            device = "cuda" if torch.cuda.is_available() else "cpu"
            return tokenizer, model.to(device).eval(), places["entailment"], false

    def _predict(self, pairs: list[tuple[str, str]]) -> list[tuple[float, int]]:
        import torch

        tokenizer, model, true, false = self._loaded
        texts, statements = map(list, zip(*pairs, strict=True))
        inputs = tokenizer(texts, statements, padding=True, return_tensors="pt").to(model.device)
        if inputs["input_ids"].shape[1] > model.config.max_position_embeddings:
            raise TooLong(f"the text and the rule are longer than {self.name} reads")
        with torch.inference_mode():
            logits = model(**inputs).logits.float()
        odds, lengths = logits[:, true] - logits[:, false], inputs["attention_mask"].sum(dim=1)
        return list(zip(odds.tolist(), lengths.tolist(), strict=True))
