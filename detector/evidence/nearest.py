"""Posts as rows of numbers, and the labelled cases nearest to one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from detector.concurrency import SharedWork
from detector.method.lessons import WordMatch, by_words
from detector.method.retrieval import PreparedPost, Retriever
from detector.models.encoders import MODALITIES, Modality, Vector, Vectors, opening
from detector.policies import Policy
from detector.store import cases, contents
from detector.store.cases import Case
from detector.store.database import Connection, Database

Array = NDArray[Any]
Floors = Mapping[Modality, float]
"""For each modality, the cosine that unrelated posts seldom pass. Encoders differ widely in it."""
USUAL_FLOORS: Floors = {"image": 0.75, "text": 0.5}
"""Those of the default encoders."""
NEAR_A_CORRECTION = 0.3
"""The closeness from which a correction keeps a post from the screen and the quick look."""


@dataclass(frozen=True, eq=False)
class Features:
    texts: list[str]
    vectors: dict[Modality, Array]
    """A unit row for each post, or zeros where it lacks the modality. Several pictures are averaged."""
    has: dict[Modality, Array]

    @classmethod
    def of(cls, posts: Sequence[tuple[str, Vectors]]) -> Self:
        rows = {modality: _matrix([vectors.of(modality) for _, vectors in posts]) for modality in MODALITIES}
        texts = [opening(text) for text, _ in posts]
        return cls(texts, rows, {modality: np.asarray(matrix.any(axis=1)) for modality, matrix in rows.items()})

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, places: Array) -> "Features":
        vectors = {modality: rows[places] for modality, rows in self.vectors.items()}
        has = {modality: flags[places] for modality, flags in self.has.items()}
        return Features([self.texts[place] for place in places], vectors, has)

    def cosines(self, other: "Features", modality: Modality) -> Array:
        """A row for each of these posts, a column for each of the others. Minus infinity where either lacks it."""
        both = self.has[modality][:, None] & other.has[modality]
        products = self.vectors[modality] @ other.vectors[modality].T if both.any() else np.float32(0)
        return np.where(both, products, np.float32(-np.inf))

    def closeness(self, other: "Features", floors: Floors) -> Array:
        """From 0, no closer than unrelated posts are, to 1, the same. The mean over the modalities that either has."""
        total = np.zeros((len(self), len(other)), np.float32)
        counted = np.zeros_like(total)
        for modality in MODALITIES:
            floor = floors.get(modality, 0.0)
            total += ((self.cosines(other, modality) - floor) / (1 - floor)).clip(0, 1)
            counted += self.has[modality][:, None] | other.has[modality]
        return total / np.maximum(counted, 1)


def stored_posts(connection: Connection, found: Sequence[Case], encoders: str) -> dict[Case, tuple[str, Vectors]]:
    """The text and vectors of those cases that haven't been erased meanwhile."""
    hashes = {case.content_hash for case in found}
    texts, vectors = contents.words(connection, hashes), contents.load_vectors(connection, hashes, encoders)
    return {c: (texts[c.content_hash], vectors[c.content_hash]) for c in found if c.content_hash in vectors}


@dataclass(frozen=True)
class Neighbour:
    case: Case
    closeness: float
    text: str
    cosines: dict[Modality, float] = field(compare=False)
    """For each modality that the post has. Minus infinity if the case lacks it."""


@dataclass(frozen=True)
class Corrections:
    """What a post has in common with the posts that moderators found harmful."""

    near: bool = False
    matches: Sequence[WordMatch] = ()

    @property
    def bar_shortcuts(self) -> bool:
        return self.near or bool(self.matches)

    @property
    def name_its_words(self) -> bool:
        return any(match.named for match in self.matches)


@dataclass(frozen=True)
class NearestCases:
    retriever: Retriever
    encoders: str
    _corrected: SharedWork[bool] = field(default_factory=lambda: SharedWork(LRUCache(64)), init=False)

    @property
    def database(self) -> Database:
        return self.retriever.database

    async def find(self, prepared: PreparedPost, policy: Policy, floors: Floors | None = None) -> list[Neighbour]:
        """The top N of each label and modality, the closest first."""
        pool = await self.retriever.pool(prepared, policy, await self.retriever.catch_up(prepared.view))
        stored = await self.database.read(stored_posts, pool, self.encoders)
        ours = Features.of([(prepared.content.words, await prepared.vectors())])
        theirs = Features.of(list(stored.values()))
        [closeness] = ours.closeness(theirs, floors or {}).tolist()
        rows = {modality: ours.cosines(theirs, modality)[0] for modality in MODALITIES if ours.has[modality][0]}
        cosines = [{modality: float(row[place]) for modality, row in rows.items()} for place in range(len(theirs))]
        neighbours = map(Neighbour, stored, closeness, theirs.texts, cosines)
        return sorted(neighbours, key=lambda each: (-each.closeness, each.case.id))

    async def harmful_corrections(
        self,
        prepared: PreparedPost,
        policy: Policy,
        floors: Floors = USUAL_FLOORS,
        found: list[Neighbour] | None = None,
    ) -> Corrections:
        """How the post resembles those that moderators found harmful. `found` spares the search for neighbours."""
        revision = await self.retriever.catch_up(prepared.view)
        key = (policy.name, revision)
        if not await self._corrected.run(key, lambda: self.database.read(cases.any_reviewed_harmful, *key)):
            return Corrections()  # The post then needn't be embedded.
        neighbours = await self.find(prepared, policy, floors) if found is None else found
        matches = await by_words(self.retriever, prepared, policy, revision, ["harmful"], others=False)
        return Corrections(is_near_harmful_correction(neighbours, self.retriever.top_n), matches)


def is_near_harmful_correction(neighbours: list[Neighbour], top_n: int) -> bool:
    """For a policy that has such corrections. `top_n` is the most neighbours of each label and modality."""
    near = [each.case for each in neighbours if each.case.label == "harmful" and each.closeness >= NEAR_A_CORRECTION]
    # Behind a full page of imported ones there may be a correction that wasn't retrieved.
    return len(near) >= top_n or any(case.review_id for case in near)


def _matrix(rows: list[tuple[Vector, ...]]) -> Array:
    matrix = np.zeros((len(rows), max((len(row[0]) for row in rows if row), default=0)), np.float32)
    for place, row in enumerate(rows):
        if row:
            total = np.sum(row, axis=0)
            matrix[place] = total / (np.linalg.norm(total) or 1)
    return matrix
