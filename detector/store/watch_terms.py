"""The terms that hold posts for review, and which verdicts each has held."""

from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from detector.content import digest
from detector.messages import Message
from detector.store import clauses, revisions, tables
from detector.store.clauses import case
from detector.store.database import insert_or_update

_term, _hit = tables.watch_terms.c, tables.watch_hits.c


@dataclass(frozen=True)
class Term:
    policy: str
    term: str
    added_at: datetime
    added_by: str | None = None
    expires_at: datetime | None = None

    @property
    def message(self) -> str:
        """Of its hold."""
        return f"it has the watched term “{self.term}”"

    @property
    def id(self) -> str:
        return id_of(self.policy, self.message)

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)


class ListedTerm(Message):
    id: str
    policy: str
    term: str
    added_at: datetime
    added_by: str | None
    expires_at: datetime | None
    expired: bool
    hits: int
    """The posts in the ledger that it has held."""
    reviewed: int
    upheld: int
    """Those that a moderator found harmful."""


def id_of(policy: str, message: str) -> str:
    """A hold's message tells its term, so the ledger can count hits."""
    return digest(policy, message)[:12]


def put(connection: sa.Connection, term: Term) -> None:
    """The new revision tells each worker."""
    revisions.take_next(connection)
    connection.execute(insert_or_update(connection, tables.watch_terms, vars(term)), {"id": term.id, **vars(term)})


def remove(connection: sa.Connection, term_id: str) -> bool:
    revisions.take_next(connection)
    return bool(connection.execute(sa.delete(tables.watch_terms).where(_term.id == term_id)).rowcount)


def state(connection: sa.Connection) -> tuple[int, datetime | None]:
    """It differs after any change."""
    count, last = connection.execute(sa.select(sa.func.count(), sa.func.max(_term.added_at))).one()
    return count, last


def every(connection: sa.Connection) -> list[Term]:
    query = sa.select(*_term["policy", "term", "added_at", "added_by", "expires_at"]).order_by(_term.added_at)
    return [Term(*row) for row in connection.execute(query)]


def listed(connection: sa.Connection, ledger: str, policy: str | None = None) -> list[ListedTerm]:
    posts = sa.func.count(clauses.verdict.post_id.distinct())
    joined = tables.watch_hits.join(tables.verdicts).outerjoin(tables.cases, clauses.reviewed_as())
    query = sa.select(_hit.term_id, posts, posts.filter(case.label.is_not(None)), posts.filter(case.label == "harmful"))
    rows = connection.execute(query.select_from(joined).where(clauses.verdict.ledger == ledger).group_by(_hit.term_id))
    counts = {term_id: figures for term_id, *figures in rows}
    found = []
    for term in every(connection):
        hits, reviewed, upheld = counts.get(term.id, (0, 0, 0))
        if policy in (None, term.policy):
            figures = {"hits": hits, "reviewed": reviewed, "upheld": upheld}
            found.append(ListedTerm(**vars(term), id=term.id, expired=term.has_expired, **figures))
    return found
