"""The labelled cases nearest to a post, with or without patterns."""

from dataclasses import dataclass, field

from cachetools import LRUCache

from detector.encoding.vectors import MODALITIES, Modality
from detector.evidence import features
from detector.evidence.features import USUAL_FLOORS, Features, Floors
from detector.method.prepared import PreparedPost
from detector.method.retrieval import Retriever
from detector.policies import Policy
from detector.store import cases
from detector.store.cases import Case

NEAR_A_CORRECTION = 0.3
"""The closeness from which a correction keeps a post from the screen and the quick look."""


@dataclass(frozen=True)
class Neighbour:
    case: Case
    closeness: float
    text: str
    cosines: dict[Modality, float] = field(compare=False)
    """For each modality that the post has. Minus infinity if the case lacks it."""


@dataclass(frozen=True)
class NearestCases:
    retriever: Retriever
    encoders: str
    _corrected: LRUCache[tuple[str, int], bool] = field(default_factory=lambda: LRUCache(64), init=False, compare=False)

    async def find(self, prepared: PreparedPost, policy: Policy, floors: Floors | None = None) -> list[Neighbour]:
        """The top N of each label and modality, the closest first."""
        pool = await self.retriever.pool(prepared, policy, await self.retriever.index.catch_up())
        stored = await self.retriever.database.read(features.stored, pool, self.encoders)
        ours = Features.of([(prepared.content.words, await prepared.vectors())])
        theirs = Features.of(list(stored.values()))
        [closeness] = ours.closeness(theirs, floors or {}).tolist()
        rows = {modality: ours.cosines(theirs, modality)[0] for modality in MODALITIES if ours.has[modality][0]}
        cosines = [{modality: float(row[place]) for modality, row in rows.items()} for place in range(len(theirs))]
        neighbours = map(Neighbour, stored, closeness, theirs.texts, cosines)
        return sorted(neighbours, key=lambda each: (-each.closeness, each.case.id))

    async def has_harmful_correction(
        self,
        prepared: PreparedPost,
        policy: Policy,
        floors: Floors = USUAL_FLOORS,
        found: list[Neighbour] | None = None,
    ) -> bool:
        """Whether a moderator found a post near this one harmful. `found` spares the search."""
        retriever = self.retriever
        key = (policy.name, await retriever.index.catch_up())
        if (corrected := self._corrected.get(key)) is None:
            corrected = self._corrected[key] = await retriever.database.read(cases.any_reviewed_harmful, *key)
        if not corrected:
            return False  # The post then needn't be embedded.
        neighbours = await self.find(prepared, policy, floors) if found is None else found
        return is_near_harmful_correction(neighbours, retriever.top_n)


def is_near_harmful_correction(neighbours: list[Neighbour], top_n: int) -> bool:
    """For a policy that has such corrections. `top_n` is the most neighbours of each label and modality."""
    near = [each.case for each in neighbours if each.case.label == "harmful" and each.closeness >= NEAR_A_CORRECTION]
    # Behind a full page of imported ones there may be a correction that wasn't retrieved.
    return len(near) >= top_n or any(case.review_id for case in near)
