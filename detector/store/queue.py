"""Reading the review queue's cards in order, and who holds or has skipped each."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import zip_longest
from typing import Any

import sqlalchemy as sa

from detector import jsontext, telemetry
from detector.errors import BadInput, NotFound
from detector.messages import Problem, Verdict
from detector.store import cards, clauses, ledger, tables
from detector.store.cards import Lane
from detector.store.clauses import Condition, case
from detector.store.database import chunks, dicts, upsert
from detector.store.ledger import Ledger

_card, _task = tables.cards.c, tables.tasks.c


@dataclass(frozen=True)
class Card:
    key: str
    lane: Lane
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


class Lanes:
    """One ledger's queue, for the length of a transaction."""

    def __init__(self, connection: sa.Connection, ledger: str, known: Collection[str], policy: str | None = None):
        """Only the `known` policies can be reviewed. With `policy`, only the cards that have it count."""
        self.connection, self.ledger, self._known, self.policy = connection, ledger, set(known), policy
        self._ours = _card.ledger == ledger
        # For a moment after a review, its copies are still in the queue.
        decided = sa.exists().where(
            case.fingerprint == _task.key, case.policy == _task.scope, clauses.as_of(None), case.precedent
        )
        own = (_card.key == _task.key, self._ours)
        lane, policies = (sa.select(_card[name]).where(*own).scalar_subquery() for name in ("lane", "policies"))
        query = sa.select(_task.key, _task.scope, lane, policies).where(_task.kind == "copies", decided)
        self._settling: dict[str, set[str]] = defaultdict(set)
        groups = {}
        for key, scope, *group in connection.execute(query.where(lane.is_not(None))):
            self._settling[key].add(scope)
            groups[key] = group
        self._hidden = {
            key: Lane(lane)
            for key, (lane, policies) in groups.items()
            if self._open(policies) and not self._open(policies, key)
        }

    def first(self, lane: Lane, limit: int, *conditions: Condition) -> list[Card]:
        """The most urgent of the lane's cards that meet the conditions."""
        rows: list[Any] = []
        for policies in self._policy_sets(lane):
            query = sa.select(tables.cards).where(self._ours, _card.lane == int(lane), _card.policies == policies)
            query = query.where(*conditions).order_by(_card.rank, _card.since).limit(limit + len(self._hidden))
            rows += self.connection.execute(query)
        ranked = sorted(rows, key=lambda row: (row.rank, row.since))
        return [self._card(row) for row in ranked if row.key not in self._hidden][:limit]

    def find(self, *conditions: Condition) -> Card | None:
        """A card that meets the conditions, which have to narrow it down by key or holder."""
        rows = self.connection.execute(sa.select(tables.cards).where(*conditions))
        return next((card for row in rows if row.ledger == self.ledger and (card := self._card(row)).policies), None)

    def totals(self) -> Counter[Lane]:
        """The one step that reads every card, though only its entry in the index."""
        query = sa.select(_card.lane, _card.policies, sa.func.count()).where(self._ours)
        counts = Counter[Lane]()
        for lane, policies, count in self.connection.execute(query.group_by(_card.lane, _card.policies)):
            counts[Lane(lane)] += count if self._open(policies) else 0
        return counts - Counter(self._hidden.values())

    def oldest(self) -> datetime | None:
        """Since when the oldest card that isn't an audit has waited."""
        query = sa.select(_card.policies, sa.func.min(_card.since)).where(self._ours, _card.lane != int(Lane.AUDIT))
        rows = self.connection.execute(query.where(_card.key.not_in(self._hidden)).group_by(_card.policies))
        return min((since for policies, since in rows if self._open(policies)), default=None)

    def _policy_sets(self, lane: Lane) -> list[str]:
        query, found = sa.select(sa.func.min(_card.policies)).where(self._ours, _card.lane == int(lane)), [""]
        while following := self.connection.scalar(query.where(_card.policies > found[-1])):
            found.append(following)
        return [policies for policies in found if self._open(policies)]

    def _open(self, policies: str, key: str = "") -> list[str]:
        names = [name for name in policies.split() if name in self._known and name not in self._settling.get(key, ())]
        return names if self.policy in (None, *names) else []

    def _card(self, row: Any) -> Card:
        policies = self._open(row.policies, row.key)
        return Card(row.key, Lane(row.lane), policies, row.since, row.copies, row.reports, row.holder, row.held_until)


SKIP_LASTS = timedelta(hours=1)
_card, _skip, _waiting = tables.cards.c, tables.skips.c, tables.waiting.c


def held_by(lanes: Lanes, holder: str) -> Card | None:
    """Also once the lease has lapsed, until another takes the card."""
    return lanes.find(_card.holder == holder)


def held_key(lanes: Lanes, holder: str) -> str | None:
    """Whether or not the card is among those that `lanes` shows."""
    rows = lanes.connection.execute(sa.select(_card.key, _card.ledger).where(_card.holder == holder))
    return next((row.key for row in rows if row.ledger == lanes.ledger), None)


def of_post(lanes: Lanes, post_id: str) -> Card | None:
    """Its card, if it can be decided under one of the policies that the post waits under."""
    own = sa.select(_waiting.card, _waiting.ledger, _waiting.policy).where(_waiting.post_id == post_id)
    rows = [row for row in lanes.connection.execute(own) if row.ledger == lanes.ledger]
    card = lanes.find(_card.key == rows[0].card) if rows else None
    return card if card and any(row.policy in card.policies for row in rows) else None


def first_free(lanes: Lanes, lane: Lane, holder: str) -> Card | None:
    skipped = sa.select(_skip.card).where(*_skips_of(lanes.ledger, holder))
    return next(iter(lanes.first(lane, 1, _free_for(holder), _card.key.not_in(skipped))), None)


def count_skipped(connection: sa.Connection, ledger: str, holder: str) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(*_skips_of(ledger, holder))) or 0


def take(connection: sa.Connection, ledger: str, key: str, post_id: str | None, holder: str, lease: timedelta) -> bool:
    """False if another was quicker, or the card turns out to need no one any more."""
    if post_id is None:
        cards.recount(connection, [(key, ledger)])
    else:
        cards.refresh(connection, ledger, [post_id])
    step = sa.update(tables.cards).where(_card.key == key, _card.ledger == ledger, _free_for(holder))
    taken = connection.execute(step.values(holder=holder, held_until=datetime.now(UTC) + lease)).rowcount
    if taken:
        connection.execute(sa.delete(tables.skips).where(_skip.card == key, _skip.holder == holder))
    return bool(taken)


def release(connection: sa.Connection, ledger: str, key: str, holder: str) -> None:
    step = sa.update(tables.cards).where(_card.key == key, _card.ledger == ledger, _card.holder == holder)
    connection.execute(step.values(holder=None, held_until=None))


def skip(connection: sa.Connection, ledger: str, key: str, holder: str) -> None:
    """Others get the card, and this holder doesn't for a while."""
    if connection.scalar(sa.select(_card.key).where(_card.key == key, _card.ledger == ledger).with_for_update()):
        release(connection, ledger, key, holder)
        until = {"until": datetime.now(UTC) + SKIP_LASTS}
        row = upsert(connection, tables.skips).values(card=key, ledger=ledger, holder=holder, **until)
        connection.execute(row.on_conflict_do_update(index_elements=list(tables.skips.primary_key), set_=until))


def forget_skips(connection: sa.Connection, ledger: str, holder: str) -> None:
    connection.execute(sa.delete(tables.skips).where(_skip.holder == holder, _skip.ledger == ledger))


def _skips_of(ledger: str, holder: str) -> tuple[Condition, ...]:
    return _skip.holder == holder, _skip.ledger == ledger, _skip.until > datetime.now(UTC)


def _free_for(holder: str) -> Condition:
    return sa.or_(_card.held_until.is_(None), _card.held_until <= datetime.now(UTC), _card.holder == holder)


log = telemetry.logger(__name__)

FLAGS_PER_AUDIT = 4
_REPORTS_SHOWN = 10

_content, _waiting, _report = tables.contents.c, tables.waiting.c, tables.reports.c


def listing(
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
