"""Bipartite retrieval: the nearest cases of each label, by each modality (the paper's §3.2.1)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from detector.concurrency import together
from detector.encoding.vectors import MODALITIES, Modality, Vector
from detector.messages import LABELS
from detector.method import scoring
from detector.method.reading import Reading
from detector.policies import Policy
from detector.store import cases
from detector.store.cases import Case
from detector.store.database import Database
from detector.store.index import Index
from detector.store.milvus import MOST_HITS, Search


@dataclass(frozen=True)
class Retriever:
    database: Database
    index: Index
    top_n: int
    modalities: Sequence[Modality] = MODALITIES
    guiding_only: bool = True
    """Leaves out the cases that have no pattern to show."""

    async def pool(self, reading: Reading, policy: Policy, revision: int) -> list[Case]:
        wanted = cases.guides if self.guiding_only else cases.in_use
        if not await self.database.read(cases.exists, wanted(policy.name, revision)):
            return []
        vectors = await reading.vectors()
        searches = [
            Search(modality, policy.name, label, 2 * self.top_n, self.guiding_only)
            for label, modality in product(LABELS, self.modalities)
            if vectors.of(modality)
        ]
        rankings = await together(self._nearest(reading, s, vectors.of(s.modality), revision) for s in searches)
        return scoring.pool(rankings, self.top_n)

    async def _nearest(self, reading: Reading, search: Search, vectors: Sequence[Vector], revision: int) -> list[Case]:
        """Asks for more until N cases are left: hits can be stale, hidden, or several pictures of one case."""
        while True:
            results = await together(self.index.search(search, vector) for vector in vectors)
            # In rising order, so that each case keeps the cosine of its best pair.
            cosines = dict(sorted((hit for hits in results for hit in hits), key=lambda hit: hit[1]))
            found = await self.database.read(cases.active, cosines, revision)
            found = [case for case in found if case.id not in reading.hidden]
            exhausted = search.limit >= MOST_HITS or all(len(hits) < search.limit for hits in results)
            if exhausted or len(found) >= self.top_n:
                return sorted(found, key=lambda case: -cosines[case.revision])
            search = replace(search, limit=min(MOST_HITS, search.limit * 4))
