"""What the judge is taught for a post: the patterns and notes that bear on it, found by vectors and by rare words.

The paper's own way, in `rerank.py`, shows the nearest patterns however far off they are, and no notes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from detector import words
from detector.concurrency import together
from detector.index.client import MOST_TERMS
from detector.index.milvus import WordSearch
from detector.messages import LABELS, Label
from detector.method import arithmetic
from detector.method.judge import Note
from detector.method.rerank import Ranker, Reminders, cite
from detector.method.retrieval import PreparedPost, Retriever
from detector.models.encoders import Modality, Vectors
from detector.policies import Policy
from detector.store import contents
from detector.store.cases import Case
from detector.store.database import Connection, Database, chunks
from detector.telemetry import stage

_WORD_HITS = 20
"""For each label, of corrections and of other cases."""
_ENOUGH_RARE_WORDS = 3
_ALIKE: dict[Modality, float] = {"text": 0.6, "image": 0.8}
"""The cosines from which two posts are about the same thing, under the default encoders. See docs/method.md."""
_NOTE_CHARS = 600
"""Of a note and of its post, the judge reads this much. A long one would leave a small model no room for the post."""


@dataclass(frozen=True)
class WordMatch:
    """A case that shares a rare word with a post, or a word that its note names."""

    case: Case
    named: int
    rare: int
    note_names_words: bool

    @property
    def bears(self) -> bool:
        """One rare word is often chance. It counts for a correction whose note doesn't say which words matter."""
        enough = 1 if self.case.is_correction and not self.note_names_words else _ENOUGH_RARE_WORDS
        return self.named > 0 or self.rare >= enough


async def by_words(
    retriever: Retriever,
    prepared: PreparedPost,
    policy: Policy,
    revision: int,
    labels: Sequence[Label] = LABELS,
    others: bool = True,
) -> list[WordMatch]:
    """The best first, by the words shared: BM25's scores can't be compared. Without `others`, corrections only."""
    ours = (await prepared.terms()).uncommon
    if not ours:
        return []
    index, hidden = retriever.index(prepared.view.revision), prepared.view.hidden
    kinds = product(labels, [True, False] if others else [True])
    searches = (WordSearch(policy.name, label, corrections, _WORD_HITS + len(hidden)) for label, corrections in kinds)
    queries = [frozenset(some) for some in chunks(sorted(ours), MOST_TERMS)]
    results = await together(index.search(search, query) for search, query in product(searches, queries))
    states = [state for hits in results for state, _ in hits]
    active = await retriever.active(states, revision) if states else {}
    found = [case for state in states if (case := active.get(state)) and case.id not in hidden and case.label in labels]
    matches = await retriever.database.read(_matches, list(dict.fromkeys(found)), ours) if found else []
    return sorted(matches, key=lambda each: (-each.named, -each.rare, -each.case.revision))


@dataclass(frozen=True)
class _Bearing:
    """The cases that bear on a post."""

    matches: Sequence[WordMatch] = ()
    """All that share a word with it, whether or not that is enough. The best first."""
    by_words: Sequence[Case] = ()
    by_vectors: Sequence[Case] = ()

    @property
    def pool(self) -> list[Case]:
        return list(dict.fromkeys([*self.by_words, *self.by_vectors]))


@dataclass(frozen=True)
class LessonGuide:
    retriever: Retriever
    """Among the cases that have a pattern or a note."""
    ranker: Ranker

    async def reminders(self, prepared: PreparedPost, policy: Policy) -> Reminders:
        settings = self.ranker.settings
        with stage("retrieve"):
            revision = await self.retriever.catch_up(prepared.view)
            bearing = await self._bearing(prepared, policy, revision)
        if not (pool := bearing.pool):
            return Reminders(revision)
        # A tree takes the model longer than the judgment does, and only chooses among the cases that have one.
        tree_can_choose = settings.gamma and len(pool) > settings.top_k and any(case.tree for case in pool)
        tree = await prepared.tree() if tree_can_choose else []
        with stage("rerank"):
            # A case that was found by its words needs its rank too, however low that is.
            ranked_count = len(pool) if bearing.by_words else settings.top_k
            ranker = replace(self.ranker, settings=settings.model_copy(update={"top_k": ranked_count}))
            ranked = {each.case_id: each for each in await ranker.best(prepared, tree, pool)}
        worded = [case.id for case in bearing.by_words if case.id in ranked]
        order = arithmetic.by_reciprocal_rank([worded, list(ranked)])[: settings.top_k]
        chosen = [case for case in pool if case.id in order]
        excusing = await self._excusing(prepared, policy, revision, bearing.matches)
        notes = await self.retriever.database.read(_notes, chosen, excusing)
        shown = [ranked[case_id].model_copy(update={"noted": case_id in notes}) for case_id in order]
        return Reminders(revision, shown, tree, notes)

    async def has_lessons(self, prepared: PreparedPost, policy: Policy) -> bool:
        """Whether the judge would be shown any."""
        return bool((await self._bearing(prepared, policy, await self.retriever.catch_up(prepared.view))).pool)

    async def _bearing(self, prepared: PreparedPost, policy: Policy, revision: int) -> _Bearing:
        retriever = self.retriever
        if not (self.ranker.settings.top_k and await retriever.searchable(prepared, policy, revision)):
            return _Bearing()
        matches = await by_words(retriever, prepared, policy, revision)
        worded = [match.case for match in matches if match.bears and match.case.teaches]
        return _Bearing(matches, worded[: retriever.top_n], await self._alike(retriever, prepared, policy, revision))

    async def _alike(self, retriever: Retriever, prepared: PreparedPost, policy: Policy, revision: int) -> list[Case]:
        nearest = await retriever.pool(prepared, policy, revision)
        hashes = {case.content_hash for case in nearest}
        theirs = await retriever.database.read(contents.load_vectors, hashes, self.ranker.encoders.name)
        ours = await prepared.vectors()
        return [case for case in nearest if _are_alike(ours, theirs.get(case.content_hash))]

    async def _excusing(
        self, prepared: PreparedPost, policy: Policy, revision: int, matches: Sequence[WordMatch]
    ) -> set[str]:
        """The cases whose notes may clear a flag on the post. A correction to harmful on a post like it bars them."""
        found = {match.case.id for match in matches if match.named and _explains_a_false_alarm(match.case, policy)}
        if not found:
            return found
        alike = await self._alike(replace(self.retriever, among="all"), prepared, policy, revision)
        rivals = [*alike, *(match.case for match in matches)]
        return set() if any(case.is_correction and case.label == "harmful" for case in rivals) else found


@dataclass(frozen=True)
class OneLesson:
    """Shows the judge that case, however far off the post is."""

    database: Database
    case: Case

    async def reminders(self, prepared: PreparedPost, policy: Policy) -> Reminders:
        revision = await self.database.read(prepared.view.revision_in)
        notes = await self.database.read(_notes, [self.case], set())
        return Reminders(revision, [cite(self.case).model_copy(update={"noted": bool(notes)})], notes=notes)


def _explains_a_false_alarm(case: Case, policy: Policy) -> bool:
    """An approval covers only its own version of the policy, and one that sets no precedent only its own post."""
    holds_for_others = case.precedent and case.policy_version == policy.version
    return case.label == "benign" and bool(case.note) and case.wants_pattern and holds_for_others


def _are_alike(ours: Vectors, theirs: Vectors | None) -> bool:
    if theirs is None:  # Erased since it was retrieved.
        return False
    return any(
        float(one @ other) >= least
        for modality, least in _ALIKE.items()
        for one, other in product(ours.of(modality), theirs.of(modality))
    )


def _notes(connection: Connection, chosen: list[Case], excusing: set[str]) -> dict[str, Note]:
    texts = contents.words(connection, {case.content_hash for case in chosen if case.remark})
    return {
        case.id: Note(case.remark[:_NOTE_CHARS], texts[case.content_hash][:_NOTE_CHARS], case.id in excusing)
        for case in chosen
        if case.remark and case.content_hash in texts
    }


def _matches(connection: Connection, found: list[Case], ours: frozenset[str]) -> list[WordMatch]:
    texts = contents.words(connection, {case.content_hash for case in found})
    matches = []
    for case in found:
        theirs = words.telling(texts.get(case.content_hash, ""), case.remark)
        if ours & theirs.all:
            matches.append(WordMatch(case, len(ours & theirs.named), len(ours & theirs.rare), bool(theirs.named)))
    return matches
