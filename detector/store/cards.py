"""The review queue's cards: kept in step with verdicts, reviews and reports, so that reading them sorts nothing.

`waiting` has a row for each verdict that needs a person. `cards` has one for each post, or for each set of flagged
copies that one decision settles, or of near copies that `bundles.py` has joined.
In both, the column `lane` holds the `CardKind`.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from typing import Any

import sqlalchemy as sa

from detector import waiting
from detector.holds import EDITED_AFTER_REMOVAL
from detector.policies import NAME
from detector.store import clauses, reviews, tables
from detector.store.clauses import Condition, content, post, verdict
from detector.store.database import chunks, insert_or_update, upsert
from detector.waiting import CardKind, LatestVerdict, Requests

MOST_REPORTS = 1000
"""Of one post, that its card counts. So a further report costs no more than the last."""

_waiting, _card, _report = tables.waiting.c, tables.cards.c, tables.reports.c
_KEY = ["key", "ledger"]
_FIGURES = ["lane", "policies", "rank", "since", "copies", "reports"]

# Built once, as every batch of verdicts runs them.
_LATEST_VERDICTS = (
    sa.select(
        *verdict["id", "post_id", "policy", "action", "judged_at", "audit", "severity", "score", "holds", "shadow"],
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


def copies_wait_for_a_lead(connection: sa.Connection, ledger: str, fingerprint: str) -> bool:
    own = sa.select(_card.lane).where(
        is_card(ledger, _shared(connection, ledger, [fingerprint]).get(fingerprint, fingerprint))
    )
    return bool(connection.scalar(own) == CardKind.ESCALATED)


def place(connection: sa.Connection, verdict_id: str) -> CardKind | None:
    """The kind of the card that the verdict waits on, if it does."""
    on_card = sa.and_(_card.key == _waiting.card, _card.ledger == _waiting.ledger)
    query = sa.select(_card.lane).join_from(tables.waiting, tables.cards, on_card)
    kind = connection.scalar(query.where(_waiting.verdict_id == verdict_id))
    return None if kind is None else CardKind(kind)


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


def is_card(ledger: str, key: str) -> Condition:
    return sa.and_(_card.key == key, _card.ledger == ledger)


def own_keys(connection: sa.Connection, ledger: str, post_ids: list[str]) -> set[str]:
    """Those of the cards that the posts have when they share none with a near copy."""
    return set(map(waiting.card_key, _live_posts(connection, ledger, post_ids).values()))


def _shared(connection: sa.Connection, ledger: str, keys: Collection[str]) -> dict[str, str]:
    bundle = tables.bundles.c
    query = sa.select(bundle.key, bundle.card).where(bundle.key.in_(list(keys)), bundle.ledger == ledger)
    return {row.key: row.card for row in connection.execute(query)} if keys else {}


def _waiting_rows(connection: sa.Connection, ledger: str, post_ids: list[str]) -> Iterator[dict[str, Any]]:
    posts = _live_posts(connection, ledger, post_ids)
    asked = [each.id for own in posts.values() for each in own if each.may_be_back]
    decided = reviews.on_verdicts(connection, asked) if asked else {}
    keys = {post_id: waiting.card_key(verdicts) for post_id, verdicts in posts.items()}
    shared = _shared(connection, ledger, keys.values())
    for post_id, verdicts in posts.items():
        common = {"post_id": post_id, "ledger": ledger, "card": shared.get(keys[post_id], keys[post_id])}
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
