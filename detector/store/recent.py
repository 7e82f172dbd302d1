"""The contents that were posted lately, a row for each day on which one was, for the index of recent posts.

A row gets its `number` once the content has vectors, so the index catches up by number. When the content is erased or
expires, the row stays without its hash, which tells each index what to drop.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from detector.messages import Action
from detector.store import clauses, revisions, tables
from detector.store.clauses import Condition, post, verdict
from detector.store.database import chunks, rows_among, upsert

_row = tables.recent.c
_FILLED_IN = timedelta(days=7)


class DayCounts(NamedTuple):
    last_number: int
    gone: int


@dataclass(frozen=True)
class Filters:
    """On a post's latest verdicts."""

    ledger: str
    since: datetime
    until: datetime | None = None
    author: str | None = None
    policy: str | None = None
    action: Action | None = None
    unreviewed: bool = False

    def condition(self) -> Condition:
        """A post's time is that of its own verdict on that content, not of a moderator's later one."""
        own = tables.verdicts.alias().c
        same = (own.post_id == verdict.post_id, own.ledger == verdict.ledger, own.content_hash == verdict.content_hash)
        posted = sa.and_(own.record_id.is_not(None), own.judged_at >= self.since)
        posted = sa.and_(posted, own.judged_at <= self.until) if self.until else posted
        by_author = sa.select(post.post_id).where(post.author == self.author, post.ledger == self.ledger)
        chosen: list[Condition] = [verdict.post_id.in_(by_author)] if self.author else []
        chosen += [verdict[name] == getattr(self, name) for name in ("policy", "action") if getattr(self, name)]
        chosen += [clauses.is_unreviewed()] if self.unreviewed else []
        return sa.and_(*chosen, clauses.live(self.ledger), clauses.is_latest(), sa.exists().where(*same, posted))


class Found(NamedTuple):
    verdict_id: str
    post_id: str
    content_hash: str


def add(connection: sa.Connection, hashes: Collection[str]) -> None:
    """Save the contents first."""
    today = datetime.now(UTC).date()
    if rows := [{"content_hash": each, "day": today} for each in sorted(hashes)]:
        connection.execute(upsert(connection, tables.recent).on_conflict_do_nothing(), rows)


def add_from_ledger(connection: sa.Connection) -> None:
    """For verdicts that came by a migration or a restore."""
    lately = sa.select(verdict.content_hash, sa.func.date(verdict.judged_at)).distinct()
    is_stored = sa.exists().where(tables.contents.c.hash == verdict.content_hash)
    lately = lately.where(verdict.judged_at > datetime.now(UTC) - _FILLED_IN, verdict.record_id.is_not(None), is_stored)
    insert = upsert(connection, tables.recent).from_select(["content_hash", "day"], lately)
    connection.execute(insert.on_conflict_do_nothing())


def start_anew(connection: sa.Connection) -> None:
    """For other encoders. The old rows stay as gone, so that no number is given twice."""
    connection.execute(sa.update(tables.recent).values(content_hash=None))
    add_from_ledger(connection)


def unnumbered(connection: sa.Connection, limit: int) -> dict[int, str]:
    """By the id of its row, the hash of each content that waits for its vectors. The newest come first."""
    query = sa.select(_row.id, _row.content_hash).where(_row.number.is_(None), _row.content_hash.is_not(None))
    return {row.id: row.content_hash for row in connection.execute(query.order_by(_row.id.desc()).limit(limit))}


def give_numbers(connection: sa.Connection, row_ids: Sequence[int]) -> None:
    """Under the lock of the revisions, so that numbers commit in order."""
    revisions.lock(connection)
    last = connection.scalar(sa.select(sa.func.max(_row.number))) or 0
    step = sa.update(tables.recent).where(_row.id == sa.bindparam("row"), _row.number.is_(None))
    if row_ids:
        connection.execute(step, [{"row": each, "number": last + 1 + place} for place, each in enumerate(row_ids)])


def days(connection: sa.Connection) -> dict[date, DayCounts]:
    """Each figure is one seek in an index."""
    found: dict[date, DayCounts] = {}
    day: date | None = date.min
    while day := connection.scalar(sa.select(sa.func.min(_row.day)).where(_row.day > day)):
        last = connection.scalar(sa.select(sa.func.max(_row.number)).where(_row.day == day))
        if last:
            found[day] = DayCounts(last, connection.scalar(sa.select(sa.func.count()).where(_is_gone(day))) or 0)
    return found


def after(connection: sa.Connection, day: date, number: int, limit: int) -> dict[int, str | None]:
    """By number, that day's next hashes."""
    query = sa.select(_row.number, _row.content_hash).where(_row.day == day, _row.number > number)
    return {row.number: row.content_hash for row in connection.execute(query.order_by(_row.number).limit(limit))}


def gone(connection: sa.Connection, day: date) -> list[int]:
    return list(connection.scalars(sa.select(_row.number).where(_is_gone(day), _row.number.is_not(None))))


def nth_number(connection: sa.Connection, day: date, count: int) -> int | None:
    """That of the last row, in an index that has so many of the day's."""
    query = sa.select(_row.number).where(_row.day == day, _row.number.is_not(None), _row.content_hash.is_not(None))
    return connection.scalar(query.order_by(_row.number).offset(count - 1).limit(1)) if count else 0


def hashes(connection: sa.Connection, numbers: Collection[int]) -> dict[int, str]:
    rows = rows_among(connection, sa.select(_row.number, _row.content_hash), _row.number, numbers)
    return {row.number: row.content_hash for row in rows if row.content_hash}


def numbers_if_few(connection: sa.Connection, filters: Filters, most: int) -> list[int] | None:
    """Those of all the posts that pass the filters. None if there are more than `most`."""
    passing = sa.select(verdict.content_hash).where(filters.condition(), verdict.judged_at >= filters.since)
    found = connection.scalars(passing.limit(most + 1)).all()
    if len(found) > most:
        return None
    numbered = sa.select(_row.number).where(_row.number.is_not(None))
    return [row.number for row in rows_among(connection, numbered, _row.content_hash, set(found))]


def verdicts_on(connection: sa.Connection, content_hashes: Collection[str], filters: Filters) -> list[Found]:
    """The latest verdicts on posts with those contents that pass the filters, the newest first for each content."""
    query: sa.Select[*tuple[Any, ...]] = sa.select(verdict.id, verdict.post_id, verdict.content_hash)
    query = query.where(filters.condition()).order_by(verdict.judged_at.desc())
    return [Found(*row) for row in rows_among(connection, query, verdict.content_hash, content_hashes)]


def newest_hashes(connection: sa.Connection, ledger: str, policy: str, since: datetime, limit: int) -> list[str]:
    """One for each post that was judged under the policy."""
    own = (verdict.ledger == ledger, verdict.policy == policy, verdict.record_id.is_not(None))
    query = sa.select(verdict.content_hash).where(*own, verdict.judged_at >= since)
    return list(connection.scalars(query.order_by(verdict.judged_at.desc()).limit(limit)))


def expire(connection: sa.Connection, first_kept: date) -> bool:
    """Some of the rows from before that day. False if there were none."""
    old = connection.scalars(sa.select(_row.id).where(_row.day < first_kept).limit(5000)).all()
    for chunk in chunks(old):
        connection.execute(sa.delete(tables.recent).where(_row.id.in_(chunk)))
    return bool(old)


def any_before(connection: sa.Connection, day: date) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(_row.day < day))))


def _is_gone(day: date) -> Condition:
    return sa.and_(_row.content_hash.is_(None), _row.day == day)
