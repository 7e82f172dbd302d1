"""Reranking the pool by content and by harm tree (the paper's §3.2.2)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import sqlalchemy as sa

from detector.concurrency import together
from detector.content import Content
from detector.encoding.encoders import Encoders
from detector.encoding.rerankers import CosineReranker, Piece, Reranker
from detector.encoding.vectors import Modality, Vectors
from detector.errors import Unjudgeable
from detector.messages import CitedPattern, PatternScore, TreePath
from detector.method import scoring
from detector.method.pattern import KINDS
from detector.method.reading import Reading
from detector.settings import MethodSettings
from detector.store import contents
from detector.store.cases import Case
from detector.store.database import Database

Candidates = dict[str, tuple[Content, Vectors]]


_UNRANKED = PatternScore(image=0, text=0, tree=0, final=0)


def cite(case: Case, score: PatternScore = _UNRANKED) -> CitedPattern:
    return CitedPattern(case_id=case.id, kind=KINDS[case.label], text=case.pattern or "", score=score)


@dataclass(frozen=True)
class Ranker:
    database: Database
    encoders: Encoders
    rerankers: Mapping[Modality, Reranker]
    """A modality with no reranker here takes no part in the score."""
    settings: MethodSettings

    async def best(self, reading: Reading, tree: Sequence[TreePath], pool: Sequence[Case]) -> list[CitedPattern]:
        """The patterns of the top K of the whole pool."""
        vectors = await reading.vectors()
        modalities = [modality for modality in self.rerankers if vectors.of(modality)]
        with_pictures = "image" in modalities and self.rerankers["image"].reads_items
        candidates = await self.database.read(_load, pool, self.encoders.name, with_pictures)
        pool, cosine = [case for case in pool if case.id in candidates], await self._node_cosine(tree, pool)
        trees = {case.id: scoring.tree_score(tree, case.tree, cosine, self.settings) for case in pool}
        costly = [modality for modality in modalities if self.rerankers[modality].reads_items]
        known = {m: await self._content_scores(m, reading, candidates) for m in modalities if m not in costly}

        def fused(case: Case, scores: Mapping[Modality, Mapping[str, float]]) -> PatternScore:
            """A modality that hasn't been scored counts as perfect, which makes the result an upper bound."""
            each = {modality: scores[modality][case.id] if modality in scores else 1 for modality in modalities}
            return scoring.fuse(each, trees[case.id], modalities, self.settings.alpha)

        async def scored(some: list[Case]) -> list[CitedPattern]:
            among = {case.id: candidates[case.id] for case in some}
            found = await together(self._content_scores(modality, reading, among) for modality in costly)
            return [cite(case, fused(case, known | dict(zip(costly, found, strict=True)))) for case in some]

        # The cross-encoders see the likeliest first, and then only those that could still displace one of the top K.
        top_k, bounds = self.settings.top_k, {case.id: fused(case, known).final for case in pool}
        pool.sort(key=lambda case: -bounds[case.id])
        best = _top(await scored(pool[: 4 * top_k]), top_k)
        rest = [case for case in pool[4 * top_k :] if bounds[case.id] >= best[-1].score.final]
        return _top([*best, *await scored(rest)], top_k)

    async def _content_scores(self, modality: Modality, reading: Reading, candidates: Candidates) -> dict[str, float]:
        """Each candidate's best pair; 0 for one that lacks the modality."""
        queries = _pieces(modality, reading.content, await reading.vectors())
        owned = [(case_id, piece) for case_id, stored in candidates.items() for piece in _pieces(modality, *stored)]
        pieces = [piece for _, piece in owned]
        try:
            rows = await together(self.rerankers[modality].scores(query, pieces) for query in queries)
        except Unjudgeable as error:
            reading.warnings.append(f"the {modality} reranker refused the post, so the cosine was used: {error}")
            rows = await together(CosineReranker().scores(query, pieces) for query in queries)
        best: dict[str, float] = defaultdict(float)
        for row in rows:
            for (case_id, _), score in zip(owned, row, strict=True):
                best[case_id] = max(best[case_id], score)
        return best

    async def _node_cosine(self, tree: Sequence[TreePath], pool: Sequence[Case]) -> scoring.Cosine:
        """Embeds the nodes of only those paths that can match at all."""
        nodes = {
            node
            for pair in product(tree, (path for case in pool for path in case.tree))
            if self.settings.start_at_subject or scoring.same_category(*pair)
            for path in pair
            for node in scoring.lower_nodes(path)
        }
        vectors = await self.encoders.embed_nodes(nodes)
        return lambda ours, theirs: float(vectors[ours] @ vectors[theirs])


def _top(patterns: list[CitedPattern], count: int) -> list[CitedPattern]:
    return sorted(patterns, key=lambda pattern: (-pattern.score.final, pattern.case_id))[:count]


def _pieces(modality: Modality, content: Content, vectors: Vectors) -> list[Piece]:
    if modality == "text":
        return [Piece(vector, content.text) for vector in vectors.text]
    if not content.pictures:
        return [Piece(vector) for vector in vectors.image]
    return [Piece(vector, picture) for vector, picture in zip(vectors.image, content.pictures, strict=False)]


def _load(connection: sa.Connection, pool: Sequence[Case], encoders: str, with_pictures: bool) -> Candidates:
    """A case erased since it was retrieved is left out."""
    hashes = {case.content_hash for case in pool}
    vectors = contents.load_vectors(connection, hashes, encoders)
    if with_pictures:
        stored = {key: contents.load(connection, key) or Content() for key in vectors}
    else:
        stored = {key: Content(text) for key, text in contents.texts(connection, vectors).items()}
    return {c.id: (stored[c.content_hash], vectors[c.content_hash]) for c in pool if c.content_hash in vectors}
