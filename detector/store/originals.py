"""Recognising an erased post where no id names it: in a copy that a reply carried, or in a quotation.

Platforms trim, shorten and retype the parent that they send with a reply, and it may have been edited since, so a copy
need only be alike.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import regex

from detector.content import Content
from detector.letters import normalised

_NOT_A_LETTER = regex.compile(r"[^\p{Alphabetic}\p{Number}]+")
_PIECE = 6
"""Texts are compared by their runs of so many letters, which also works for scripts that have no spaces."""
_ALIKE = 0.6
"""The least share of pieces that two texts have in common, if one is a copy. A typo in 20 letters leaves this much."""
_EXCERPT = 0.8
"""The least share of a text's pieces that are in a longer one, if it is an excerpt."""
_QUOTATION = 20
"""So many letters in a row, about five words, are seldom the same by chance."""


class Originals:
    """The contents of the posts that are being erased."""

    def __init__(self, contents: Iterable[Content] = ()) -> None:
        self._contents = list(contents)
        self._texts = {_letters(content.words) for content in self._contents} - {""}
        self._texts |= {_letters(content.text) for content in self._contents} - {""}
        self._sources = {source for content in self._contents for source in content.sources}

    def __bool__(self) -> bool:
        return bool(self._contents)

    def has_copy(self, text: str, sources: Sequence[str] = ()) -> bool:
        """Whether that is one of them, give or take a little. With no text, its pictures decide."""
        letters = _letters(text)
        has_other_picture = not self._sources.issuperset(sources)
        if has_other_picture and len(letters) < _QUOTATION:  # Many pictures have the same short caption.
            return False
        if not letters:
            return bool(sources)
        if letters in self._texts:
            return True
        pieces = _runs(letters, _PIECE)
        shared_with = Counter(original for piece in pieces for original in self._holders.get(piece, ()))
        for original, shared in shared_with.items():
            sizes = (len(pieces), self._sizes[original])
            is_alike = 2 * shared >= _ALIKE * sum(sizes)
            is_excerpt = shared >= _EXCERPT * min(sizes) and min(len(letters), len(original)) >= _QUOTATION
            if is_alike or is_excerpt:
                return True
        return False

    def quoted_in(self, value: Any) -> bool:
        """Whether a text, or any text within a JSON value, repeats a passage of one of them."""
        if isinstance(value, dict):
            return self.quoted_in(list(value.values()))
        if isinstance(value, list):
            return any(map(self.quoted_in, value))
        if not isinstance(value, str):
            return False
        letters = _letters(value)
        return any(_runs(letters, length) & passages for length, passages in self._passages.items())

    @cached_property
    def _holders(self) -> dict[str, list[str]]:
        """For each piece, the texts that have it."""
        holders = defaultdict(list)
        for text in self._texts:
            for piece in _runs(text, _PIECE):
                holders[piece].append(text)
        return holders

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {text: len(_runs(text, _PIECE)) for text in self._texts}

    @cached_property
    def _passages(self) -> dict[int, set[str]]:
        """By length. A short text counts only as a whole, and one like "ok" is part of too many words to count."""
        passages: dict[int, set[str]] = defaultdict(set)
        for text in self._texts:
            if len(text) >= _PIECE:
                length = min(len(text), _QUOTATION)
                passages[length] |= _runs(text, length)
        return passages


def _letters(text: str) -> str:
    """Without case, spacing and punctuation, unless signs are all that it has."""
    plain = normalised(text)
    return str(_NOT_A_LETTER.sub("", plain)) or plain


def _runs(letters: str, length: int) -> set[str]:
    return {letters[start : start + length] for start in range(len(letters) - length + 1)}
