"""The probability of `harmful`, read from the probabilities of an answer's tokens."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from detector.messages import LABELS

_LABEL_OPENS = re.compile(r'"label"\s*:\s*"')


@dataclass(frozen=True)
class Token:
    text: str
    rivals: Sequence[tuple[str, float]]
    """The likeliest tokens at this position, the chosen one among them, with their log-probabilities."""


def harm_score(tokens: Sequence[Token]) -> float | None:
    """Adds up every prefix of each label at the label's first position: `harm`, `har` and `h` all begin `harmful`."""
    output = "".join(token.text for token in tokens)
    if not (opening := _LABEL_OPENS.search(output)):
        return None
    start = 0
    for token in tokens:
        if start + len(token.text) > opening.end():
            return _share(token, lead=output[start : opening.end()])
        start += len(token.text)
    return None


def _share(token: Token, lead: str) -> float | None:
    """`lead` is what the token holds before the label begins, such as the opening quote."""
    rivals = [(text, math.exp(min(logprob, 0))) for text, logprob in token.rivals]
    mass = dict.fromkeys(LABELS, 0.0)
    for text, probability in rivals:
        begun = text.removeprefix(lead).split('"')[0].lower() if text.startswith(lead) else ""
        for label in LABELS:
            if begun and label.startswith(begun):
                mass[label] += probability
    if not any(mass.values()):
        return None
    # A label that isn't listed has no more than the last token that is, and no more than what is left over.
    unlisted = max(0.0, min(min(p for _, p in rivals), 1 - sum(p for _, p in rivals)))
    harmful, benign = mass["harmful"] or unlisted, mass["benign"] or unlisted
    return harmful / (harmful + benign)
