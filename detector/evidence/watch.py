"""The holds that the watch lists put on a post."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from cachetools import LRUCache

from detector.concurrency import SharedWork
from detector.evidence.authority import Precedent
from detector.holds import WATCHED, Hold
from detector.method.retrieval import LIVE
from detector.store import watch_terms
from detector.store.database import Database
from detector.store.watch_terms import Term
from detector.watchwords import Matcher

_LONG_TEXT = 5000


@dataclass(frozen=True)
class _Loaded:
    matcher: Matcher | None
    terms: dict[str, list[Term]]
    """By their words: one for each policy that watches them."""


@dataclass(frozen=True)
class Watchlist:
    database: Database
    _states: SharedWork[Hashable] = field(default_factory=lambda: SharedWork(LRUCache(2)), init=False)
    _loaded: SharedWork[_Loaded] = field(default_factory=lambda: SharedWork(LRUCache(1)), init=False)

    async def terms_in(self, text: str) -> list[Term]:
        """Under any policy, as the lists are now."""
        revision = await self.database.read(LIVE.revision_in)
        state = await self._states.run(revision, lambda: self.database.read(watch_terms.state))
        loaded = await self._loaded.run(state, self._load)
        if not loaded.matcher:
            return []
        find = loaded.matcher.find
        found = await asyncio.to_thread(find, text) if len(text) > _LONG_TEXT else find(text)
        return [term for words in sorted(found) for term in loaded.terms[words] if not term.has_expired]

    async def _load(self) -> _Loaded:
        terms = defaultdict(list)
        for term in await self.database.read(watch_terms.every):
            terms[term.term].append(term)
        return _Loaded(await asyncio.to_thread(Matcher, terms) if terms else None, terms)


def holds(terms: list[Term], policy: str, precedent: Precedent | Hold | None) -> list[Hold]:
    """A moderator who allowed the very same content while a term was watched has answered that term."""
    case = precedent.case if isinstance(precedent, Precedent) else None
    allowed_at = case.changed_at if case and case.review_id and case.label == "benign" else None
    open_terms = [term for term in terms if not (allowed_at and allowed_at > term.added_at)]
    return [Hold(WATCHED, term.message) for term in open_terms if term.policy == policy]
