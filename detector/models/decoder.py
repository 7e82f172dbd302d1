"""Greedy decoding, free or under a JSON Schema, with transformers and llguidance."""

import threading
import time
from typing import Any

import llguidance
import llguidance.hf
import numpy as np
import torch
import transformers

from detector.errors import Unjudgeable
from detector.models.local import fast_dtype
from detector.models.protocol import Answer, InvalidOutput, Question, Token, TooLong


class Decoder:
    def __init__(self, name: str, closing: threading.Event) -> None:
        self._name, self._closing = name, closing
        cuda = torch.cuda.is_available()
        self.sees_pictures = hasattr(transformers.AutoConfig.from_pretrained(name), "vision_config")
        if self.sees_pictures:
            self._processor = transformers.AutoProcessor.from_pretrained(name)
            self._tokenizer, kind = self._processor.tokenizer, transformers.AutoModelForImageTextToText
            if hasattr(self._processor.image_processor, "do_image_splitting"):
                self._processor.image_processor.do_image_splitting = False  # Tiles cost 17 times the tokens.
        else:
            self._processor = self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
            kind = transformers.AutoModelForCausalLM
        self._tokenizer.padding_side = "left"
        model = kind.from_pretrained(name, dtype="auto" if cuda else fast_dtype())
        self._model = model.to("cuda" if cuda else "cpu").eval()
        config = self._model.config.get_text_config()
        self._context = getattr(config, "max_position_embeddings", 8192)
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer, n_vocab=config.vocab_size)

    def answer(self, questions: list[Question]) -> list[Answer | Unjudgeable]:
        """Call it off the event loop. It raises if a question doesn't fit, but returns the error of a bad answer."""
        started = time.monotonic()
        inputs = self._encode(questions)
        max_tokens = max(question.max_tokens for question in questions)
        if inputs["input_ids"].shape[1] + max_tokens > self._context:
            raise TooLong(f"the prompt is longer than the model's {self._context} tokens")
        rows = [_Row(question, self._vocabulary) for question in questions]

        def constrain(_ids: Any, logits: Any) -> Any:
            chosen = [row.choose(scores) for row, scores in zip(rows, logits.float().cpu(), strict=True)]
            forced = torch.full_like(logits, -torch.inf)
            forced[range(len(rows)), chosen] = 0
            return forced

        def finished(ids: Any, _logits: Any, **_: Any) -> Any:
            return torch.tensor([row.done or self._closing.is_set() for row in rows], device=ids.device)

        with torch.inference_mode():
            self._model.generate(
                **inputs,
                do_sample=False,
                max_new_tokens=max_tokens,
                logits_processor=transformers.LogitsProcessorList([constrain]),
                stopping_criteria=transformers.StoppingCriteriaList([finished]),
            )
        lengths = inputs["attention_mask"].sum(dim=1).tolist()
        seconds = time.monotonic() - started
        return [row.answer(self._name, length, seconds) for row, length in zip(rows, lengths, strict=True)]

    def _chat(self, question: Question) -> str:
        parts = [*({"type": "image"} for _ in question.pictures), {"type": "text", "text": question.prompt}]
        turns = [{"role": "user", "content": parts if self.sees_pictures else question.prompt}]
        options = {} if self.sees_pictures else {"enable_thinking": False}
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
    """One answer being written."""

    def __init__(self, question: Question, vocabulary: Any) -> None:
        self._question, self._vocabulary = question, vocabulary
        if question.schema:
            tight = {"whitespace_flexible": False}
            grammar = llguidance.LLMatcher.grammar_from_json_schema(question.schema, defaults=tight)
        else:
            grammar = llguidance.LLMatcher.grammar_from_regex("(?s).*")
        self._matcher = llguidance.LLMatcher(vocabulary, grammar, log_level=0)
        self._ids: list[int] = []
        self._tokens: list[Token] = []

    @property
    def done(self) -> bool:
        return bool(self._matcher.is_stopped()) or len(self._ids) >= self._question.max_tokens

    def choose(self, logits: Any) -> int:
        if self.done:
            return int(self._vocabulary.eos_token)
        bits = np.unpackbits(np.frombuffer(self._matcher.compute_bitmask(), np.uint8), bitorder="little")
        allowed = torch.from_numpy(bits[: len(logits)].astype(bool))
        best = logits.masked_fill(~allowed, -torch.inf).log_softmax(-1).topk(20)
        ids = best.indices.tolist()
        rivals = [(self._vocabulary.decode_str([i]), p) for i, p in zip(ids, best.values.tolist(), strict=True)]
        self._matcher.consume_token(ids[0])
        self._ids.append(ids[0])
        self._tokens.append(Token(rivals[0][0], rivals))
        return int(ids[0])

    def answer(self, model: str, prompt_tokens: int, seconds: float) -> Answer | Unjudgeable:
        try:
            fields = self._question.read(self._vocabulary.decode_str(self._ids))
        except InvalidOutput as error:
            return error
        return Answer(fields, model, self._question.scores(self._tokens), prompt_tokens, len(self._ids), seconds)
