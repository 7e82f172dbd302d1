"""Greedy decoding, free or under a JSON Schema, with transformers and llguidance."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import numpy as np
import torch
import transformers

from detector.errors import Unjudgeable
from detector.models import int8, weights
from detector.models.prefixes import PrefixCache, State, as_cache
from detector.models.protocol import Answer, InvalidOutput, Question, Token, TooLong

_MOST_TOKENS = 4096
"""In a prompt with its answer. For the built-in judge each takes 150 kB, twice over."""
_TOKENS_A_BATCH = 3000
# As models write JSON when left alone. With no space after a colon, they begin strings with a stray comma.
_SPACING = {"whitespace_flexible": False, "key_separator": ": ", "item_separator": ", "}
_TODAY = date(2026, 1, 1)  # Some chat templates state the date, which would shift every score a little each day.


class Decoder:
    def __init__(self, name: str, folder: Path, closing: threading.Event) -> None:
        self._name, self._closing = name, closing
        self.sees_pictures = hasattr(transformers.AutoConfig.from_pretrained(folder), "vision_config")
        if self.sees_pictures:
            self._processor = transformers.AutoProcessor.from_pretrained(folder)
            self._tokenizer, kind = self._processor.tokenizer, transformers.AutoModelForImageTextToText
            if hasattr(self._processor.image_processor, "do_image_splitting"):
                self._processor.image_processor.do_image_splitting = False  # Tiles cost 17 times the tokens.
        else:
            self._processor = self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
            kind = transformers.AutoModelForCausalLM
        self._tokenizer.padding_side = "left"
        self._model = kind.from_pretrained(folder, dtype="auto").eval()
        config = self._model.config.get_text_config()
        self._context = getattr(config, "max_position_embeddings", _MOST_TOKENS)
        if torch.cuda.is_available():
            self._model.to("cuda")
        else:
            weights.require_memory(name, self._model.num_parameters())
            int8.convert(self._model, folder)
            self._context = min(self._context, _MOST_TOKENS)
        self._prefixes = PrefixCache(self._model) if not self.sees_pictures and PrefixCache.suits(config) else None
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer, n_vocab=config.vocab_size)

    def answer(self, questions: list[Question]) -> list[Answer | Unjudgeable]:
        """Call it off the event loop. It raises if a question doesn't fit, but returns the error of a bad answer."""
        started = time.monotonic()
        rows = [_Row(question, self._vocabulary) for question in questions]
        with torch.inference_mode():
            if self._prefixes:
                self._write_after_prefixes(rows, self._prefixes)
            else:
                inputs = self._encode(questions)
                self._require_room(rows, inputs["attention_mask"].sum(dim=1).tolist())
                self._write(rows, inputs)
        return [row.answer(self._name, time.monotonic() - started) for row in rows]

    def _write_after_prefixes(self, rows: list["_Row"], prefixes: PrefixCache) -> None:
        """Prompts are read one at a time, as that is arithmetic. Writing waits for memory, so a batch shares it."""
        prompts = {row: self._encode([row.question])["input_ids"][0].tolist() for row in rows}
        self._require_room(rows, [len(ids) for ids in prompts.values()])
        for batch in _batches(rows):
            begun: dict[_Row, State] = {}
            for row in batch:
                if self._closing.is_set():
                    return
                logits, state = prefixes.read(prompts[row] + row.opening())
                row.choose(logits.float().cpu())
                if not row.done:
                    begun[row] = state
            if begun:
                inputs = self._tokenizer.pad({"input_ids": [prompts[row] + row.given for row in begun]})
                tensors = {name: torch.tensor(values, device=self._model.device) for name, values in inputs.items()}
                self._write(list(begun), tensors | {"past_key_values": as_cache([*map(begun.pop, list(begun))])})

    def _write(self, rows: list["_Row"], inputs: Any) -> None:
        def constrain(_ids: Any, logits: Any) -> Any:
            chosen = [row.choose(scores) for row, scores in zip(rows, logits.float().cpu(), strict=True)]
            forced = torch.full_like(logits, -torch.inf)
            forced[range(len(rows)), chosen] = 0
            return forced

        def finished(ids: Any, _logits: Any, **_: Any) -> Any:
            return torch.tensor([row.done or self._closing.is_set() for row in rows], device=ids.device)

        self._model.generate(
            **inputs,
            do_sample=False,
            use_cache=True,
            max_new_tokens=max(row.question.max_tokens for row in rows),
            logits_processor=transformers.LogitsProcessorList([constrain]),
            stopping_criteria=transformers.StoppingCriteriaList([finished]),
        )

    def _require_room(self, rows: list["_Row"], lengths: list[int]) -> None:
        for row, length in zip(rows, lengths, strict=True):
            row.prompt_tokens = length
            if row.longest > self._context:
                raise TooLong(f"the prompt is longer than the model's {self._context} tokens")

    def _chat(self, question: Question) -> str:
        parts = [*({"type": "image"} for _ in question.pictures), {"type": "text", "text": question.prompt}]
        turns = question.turns(parts if self.sees_pictures else question.prompt)
        options = {} if self.sees_pictures else {"enable_thinking": False, "strftime_now": _TODAY.strftime}
        return str(self._processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False, **options))

    def _encode(self, questions: list[Question]) -> Any:
        texts = [self._chat(question) for question in questions]
        images = [[picture.open() for picture in question.pictures] for question in questions]
        start = self._tokenizer.bos_token
        inputs = self._processor(
            text=texts,
            **({"images": images} if any(images) else {}),
            padding=True,
            add_special_tokens=not (start and texts[0].startswith(start)),
            return_tensors="pt",
        )
        return inputs.to(self._model.device, **({"dtype": self._model.dtype} if self.sees_pictures else {}))


class _Row:
    """One answer being written. Tokens that its schema dictates are written at once, and the model is told after."""

    def __init__(self, question: Question, vocabulary: Any) -> None:
        self.question, self._vocabulary = question, vocabulary
        if question.schema:
            grammar = llguidance.LLMatcher.grammar_from_json_schema(question.schema, defaults=_SPACING)
        else:
            grammar = llguidance.LLMatcher.grammar_from_regex("(?s).*")
        self._matcher = llguidance.LLMatcher(vocabulary, grammar, log_level=0)
        self.prompt_tokens = 0
        self.given: list[int] = []
        """The tokens that the model has been told."""
        self._untold: deque[int] = deque()
        self._tokens: list[Token] = []
        self._write_dictated()

    @property
    def longest(self) -> int:
        return self.prompt_tokens + self.question.max_tokens

    @property
    def done(self) -> bool:
        return bool(self._matcher.is_stopped()) or len(self._tokens) >= self.question.max_tokens

    def opening(self) -> list[int]:
        """What every answer begins with, to be read with the prompt."""
        self.given, self._untold = list(self._untold), deque()
        return self.given

    def choose(self, logits: Any) -> int:
        """The next token to tell the model."""
        if self.done:
            return int(self._vocabulary.eos_token)
        if not self._untold:
            bits = np.unpackbits(np.frombuffer(self._matcher.compute_bitmask(), np.uint8), bitorder="little")
            allowed = torch.from_numpy(bits[: len(logits)].astype(bool))
            best = logits.masked_fill(~allowed, -torch.inf).log_softmax(-1).topk(20)
            ids = best.indices.tolist()
            self._add(ids[0], [(self._text(i), p) for i, p in zip(ids, best.values.tolist(), strict=True)])
            self._write_dictated()
        self.given.append(self._untold.popleft())
        return self.given[-1]

    def answer(self, model: str, seconds: float) -> Answer | Unjudgeable:
        try:
            fields = self.question.read(self._vocabulary.decode_str([*self.given, *self._untold]))
        except InvalidOutput as error:
            return error
        return Answer(fields, model, self.question.scores(self._tokens), self.prompt_tokens, len(self._tokens), seconds)

    def _write_dictated(self) -> None:
        for token in self._vocabulary.tokenize_bytes(self._matcher.compute_ff_bytes()):
            self._add(token, [])

    def _add(self, token: int, rivals: list[tuple[str, float]]) -> None:
        self._matcher.consume_token(token)
        self._untold.append(token)
        self._tokens.append(Token(self._text(token), rivals))

    def _text(self, token: int) -> str:
        return str(self._vocabulary.decode_str([token]))


def _batches(rows: list[_Row]) -> Iterator[list[_Row]]:
    """Each row is padded to the longest, so those of like length go together."""
    batch: list[_Row] = []
    for row in sorted(rows, key=lambda row: row.longest):
        if batch and (len(batch) + 1) * row.longest > _TOKENS_A_BATCH:
            yield batch
            batch = []
        batch.append(row)
    yield batch
