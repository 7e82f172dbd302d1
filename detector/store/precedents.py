"""The cases that settle copies of their posts, and the verdicts that have to follow them."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from detector.content import Content
from detector.holds import EDITED_AFTER_REMOVAL, RESEMBLES_REMOVED, WATCHED
from detector.messages import Action, Label, Verdict
from detector.store import cases, tables
from detector.store.cases import Case
from detector.store.clauses import Condition, case, content, has_hold, in_use, is_latest, is_unreviewed, live, verdict
from detector.store.ledger import read_body
from detector.store.tombstones import EARLIEST_TRUE_TIME

_MOST_LOOKALIKES = 2000
_citation, _link = tables.citations.c, tables.contexts.c

Due = Action | Literal["held"] | None
"""What precedent asks for a content: that action, anything but `allow`, or nothing."""


@dataclass(frozen=True)
class RankedCase:
    """A case that settles its copies, with the rank of its review. An imported label has none."""

    case_id: str
    label: Label
    policy_version: str
    revision: int
    authority: int | None
    reviewed_at: datetime | None


def ranked(connection: sa.Connection, policy: str, fingerprint: str | None, revision: int) -> list[RankedCase]:
    """Those of the posts with that fingerprint, under any version of the policy."""
    review = tables.reviews.c
    query = sa.select(case.id, case.label, case.policy_version, case.revision, review.authority, review.reviewed_at)
    query = query.outerjoin(tables.reviews, review.id == case.review_id)
    rows = connection.execute(query.where(_settles(policy, revision), case.fingerprint == fingerprint))
    return [RankedCase(*row) for row in rows]


def case_changed_since(connection: sa.Connection, case_id: str | None, revision: int) -> bool:
    return cases.exists(connection, case.id == case_id, case.revision > revision)


def changed_since(connection: sa.Connection, fingerprints: Collection[str], revision: int) -> bool:
    return cases.exists(connection, case.fingerprint.in_(fingerprints), case.revision > revision)


def removed_with_wording(
    connection: sa.Connection, policy: str, post: Content, revision: int, limit: int, among: list[Case] | None = None
) -> list[Case]:
    """The harmful precedents of which the post could be a changed copy. Those with no picture come first."""
    worded: Condition
    if post.text.strip() and among is None:  # Few posts share a caption, but all with none share a wording.
        worded = case.content_hash.in_(sa.select(content.hash).where(content.wording == post.wording))
    else:
        worded = sa.exists().where(content.hash == case.content_hash, content.wording == post.wording)
    query = sa.select(case.revision).where(_settles(policy, revision), case.label == "harmful", worded)
    query = query.where(_has_no_other_context(post))
    if among is not None:
        query = query.where(case.revision.in_([each.revision for each in among]))
    states = connection.scalars(query.order_by(case.pictures > 0, case.revision).limit(limit)).all()
    return cases.active(connection, states, revision) if states else []


def _has_no_other_context(post: Content) -> Condition:
    """The cases that stood alone, or under one of the same posts, whether or not that has been edited since."""
    own = _link.content_hash == case.content_hash
    if not post.context:
        return ~sa.exists().where(own)
    keys, ids = [each.key for each in post.context], [each.post_id for each in post.context if each.post_id]
    shown = tables.contents.alias().c
    same_words = sa.exists().where(shown.hash == _link.shown, shown.fingerprint.in_(keys))
    return ~sa.exists().where(own) | sa.exists().where(own, _link.key.in_(keys) | _link.post_id.in_(ids) | same_words)


def affected_contents(
    connection: sa.Connection, ledger: str, policy: str, fingerprint: str, removed: bool
) -> list[str]:
    """The hashes of the contents that have that fingerprint, or whose verdicts rest on a case that has it.

    It adds those with like words: if the content is `removed`, the ones that may be copies, and otherwise the ones that
    were held as such.
    """
    hashes = sa.select(verdict.content_hash).distinct().where(_replaceable(ledger), verdict.policy == policy)
    case_ids = sa.select(case.id).where(case.fingerprint == fingerprint)
    citing = sa.select(_citation.verdict_id).where(_citation.case_id.in_(case_ids))
    queries = [
        hashes.where(_is_on(content.fingerprint == fingerprint)),
        hashes.where(verdict.decided_by == "precedent", verdict.id.in_(citing)),
    ]
    decided = sa.select(content.wording, content.text).where(content.fingerprint == fingerprint)
    if row := connection.execute(decided.limit(1)).first():
        # All posts with no text share a wording, so of those only the ones that wait are compared.
        open_actions = ("review", "allow") if row.text.strip() else ("review",)
        chosen = verdict.action.in_(open_actions) if removed else has_hold(RESEMBLES_REMOVED)
        queries.append(hashes.where(chosen, _is_on(content.wording == row.wording)).limit(_MOST_LOOKALIKES))
    return list(dict.fromkeys(each for query in queries for each in connection.scalars(query)))


def ledgers_with(connection: sa.Connection, fingerprint: str) -> list[str]:
    """Those that have a verdict on a post with that fingerprint."""
    query = sa.select(verdict.ledger).distinct().where(_is_on(content.fingerprint == fingerprint))
    return list(connection.scalars(query))


def count_changed(
    connection: sa.Connection, ledger: str, policy: str, fingerprint: str, action: Action, fallen: str | None = None
) -> int:
    """How many identical posts that no one has reviewed have another action, or still follow the `fallen` case."""
    identical = _is_on(content.fingerprint == fingerprint)
    cites = sa.exists().where(_citation.verdict_id == verdict.id, _citation.case_id == fallen)
    differs = (verdict.action != action) | sa.and_(verdict.decided_by == "precedent", cites)
    chosen = (_replaceable(ledger), verdict.policy == policy, identical, differs)
    return connection.scalar(sa.select(sa.func.count()).select_from(tables.verdicts).where(*chosen)) or 0


def allowed_copy(
    connection: sa.Connection, ledger: str, policy: str, post: Content, but: tuple[str, str | None], since: datetime
) -> str | None:
    """The id of a post with the same few words that has stood since then. `but` is a post and an author to leave out.

    An identical one comes first. A text that stands alone is also matched by its wording, as it would hold those.
    """
    post_id, author = but
    known = tables.posts.c
    same: list[Condition] = [content.fingerprint == post.fingerprint]
    if not post.context:
        alone = sa.type_coerce(content.sources, sa.Text) == "[]"
        same.append(
            sa.and_(content.wording == post.wording, alone, ~sa.exists().where(_link.content_hash == content.hash))
        )
    old = (verdict.judged_at < since) | verdict.posted_at.between(EARLIEST_TRUE_TIME, since)
    query = sa.select(verdict.post_id).where(_replaceable(ledger), verdict.policy == policy, verdict.action == "allow")
    query = query.where(old, verdict.post_id != post_id)
    if author:
        query = query.where(~sa.exists().where(known.post_id == verdict.post_id, known.author == author))
    found = (connection.scalar(query.where(_is_on(each)).order_by(verdict.judged_at).limit(1)) for each in same)
    return next(filter(None, found), None)


def stale_verdicts(
    connection: sa.Connection, ledger: str, policy: str, content_hash: str, due: Due, is_watched: bool
) -> list[str]:
    """The ids of that content's verdicts that rest on a fallen precedent, or lack what is due.

    While the content `is_watched`, an approval releases no post that a watch list holds.
    """
    cites = (_citation.verdict_id == verdict.id, case.id == _citation.case_id)
    upheld = sa.exists().where(*cites, _settles(policy, None), case.label == verdict.label)
    by_precedent = verdict.decided_by == "precedent"
    wrong: Condition
    if due is None:
        wrong = by_precedent | has_hold(RESEMBLES_REMOVED)
    elif due == "review":
        wrong = verdict.action != due
    elif due == "held":
        wrong = (by_precedent & ~upheld) | (verdict.action == "allow")
    else:
        wrong = (by_precedent & ~upheld) | (verdict.action != due)
    if is_watched and due == "allow":
        wrong = wrong & ~has_hold(WATCHED)
    query = sa.select(verdict.id).where(_replaceable(ledger), verdict.policy == policy)
    return list(connection.scalars(query.where(verdict.content_hash == content_hash, wrong)))


def removed_as_copies(
    connection: sa.Connection, ledger: str, ids: Collection[str]
) -> dict[tuple[str, str], str | None]:
    """By post id and policy, the hash that precedent last blocked. None if it has been edited since, and waits."""
    is_blocked = sa.and_(verdict.decided_by == "precedent", verdict.action == "block")
    query = sa.select(verdict.post_id, verdict.policy, sa.case((is_blocked, verdict.content_hash)))
    query = query.where(verdict.post_id.in_(ids), verdict.ledger == ledger, is_latest())
    rows = connection.execute(query.where(is_blocked | has_hold(EDITED_AFTER_REMOVAL)))
    return {(post_id, policy): content_hash for post_id, policy, content_hash in rows}


def post_ids(connection: sa.Connection, verdict_ids: Collection[str]) -> list[str]:
    return list(connection.scalars(sa.select(verdict.post_id).where(verdict.id.in_(verdict_ids))))


def still_replaceable(connection: sa.Connection, ledger: str, verdict_ids: Collection[str]) -> list[Verdict]:
    query = sa.select(verdict.body).where(verdict.id.in_(verdict_ids), _replaceable(ledger))
    return [read_body(body) for body in connection.scalars(query)]


def held_for(connection: sa.Connection, case_id: str, code: str) -> dict[str, dict[str, str]]:
    """By ledger and by verdict id, the posts with a verdict that cites the case and has that hold."""
    query = sa.select(verdict.ledger, verdict.id, verdict.post_id).join_from(tables.citations, tables.verdicts)
    found: dict[str, dict[str, str]] = {}
    for row in connection.execute(query.where(tables.citations.c.case_id == case_id, has_hold(code))):
        found.setdefault(row.ledger, {})[row.id] = row.post_id
    return found


def _settles(policy: str, revision: int | None) -> Condition:
    return sa.and_(in_use(policy, revision), case.precedent)


def _is_on(which: Condition) -> Condition:
    """The verdicts on those contents."""
    return verdict.content_hash.in_(sa.select(content.hash).where(which))


def _replaceable(ledger: str) -> Condition:
    """A post with a ruling of its own takes none from a copy."""
    return sa.and_(live(ledger), is_unreviewed(), verdict.decided_by != "moderator", is_latest())
