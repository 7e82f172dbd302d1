"""A repost of what a moderator decided gets that ruling. One that only may be a removed post gets a hold."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, replace

from detector import authority, letters
from detector.authority import Precedent
from detector.content import Content
from detector.decision import RESEMBLES_REMOVED, Hold
from detector.evidence.likeness import is_reencoded
from detector.media.settings import MediaSettings
from detector.method.prepared import PreparedPost
from detector.method.retrieval import Retriever
from detector.policies import Policy
from detector.store import cases, contents, precedents, revisions
from detector.store.cases import Case
from detector.store.database import Connection

_FEW = 8  # With more candidates than this, the index picks the ones that are compared pixel by pixel.


def leading(
    connection: Connection, policy: Policy, fingerprint: str | None, revision: int, hidden: Collection[str] = ()
) -> Precedent | None:
    """The decision that stands for the posts with that fingerprint."""
    copies = precedents.ranked(connection, policy.name, fingerprint, revision)
    found = authority.among_copies([each for each in copies if each.case_id not in hidden], policy.version)
    if not found:
        return None
    top, doubt = found
    return Precedent(cases.active(connection, [top.revision], revision)[0], True, revision, doubt)


def exact(connection: Connection, policy: Policy, content: Content, hidden: Collection[str] = ()) -> Precedent | None:
    """The same visible text, media bytes and context carry either decision."""
    revision = revisions.head(connection).revision
    return leading(connection, policy, content.fingerprint, revision, hidden) if content.is_whole else None


@dataclass(frozen=True)
class Search:
    found: Precedent | Hold | None
    revision: int
    candidates: list[Case]
    """The removed posts with like words. Their pictures, where the bytes differ, have yet to be compared."""


def search(
    connection: Connection, policy: Policy, content: Content, pinned: int | None = None, hidden: Collection[str] = ()
) -> Search:
    """All that can be told without opening a picture."""
    revision = revisions.head(connection).revision if pinned is None else pinned
    if not content.is_whole:
        return Search(None, revision, [])
    if same := leading(connection, policy, content.fingerprint, revision, hidden):
        return Search(same, revision, [])
    candidates = precedents.removed_with_wording(connection, policy.name, content, revision, _FEW + 1)
    hold = None
    for case in candidates:
        theirs = contents.load(connection, case.content_hash)
        if theirs and theirs.sources in (content.sources, ()):
            found = _as_a_copy(connection, policy, content, case, theirs, revision, hidden)
            if isinstance(found, Precedent):
                return Search(found, revision, [])
            hold = hold or found
    return Search(hold, revision, candidates)


@dataclass(frozen=True)
class Precedents:
    retriever: Retriever
    limits: MediaSettings
    pinned: int | None = None

    async def find(self, prepared: PreparedPost, policy: Policy) -> Precedent | Hold | None:
        read, content = self.retriever.database.read, prepared.content
        first = await read(search, policy, content, self.pinned, prepared.hidden)
        if not content.pictures:
            return first.found
        found, revision, candidates = first.found, first.revision, first.candidates
        if len(candidates) > _FEW:
            revision = await self.retriever.index.catch_up()
            pool = await self.retriever.pool(prepared, policy, revision)
            candidates = await read(precedents.removed_with_wording, policy.name, content, revision, len(pool), pool)
        for case in candidates:
            theirs = await read(contents.load, case.content_hash)
            if not (theirs and theirs.sources):
                continue
            if theirs.sources == content.sources or await asyncio.to_thread(is_reencoded, content, theirs, self.limits):
                copy = await read(_as_a_copy, policy, content, case, theirs, revision, prepared.hidden)
                if isinstance(copy, Precedent):
                    return copy
                found = found or copy
        return found


def _as_a_copy(
    connection: Connection,
    policy: Policy,
    ours: Content,
    case: Case,
    theirs: Content,
    revision: int,
    hidden: Collection[str],
) -> Precedent | Hold | None:
    """What a removed post with like words, and with the same pictures or none, means for ours.

    A changed copy carries only a removal: an approval would be a way to slip a change past us.
    """
    lead = leading(connection, policy, case.fingerprint, revision, hidden)
    if not lead or lead.ruling.label == "benign" or letters.are_other_words(ours.text, theirs.text):
        return None
    has_more = len(ours.sources) > len(theirs.sources) or len(ours.context) > len(theirs.context)
    if has_more and not theirs.sources and letters.is_a_few_words(theirs.text):
        return None  # A few words take their meaning from the picture or the post that they stand under.
    if not has_more and _as_read(ours) == _as_read(theirs):
        return replace(lead, exact=False)
    return Hold(RESEMBLES_REMOVED, f"it may be a changed copy of case {case.id}, which was found harmful")


def _as_read(content: Content) -> list[str]:
    """Its words through look-alike letters, then its context."""
    context = (f"{each.relation} {each.content.fingerprint if each.content else each.key}" for each in content.context)
    return [letters.normalised(letters.folded(content.text)), *context]
