"""The posts that a calibration is made from, and the cases' evidence on each as if it had never been seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.metrics import roc_auc_score

from detector.content import Content
from detector.errors import BadInput
from detector.evidence.calibration import Scope
from detector.evidence.nearest import USUAL_FLOORS, Array, Features, Floors, Neighbour
from detector.evidence.prior import Kernel, Prior
from detector.messages import LABELS, Label, Post
from detector.models.encoders import MODALITIES, Modality, Vectors
from detector.store.cases import Case
from kb_sync.calibration import likeness
from kb_sync.calibration.likeness import BLOCK

# Clean labels want a small ridge, noisy ones a large. Words help on memes, and mislead where posts differ by a "not".
_RIDGES = (6.0, 2.0, 0.2, 0.02)
MOST_POSTS = 6000
"""Cases in the prior, and posts in the sample. Fitting takes time with the cube of it."""
FEWEST_OF_A_LABEL = 20


@dataclass(frozen=True, eq=False)
class Labelled:
    post: Post
    label: Label
    fingerprint: str
    text: str
    vectors: Vectors
    case: Case | None = None
    content: Content | None = None
    """For a file's post. A case's is in the store."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled posts that together are like the traffic, the oldest first."""

    posts: Sequence[Labelled]
    counts: Array
    """How many posts each stands for."""
    came_at: Array
    """The revision at which each became a case. Infinite for a file's."""

    @classmethod
    def of_file(cls, posts: Sequence[Labelled]) -> Self:
        return cls(posts, np.ones(len(posts)), np.full(len(posts), np.inf))


@dataclass(frozen=True, eq=False)
class Rows:
    posts: Features
    harmful: Array
    groups: Array
    random: Array
    """Whether it comes from an import or a draw, rather than from a person's choice of post."""

    def take(self, places: Array) -> "Rows":
        return Rows(self.posts.take(places), self.harmful[places], self.groups[places], self.random[places])


@dataclass(frozen=True, eq=False)
class Pool:
    everything: list[Labelled]
    rows: Rows
    cases: Array
    sample: Array
    """Like `cases`, places in `everything`."""

    def cases_at(self, places: Array) -> list[Case]:
        return [case for place in places if (case := self.everything[place].case)]

    def twins(self, post: Labelled) -> set[str]:
        """The ids of the cases that would give that post's label away."""
        group = self.rows.groups[self.everything.index(post)]
        return {case.id for case in self.cases_at(np.flatnonzero(self.rows.groups == group))}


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


def pool(members: Sequence[Labelled], sample: Sequence[Labelled], origin: str) -> Pool:
    """Call it off the event loop. Raises BadInput if the sample, which `origin` describes, is too small."""
    places = {each: place for place, each in enumerate(dict.fromkeys([*members, *sample]))}
    _require({label: sum(each.label == label for each in sample) for label in LABELS}, origin, "posts")
    posts = Features.of([(each.text, each.vectors) for each in places])
    identities = [(f"post {each.post.id}", each.fingerprint) for each in places]
    rows = Rows(
        posts,
        np.array([each.label == "harmful" for each in places]),
        likeness.groups(posts, identities),
        np.array([_is_random(each.case) for each in places]),
    )
    distinct = {(each.fingerprint, each.label) for each in sample}
    _require({label: sum(said == label for _, said in distinct) for label in LABELS}, origin, "distinct posts")
    return Pool(list(places), rows, *(np.array([places[each] for each in some], int) for some in (members, sample)))


def hold_out(cases: Rows, sample: Rows, counts: Array, most_tried: int = MOST_POSTS) -> HeldOut:
    """Picks the prior's recipe that ranks the sample best, with at most `most_tried` of the cases in each try.

    It uses the CPU for long: call it off the event loop.
    """
    same = sample.groups[:, None] == cases.groups
    floors = _floors(sample if len(sample.posts) > len(cases.posts) else cases)
    closeness = np.where(same, 0, sample.posts.closeness(cases.posts, floors))

    def closest(among: Array) -> Array:
        return np.asarray(closeness[:, among].max(axis=1, initial=0))

    nearest = closest(cases.harmful) - closest(~cases.harmful)
    nothing = (Recipe(np.zeros(0, int), False, 0.5, _RIDGES[0]), np.zeros(len(sample.posts)))
    # Corrections teach much where labels are clean, and mislead where they are noisy: try with and without them.
    choices = [np.flatnonzero(cases.random)]
    if not cases.random.all():
        choices.append(np.arange(len(cases.posts)))
    tried = [nothing]
    for places in choices:
        fewer = _priors(cases, places[:most_tried], sample)
        tried += [(replace(recipe, cases=places), prior) for recipe, prior in fewer]
    recipe, prior = max(tried, key=lambda each: roc_auc_score(sample.harmful, each[1], sample_weight=counts))
    if len(recipe.cases) > most_tried:
        prior = prior_by(recipe, cases, sample)
    return HeldOut(recipe, floors, prior, nearest, Scope.of(sample.posts, cases.posts, same))


def prior_by(recipe: Recipe, cases: Rows, sample: Rows) -> Array:
    """Of each post of the sample, as if neither it nor its duplicates were among the recipe's cases."""
    if not (len(recipe.cases) and len(sample.posts)):
        return np.zeros(len(sample.posts))
    chosen = cases.take(recipe.cases)
    kernel = Kernel(chosen.posts, recipe.words)
    prior = Prior(kernel.rows(chosen.posts), chosen.harmful, recipe.centre, recipe.ridge)
    return np.array(list(map(prior.score, kernel.rows(sample.posts), _twins(chosen, sample))))


def neighbours(
    cases: Rows, stored: Sequence[Case], sample: Rows, floors: Floors, top_n: int
) -> Iterator[list[Neighbour]]:
    """For each post of the sample, what the index would find among the cases that aren't its duplicates."""
    by_label = [np.flatnonzero(cases.harmful), np.flatnonzero(~cases.harmful)]
    for start in range(0, len(sample.posts), BLOCK):
        block = sample.take(np.arange(start, min(start + BLOCK, len(sample.posts))))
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


def _is_random(case: Case | None) -> bool:
    return case is None or bool(case.imported_label or case.audited or case.chance)


def _twins(cases: Rows, sample: Rows) -> list[Array]:
    return [np.flatnonzero(cases.groups == group) for group in sample.groups]


def _top(cosines: Array, among: Array, count: int) -> list[int]:
    highest = among[np.argsort(-cosines[among])[:count]]
    return [int(place) for place in highest if np.isfinite(cosines[place])]


def _priors(cases: Rows, places: Array, sample: Rows) -> Iterator[tuple[Recipe, Array]]:
    chosen = cases.take(places)
    twins = _twins(chosen, sample)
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
        cosines = cosines[np.isfinite(cosines)]
        if len(cosines) >= 200:
            floors[modality] = min(float(np.quantile(cosines, 0.95)), 0.95)
    return floors


def _require(counts: dict[Label, int], origin: str, what: str) -> None:
    if short := [f"{FEWEST_OF_A_LABEL - n} more {label}" for label, n in counts.items() if n < FEWEST_OF_A_LABEL]:
        raise BadInput(
            f"calibration needs at least {FEWEST_OF_A_LABEL} {what} of each label, and {origin} "
            f"{counts['benign']} benign and {counts['harmful']} harmful: add {' and '.join(short)}, drawn at random "
            "from your traffic. Corrections alone don't count, as the judge was wrong on each"
        )
