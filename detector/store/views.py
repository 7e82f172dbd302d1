"""The ledger as moderators see it: the review queue's cards, and their content. Each is one transaction."""

from collections.abc import Collection, Iterable
from itertools import zip_longest
from typing import Any

import sqlalchemy as sa

from detector import jsontext, telemetry
from detector.errors import BadInput, NotFound
from detector.messages import Problem, Verdict
from detector.store import clauses, ledger, tables
from detector.store.cards import Lane
from detector.store.database import chunks, dicts
from detector.store.lanes import Card, Lanes
from detector.store.ledger import Ledger

log = telemetry.logger(__name__)

FLAGS_PER_AUDIT = 4
_REPORTS_SHOWN = 10

_content, _waiting, _report = tables.contents.c, tables.waiting.c, tables.reports.c


def queue(
    connection: sa.Connection,
    book: Ledger,
    policies: Collection[str],
    limit: int,
    policy: str | None = None,
    escalated: bool = True,
) -> dict[str, Any]:
    """Escalated cards if they are wanted, then the flagged, the most urgent first, with an audit after every few."""
    lanes = Lanes(connection, book.name, policies, policy)
    turns: Iterable[tuple[list[Card], list[Card]]] = zip_longest(
        chunks(lanes.first(Lane.FLAGGED, limit), FLAGS_PER_AUDIT),
        chunks(lanes.first(Lane.AUDIT, limit), 1),
        fillvalue=[],
    )
    mixed = lanes.first(Lane.ESCALATED, limit) if escalated else []
    mixed += [card for some, audit in turns for card in (*some, *audit)]
    items = [found for card in mixed[:limit] if (found := item(lanes, card))]
    return {**totals(lanes), "items": items}


def totals(lanes: Lanes) -> dict[str, int]:
    counts = lanes.totals()
    return {"flagged": counts[Lane.FLAGGED], "audits": counts[Lane.AUDIT], "escalated": counts[Lane.ESCALATED]}


def oldest_post(lanes: Lanes, card: Card) -> str | None:
    query = sa.select(_waiting.post_id).where(_waiting.card == card.key, _waiting.ledger == lanes.ledger)
    query = query.where(_waiting.policy == (lanes.policy or card.policies[0]))
    post_id: str | None = lanes.connection.scalar(query.order_by(_waiting.since).limit(1))
    return post_id


def item(lanes: Lanes, card: Card, post_id: str | None = None) -> dict[str, Any] | None:
    """The card around that post, or else around its oldest. None if its posts have left the ledger."""
    connection, on_card = lanes.connection, (_waiting.card == card.key, _waiting.ledger == lanes.ledger)
    post_id = post_id or oldest_post(lanes, card)
    stored = sa.select(tables.verdicts, _waiting.card).join(tables.waiting).where(_waiting.post_id == post_id)
    rows = connection.execute(stored.order_by(_waiting.severity.desc(), _waiting.score.desc(), _waiting.policy))
    own = [row for row in rows if (row.card, row.ledger) == (card.key, lanes.ledger) and row.policy in card.policies]
    if not (verdicts := [sendable(row) for row in own]):
        return None
    asked = card.reports or card.lane is Lane.ESCALATED
    posts = sa.select(_waiting.post_id).where(*on_card, (_waiting.reports > 0) | (_waiting.lane == int(Lane.ESCALATED)))
    return {
        "verdict": verdicts[0],
        "verdicts": verdicts,
        "content": outline(connection, verdicts[0]["content_hash"]),
        "copies": card.copies,
        "since": card.since,
        "reports": card.reports,
        "reasons": reasons(connection, lanes.ledger, _report.post_id.in_(posts)) if asked else [],
        "escalated": card.lane is Lane.ESCALATED,
        "reserved_until": card.held_until if card.is_held else None,
    }


def reasons(connection: sa.Connection, book: str, which: clauses.Condition) -> list[dict[str, Any]]:
    """The escalations, then the newest reports."""
    query = sa.select(*_report["kind", "reporter", "reason", "reported_at"]).where(_report.ledger == book, which)
    return dicts(connection, query.order_by(_report.kind, _report.reported_at.desc()).limit(_REPORTS_SHOWN))


def sendable(row: Any) -> dict[str, Any]:
    """One verdict that can't be read, or written as JSON, must not hide the others. Its columns then stand in."""
    try:
        fields = ledger.read_body(row.body).model_dump()
        jsontext.loads(jsontext.dumps({"items": [{"verdicts": [fields]}]}))
    except (BadInput, ValueError, TypeError, RecursionError) as error:
        log.warning("a stored verdict can't be shown whole", verdict_id=row.id, cause=type(error).__name__)
        problem = Problem(code="unreadable", message="this verdict is damaged, or its `meta` is too deep to be sent")
        columns = {name: value for name, value in row._mapping.items() if name in Verdict.model_fields}
        columns["holds"] = [Problem(code=code, message=problem.message) for code in row.holds.split()]
        return Verdict(**columns, policy_version="", rationale="", kb_revision=0, error=problem).model_dump()
    return fields


def outline(connection: sa.Connection, content_hash: str | None) -> dict[str, Any]:
    """The words, the routes of the pictures, and the same of each context. An unknown context has no `content`."""
    link = tables.contexts.c
    links = sa.select(link.relation, link.post_id, link.shown).where(link.content_hash == content_hash)
    context = [
        {"relation": row.relation, "post_id": row.post_id, "content": row.shown and _own_part(connection, row.shown)}
        for row in connection.execute(links.order_by(link.position)).all()
    ]
    nothing: dict[str, Any] = {"text": "", "speech": "", "lettering": "", "pictures": []}
    return (_own_part(connection, content_hash) or nothing) | {"context": context}


def _own_part(connection: sa.Connection, content_hash: str | None) -> dict[str, Any] | None:
    count = sa.select(sa.func.count()).where(tables.pictures.c.content_hash == content_hash).scalar_subquery()
    query = sa.select(*_content["text", "speech", "lettering"], count.label("pictures"))
    if not (row := connection.execute(query.where(_content.hash == content_hash)).first()):
        return None
    routes = [f"/v1/pictures/{content_hash}/{place}" for place in range(row.pictures)]
    return {"text": row.text, "speech": row.speech or "", "lettering": row.lettering or "", "pictures": routes}


def picture(connection: sa.Connection, content_hash: str, position: int) -> bytes:
    stored = tables.pictures.c
    data = connection.scalar(
        sa.select(stored.data).where(stored.content_hash == content_hash, stored.position == position)
    )
    if data is None:
        raise NotFound("there is no such picture: it may have expired or been erased")
    return bytes(data)
