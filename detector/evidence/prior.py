"""The prior: kernel ridge regression on the cases' vectors and words. It is fitted anew from them, never stored."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from detector.evidence.nearest import Array, Features
from detector.models.encoders import Modality

VERSION = "1"
"""Raise it with any change to the arithmetic: weights fitted to the old scores no longer hold."""

_SHARPNESS = 2
_VECTOR_WEIGHTS: dict[Modality, float] = {"image": 1.0, "text": 0.2}
_NGRAM_WEIGHTS: tuple[tuple[dict[str, Any], float], ...] = (
    ({"analyzer": "char_wb", "ngram_range": (3, 5), "min_df": 2}, 0.3),
    ({"analyzer": "word", "ngram_range": (1, 2)}, 0.4),
)


class Kernel:
    """How alike any post is to each case. Its methods use the CPU for long: call them off the event loop."""

    def __init__(self, cases: Features, words: bool) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        self._cases = cases
        self._ngrams: list[tuple[Any, Any]] = []
        for options, weight in _NGRAM_WEIGHTS if words else ():
            with suppress(ValueError):  # The cases have no words.
                counter = TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **options)
                self._ngrams.append((counter, weight * counter.fit_transform(cases.texts).T.tocsr()))

    def rows(self, posts: Features) -> Array:
        total = np.zeros((len(posts), len(self._cases)), np.float32)
        for modality, weight in _VECTOR_WEIGHTS.items():
            total += weight * np.exp(_SHARPNESS * (posts.cosines(self._cases, modality) - 1))
        for counter, columns in self._ngrams:
            total += (counter.transform(posts.texts) @ columns).toarray()
        return total


class Prior:
    """Scores rank harm, and 0 stands for `centre`, the usual share of it. Call its methods off the event loop."""

    def __init__(self, among_cases: Array, harmful: Array, centre: float, ridge: float) -> None:
        """`among_cases` is the kernel's rows for the cases themselves."""
        from scipy import linalg

        system = among_cases.astype(np.float64)
        system[np.diag_indices_from(system)] += ridge
        self._factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        self._weights = linalg.cho_solve(self._factor, harmful - centre, check_finite=False)

    def score(self, row: Array, without: Sequence[int] | Array = ()) -> float:
        """From a kernel row. With `without`, exactly what a fit that had never seen those cases would give."""
        weights = self._weights
        if len(left_out := np.asarray(without, int)):
            inverse = self._inverse[left_out]
            weights = weights - np.linalg.solve(inverse[:, left_out], weights[left_out]) @ inverse
        return float(row @ weights)

    def compact(self) -> None:
        """Lets go of what only `without` needs, which grows with the square of the cases."""
        del self._factor

    @cached_property
    def _inverse(self) -> Array:
        from scipy.linalg import lapack

        upper = np.triu(lapack.dpotri(self._factor[0])[0])
        return np.asarray(upper + np.triu(upper, 1).T)
