"""The review queue's cards: kept in step with verdicts, reviews and reports, so that reading them sorts nothing.

`waiting` has a row for each verdict that needs a person. `cards` has one for each post, or for each set of flagged
copies that one decision settles. In both, the column `lane` holds the `CardKind`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import sqlalchemy as sa

from detector import waiting
from detector.holds import EDITED_AFTER_REMOVAL
from detector.policies import NAME
from detector.store import clauses, reviews, tables
from detector.store.clauses import Condition, case, content, post, verdict
from detector.store.database import chunks, insert_or_update, upsert
from detector.waiting import CardKind, LatestVerdict, Requests

MOST_REPORTS = 1000
"""Of one post, that its card counts. So a further report costs no more than the last."""

_waiting, _card, _skip = tables.waiting.c, tables.cards.c, tables.skips.c
_report, _task = tables.reports.c, tables.tasks.c
_KEY = ["key", "ledger"]
_FIGURES = ["lane", "policies", "rank", "since", "copies", "reports"]

# Built once, as every batch of verdicts runs them.
_LATEST_VERDICTS = (
    sa.select(
        *verdict["id", "post_id", "policy", "action", "judged_at", "audit", "severity", "score", "holds"],
        content.fingerprint,
        *(sa.type_coerce(content[name], sa.Text).label(name) for name in ("unseen", "sources")),
        sa.func.substr(content.text, 1, 200).label("opening"),
        sa.exists().where(clauses.reviewed_as()).label("is_reviewed"),
        sa.exists().where(_report.post_id == verdict.post_id, _report.ledger == verdict.ledger).label("is_reported"),
    )
    .join_from(tables.verdicts, tables.contents, content.hash == verdict.content_hash)
    .where(verdict.post_id.in_(sa.bindparam("post_ids")), verdict.ledger == sa.bindparam("ledger"), clauses.is_latest())
)
_DROP_EMPTY = sa.delete(tables.cards).where(
    _card.key.in_(sa.bindparam("keys")),
    _card.ledger == sa.bindparam("book"),
    ~sa.exists().where(_waiting.card == _card.key, _waiting.ledger == _card.ledger),
)


@dataclass(frozen=True)
class Card:
    key: str
    kind: CardKind
    policies: list[str]
    """Those under which it can be decided now."""
    since: datetime
    copies: int
    reports: int
    holder: str | None
    held_until: datetime | None

    @property
    def is_held(self) -> bool:
        return self.held_until is not None and self.held_until > datetime.now(UTC)


class Queue:
    """Reads one ledger's cards, for the length of a transaction."""

    def __init__(self, connection: sa.Connection, ledger: str, known: Collection[str], policy: str | None = None):
        """Only the `known` policies can be reviewed. With `policy`, only the cards that have it count."""
        self.connection, self.ledger, self._known, self._policy = connection, ledger, set(known), policy
        self._ours = _card.ledger == ledger
        # For a moment after a review, its copies are still in the queue.
        decided = sa.exists().where(
            case.fingerprint == _task.key, case.policy == _task.scope, clauses.as_of(None), case.precedent
        )
        own = (_card.key == _task.key, self._ours)
        kind, policies = (sa.select(_card[name]).where(*own).scalar_subquery() for name in ("lane", "policies"))
        query = sa.select(_task.key, _task.scope, kind, policies).where(_task.kind == "copies", decided)
        rows = connection.execute(query.where(kind.is_not(None))).all()
        self._settling = {(row.key, row.scope) for row in rows}
        self._hidden = {
            key: CardKind(kind) for key, _, kind, names in rows if self._open(names) and not self._open(names, key)
        }

    def first(self, kind: CardKind, limit: int, free_for: str | None = None) -> list[Card]:
        """The most urgent cards of that kind. With `free_for`, those that no other holds and they haven't skipped."""
        query = sa.select(tables.cards).where(self._ours, _card.lane == int(kind))
        if free_for is not None:
            skipped = sa.select(_skip.card).where(_skipped_by(self.ledger, free_for))
            query = query.where(_is_free_for(free_for), _card.key.not_in(skipped))
        query = query.order_by(_card.rank, _card.since).limit(limit + len(self._hidden))
        rows: list[Any] = []
        for policies in self._policy_sets(kind):
            rows += self.connection.execute(query.where(_card.policies == policies))
        ranked = sorted(rows, key=lambda row: (row.rank, row.since))
        return [self._card(row) for row in ranked if row.key not in self._hidden][:limit]

    def held_by(self, holder: str) -> list[Card]:
        """Also once the lease has lapsed, until another takes the card, and also if it has no policy left."""
        return self._find(_card.holder == holder)

    def of_post(self, post_id: str) -> Card | None:
        """Its card, if it can be decided under one of the policies that the post waits under."""
        rows = self._waiting(post_id)
        cards = self._find(_card.key == rows[0].card) if rows else []
        return next((card for card in cards if any(row.policy in card.policies for row in rows)), None)

    def oldest_post(self, card: Card) -> str | None:
        query = sa.select(_waiting.post_id).where(_waiting.card == card.key, _waiting.ledger == self.ledger)
        query = query.where(_waiting.policy == (self._policy or card.policies[0]))
        return self.connection.scalars(query.order_by(_waiting.since).limit(1)).first()

    def verdict_ids(self, card: Card, post_id: str | None) -> list[str]:
        """Those of that post's verdicts that can be decided on the card, the most urgent first."""
        return [
            row.verdict_id for row in self._waiting(post_id) if row.card == card.key and row.policy in card.policies
        ]

    def totals(self) -> Counter[CardKind]:
        """The one step that reads every card, though only its entry in the index."""
        query = sa.select(_card.lane, _card.policies, sa.func.count()).where(self._ours)
        counts = Counter[CardKind]()
        for kind, policies, count in self.connection.execute(query.group_by(_card.lane, _card.policies)):
            counts[CardKind(kind)] += count if self._open(policies) else 0
        return counts - Counter(self._hidden.values())

    def oldest(self) -> datetime | None:
        """Since when the oldest card that isn't an audit has waited."""
        query = sa.select(_card.policies, sa.func.min(_card.since)).where(self._ours, _card.lane != int(CardKind.AUDIT))
        rows = self.connection.execute(query.where(_card.key.not_in(self._hidden)).group_by(_card.policies))
        return min((since for policies, since in rows if self._open(policies)), default=None)

    # These two leave the ledger out of the query, or SQLite might walk all of its cards by that index.

    def _find(self, which: Condition) -> list[Card]:
        rows = self.connection.execute(sa.select(tables.cards).where(which))
        return [self._card(row) for row in rows if row.ledger == self.ledger]

    def _waiting(self, post_id: str | None) -> list[Any]:
        query = sa.select(tables.waiting).where(_waiting.post_id == post_id)
        rows = self.connection.execute(query.order_by(_waiting.severity.desc(), _waiting.score.desc(), _waiting.policy))
        return [row for row in rows if row.ledger == self.ledger]

    def _policy_sets(self, kind: CardKind) -> list[str]:
        """The distinct values of `policies`, by one seek in the index for each."""
        query = sa.select(sa.func.min(_card.policies)).where(self._ours, _card.lane == int(kind))
        found = [""]
        while following := self.connection.scalar(query.where(_card.policies > found[-1])):
            found.append(following)
        return [policies for policies in found if self._open(policies)]

    def _open(self, policies: str, key: str = "") -> list[str]:
        names = [name for name in policies.split() if name in self._known and (key, name) not in self._settling]
        return names if self._policy in (None, *names) else []

    def _card(self, row: Any) -> Card:
        kind, policies = CardKind(row.lane), self._open(row.policies, row.key)
        return Card(row.key, kind, policies, row.since, row.copies, row.reports, row.holder, row.held_until)


def copies_wait_for_a_lead(connection: sa.Connection, ledger: str, fingerprint: str) -> bool:
    own = sa.select(_card.lane).where(_is_card(ledger, fingerprint))
    return bool(connection.scalar(own) == CardKind.ESCALATED)


def place(connection: sa.Connection, verdict_id: str) -> CardKind | None:
    """The kind of the card that the verdict waits on, if it does."""
    on_card = sa.and_(_card.key == _waiting.card, _card.ledger == _waiting.ledger)
    query = sa.select(_card.lane).join_from(tables.waiting, tables.cards, on_card)
    kind = connection.scalar(query.where(_waiting.verdict_id == verdict_id))
    return None if kind is None else CardKind(kind)


def take(connection: sa.Connection, ledger: str, key: str, post_id: str | None, holder: str, lease: timedelta) -> bool:
    """False if another was quicker, or the card turns out to need no one any more."""
    if post_id is None:
        recount(connection, [(key, ledger)])
    else:
        refresh(connection, ledger, [post_id])
    step = sa.update(tables.cards).where(_is_card(ledger, key), _is_free_for(holder))
    taken = connection.execute(step.values(holder=holder, held_until=datetime.now(UTC) + lease)).rowcount
    if taken:
        connection.execute(sa.delete(tables.skips).where(_skip.card == key, _skip.holder == holder))
    return bool(taken)


def release(connection: sa.Connection, ledger: str, key: str, holder: str) -> None:
    step = sa.update(tables.cards).where(_is_card(ledger, key), _card.holder == holder)
    connection.execute(step.values(holder=None, held_until=None))


def skip(connection: sa.Connection, ledger: str, key: str, holder: str, lasts: timedelta) -> None:
    """Others get the card, and this holder doesn't for that long."""
    if connection.scalar(sa.select(_card.key).where(_is_card(ledger, key)).with_for_update()):
        release(connection, ledger, key, holder)
        until = {"until": datetime.now(UTC) + lasts}
        row = {"card": key, "ledger": ledger, "holder": holder, **until}
        connection.execute(insert_or_update(connection, tables.skips, until), row)


def count_skipped(connection: sa.Connection, ledger: str, holder: str) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(_skipped_by(ledger, holder))) or 0


def forget_skips(connection: sa.Connection, ledger: str, holder: str) -> None:
    connection.execute(sa.delete(tables.skips).where(_skip.holder == holder, _skip.ledger == ledger))


def refresh(connection: sa.Connection, ledger: str, post_ids: Iterable[str]) -> None:
    """Derives those posts' places in the queue anew. Safe to repeat.

    Call it last in a transaction that changes their verdicts, reviews or reports: it locks the posts, then the cards.
    """
    touched = set()
    for chunk in chunks(sorted(set(post_ids))):
        rows = list(_waiting_rows(connection, ledger, chunk))
        touched |= _take_out(connection, sa.and_(_waiting.post_id.in_(chunk), _waiting.ledger == ledger))
        touched |= {(row["card"], ledger) for row in rows}
        if rows:
            connection.execute(sa.insert(tables.waiting), rows)
    recount(connection, touched)


def refresh_all(connection: sa.Connection) -> None:
    """For rows that came by a migration or a restore."""
    may_wait = (verdict.action == "review") | clauses.has_hold(EDITED_AFTER_REMOVAL) | verdict.audit
    latest = sa.select(verdict.ledger, verdict.post_id).where(may_wait, clauses.is_latest())
    others = (sa.select(table.ledger, table.post_id) for table in (_report, _waiting))
    by_ledger = defaultdict(list)
    for ledger, post_id in connection.execute(latest.union(*others)):
        by_ledger[ledger].append(post_id)
    for ledger in sorted(by_ledger):
        refresh(connection, ledger, by_ledger[ledger])


def take_off(
    connection: sa.Connection, *, post_ids: Iterable[str] = (), verdict_ids: Iterable[str] = ()
) -> set[tuple[str, str]]:
    """Call it before their verdicts are deleted, and last of all `recount` the cards that it returns."""
    named = ((_waiting.post_id, post_ids), (_waiting.verdict_id, verdict_ids))
    conditions = [column.in_(chunk) for column, ids in named for chunk in chunks(ids)]
    return {card for condition in conditions for card in _take_out(connection, condition)}


def recount(connection: sa.Connection, touched: Collection[tuple[str, str]]) -> None:
    """Brings the cards with those keys and ledgers up to date, and drops the ones on which nothing waits."""
    if not touched:  # As for most batches of verdicts, which then needn't build the statement.
        return
    insert = upsert(connection, tables.cards).from_select([*_KEY, *_FIGURES], _sums())
    sum_up = insert.on_conflict_do_update(index_elements=_KEY, set_={name: insert.excluded[name] for name in _FIGURES})
    for chunk in chunks(sorted(touched)):  # In one order, against deadlocks.
        _lock(connection, chunk)
        for ledger in {ledger for _, ledger in chunk}:
            which = {"keys": [key for key, own in chunk if own == ledger], "book": ledger}
            connection.execute(sum_up, which)
            connection.execute(_DROP_EMPTY, which)


def _is_card(ledger: str, key: str) -> Condition:
    return sa.and_(_card.key == key, _card.ledger == ledger)


def _skipped_by(ledger: str, holder: str) -> Condition:
    return sa.and_(_skip.holder == holder, _skip.ledger == ledger, _skip.until > datetime.now(UTC))


def _is_free_for(holder: str) -> Condition:
    return sa.or_(_card.held_until.is_(None), _card.held_until <= datetime.now(UTC), _card.holder == holder)


def _waiting_rows(connection: sa.Connection, ledger: str, post_ids: list[str]) -> Iterator[dict[str, Any]]:
    posts = _live_posts(connection, ledger, post_ids)
    asked = [each.id for own in posts.values() for each in own if each.may_be_back]
    decided = reviews.on_verdicts(connection, asked) if asked else {}
    for post_id, verdicts in posts.items():
        common = {"post_id": post_id, "ledger": ledger, "card": waiting.card_key(verdicts)}
        as_a_whole = reviews.on_whole_post(connection, post_id) if verdicts[0].is_reported else None
        for each in verdicts:
            requests = Requests()
            if each.is_reported:
                answered = waiting.answered_at(each.policy, verdicts, decided, as_a_whole)
                requests = _unanswered(connection, ledger, post_id, answered)
            if found := waiting.place(each, decided.get(each.id), requests):
                figures = {name: getattr(found, name) for name in ("severity", "score", "reports", "since")}
                yield {"verdict_id": each.id, "policy": each.policy, "lane": int(found.kind), **common, **figures}


def _live_posts(connection: sa.Connection, ledger: str, post_ids: list[str]) -> dict[str, list[LatestVerdict]]:
    """Locks the posts. For each that isn't deleted: its latest verdict under each policy."""
    known = sa.select(post.post_id, post.deleted).where(post.post_id.in_(post_ids), post.ledger == ledger)
    locked = connection.execute(known.order_by(post.post_id).with_for_update(key_share=True))
    deleted = {row.post_id for row in locked if row.deleted}
    verdicts = defaultdict(list)
    for row in connection.execute(_LATEST_VERDICTS, {"post_ids": post_ids, "ledger": ledger}):
        # A post can ask for any string, and gets an error under it.
        if re.fullmatch(NAME, row.policy) and row.post_id not in deleted:
            fields = row._asdict() | {"holds": row.holds.split()}
            unseen, sources, opening = map(fields.pop, ("unseen", "sources", "opening"))
            is_whole = unseen == "[]" and (sources != "[]" or bool(opening.strip()))
            verdicts[row.post_id].append(LatestVerdict(**fields, is_whole=is_whole))
    return verdicts


def _unanswered(connection: sa.Connection, ledger: str, post_id: str, answered: datetime | None) -> Requests:
    counts, times = [], []
    for kind in ("report", "escalation"):
        own = (_report.post_id == post_id, _report.ledger == ledger, _report.kind == kind)
        query = sa.select(_report.reported_at).where(*own).order_by(_report.reported_at).limit(MOST_REPORTS)
        oldest = (query.where(_report.reported_at > answered) if answered else query).subquery().c
        count, first = connection.execute(sa.select(sa.func.count(), sa.func.min(oldest.reported_at))).one()
        counts.append(count)
        times += [first] if count else []
    return Requests(counts[0], counts[1], min(times, default=None))


def _lock(connection: sa.Connection, cards: list[tuple[str, str]]) -> None:
    """Once the locks are ours, the sums include whatever another worker added. SQLite has one writer at a time."""
    if connection.dialect.name == "postgresql":
        blank = dict.fromkeys(_FIGURES, 0) | {"policies": "", "since": datetime.now(UTC)}
        lock = insert_or_update(connection, tables.cards, {"rank": 0})
        connection.execute(lock, [{"key": key, "ledger": ledger, **blank} for key, ledger in cards])


def _take_out(connection: sa.Connection, which: Condition) -> set[tuple[str, str]]:
    gone = sa.delete(tables.waiting).where(which).returning(_waiting.card, _waiting.ledger)
    return {(row.card, row.ledger) for row in connection.execute(gone)}


@cache
def _sums() -> sa.Select[*tuple[Any, ...]]:
    """Copies and reports are counted under each policy, and the card takes the highest count."""
    by_policy = (
        sa.select(
            *_waiting["card", "ledger", "policy"],
            *(sa.func.min(_waiting[name]).label(name) for name in ("lane", "since")),
            *(sa.func.max(_waiting[name]).label(name) for name in ("severity", "score")),
            sa.func.sum(_waiting.reports).label("reports"),
            sa.func.count().label("copies"),
        )
        .where(_waiting.card.in_(sa.bindparam("keys")), _waiting.ledger == sa.bindparam("book"))
        .group_by(*_waiting["card", "ledger", "policy"])
        .order_by(*_waiting["card", "ledger", "policy"])
        .subquery()
        .c
    )
    severity, reports, score, copies = map(sa.func.max, by_policy["severity", "reports", "score", "copies"])
    millionths = sa.func.round(score * 10**6)
    keys = {"severity": severity, "reports": reports, "millionths_of_score": millionths, "copies": copies}
    # The sort keys as the digits of one number, which is highest for the most urgent.
    urgency: sa.ColumnElement[int] = sa.literal(0, sa.BigInteger)
    for name, digits in waiting.URGENCY.items():
        capped = sa.case((keys[name] < 10**digits, keys[name]), else_=10**digits - 1)
        urgency = urgency * 10**digits + sa.cast(capped, sa.BigInteger)
    policies = sa.func.aggregate_strings(by_policy.policy, " ")
    figures = (sa.func.min(by_policy.lane), policies, -urgency, sa.func.min(by_policy.since), copies, reports)
    return sa.select(by_policy.card, by_policy.ledger, *figures).group_by(by_policy.card, by_policy.ledger)
