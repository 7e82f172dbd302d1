"""Handing the queue's cards to moderators, one each, and taking their decisions."""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import count
from typing import Any

from detector.errors import Conflict, NotFound
from detector.messages import Review, Verdict
from detector.policies import Policies
from detector.store import histories, queue, reports
from detector.store.cards import Lane
from detector.store.database import Connection, Database
from detector.store.ledger import Arrival, Ledger
from detector.store.queue import Card, Lanes
from kb_sync.reviews.intake import ReviewIntake
from kb_sync.reviews.lookup import PostNotFound, reach
from kb_sync.reviews.sender_check import SenderCheck
from ops.results import Reviewed

LEAD_AUTHORITY = 1
"""Of a lead's reviews. A moderator's have 0."""


@dataclass(frozen=True)
class Seat:
    """One person at the queue."""

    holder: str
    leads: bool
    authority: int


@dataclass(frozen=True)
class Desk:
    database: Database
    ledger: Ledger
    policies: Policies
    intake: ReviewIntake
    lease: timedelta
    _turns: "count[int]" = field(default_factory=lambda: count(1))
    _choosing: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Those who ask at once would all choose the same card, and all but one would have to start again."""

    async def claim(self, seat: Seat, policy: str | None = None, post_id: str | None = None) -> dict[str, Any]:
        """Reserves that post's card, or the one that the seat holds, or the next. Raises Conflict only for a post."""
        read, write, name = self.database.read, self.database.write, self.ledger.name
        while True:  # A turn fails only if another has taken its card, or the card has changed, so the next differs.
            async with self._choosing:
                held, card, shown = await read(self._choose, seat, policy, post_id)
                if held and not (card and card.key == held):
                    await write(queue.release, name, held, seat.holder)
                if card is None:
                    return {"card": None, "skipped": await read(queue.count_skipped, name, seat.holder)}
                taken = await write(queue.take, name, card.key, shown, seat.holder, self.lease)
            if taken and shown and (answer := await read(self._present, seat, policy, shown)):
                return answer

    async def skip(self, seat: Seat, post_id: str) -> None:
        card = await self.database.read(lambda connection: queue.of_post(self._lanes(connection), post_id))
        if card:
            await self.database.write(queue.skip, self.ledger.name, card.key, seat.holder)

    async def escalate(self, seat: Seat, post_id: str, by: str, reason: str | None) -> None:
        """Raises Conflict if the post waits for no one."""

        def passed_on(connection: Connection) -> None:
            self.ledger.lock(connection, post_id)
            if not queue.of_post(self._lanes(connection), post_id):
                raise self._why_gone(connection, post_id)
            reports.add(connection, self.ledger, post_id, "escalation", by, reason)

        await self.database.write(passed_on)
        await self.skip(seat, post_id)

    async def decide(self, review: Review, leads: bool, from_card: bool) -> Reviewed:
        """Raises Conflict if the review would overturn another unawares, or is about an earlier edit.

        The review can't wait for its post or carry one, as there would be nothing to check it against.
        """
        checked = replace(self.intake, check=SenderCheck(self.ledger, self.policies, leads, from_card))
        try:
            return Reviewed.of(await checked.take(review.model_copy(update={"post": None}), Arrival.now()))
        except PostNotFound:
            raise NotFound(f"the ledger has no post {review.post_id[:100]!r}, or not that verdict on it") from None

    def _lanes(self, connection: Connection, policy: str | None = None) -> Lanes:
        return Lanes(connection, self.ledger.name, self.policies.names, policy)

    def _choose(
        self, connection: Connection, seat: Seat, policy: str | None, post_id: str | None
    ) -> tuple[str | None, Card | None, str | None]:
        """The key of the card that the seat holds, the card to take, and the post to show on it."""
        lanes = self._lanes(connection, policy)
        held = queue.held_key(lanes, seat.holder)
        if post_id is not None:
            return held, self._wanted(self._lanes(connection), seat, post_id), post_id
        card = queue.held_by(lanes, seat.holder)
        if card is None or (card.lane is Lane.ESCALATED and not seat.leads):
            order = [Lane.ESCALATED] if seat.leads else []
            audit_first = next(self._turns) % (queue.FLAGS_PER_AUDIT + 1) == 0
            order += [Lane.AUDIT, Lane.FLAGGED] if audit_first else [Lane.FLAGGED, Lane.AUDIT]
            card = next(filter(None, (queue.first_free(lanes, lane, seat.holder) for lane in order)), None)
        return held, card, queue.oldest_post(lanes, card) if card else None

    def _wanted(self, lanes: Lanes, seat: Seat, post_id: str) -> Card:
        card = queue.of_post(lanes, post_id)
        if card is None:
            raise self._why_gone(lanes.connection, post_id)
        if card.lane is Lane.ESCALATED and not seat.leads:
            raise Conflict("escalated", "the post waits for a lead")
        if card.is_held and card.holder != seat.holder:
            raise Conflict("reserved", "another moderator has the post now")
        return card

    def _why_gone(self, connection: Connection, post_id: str) -> Conflict:
        post = histories.post(connection, self.ledger, post_id)
        if post["deleted"]:
            return Conflict("deleted", "the post has been deleted since")
        standing = [each for each in post["reviews"] if each["stands"] and each["content_hash"] == post["content_hash"]]
        if standing:
            return Conflict("decided", f"{standing[-1]['reviewer'] or 'a moderator'} marked it {standing[-1]['label']}")
        return Conflict("decided", "the post no longer waits: it was edited, or a copy of it was decided")

    def _present(self, connection: Connection, seat: Seat, policy: str | None, post_id: str) -> dict[str, Any] | None:
        """The card, and beside it what a moderator needs to know before deciding."""
        lanes = self._lanes(connection)
        card = queue.of_post(lanes, post_id)
        if not (card and card.holder == seat.holder and (item := queue.item(lanes, card, post_id))):
            return None
        if item["escalated"] and not seat.leads:
            return None
        item["verdict"] = next((each for each in item["verdicts"] if each["policy"] == policy), item["verdict"])
        rank = LEAD_AUTHORITY if item["escalated"] else seat.authority
        verdicts = [Verdict.model_validate(each) for each in item["verdicts"]]
        known = [(found, each) for each in verdicts if (found := self.policies.find(each.policy))]
        return {
            "card": item,
            "settles": {found.name: reach(connection, self.ledger, found, each, rank) for found, each in known},
            "policies": {found.name: found.model_dump(include={"definition", "rules"}) for found, _ in known},
            "removals": histories.removals(connection, self.ledger, verdicts[0].author, but=post_id),
        }
