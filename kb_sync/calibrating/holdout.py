"""The cases' evidence on each post of a sample, as it would be had neither the post nor its duplicates been cases."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from detector.encoding.vectors import MODALITIES, Modality
from detector.evidence.features import Array, Features
from detector.evidence.prior import Kernel, Prior

# Clean labels want a small ridge, noisy ones a large. Words help on memes, and mislead where posts differ by a "not".
_RIDGES = (6.0, 2.0, 0.2, 0.02)
_USUAL_FLOORS: dict[Modality, float] = {"image": 0.75, "text": 0.5}


@dataclass(frozen=True, eq=False)
class Rows:
    posts: Features
    harmful: Array
    groups: Array
    reviewed: Array

    def take(self, places: Array) -> "Rows":
        return Rows(self.posts.take(places), self.harmful[places], self.groups[places], self.reviewed[places])


@dataclass(frozen=True, eq=False)
class HeldOut:
    words: bool
    ridge: float
    floors: dict[Modality, float]
    prior: Array
    nearest: Array
    lessons: Array
    """The closeness of each post's closest reviewed case: a row for harmful ones, then one for benign."""


def hold_out(cases: Rows, sample: Rows) -> HeldOut:
    """Blocks. It picks the prior's two settings by how well it then ranks the sample."""
    same = sample.groups[:, None] == cases.groups
    floors = _floors(sample if len(sample.posts) > len(cases.posts) else cases)
    closeness = np.where(same, 0, sample.posts.closeness(cases.posts, floors))

    def closest(among: Array) -> Array:
        found: Array = closeness[:, among].max(axis=1, initial=0)
        return found

    lessons = np.array([closest(cases.reviewed & cases.harmful), closest(cases.reviewed & ~cases.harmful)])
    nearest = closest(cases.harmful) - closest(~cases.harmful)
    tried = {(False, _RIDGES[0]): np.zeros(len(sample.posts))}
    for words in (False, True) if len(set(cases.harmful)) == 2 else ():
        kernel = Kernel(cases.posts, words)
        among_cases, rows = kernel.rows(cases.posts), kernel.rows(sample.posts)
        for ridge in _RIDGES:
            prior = Prior(among_cases, cases.harmful, ridge)
            tried[words, ridge] = np.array(
                [prior.score(r, twins.nonzero()[0]) for r, twins in zip(rows, same, strict=True)]
            )
    best = max(tried, key=lambda choice: roc_auc_score(sample.harmful, tried[choice]))
    return HeldOut(*best, floors, tried[best], nearest, lessons)


def _floors(rows: Rows) -> dict[Modality, float]:
    """The cosine that one unrelated pair in twenty passes."""
    some = rows.take(np.arange(min(len(rows.posts), 1000)))
    unrelated, floors = some.groups[:, None] != some.groups, dict(_USUAL_FLOORS)
    for modality in MODALITIES:
        cosines = some.posts.cosines(some.posts, modality)[unrelated]
        if len(cosines := cosines[np.isfinite(cosines)]) >= 200:
            floors[modality] = min(float(np.quantile(cosines, 0.95)), 0.95)
    return floors
