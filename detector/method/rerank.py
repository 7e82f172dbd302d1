"""Choosing the patterns that the judge is reminded of, by content and by harm tree (the paper's §3.2.2)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Protocol

from detector.concurrency import together
from detector.content import Content
from detector.errors import Unjudgeable
from detector.messages import PATTERN_KINDS, CitedPattern, PatternScore, TreePath
from detector.method import arithmetic
from detector.method.judge import Note
from detector.method.retrieval import PreparedPost, Retriever
from detector.models.encoders import Encoders, Modality, Vectors
from detector.models.rerankers import CosineReranker, Piece, Reranker
from detector.policies import Policy
from detector.settings import MethodSettings
from detector.store import contents
from detector.store.cases import Case
from detector.store.database import Connection, Database
from detector.telemetry import stage

Candidates = dict[str, tuple[Content, Vectors]]

_UNRANKED = PatternScore(image=0, text=0, tree=0, final=0)


@dataclass(frozen=True)
class Reminders:
    revision: int
    patterns: Sequence[CitedPattern] = ()
    tree: Sequence[TreePath] = ()
    notes: Mapping[str, Note] = field(default_factory=dict)
    """By case id, the moderators' notes that go beside the patterns."""


class Guide(Protocol):
    async def reminders(self, prepared: PreparedPost, policy: Policy) -> Reminders: ...


def cite(case: Case, score: PatternScore = _UNRANKED) -> CitedPattern:
    text = "" if case.held else case.pattern or ""
    return CitedPattern(case_id=case.id, kind=PATTERN_KINDS[case.label], text=text, score=score)


@dataclass(frozen=True)
class Ranker:
    database: Database
    encoders: Encoders
    rerankers: Mapping[Modality, Reranker]
    """A modality with no reranker here takes no part in the score."""
    settings: MethodSettings

    async def best(self, prepared: PreparedPost, tree: Sequence[TreePath], pool: Sequence[Case]) -> list[CitedPattern]:
        """The patterns of the top K of the whole pool."""
        vectors = await prepared.vectors()
        modalities = [modality for modality in self.rerankers if vectors.of(modality)]
        with_pictures = "image" in modalities and self.rerankers["image"].reads_items
        candidates = await self.database.read(_load, pool, self.encoders.name, with_pictures)
        cosine = await self._node_cosine(tree, pool)
        pool = [case for case in pool if case.id in candidates]
        trees = {case.id: arithmetic.tree_score(tree, case.tree, cosine, self.settings) for case in pool}
        costly = [modality for modality in modalities if self.rerankers[modality].reads_items]
        cosines = {m: await _best_pairs(CosineReranker(), m, prepared, candidates) for m in modalities}

        def cited(case: Case, scores: Mapping[Modality, float]) -> CitedPattern:
            """`scores` stand in for the cosines of their modalities."""
            each = {modality: scores.get(modality, cosines[modality][case.id]) for modality in modalities}
            return cite(case, arithmetic.fuse(each, trees[case.id], modalities, self.settings.alpha))

        async def scored(some: list[Case]) -> list[CitedPattern]:
            among = {case.id: candidates[case.id] for case in some}
            found = await together(self._reranked(modality, prepared, among) for modality in costly)
            return [cited(case, {m: each[case.id] for m, each in zip(costly, found, strict=True)}) for case in some]

        def at_best(case: Case, so_far: list[CitedPattern]) -> float:
            ceilings = dict.fromkeys(costly, 1.0)
            if "text" in costly and not self.settings.exact_rerank:
                ceilings["text"] = arithmetic.text_ceiling(cosines["text"][case.id], so_far)
            return cited(case, ceilings).score.final

        if not costly:
            return arithmetic.top(await scored(pool), self.settings.top_k)
        return await arithmetic.best_first(pool, scored, at_best, self.settings.top_k)

    async def _reranked(self, modality: Modality, prepared: PreparedPost, candidates: Candidates) -> dict[str, float]:
        try:
            return await _best_pairs(self.rerankers[modality], modality, prepared, candidates)
        except Unjudgeable as error:
            prepared.warnings.append(f"the {modality} reranker refused the post, so the cosine was used: {error}")
            return await _best_pairs(CosineReranker(), modality, prepared, candidates)

    async def _node_cosine(self, tree: Sequence[TreePath], pool: Sequence[Case]) -> arithmetic.Cosine:
        """Embeds the nodes of only those paths that can match at all."""
        nodes = {
            node
            for pair in product(tree, (path for case in pool for path in case.tree))
            if self.settings.start_at_subject or arithmetic.same_category(*pair)
            for path in pair
            for node in arithmetic.lower_nodes(path)
        }
        vectors = await self.encoders.embed_nodes(nodes)
        return lambda ours, theirs: float(vectors[ours] @ vectors[theirs])


@dataclass(frozen=True)
class RiskGuide:
    """The paper's Algorithm 1."""

    retriever: Retriever
    ranker: Ranker

    async def reminders(self, prepared: PreparedPost, policy: Policy) -> Reminders:
        settings = self.ranker.settings
        with stage("retrieve"):
            revision = await self.retriever.catch_up(prepared.view)
            pool = await self.retriever.pool(prepared, policy, revision) if settings.top_k else []
        if not pool:
            return Reminders(revision)
        tree = await prepared.tree() if settings.gamma else []
        with stage("rerank"):
            return Reminders(revision, await self.ranker.best(prepared, tree, pool), tree)


async def _best_pairs(
    reranker: Reranker, modality: Modality, prepared: PreparedPost, candidates: Candidates
) -> dict[str, float]:
    """Each candidate's best pair; 0 for one that lacks the modality."""
    queries = _pieces(modality, prepared.content, await prepared.vectors())
    owned = [(case_id, piece) for case_id, stored in candidates.items() for piece in _pieces(modality, *stored)]
    best: dict[str, float] = defaultdict(float)
    for row in await together(reranker.scores(query, [piece for _, piece in owned]) for query in queries):
        for (case_id, _), score in zip(owned, row, strict=True):
            best[case_id] = max(best[case_id], score)
    return best


def _pieces(modality: Modality, content: Content, vectors: Vectors) -> list[Piece]:
    if modality == "text":
        return [Piece(vector, content.words) for vector in vectors.text]
    if not content.pictures:
        return [Piece(vector) for vector in vectors.image]
    return [Piece(vector, picture) for vector, picture in zip(vectors.image, content.pictures, strict=False)]


def _load(connection: Connection, pool: Sequence[Case], encoders: str, with_pictures: bool) -> Candidates:
    """A case erased since it was retrieved is left out."""
    hashes = {case.content_hash for case in pool}
    vectors = contents.load_vectors(connection, hashes, encoders)
    if with_pictures:
        stored = {key: contents.load(connection, key) or Content() for key in vectors}
    else:
        stored = {key: Content(text) for key, text in contents.words(connection, vectors).items()}
    return {c.id: (stored[c.content_hash], vectors[c.content_hash]) for c in pool if c.content_hash in vectors}
