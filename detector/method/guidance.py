"""Choosing the patterns that the judge is reminded of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from detector.messages import CitedPattern, TreePath
from detector.method.reading import Reading
from detector.method.reranking import Ranker
from detector.method.retrieval import Retriever
from detector.policies import Policy
from detector.telemetry import stage


@dataclass(frozen=True)
class Guidance:
    revision: int
    patterns: Sequence[CitedPattern] = ()
    tree: Sequence[TreePath] = ()


class Guide(Protocol):
    async def guidance(self, reading: Reading, policy: Policy) -> Guidance: ...


@dataclass(frozen=True)
class RiskGuide:
    """The paper's Algorithm 1."""

    retriever: Retriever
    ranker: Ranker

    async def guidance(self, reading: Reading, policy: Policy) -> Guidance:
        settings = self.ranker.settings
        with stage("retrieve"):
            revision = await self.retriever.index.catch_up()
            if not (settings.top_k and await self.retriever.searchable(reading, policy, revision)):
                return Guidance(revision)
            if settings.gamma and not reading.hidden:  # There will be a pool, so the model needn't wait for it.
                reading.start_tree()
            pool = await self.retriever.pool(reading, policy, revision)
        if not pool:
            return Guidance(revision)
        tree = await reading.tree() if settings.gamma else []
        with stage("rerank"):
            return Guidance(revision, await self.ranker.best(reading, tree, pool), tree)
