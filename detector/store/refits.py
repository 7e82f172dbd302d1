"""Each try at a better calibration, whether or not it went live."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from detector.store import tables

_row = tables.refits.c


@dataclass(frozen=True)
class Refit:
    policy: str
    setup: str
    """That of the judge which it was for."""
    by_worker: bool
    reviews: int
    """How many the policy had when it began."""
    reason: str
    """Why its calibration went live, or didn't."""
    trial: dict[str, Any] | None = None
    calibration_id: str | None = None
    """Set if it did."""
    up_to: int = 0
    """The knowledge base's revision once it had ended."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    made_at: datetime = field(default_factory=lambda: datetime.now(UTC))


def add(connection: sa.Connection, refit: Refit) -> None:
    connection.execute(sa.insert(tables.refits), vars(refit))


def last(connection: sa.Connection, policy: str, setup: str | None = None, by_person: bool = False) -> Refit | None:
    query = sa.select(tables.refits).where(_row.policy == policy).order_by(_row.made_at.desc()).limit(1)
    query = query.where(_row.setup == setup) if setup else query
    row = connection.execute(query.where(~_row.by_worker) if by_person else query).mappings().first()
    return Refit(**row) if row else None


def count_reviews(connection: sa.Connection, policy: str) -> int:
    """Retractions too, as they change the sample."""
    return (
        connection.scalar(
            sa.select(sa.func.count()).where(tables.reviews.c.policy == policy, ~tables.reviews.c.follows)
        )
        or 0
    )
