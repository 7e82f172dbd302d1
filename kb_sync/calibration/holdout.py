"""The cases' evidence on each post of a sample, as it would be had neither the post nor its duplicates been cases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from detector.encoding.vectors import MODALITIES, Modality
from detector.evidence.features import USUAL_FLOORS, Array, Features, Floors
from detector.evidence.nearest import Neighbour
from detector.evidence.prior import Kernel, Prior
from detector.evidence.scope import Scope
from detector.store.cases import Case

# Clean labels want a small ridge, noisy ones a large. Words help on memes, and mislead where posts differ by a "not".
_RIDGES = (6.0, 2.0, 0.2, 0.02)
_BLOCK = 500  # Posts whose cosines with all the cases are held at once.


@dataclass(frozen=True, eq=False)
class Rows:
    posts: Features
    harmful: Array
    groups: Array
    reviewed: Array
    random: Array
    """Whether it comes from an import or an audit, rather than from a moderator's choice of post."""

    def take(self, places: Array) -> "Rows":
        return Rows(
            self.posts.take(places),
            self.harmful[places],
            self.groups[places],
            self.reviewed[places],
            self.random[places],
        )


@dataclass(frozen=True, eq=False)
class Recipe:
    cases: Array
    words: bool
    centre: float
    ridge: float

    @property
    def labels_are_clean(self) -> bool:
        return self.ridge < 1


@dataclass(frozen=True, eq=False)
class HeldOut:
    recipe: Recipe
    floors: dict[Modality, float]
    prior: Array
    nearest: Array
    scope: Scope


def hold_out(cases: Rows, sample: Rows) -> HeldOut:
    """Picks the prior's recipe that ranks the sample best. Uses the CPU for long: call it off the event loop."""
    same = sample.groups[:, None] == cases.groups
    floors = _floors(sample if len(sample.posts) > len(cases.posts) else cases)
    closeness = np.where(same, 0, sample.posts.closeness(cases.posts, floors))

    def closest(among: Array) -> Array:
        found: Array = closeness[:, among].max(axis=1, initial=0)
        return found

    nearest = closest(cases.harmful) - closest(~cases.harmful)
    nothing = (Recipe(np.zeros(0, int), False, 0.5, _RIDGES[0]), np.zeros(len(sample.posts)))
    # Corrections teach much where labels are clean, and mislead where they are noisy: try with and without them.
    choices = [np.flatnonzero(cases.random), *([] if cases.random.all() else [np.arange(len(cases.posts))])]
    tried = [nothing, *(each for places in choices for each in _priors(cases, places, sample))]
    recipe, prior = max(tried, key=lambda each: roc_auc_score(sample.harmful, each[1]))
    return HeldOut(recipe, floors, prior, nearest, Scope.of(sample.posts, cases.posts, same))


def neighbours(
    cases: Rows, stored: Sequence[Case], sample: Rows, floors: Floors, top_n: int
) -> Iterator[list[Neighbour]]:
    """For each post of the sample, what the index would find among the cases that aren't its duplicates."""
    by_label = [np.flatnonzero(cases.harmful), np.flatnonzero(~cases.harmful)]
    for start in range(0, len(sample.posts), _BLOCK):
        block = sample.take(np.arange(start, min(start + _BLOCK, len(sample.posts))))
        same = block.groups[:, None] == cases.groups
        closeness = block.posts.closeness(cases.posts, floors)
        cosines = {each: np.where(same, -np.inf, block.posts.cosines(cases.posts, each)) for each in MODALITIES}
        for row in range(len(block.posts)):
            own = {modality: cosines[modality][row] for modality in MODALITIES if block.posts.has[modality][row]}
            places = {place for each in own.values() for among in by_label for place in _top(each, among, top_n)}
            yield [
                Neighbour(
                    stored[place],
                    float(closeness[row, place]),
                    cases.posts.texts[place],
                    {modality: float(each[place]) for modality, each in own.items()},
                )
                for place in places
            ]


def _top(cosines: Array, among: Array, count: int) -> list[int]:
    highest = among[np.argsort(-cosines[among])[:count]]
    return [int(place) for place in highest if np.isfinite(cosines[place])]


def _priors(cases: Rows, places: Array, sample: Rows) -> Iterator[tuple[Recipe, Array]]:
    chosen = cases.take(places)
    twins = [np.flatnonzero(chosen.groups == group) for group in sample.groups]
    for words in (False, True) if len(set(chosen.harmful)) == 2 else ():
        kernel, centre = Kernel(chosen.posts, words), float(chosen.harmful.mean())
        among_cases, rows = kernel.rows(chosen.posts), kernel.rows(sample.posts)
        for ridge in _RIDGES:
            prior = Prior(among_cases, chosen.harmful, centre, ridge)
            yield Recipe(places, words, centre, ridge), np.array(list(map(prior.score, rows, twins)))


def _floors(rows: Rows) -> dict[Modality, float]:
    """The cosine that one unrelated pair in twenty passes."""
    some = rows.take(np.arange(min(len(rows.posts), 1000)))
    unrelated, floors = some.groups[:, None] != some.groups, dict(USUAL_FLOORS)
    for modality in MODALITIES:
        cosines = some.posts.cosines(some.posts, modality)[unrelated]
        if len(cosines := cosines[np.isfinite(cosines)]) >= 200:
            floors[modality] = min(float(np.quantile(cosines, 0.95)), 0.95)
    return floors
