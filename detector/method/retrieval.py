"""Bipartite retrieval: the nearest cases of each label, by each modality (the paper's §3.2.1)."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, Self, TypeVar

from cachetools import LRUCache

from detector import telemetry, words
from detector.concurrency import Batcher, SharedWork, cancel, together
from detector.content import Content
from detector.errors import Unjudgeable
from detector.index.case_index import Index
from detector.index.milvus import Search
from detector.messages import LABELS, TreePath
from detector.method import arithmetic
from detector.method.judge import Judge
from detector.models.encoders import MODALITIES, Encoders, Modality, Vectors
from detector.policies import Policy
from detector.store import cases, revisions
from detector.store.cases import Among, Case
from detector.store.database import Connection, Database
from detector.telemetry import stage

T = TypeVar("T")
_SPARE_HITS = 2
"""Few, as Milvus Lite unpacks the whole vector of each hit, and a caught-up index has no stale ones."""


@dataclass(frozen=True)
class View:
    """The knowledge base as a post sees it."""

    revision: int | None = None
    """None is the newest, whenever it is asked for."""
    hidden: frozenset[str] = frozenset()
    """Cases that the post must not be shown: in a measurement, those that would give its label away."""

    def hiding(self, case_ids: Iterable[str]) -> Self:
        return replace(self, hidden=self.hidden.union(case_ids))

    def revision_in(self, connection: Connection) -> int:
        return revisions.head(connection).revision if self.revision is None else self.revision


LIVE = View()


@dataclass
class PreparedPost:
    """A post with its embeddings, terms and tree, each made on first demand."""

    content: Content
    encoders: Encoders
    _judge: Judge
    view: View = LIVE
    categories: Sequence[str] = ()
    """The top level of its tree. Empty means the usual ones."""
    policies: Sequence[str] = ()
    """Those that its tree serves."""
    warnings: list[str] = field(default_factory=list)
    _work: dict[str, asyncio.Task[Any]] = field(default_factory=dict)

    async def vectors(self) -> Vectors:
        return await asyncio.shield(self._once("embed", lambda: self.encoders.embed(self.content)))

    async def terms(self) -> words.Terms:
        return await asyncio.shield(self._once("words", lambda: asyncio.to_thread(words.terms, self.content.words)))

    async def tree(self) -> list[TreePath]:
        return await asyncio.shield(self._once("tree", self._grow))

    async def aclose(self) -> None:
        await cancel(self._work.values())

    async def _grow(self) -> list[TreePath]:
        try:
            with telemetry.step("tree", self.policies):
                return await self._judge.tree(self.content, self.categories)
        except Unjudgeable as error:  # The tree only orders the patterns. The post can be judged without it.
            self.warnings.append(f"no harm tree, so patterns were ranked by content alone: {error}")
            return []

    def _once(self, name: str, make: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        async def staged() -> T:
            with stage(name):
                return await make()

        if name not in self._work:
            self._work[name] = asyncio.create_task(staged())
        return self._work[name]


@dataclass(frozen=True)
class Retriever:
    database: Database
    index: Callable[[int | None], Index]
    """The index for a view's revision."""
    top_n: int
    modalities: Sequence[Modality] = MODALITIES
    among: Among = "patterns"
    _stock: SharedWork[set[Modality]] = field(default_factory=lambda: SharedWork(LRUCache(64)), init=False)

    async def catch_up(self, view: View) -> int:
        """Brings the view's index up to date, and returns the revision that it is then at."""
        return await self.index(view.revision).catch_up()

    async def searchable(self, prepared: PreparedPost, policy: Policy, revision: int) -> list[Modality]:
        """The modalities that both the post and some case have. It takes no vectors."""
        key = (policy.name, revision)
        stock = await self._stock.run(key, lambda: self.database.read(cases.modalities, *key, self.among))
        has = {"image": bool(prepared.content.pictures), "text": prepared.content.has_text}
        return [modality for modality in self.modalities if has[modality] and modality in stock]

    async def pool(self, prepared: PreparedPost, policy: Policy, revision: int) -> list[Case]:
        if not (modalities := await self.searchable(prepared, policy, revision)):
            return []
        vectors, limit = await prepared.vectors(), self.top_n + _SPARE_HITS
        rankings = await together(
            self._nearest(prepared, Search(modality, policy.name, label, limit, self.among), vectors, revision)
            for label, modality in product(LABELS, modalities)
        )
        return arithmetic.pool(rankings, self.top_n)

    async def active(self, states: list[int], revision: int) -> dict[int, Case]:
        """By state, the cases of those hits that were active at that revision. It may hold other callers' too."""
        return await self._checks.submit((states, revision))

    async def _nearest(self, prepared: PreparedPost, search: Search, vectors: Vectors, revision: int) -> list[Case]:
        """Asks for more until N cases are left: hits can be stale, hidden, or several pictures of one case."""
        index, hidden = self.index(prepared.view.revision), prepared.view.hidden
        while True:
            results = await together(index.search(search, vector) for vector in vectors.of(search.modality))
            # In rising order, so that each case keeps the cosine of its best pair.
            every = sorted((hit for hits in results for hit in hits), key=lambda hit: hit[1])
            active = await self.active([state for state, _ in every], revision)
            ranked = {active[state].id: (cosine, active[state]) for state, cosine in every if state in active}
            found = [case for _, case in ranked.values() if case.id not in hidden and search.covers(case)]
            exhausted = all(len(hits) < search.limit for hits in results)  # Also once past milvus.max_hits.
            if exhausted or len(found) >= self.top_n:
                return sorted(found, key=lambda case: (-ranked[case.id][0], case.revision))
            search = replace(search, limit=search.limit * 4)

    @cached_property
    def _checks(self) -> Batcher[tuple[list[int], int], dict[int, Case]]:
        return self.database.batched(_active, writes=False)


def _active(connection: Connection, asked: list[tuple[list[int], int]]) -> list[dict[int, Case]]:
    """For each list of states and revision, the cases that were active, by state. Each is read once for all."""
    found: dict[int, dict[int, Case]] = {}
    for revision in {revision for _, revision in asked}:
        states = {state for some, at in asked if at == revision for state in some}
        found[revision] = {case.revision: case for case in cases.active(connection, states, revision)}
        # The index moves on while a post is embedded, and then has only a changed case's new state.
        found[revision] |= cases.before_changes(connection, states, revision)
    return [found[at] for _, at in asked]
