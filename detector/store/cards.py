"""Keeps the review queue's two tables in step with verdicts, reviews and reports, so that reading it sorts nothing.

`waiting` has a row for each verdict that needs a person. `cards` has one for each post, or for each set of flagged
copies that one decision settles. Migration 0006 runs this, so it may name only columns of that schema.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any

import sqlalchemy as sa

from detector.content import digest
from detector.policies.policy import NAME, USUAL_SEVERITY
from detector.store import clauses, decisions, tables
from detector.store.card_sums import recount
from detector.store.clauses import content, post, verdict
from detector.store.database import chunks
from detector.store.decisions import Decided

_waiting, _card, _report = tables.waiting.c, tables.cards.c, tables.reports.c
_UNKNOWN_RISK = 0.5


class Lane(IntEnum):
    """A card is in the first lane that any of its verdicts is in."""

    ESCALATED = 0
    """For a lead: passed on, disputed, or reported after a person removed it or a higher authority decided it."""
    FLAGGED = 1
    AUDIT = 2


def refresh(connection: sa.Connection, ledger: str, post_ids: Iterable[str]) -> None:
    """Derives those posts' places in the queue anew. Safe to repeat.

    Call it last in a transaction that changes their verdicts, reviews or reports: it locks the posts, then the cards.
    """
    touched = set()
    for chunk in chunks(sorted(set(post_ids))):
        rows = [row for own in _latest_verdicts(connection, ledger, chunk) for row in _rows(*own)]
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


def _latest_verdicts(connection: sa.Connection, ledger: str, post_ids: list[str]) -> Iterator[tuple[Any, ...]]:
    """For each live post: its latest verdict under each policy, its reports, and what answers them."""
    known = sa.select(post.post_id, post.deleted).where(post.post_id.in_(post_ids), post.ledger == ledger)
    locked = connection.execute(known.order_by(post.post_id).with_for_update(key_share=True))
    deleted = {row.post_id for row in locked if row.deleted}
    verdicts, reports = defaultdict(list), defaultdict(list)
    for row in connection.execute(_VERDICTS, {"post_ids": post_ids, "ledger": ledger}):
        if re.fullmatch(NAME, row.policy):  # A post can ask for any string, and gets an error under it.
            verdicts[row.post_id].append(row)
    asked = sa.select(_report.post_id, _report.kind, _report.reported_at)
    for report in connection.execute(asked.where(_report.post_id.in_(post_ids), _report.ledger == ledger)):
        reports[report.post_id].append(report)
    reported = [each.id for post_id in reports for each in verdicts[post_id]]
    decided = decisions.on_verdicts(connection, reported) if reported else {}
    return ((own, reports[post_id], decided) for post_id, own in verdicts.items() if post_id not in deleted)


def _rows(verdicts: list[Any], reports: list[Any], decided: dict[str, Decided]) -> list[dict[str, Any]]:
    """What one post has in `waiting`."""
    flagged = [each for each in verdicts if each.action == "review"]
    # A part that went unseen may differ among copies, so no decision settles them together.
    whole = [each for each in flagged if each.unseen == "[]" and (each.sources != "[]" or each.opening.strip())]
    key = whole[0].fingerprint if whole and len({each.fingerprint for each in flagged}) == 1 else None
    removed = [decided[each.id].at for each in verdicts if each.action == "block" and each.id in decided]
    rows = []
    for each in verdicts:
        # A report is answered by a later decision under this policy, or by a later removal under any.
        decision = decided.get(each.id)
        answered = max([decision.at, *removed] if decision else removed, default=None)
        unanswered = [report for report in reports if not answered or report.reported_at > answered]
        since = [report.reported_at for report in unanswered]
        if each.action == "review" or (each.queued and not each.reviewed):
            since.append(each.judged_at)
        if not since:
            continue
        counted = sum(report.kind == "report" for report in unanswered)
        disputed = (each.action, each.decided_by) == ("review", "precedent")
        appealed = unanswered and decision and (decision.authority > 0 or each.action == "block")
        if disputed or appealed or counted < len(unanswered):
            lane = Lane.ESCALATED
        else:
            lane = Lane.FLAGGED if unanswered or each.action == "review" else Lane.AUDIT
        rows.append(
            {
                "verdict_id": each.id,
                "post_id": each.post_id,
                "ledger": each.ledger,
                "policy": each.policy,
                "card": key or digest("post", each.post_id),
                "lane": int(lane),
                "severity": 0 if lane is Lane.AUDIT else each.severity or USUAL_SEVERITY,
                "score": 0 if lane is Lane.AUDIT else _UNKNOWN_RISK if each.score is None else each.score,
                "reports": counted,
                "since": min(since),
            }
        )
    return rows


# Built once, as every batch of verdicts runs it.
_VERDICTS = (
    sa.select(
        *verdict["id", "post_id", "ledger", "policy", "action", "decided_by", "judged_at", "queued"],
        *verdict["severity", "score"],
        content.fingerprint,
        *(sa.type_coerce(content[name], sa.Text).label(name) for name in ("unseen", "sources")),
        sa.func.substr(content.text, 1, 200).label("opening"),
        sa.exists().where(clauses.reviewed_as()).label("reviewed"),
    )
    .join_from(tables.verdicts, tables.contents, content.hash == verdict.content_hash)
    .where(verdict.post_id.in_(sa.bindparam("post_ids")), verdict.ledger == sa.bindparam("ledger"), clauses.is_latest())
)
