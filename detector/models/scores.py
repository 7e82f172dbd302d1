"""The probability of `harmful`, read from the probabilities of an answer's tokens."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Choice:
    """A place in an answer where the model says harmful or benign."""

    after: str
    """A regular expression for all that comes right before the word."""
    benign: tuple[str, ...] = ("benign",)
    harmful: tuple[str, ...] = ("harmful",)

    @classmethod
    def of_field(cls, name: str) -> "Choice":
        return cls(rf'"{re.escape(name)}"\s*:\s*"')


LABEL = Choice.of_field("label")

_RULED_OUT = -9999.0  # What servers list for a token that they masked, or have no figure for.
_MOST_IN_ALL = 1.1  # Real probabilities add up to 1 at most, but for rounding.


@dataclass(frozen=True)
class Token:
    text: str
    rivals: Sequence[tuple[str, float]]
    """The likeliest tokens at this position, the chosen one among them, with their log-probabilities.

    Empty where the server gave none.
    """

    @property
    def is_measured(self) -> bool:
        """A server with no probabilities may make some up: the chosen token alone at 0, or every token at 0."""
        logprobs = [logprob for _, logprob in self.rivals if logprob > _RULED_OUT]
        if not any(logprob < 0 for logprob in logprobs):
            return False
        return sum(math.exp(min(logprob, 0)) for logprob in logprobs) <= _MOST_IN_ALL


def harm_score(tokens: Sequence[Token], choice: Choice = LABEL, skip: int = 0) -> float | None:
    """Adds up every prefix of each label at the label's first position: `harm`, `har` and `h` all begin `harmful`.

    The answer begins after `skip` characters of thinking. None if the label's position has no real probabilities.
    """
    output = "".join(token.text for token in tokens)
    if not (opening := re.search(choice.after, output[skip:])):
        return None
    start, label_at = 0, skip + opening.end()
    for token in tokens:
        if start + len(token.text) > label_at:
            return _share(token, output[start:label_at], choice) if token.is_measured else None
        start += len(token.text)
    return None


def _share(token: Token, lead: str, choice: Choice) -> float | None:
    """`lead` is what the token holds before the label begins, such as the opening quote."""
    rivals = [(text, math.exp(min(logprob, 0))) for text, logprob in token.rivals]
    words = {"benign": choice.benign, "harmful": choice.harmful}
    mass = dict.fromkeys(words, 0.0)
    for text, probability in rivals:
        # A word may come with or without the space before it.
        begun = text.removeprefix(lead.rstrip()).split('"')[0].strip().lower() if text.startswith(lead.rstrip()) else ""
        for label, spellings in words.items():
            if begun and any(word.lower().startswith(begun) for word in spellings):
                mass[label] += probability
    if not any(mass.values()):
        return None
    # A label that isn't listed has no more than the last token that is, and no more than what is left over.
    unlisted = max(0.0, min(min(p for _, p in rivals), 1 - sum(p for _, p in rivals)))
    harmful, benign = mass["harmful"] or unlisted, mass["benign"] or unlisted
    return harmful / (harmful + benign)
