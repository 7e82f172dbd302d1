"""Writes down what is said, with Whisper. torch is imported only when there is something to hear."""

import asyncio
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from detector import concurrency
from detector.errors import Unavailable, Unjudgeable
from detector.media import failures
from detector.media.files import SAMPLE_RATE, Seen, Sound
from detector.messages import Problem
from detector.models.local import cached_first, loading

SILENCE = 0.001
"""No sample of a silent passage is louder (-60 dB). Whisper invents words for silence."""
RELOAD_SECONDS = 60
"""A model that failed to load isn't tried again sooner."""

_SHORTEST, _LONGEST = 20 * SAMPLE_RATE, 30 * SAMPLE_RATE
"""A passage's bounds. Whisper hears 30 seconds at once."""
_PAUSE = SAMPLE_RATE // 5
_MOST_TOKENS = 440
"""Whisper's window of 448, less its prompt."""
_SHORTEST_PHRASE, _LONGEST_PHRASE = SAMPLE_RATE, 5 * SAMPLE_RATE
"""The bounds of what is given a language of its own."""
_SURE_OF_LANGUAGE = 0.5
_MOST_LANGUAGES = 5
"""In one passage. Each costs as much as the passage did."""
_CUT_OFF = Problem(code=failures.UNHEARD, message="the transcriber didn't get to the end of a passage of its sound")


def passages(sound: Sound) -> Iterator[Sound]:
    """All of the sound, cut where it is quietest so that no word is split."""
    while len(sound) > _LONGEST:
        loudness = np.square(sound[_SHORTEST:_LONGEST]).reshape(-1, _PAUSE).sum(axis=1)
        cut = _LONGEST - int(loudness[::-1].argmin()) * _PAUSE - _PAUSE // 2
        yield sound[:cut]
        sound = sound[cut:]
    yield sound


def phrases(passage: Sound) -> Iterator[Sound]:
    """All of the passage, cut at each pause, or where it is quietest if it goes on with none."""
    while len(passage) > 2 * _SHORTEST_PHRASE:
        end = min(_LONGEST_PHRASE, len(passage) // _PAUSE * _PAUSE)
        loudness = np.square(passage[_SHORTEST_PHRASE:end]).reshape(-1, _PAUSE).sum(axis=1)
        is_pause = loudness <= max(1.5 * loudness.min(), 0.02 * loudness.mean())
        cut = _SHORTEST_PHRASE + int(is_pause.argmax()) * _PAUSE + _PAUSE // 2
        yield passage[:cut]
        passage = passage[cut:]
    yield passage


class WhisperTranscriber:
    """It loads on first use, and hears one passage at a time."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._thread = ThreadPoolExecutor(1, "media-speech")
        self._loaded: tuple[Any, Any] | None = None
        self._failure: tuple[float, str] | None = None

    async def transcribe(self, sounds: Sequence[Sound]) -> Seen:
        heard = Seen()
        try:
            for passage in filter(_is_audible, (each for sound in sounds for each in passages(sound))):
                heard.add(await asyncio.get_running_loop().run_in_executor(self._thread, self._hear, passage))
                concurrency.made()
        except Unjudgeable as error:
            heard.problem = Problem.of(error)
        return heard

    async def aclose(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _hear(self, passage: Sound) -> Seen:
        """Whisper writes a passage in one language, and drops what is said in another. So each is also heard alone.

        The whole is always heard too, since a phrase's language may be told wrongly, and a cut may split a word.
        """
        by_language: dict[str, list[Sound]] = {}
        for phrase in filter(_is_audible, phrases(passage)):
            by_language.setdefault(self._language(phrase), []).append(phrase)
        alone = [np.concatenate(each) for each in by_language.values()] if len(by_language) > 1 else []
        (whole, *others), is_finished = self._write([passage, *alone[:_MOST_LANGUAGES]])
        missed = [line for line in others if _letters(line) not in _letters(whole)]
        is_heard = is_finished and len(alone) <= _MOST_LANGUAGES
        return Seen(speech="\n".join([whole, *missed]).strip(), problem=None if is_heard else _CUT_OFF)

    def _language(self, phrase: Sound) -> str:
        """Whisper's token for it. Empty if Whisper is unsure, or knows only English."""
        processor, model = self._load()
        import torch

        rules = model.generation_config
        if not rules.is_multilingual:
            return ""
        levelled = phrase / np.abs(phrase).max()
        inputs = processor(levelled, sampling_rate=SAMPLE_RATE, max_length=_LONGEST_PHRASE, return_tensors="pt")
        with torch.inference_mode():
            encoded = _encode_briefly(model.get_encoder(), inputs.input_features.to(model.device))
            start = torch.tensor([[rules.decoder_start_token_id]], device=model.device)
            logits = model(encoder_outputs=(encoded,), decoder_input_ids=start).logits[0, -1]
        chances = logits[list(rules.lang_to_id.values())].softmax(dim=0)
        return str(list(rules.lang_to_id)[chances.argmax()]) if chances.max() >= _SURE_OF_LANGUAGE else ""

    def _write(self, batch: list[Sound]) -> tuple[list[str], bool]:
        """Each sound's words, and whether the model came to an end in all of them."""
        processor, model = self._load()
        import torch
        from transformers.modeling_outputs import BaseModelOutput

        levelled = [passage / np.abs(passage).max() for passage in batch]
        inputs = processor(levelled, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        with torch.inference_mode():
            # Given the features instead, `generate` would encode them once more to tell the language.
            # The encoder gains nothing from a batch, and would take several times the memory.
            encoded = [model.get_encoder()(each)[0] for each in inputs.input_features.to(model.device).split(1)]
            rows = model.generate(
                encoder_outputs=BaseModelOutput(torch.cat(encoded)),
                force_unique_generate_call=True,
                max_new_tokens=_MOST_TOKENS,
                no_repeat_ngram_size=8,  # On music or a chant it would repeat one phrase up to the limit.
                **({"task": "transcribe"} if model.generation_config.is_multilingual else {}),
            ).tolist()
        words = [text.strip() for text in processor.batch_decode(rows, skip_special_tokens=True)]
        return words, all(processor.tokenizer.eos_token_id in tokens for tokens in rows)

    def _load(self) -> tuple[Any, Any]:
        if not self._name:
            raise Unjudgeable(failures.UNHEARD, "it has sound, and media.speech_model is empty")
        if self._failure and time.monotonic() < self._failure[0] + RELOAD_SECONDS:
            raise Unjudgeable(failures.NO_TRANSCRIBER, self._failure[1])
        if self._loaded is None:
            try:
                self._loaded = _load_whisper(self._name)
            except Unavailable as error:  # Waiting for it would hold back every later post's offset.
                self._failure = time.monotonic(), f"it has sound, and patmd {error}"
                raise Unjudgeable(failures.NO_TRANSCRIBER, self._failure[1]) from error
        return self._loaded


def _is_audible(sound: Sound) -> bool:
    return bool(np.abs(sound).max(initial=0) > SILENCE)


def _letters(line: str) -> str:
    return re.sub(r"\W", "", line.casefold())


def _encode_briefly(encoder: Any, features: Any) -> Any:
    """What Whisper's encoder does, which itself refuses anything but 30 seconds. Five take a sixth of the time."""
    from torch.nn.functional import gelu

    states = gelu(encoder.conv2(gelu(encoder.conv1(features)))).permute(0, 2, 1)
    states = states + encoder.embed_positions.weight[: states.shape[1]]
    for layer in encoder.layers:
        output = layer(states, None)
        states = output[0] if isinstance(output, tuple) else output  # Early releases of transformers 5 give a tuple.
    return encoder.layer_norm(states)


def _load_whisper(name: str) -> tuple[Any, Any]:
    with loading(name, "media.speech_model"):
        import torch
        import transformers

        if cached_first(transformers.AutoConfig.from_pretrained, name).model_type != "whisper":
            raise ValueError("it isn't a Whisper model")
        model = cached_first(transformers.WhisperForConditionalGeneration.from_pretrained, name, dtype=torch.float32)
        rules = model.generation_config
        # Some checkpoints don't say. Without the languages' tokens, it is asked as one that knows only English.
        rules.is_multilingual = bool(getattr(rules, "is_multilingual", True) and getattr(rules, "lang_to_id", None))
        # The same ban. As `suppress_tokens` it would be looked up in the whole vocabulary again for every token.
        rules.bad_words_ids, rules.suppress_tokens = [[token] for token in rules.suppress_tokens or ()] or None, None
        device = "cuda" if torch.cuda.is_available() else "cpu"
        return cached_first(transformers.WhisperProcessor.from_pretrained, name), model.to(device).eval()
