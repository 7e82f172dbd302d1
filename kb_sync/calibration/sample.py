"""The posts that a calibration is made from, and the cases' evidence on each as if it had never been seen."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score

from detector.content import Content
from detector.errors import BadInput
from detector.evidence import nearest
from detector.evidence.calibration import Scope
from detector.evidence.nearest import USUAL_FLOORS, Array, Features, Floors, Neighbour
from detector.evidence.prior import Kernel, Prior
from detector.messages import LABELS, Label, Post
from detector.models.encoders import MODALITIES, Modality, Vectors
from detector.store import cases
from detector.store.cases import Case
from detector.store.database import Connection

# The share of letter triples that two texts have in common, and the pictures' cosine. The first level also joins
# posts that fill one template with different names, on which a fit would otherwise look perfect.
_LIKENESS_LEVELS = ((0.55, 0.97), (0.7, 0.99), (0.85, 0.999))
_LARGEST_GROUP_SHARE = 0.1
# Clean labels want a small ridge, noisy ones a large. Words help on memes, and mislead where posts differ by a "not".
_RIDGES = (6.0, 2.0, 0.2, 0.02)
_BLOCK = 500  # Posts whose cosines with all the cases are held at once.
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
class Rows:
    posts: Features
    harmful: Array
    groups: Array
    random: Array
    """Whether it comes from an import or an audit, rather than from a moderator's choice of post."""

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


def stored(connection: Connection, policy: str, revision: int, encoders: str) -> tuple[list[Labelled], list[Labelled]]:
    """The cases for the prior, and those that are a random sample."""
    chosen = [cases.first_ids(connection, policy, revision, MOST_POSTS, random_only) for random_only in (False, True)]
    found = cases.with_ids(connection, {*chosen[0], *chosen[1]}, revision)
    by_id = {}
    for case, (text, vectors) in nearest.stored_posts(connection, found, encoders).items():
        post = Post(id=case.post_id, text="", author=case.author)
        by_id[case.id] = Labelled(post, case.label, str(case.fingerprint), text, vectors, case)
    members, sample = ([by_id[each] for each in listed if each in by_id] for listed in chosen)
    return members, sample


def pool(members: Sequence[Labelled], sample: Sequence[Labelled], origin: str) -> Pool:
    """Call it off the event loop. Raises BadInput if the sample, which `origin` describes, is too small."""
    places = {each: place for place, each in enumerate(dict.fromkeys([*members, *sample]))}
    _require({label: sum(each.label == label for each in sample) for label in LABELS}, origin, "posts")
    posts = Features.of([(each.text, each.vectors) for each in places])
    identities = [(f"post {each.post.id}", each.fingerprint) for each in places]
    rows = Rows(
        posts,
        np.array([each.label == "harmful" for each in places]),
        _groups(posts, identities),
        np.array([not each.case or bool(each.case.imported_label or each.case.audited) for each in places]),
    )
    distinct = {(each.fingerprint, each.label) for each in sample}
    _require({label: sum(said == label for _, said in distinct) for label in LABELS}, origin, "distinct posts")
    return Pool(list(places), rows, *(np.array([places[each] for each in some], int) for some in (members, sample)))


def hold_out(cases: Rows, sample: Rows) -> HeldOut:
    """Picks the prior's recipe that ranks the sample best. Uses the CPU for long: call it off the event loop."""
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


def _groups(posts: Features, identities: Sequence[Sequence[str]]) -> Array:
    """A group number for each post. Posts that share one of their `identities`, such as an id, are always together.

    It takes the loosest level at which no chain of likenesses swallows a large share of the posts.
    """
    firsts: dict[str, int] = {}
    pairs = np.array([(i, firsts.setdefault(key, i)) for i, keys in enumerate(identities) for key in keys]).T
    certain = sparse.coo_array((np.ones(pairs.shape[1], bool), pairs), shape=(len(posts),) * 2).tocsr()
    levels = _likeness_levels(posts)
    for level in range(len(_LIKENESS_LEVELS)):
        found: Array = sparse.csgraph.connected_components(certain + (levels > level), directed=False)[1]
        if np.bincount(found).max() <= max(_LARGEST_GROUP_SHARE * len(posts), 2):
            return found
    return np.asarray(sparse.csgraph.connected_components(certain, directed=False)[1])


def _likeness_levels(posts: Features) -> Any:
    """For each pair, how many of the levels it passes."""
    triples = sparse.csr_array((len(posts), 1), dtype=np.float32)
    with suppress(ValueError):  # No post has any text.
        counter = CountVectorizer(analyzer="char_wb", ngram_range=(3, 3), binary=True, dtype=np.float32)
        triples = sparse.csr_array(counter.fit_transform(posts.texts))
    sizes, blocks = triples.sum(axis=1), []
    for start in range(0, len(posts), _BLOCK):
        rows = np.arange(start, min(start + _BLOCK, len(posts)))
        common = (triples[rows] @ triples.T).toarray()
        overlap = common / np.maximum(sizes[rows, None] + sizes - common, 1)
        cosines = posts.take(rows).cosines(posts, "image")
        passed = [(overlap > text) | (cosines > image) for text, image in _LIKENESS_LEVELS]
        blocks.append(sparse.csr_array(np.sum(passed, axis=0, dtype=np.int8)))
    return sparse.vstack(blocks).tocsr()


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
