"""Every review that was taken in, the overruled and the retractions too."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from detector.messages import Label
from detector.store import cases, clauses, tables
from detector.store.cases import WHOLE_POST, Case
from detector.store.clauses import Condition, case, verdict
from detector.store.database import upsert
from detector.waiting import Decided

_review, _citation = tables.reviews.c, tables.citations.c


@dataclass(frozen=True)
class StoredReview:
    id: str
    case_id: str
    policy: str
    post_id: str
    label: Label | None
    """None for a retraction."""
    authority: int
    reviewed_at: datetime
    reviewer: str | None
    note: str | None
    verdict_id: str | None
    precedent: bool
    of_current_edit: bool = True
    """Whether it was about what the post then said. Only such an approval lifts the removal of another edit."""
    teaches: bool = True
    """False if it settles its own post and no more."""
    batch: str | None = None
    """The same for the reviews that one decision on near copies made."""
    follows: bool = False
    """True for all of those but the first. They settle their copies, and the first alone is learned from."""
    rule: str | None = None


def add(connection: sa.Connection, review: StoredReview) -> None:
    connection.execute(upsert(connection, tables.reviews).values(vars(review)).on_conflict_do_nothing())


def of_post(connection: sa.Connection, post_id: str) -> list[StoredReview]:
    """Under every policy and of every edit, the oldest first."""
    query = sa.select(tables.reviews).where(_review.post_id == post_id).order_by(_review.reviewed_at)
    return [StoredReview(**row) for row in connection.execute(query).mappings()]


def case_of(connection: sa.Connection, review_id: str) -> Case | None:
    case_id = connection.scalar(sa.select(_review.case_id).where(_review.id == review_id))
    return cases.get(connection, case_id) if case_id else None


def ledgers_of(connection: sa.Connection, post_id: str) -> list[str]:
    """Those that have the post."""
    return sorted(connection.scalars(sa.select(tables.posts.c.ledger).where(tables.posts.c.post_id == post_id)))


def is_last_word() -> Condition:
    """The reviews with a label that their reviewer has neither withdrawn nor replaced."""
    later = tables.reviews.alias().c
    same = (later.case_id == _review.case_id, later.reviewer.is_not_distinct_from(_review.reviewer))
    return sa.and_(_review.label.is_not(None), ~sa.exists().where(*same, later.reviewed_at > _review.reviewed_at))


def last_words(
    connection: sa.Connection, reviewer: str, since: datetime | None, until: datetime | None, post_id: str | None
) -> list[StoredReview]:
    """The reviewer's in that range, the newest first."""
    query = sa.select(tables.reviews).where(_review.reviewer == reviewer, is_last_word())
    query = query.where(_review.reviewed_at >= since) if since else query
    query = query.where(_review.reviewed_at <= until) if until else query
    query = query.where(_review.post_id == post_id) if post_id else query
    return [StoredReview(**row) for row in connection.execute(query.order_by(_review.reviewed_at.desc())).mappings()]


def reviewers(connection: sa.Connection, since: datetime) -> list[str]:
    named = sa.select(_review.reviewer).distinct().where(_review.reviewed_at >= since, _review.reviewer.is_not(None))
    return sorted(connection.scalars(named))


def made_with(connection: sa.Connection, review: StoredReview) -> list[StoredReview]:
    """The others of its batch that their reviewer has neither withdrawn nor replaced."""
    query = sa.select(tables.reviews).where(_review.batch == review.batch, _review.id != review.id, is_last_word())
    return [StoredReview(**row) for row in connection.execute(query).mappings()] if review.batch else []


def on_verdicts(connection: sa.Connection, verdict_ids: Collection[str]) -> dict[str, Decided]:
    """By verdict id: when a person last gave it the label that stands, on the post itself or else on its precedent."""
    through_copy = tables.verdicts.join(tables.citations).join(tables.cases, case.id == _citation.case_id)
    own = tables.verdicts.join(tables.cases, clauses.reviewed_as())
    settled = sa.and_(verdict.decided_by == "precedent", verdict.action != "review", clauses.as_of(None))
    upholds = sa.and_(_review.case_id == case.id, _review.label == case.label, is_last_word())
    query = sa.select(verdict.id, sa.func.max(_review.reviewed_at), sa.func.max(_review.authority))
    query = query.where(verdict.id.in_(verdict_ids)).group_by(verdict.id)
    # A post that is blocked may be so for another edit, or as a whole. Then every review of it counts.
    removal = sa.and_(case.post_id == verdict.post_id, (case.policy == verdict.policy) | (case.policy == WHOLE_POST))
    removed = tables.verdicts.join(tables.cases, sa.and_(removal, clauses.as_of(None), case.review_id.is_not(None)))
    kept_blocked = (verdict.decided_by == "moderator", verdict.action == "block")

    def decided(rows: sa.FromClause, *which: Condition) -> dict[str, Decided]:
        found = connection.execute(query.select_from(rows.join(tables.reviews, upholds)).where(*which))
        return {verdict_id: Decided(at, authority) for verdict_id, at, authority in found}

    return decided(through_copy, settled) | decided(own) | decided(removed, *kept_blocked)


def on_whole_post(connection: sa.Connection, post_id: str) -> datetime | None:
    """When a person last decided the post under no policy."""
    whole = (_review.post_id == post_id, _review.policy == WHOLE_POST, is_last_word())
    last: datetime | None = connection.scalar(sa.select(sa.func.max(_review.reviewed_at)).where(*whole))
    return last


def behind(connection: sa.Connection, case_id: str | None, revision: int | None = None) -> StoredReview | None:
    """The review that stood on the case at that revision, or stands now."""
    query = sa.select(tables.reviews).join(tables.cases, case.review_id == _review.id)
    row = connection.execute(query.where(case.id == case_id, clauses.as_of(revision))).mappings().first()
    return StoredReview(**row) if row else None


def resting_on(connection: sa.Connection, case_id: str) -> int:
    """How many posts have their present verdict from that case, as its copies."""
    query = sa.select(sa.func.count(verdict.post_id.distinct())).join_from(tables.citations, tables.verdicts)
    chosen = (_citation.case_id == case_id, verdict.decided_by == "precedent", ~clauses.is_deleted())
    return connection.scalar(query.where(*chosen, clauses.is_latest(), clauses.is_unreviewed())) or 0
