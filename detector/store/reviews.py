"""Every review that was taken in, the overruled and the retractions too."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from detector.messages import Label
from detector.store import cases, tables
from detector.store.cases import Case
from detector.store.database import upsert

_review = tables.reviews.c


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
