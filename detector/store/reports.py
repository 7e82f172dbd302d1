"""Requests for a look at a post: a reader's report, or a moderator's escalation to a lead."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import sqlalchemy as sa

from detector.store import cards, tables, tombstones
from detector.store.database import upsert
from detector.store.ledger import Ledger
from detector.waiting import CardKind

_report = tables.reports.c
WAITS_FOR_ITS_POST = (
    "the ledger has no such post: the report is kept, and counts once the post comes. "
    "If the post is older than ledger.retention_days, send it again"
)
PATMD = "patmd"
"""The reporter of an escalation that no person made."""


@dataclass(frozen=True)
class Question:
    """A post on which patmd itself asked a lead."""

    post_id: str
    is_open: bool


def add(
    connection: sa.Connection,
    ledger: Ledger,
    post_id: str,
    kind: Literal["report", "escalation"],
    reporter: str,
    reason: str | None,
) -> str | None:
    """Returns why the post isn't in the queue even so. One reporter counts once for each edit."""
    state = ledger.lock(connection, post_id)[post_id]
    verdicts = [entry.verdict for entry in ledger.entries(connection, post_id)]
    if not verdicts and tombstones.erased_at(connection, post_id):
        ledger.forget(connection, post_id)
        return "the post was erased"
    if state.deleted:
        return "the post was deleted"
    latest = max(verdicts, key=lambda each: each.judged_at, default=None)
    content_hash = latest.content_hash if latest else ""
    said = {"reason": reason, "content_hash": content_hash, "reported_at": datetime.now(UTC)}
    row = upsert(connection, tables.reports).values(
        post_id=post_id, ledger=ledger.name, kind=kind, reporter=reporter, **said
    )
    edited = _report.content_hash != content_hash if kind == "report" and reporter else None
    connection.execute(
        row.on_conflict_do_update(index_elements=list(tables.reports.primary_key), set_=said, where=edited)
    )
    if latest is None:
        return WAITS_FOR_ITS_POST
    cards.refresh(connection, ledger.name, [post_id])
    if any(cards.place(connection, each.id) is not None for each in verdicts):
        return None
    if all(each.shadow for each in verdicts):
        return "the post was judged only in the shadow, which makes no cards but audits"
    if latest.policy_version == "":
        return "the post asked for no policy that is known, so there is nothing to decide it by"
    return "a moderator has answered this reporter's report of this post"


def withdraw_escalation(connection: sa.Connection, ledger: Ledger, post_id: str, reporter: str) -> None:
    ledger.lock(connection, post_id)
    own = (_report.post_id == post_id, _report.ledger == ledger.name, _report.reporter == reporter)
    connection.execute(sa.delete(tables.reports).where(*own, _report.kind == "escalation"))
    cards.refresh(connection, ledger.name, [post_id])


def questions_about(connection: sa.Connection, ledger: str, wording: str) -> list[Question]:
    """Those on posts with that wording. One whose card went unanswered, as its post was deleted, doesn't count."""
    stored, waiting = tables.contents.c, tables.waiting.c
    worded = sa.select(tables.verdicts.c.post_id).join(tables.contents, stored.hash == tables.verdicts.c.content_hash)
    worded = worded.where(stored.wording == wording)
    is_open = sa.exists().where(waiting.post_id == _report.post_id, waiting.lane == int(CardKind.ESCALATED))
    ours = (_report.ledger == ledger, _report.kind == "escalation", _report.reporter == PATMD)
    query = sa.select(_report.post_id, is_open).where(_report.post_id.in_(worded), *ours)
    is_answered = sa.exists().where(tables.reviews.c.post_id == _report.post_id)
    return [Question(*row) for row in connection.execute(query.where(is_open | is_answered))]


def forget_reporters(connection: sa.Connection, reporters: list[str]) -> None:
    """Their reports still count, under a random name and with no reason."""
    for reporter in reporters:
        blank = {"reporter": f"erased {uuid.uuid4().hex}", "reason": None}
        theirs = (_report.kind == "report", _report.reporter == reporter)
        connection.execute(sa.update(tables.reports).where(*theirs).values(blank))
