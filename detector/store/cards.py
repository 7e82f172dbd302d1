"""Keeps the review queue's two tables in step with verdicts, reviews and reports, so that reading it sorts nothing.

`waiting` has a row for each verdict that needs a person. `cards` has one for each post, or for each set of flagged
copies that one decision settles.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any

import sqlalchemy as sa

from detector.content import digest
from detector.holds import DISPUTED, EDITED_AFTER_REMOVAL
from detector.policies import NAME, USUAL_SEVERITY
from detector.store import clauses, reviews, tables
from detector.store.clauses import content, post, verdict
from detector.store.database import chunks, upsert
from detector.store.reviews import Decided

_waiting, _card, _report = tables.waiting.c, tables.cards.c, tables.reports.c
_UNKNOWN_RISK = 0.5
MOST_REPORTS = 1000
"""Of one post, that its card counts. So a further report costs no more than the last."""


class Lane(IntEnum):
    """A card is in the first lane that any of its verdicts is in."""

    ESCALATED = 0
    """For a lead: passed on, disputed, reported after a removal, or reported or edited after a lead decided it."""
    FLAGGED = 1
    AUDIT = 2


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
    queued = sa.select(verdict.ledger, verdict.post_id).where(verdict.queued)
    others = (sa.select(table.ledger, table.post_id) for table in (_report, _waiting))
    by_ledger = defaultdict(list)
    for ledger, post_id in connection.execute(queued.union(*others)):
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


def copies_wait_for_a_lead(connection: sa.Connection, ledger: str, fingerprint: str) -> bool:
    own = sa.select(_card.lane).where(_card.key == fingerprint, _card.ledger == ledger)
    return bool(connection.scalar(own) == Lane.ESCALATED)


def place(connection: sa.Connection, verdict_id: str) -> Lane | None:
    """The lane of the card that the verdict waits on, if it does."""
    on_card = sa.and_(_card.key == _waiting.card, _card.ledger == _waiting.ledger)
    query = sa.select(_card.lane).join_from(tables.waiting, tables.cards, on_card)
    lane = connection.scalar(query.where(_waiting.verdict_id == verdict_id))
    return None if lane is None else Lane(lane)


def _take_out(connection: sa.Connection, which: clauses.Condition) -> set[tuple[str, str]]:
    gone = sa.delete(tables.waiting).where(which).returning(_waiting.card, _waiting.ledger)
    return {(row.card, row.ledger) for row in connection.execute(gone)}


def _live_posts(connection: sa.Connection, ledger: str, post_ids: list[str]) -> list[list[Any]]:
    """Locks the posts. For each that isn't deleted: its latest verdict under each policy."""
    known = sa.select(post.post_id, post.deleted).where(post.post_id.in_(post_ids), post.ledger == ledger)
    locked = connection.execute(known.order_by(post.post_id).with_for_update(key_share=True))
    deleted = {row.post_id for row in locked if row.deleted}
    verdicts = defaultdict(list)
    for row in connection.execute(_VERDICTS, {"post_ids": post_ids, "ledger": ledger}):
        # A post can ask for any string, and gets an error under it.
        if re.fullmatch(NAME, row.policy) and row.post_id not in deleted:
            verdicts[row.post_id].append(row)
    return list(verdicts.values())


def _waiting_rows(connection: sa.Connection, ledger: str, post_ids: list[str]) -> Iterator[dict[str, Any]]:
    posts = _live_posts(connection, ledger, post_ids)
    asked = [each for own in posts for each in own if each.reported or EDITED_AFTER_REMOVAL in each.holds]
    decided = reviews.on_verdicts(connection, [each.id for each in asked]) if asked else {}
    for verdicts in posts:
        card = _card_key(verdicts)
        # A report is answered by a later decision under this policy or under none, or by a later removal under any.
        answers = [decided[each.id].at for each in verdicts if each.action == "block" and each.id in decided]
        if verdicts[0].reported and (on_whole := reviews.on_whole_post(connection, verdicts[0].post_id)):
            answers.append(on_whole)
        for each in verdicts:
            decision = decided.get(each.id)
            answered = max([decision.at, *answers] if decision else answers, default=None)
            requests = _unanswered(connection, each, answered) if each.reported else _Requests()
            if row := _row(each, decision, requests):
                yield row | {"card": card}


def _card_key(verdicts: list[Any]) -> str:
    """Flagged copies share a card. A part that went unseen may differ among them, so such a post has its own."""
    flagged = [each for each in verdicts if each.action == "review"]
    whole = [each for each in flagged if each.unseen == "[]" and (each.sources != "[]" or each.opening.strip())]
    if whole and len({each.fingerprint for each in flagged}) == 1:
        return str(whole[0].fingerprint)
    return digest("post", verdicts[0].post_id)


@dataclass(frozen=True)
class _Requests:
    """The reports and escalations of one post that wait for an answer."""

    reports: int = 0
    escalations: int = 0
    since: datetime | None = None


def _unanswered(connection: sa.Connection, on: Any, answered: datetime | None) -> _Requests:
    counts, times = [], []
    for kind in ("report", "escalation"):
        own = (_report.post_id == on.post_id, _report.ledger == on.ledger, _report.kind == kind)
        query = sa.select(_report.reported_at).where(*own).order_by(_report.reported_at).limit(MOST_REPORTS)
        oldest = (query.where(_report.reported_at > answered) if answered else query).subquery().c
        count, first = connection.execute(sa.select(sa.func.count(), sa.func.min(oldest.reported_at))).one()
        counts.append(count)
        times += [first] if count else []
    return _Requests(counts[0], counts[1], min(times, default=None))


def _row(latest: Any, decision: Decided | None, requests: _Requests) -> dict[str, Any] | None:
    """What one verdict has in `waiting`, if it waits."""
    holds = latest.holds.split()
    is_edited = EDITED_AFTER_REMOVAL in holds
    is_flag = latest.action == "review" or is_edited
    is_audit = latest.queued and not latest.reviewed
    since = [latest.judged_at] if is_flag or is_audit else []
    since += [requests.since] if requests.since else []
    if not since:
        return None
    by_a_lead = decision is not None and decision.authority > 0
    is_appeal = requests.since is not None and decision is not None and (by_a_lead or latest.action == "block")
    if requests.escalations or DISPUTED in holds or is_appeal or (is_edited and by_a_lead):
        lane = Lane.ESCALATED
    else:
        lane = Lane.FLAGGED if is_flag or requests.reports else Lane.AUDIT
    score = _UNKNOWN_RISK if latest.score is None else latest.score
    return {
        "verdict_id": latest.id,
        "post_id": latest.post_id,
        "ledger": latest.ledger,
        "policy": latest.policy,
        "lane": int(lane),
        "severity": 0 if lane is Lane.AUDIT else latest.severity or USUAL_SEVERITY,
        "score": 0 if lane is Lane.AUDIT else score,
        "reports": requests.reports,
        "since": min(since),
    }


# Built once, as every batch of verdicts runs it.
_VERDICTS = (
    sa.select(
        *verdict["id", "post_id", "ledger", "policy", "action", "decided_by", "judged_at", "queued"],
        *verdict["severity", "score", "holds"],
        content.fingerprint,
        *(sa.type_coerce(content[name], sa.Text).label(name) for name in ("unseen", "sources")),
        sa.func.substr(content.text, 1, 200).label("opening"),
        sa.exists().where(clauses.reviewed_as()).label("reviewed"),
        sa.exists().where(_report.post_id == verdict.post_id, _report.ledger == verdict.ledger).label("reported"),
    )
    .join_from(tables.verdicts, tables.contents, content.hash == verdict.content_hash)
    .where(verdict.post_id.in_(sa.bindparam("post_ids")), verdict.ledger == sa.bindparam("ledger"), clauses.is_latest())
)


_waiting, _card = tables.waiting.c, tables.cards.c
_KEY = ["key", "ledger"]
_FIGURES = ["lane", "policies", "rank", "since", "copies", "reports"]


def recount(connection: sa.Connection, touched: Collection[tuple[str, str]]) -> None:
    """Brings the cards with those keys and ledgers up to date, and drops the ones on which nothing waits."""
    if not touched:  # As for most batches of verdicts, which then needn't build the statement.
        return
    insert = upsert(connection, tables.cards).from_select([*_KEY, *_FIGURES], _SUMS)
    sum_up = insert.on_conflict_do_update(index_elements=_KEY, set_={name: insert.excluded[name] for name in _FIGURES})
    for chunk in chunks(sorted(touched)):  # In one order, against deadlocks.
        _lock(connection, chunk)
        for ledger in {ledger for _, ledger in chunk}:
            which = {"keys": [key for key, own in chunk if own == ledger], "book": ledger}
            connection.execute(sum_up, which)
            connection.execute(_DROP_EMPTY, which)


def _lock(connection: sa.Connection, cards: list[tuple[str, str]]) -> None:
    """Once the locks are ours, the sums include whatever another worker added. SQLite has one writer at a time."""
    if connection.dialect.name == "postgresql":
        blank = dict.fromkeys(_FIGURES, 0) | {"policies": "", "since": datetime.now(UTC)}
        lock = upsert(connection, tables.cards).on_conflict_do_update(index_elements=_KEY, set_={"rank": 0})
        connection.execute(lock, [{"key": key, "ledger": ledger, **blank} for key, ledger in cards])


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
    # Four sort keys as the digits of one number, which is highest for the most urgent.
    urgency: sa.ColumnElement[int] = sa.cast(severity, sa.BigInteger)
    for value, digits in ((reports, 4), (sa.func.round(score * 10**6), 7), (copies, 6)):
        capped = sa.case((value < 10**digits, value), else_=10**digits - 1)
        urgency = urgency * 10**digits + sa.cast(capped, sa.BigInteger)
    policies = sa.func.aggregate_strings(by_policy.policy, " ")
    figures = (sa.func.min(by_policy.lane), policies, -urgency, sa.func.min(by_policy.since), copies, reports)
    return sa.select(by_policy.card, by_policy.ledger, *figures).group_by(by_policy.card, by_policy.ledger)


# Built once, as every batch of verdicts runs them.
_SUMS = _sums()
_DROP_EMPTY = sa.delete(tables.cards).where(
    _card.key.in_(sa.bindparam("keys")),
    _card.ledger == sa.bindparam("book"),
    ~sa.exists().where(_waiting.card == _card.key, _waiting.ledger == _card.ledger),
)
