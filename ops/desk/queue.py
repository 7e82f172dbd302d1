"""The review queue's rules: the order of its cards, handing one to each moderator, and taking their decisions."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import count

from detector.content import Content, digest
from detector.errors import Conflict, NotFound
from detector.live import rulings
from detector.messages import Label, Message, Review, Verdict
from detector.policies import Policies, Rule
from detector.store import bundles, card_queue, cases, histories, reports, reviews
from detector.store.card_queue import Card, Queue
from detector.store.database import Connection, Database, chunks
from detector.store.histories import SomePosts, StoredReport
from detector.store.ledger import Arrival, Ledger
from detector.store.reviews import StoredReview
from detector.waiting import LEAD_AUTHORITY, CardKind
from kb_sync.reviews.intake import ReviewIntake
from kb_sync.reviews.lookup import PostNotFound, reach
from kb_sync.reviews.sender_check import SenderCheck
from ops.desk import near_copies, stories
from ops.desk.near_copies import NearCopy
from ops.desk.stories import ShownContent
from ops.results import Reviewed

FLAGS_PER_AUDIT = 4
SKIP_LASTS = timedelta(hours=1)
_REMOVALS_SHOWN = 3


class ShownCard(Message):
    """A card around one of its posts."""

    verdict: Verdict
    """The one to decide first."""
    verdicts: list[Verdict]
    content: ShownContent
    copies: int
    since: datetime
    reports: int
    reasons: list[StoredReport]
    escalated: bool
    reserved_until: datetime | None


class Totals(Message):
    """How many cards wait."""

    flagged: int
    audits: int
    escalated: int


class Listing(Totals):
    items: list[ShownCard]


class Wording(Message):
    definition: str
    rules: list[Rule]


class Claimed(Message):
    """The card, and beside it what a moderator needs to know before deciding."""

    card: ShownCard
    near_copies: list[NearCopy]
    """The card's other posts, which a decision on this one doesn't settle."""
    settles: dict[str, dict[Label, int]]
    """By policy and label, how many posts the decision would settle."""
    policies: dict[str, Wording]
    earlier: list[StoredReview]
    """The decisions that stand on the post, or on a copy that it follows."""
    removals: SomePosts
    """The author's other posts that are blocked."""


class DecidedTogether(Reviewed):
    """Of the card's own post. `settles` counts the others too."""

    refused: dict[str, str]
    """By post id, why one of the others wasn't decided."""


class NoCard(Message):
    card: None
    skipped: int
    """How many the caller has skipped."""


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

    async def claim(self, seat: Seat, policy: str | None = None, post_id: str | None = None) -> Claimed | NoCard:
        """Reserves that post's card, or the one that the seat holds, or the next. Raises Conflict only for a post."""
        read, write, name = self.database.read, self.database.write, self.ledger.name
        while True:  # A turn fails only if another has taken its card, or the card has changed, so the next differs.
            async with self._choosing:
                held, card, shown = await read(self._choose, seat, policy, post_id)
                if held and not (card and card.key == held):
                    await write(card_queue.release, name, held, seat.holder)
                if card is None:
                    return NoCard(card=None, skipped=await read(card_queue.count_skipped, name, seat.holder))
                taken = await write(card_queue.take, name, card.key, shown, seat.holder, self.lease)
            if taken and shown and (answer := await read(self._present, seat, policy, shown)):
                return answer

    async def skip(self, seat: Seat, post_id: str) -> None:
        card = await self.database.read(lambda connection: self._queue(connection).of_post(post_id))
        if card:
            await self.database.write(card_queue.skip, self.ledger.name, card.key, seat.holder, SKIP_LASTS)

    async def escalate(self, seat: Seat, post_id: str, by: str, reason: str | None) -> None:
        """Raises Conflict if the post waits for no one."""

        def passed_on(connection: Connection) -> None:
            self.ledger.lock(connection, post_id)
            self._card_of(connection, post_id)
            reports.add(connection, self.ledger, post_id, "escalation", by, reason)

        await self.database.write(passed_on)
        await self.skip(seat, post_id)

    async def withdraw_escalation(self, post_id: str, by: str) -> None:
        await self.database.write(reports.withdraw_escalation, self.ledger, post_id, by)

    async def require_read(self, post_id: str, reports_seen: int | None) -> None:
        """Raises Conflict if the post's card has got more reports than its moderator saw."""
        card = await self.database.read(lambda connection: self._queue(connection).of_post(post_id))
        if card and reports_seen is not None and card.reports > reports_seen:
            raise Conflict("reported", "a report has come since you opened the card, so read that first")

    async def overturn(self, review: Review) -> Reviewed:
        """A lead's decision. Raises Conflict unless the verdict that it names is still the post's last."""

        def is_unchanged(connection: Connection, stored: StoredReview, _: Content) -> None:
            last = rulings.latest(connection, self.ledger, stored.post_id).get(stored.policy)
            if last and last.id != stored.verdict_id:
                other = reviews.behind(connection, stored.case_id)
                what = f"{other.reviewer or 'a moderator'} has marked it {other.label}" if other else "it has changed"
                raise Conflict("decided", f"{what} since you opened the post")

        return await self._take(replace(self.intake, check=is_unchanged), review)

    async def decide(
        self, review: Review, leads: bool, from_card: bool, batch: str | None = None, follows: bool = False
    ) -> Reviewed:
        """Raises Conflict if the review would overturn another unawares, or is about an earlier edit.

        The review can't wait for its post or carry one, as there would be nothing to check it against.
        """
        check = SenderCheck(self.ledger, self.policies, leads, from_card)
        return await self._take(replace(self.intake, check=check, batch=batch, follows=follows), review)

    async def _take(self, checked: ReviewIntake, review: Review) -> Reviewed:
        try:
            return Reviewed.of(await checked.take(review.model_copy(update={"post": None}), Arrival.now()))
        except PostNotFound:
            raise NotFound(f"the ledger has no post {review.post_id[:100]!r}, or not that verdict on it") from None

    async def decide_together(
        self, review: Review, others: Mapping[str, str], apart: Collection[str], leads: bool
    ) -> DecidedTogether:
        """Gives the `others`, by post id and verdict id, the same review. Those `apart` get their own cards again.

        Each has a review of its own, one undo takes all back, and only the first is learned from. Safe to repeat.
        """
        batch, refused = digest(review.verdict_id or "", review.label or "", review.reviewer or ""), {}
        first = await self.decide(review, leads, from_card=True, batch=batch if others else None)
        settles = first.settles
        for post_id, verdict_id in others.items():
            own = review.model_copy(update={"post_id": post_id, "verdict_id": verdict_id, "note": None})
            try:
                settles += (await self.decide(own, leads, from_card=True, batch=batch, follows=True)).settles
            except (Conflict, NotFound) as error:
                refused[post_id] = str(error)
        await self.database.write(bundles.split_off, self.ledger, apart)
        return DecidedTogether(**dict(first) | {"settles": settles}, refused=refused)

    def _queue(self, connection: Connection, policy: str | None = None) -> Queue:
        return Queue(connection, self.ledger.name, self.policies.names, policy)

    def _choose(
        self, connection: Connection, seat: Seat, policy: str | None, post_id: str | None
    ) -> tuple[str | None, Card | None, str | None]:
        """The key of the card that the seat holds, the card to take, and the post to show on it."""
        queue = self._queue(connection, policy)
        held = queue.held_by(seat.holder)
        held_key = held[0].key if held else None
        if post_id is not None:
            return held_key, self._wanted(connection, seat, post_id), post_id
        card = next((each for each in held if each.policies), None)
        if card is None or (card.kind is CardKind.ESCALATED and not seat.leads):
            card = self._next_card(queue, seat)
        return held_key, card, queue.oldest_post(card) if card else None

    def _next_card(self, queue: Queue, seat: Seat) -> Card | None:
        kinds = [CardKind.FLAGGED, CardKind.AUDIT]
        if next(self._turns) % (FLAGS_PER_AUDIT + 1) == 0:
            kinds.reverse()
        if seat.leads:
            kinds.insert(0, CardKind.ESCALATED)
        return next((card for kind in kinds for card in queue.first(kind, 1, free_for=seat.holder)), None)

    def _wanted(self, connection: Connection, seat: Seat, post_id: str) -> Card:
        card = self._card_of(connection, post_id)
        if card.kind is CardKind.ESCALATED and not seat.leads:
            raise Conflict("escalated", "the post waits for a lead")
        if card.is_held and card.holder != seat.holder:
            raise Conflict("reserved", "another moderator has the post now")
        return card

    def _card_of(self, connection: Connection, post_id: str) -> Card:
        """Raises Conflict, which says why, if it has none."""
        if card := self._queue(connection).of_post(post_id):
            return card
        post = stories.record(connection, self.ledger, post_id)
        if post.deleted:
            raise Conflict("deleted", "the post has been deleted since")
        standing = [each for each in post.reviews if each.stands and each.content_hash == post.content_hash]
        if standing:
            raise Conflict("decided", f"{standing[-1].reviewer or 'a moderator'} marked it {standing[-1].label}")
        raise Conflict("decided", "the post no longer waits: it was edited, or a copy of it was decided")

    def _present(self, connection: Connection, seat: Seat, policy: str | None, post_id: str) -> Claimed | None:
        queue = self._queue(connection)
        card = queue.of_post(post_id)
        shown = _shown(queue, card, post_id, policy) if card and card.holder == seat.holder else None
        if shown is None or (shown.escalated and not seat.leads):
            return None
        rank = LEAD_AUTHORITY if shown.escalated else seat.authority
        settles, wordings = {}, {}
        for verdict in shown.verdicts:
            if found := self.policies.find(verdict.policy):
                settles[found.name] = reach(connection, self.ledger, found, verdict, rank)
                wordings[found.name] = Wording(definition=found.definition, rules=found.rules)
        removals = histories.removals(connection, self.ledger, shown.verdicts[0].author, _REMOVALS_SHOWN, but=post_id)
        near = near_copies.on_card(connection, self.ledger, card.key, shown.verdict) if card and card.copies > 1 else []
        standing = [case.id for case in cases.of_posts(connection, [post_id])]
        standing += filter(None, (verdict.precedent_case_id for verdict in shown.verdicts))
        earlier = list(filter(None, (reviews.behind(connection, case_id) for case_id in dict.fromkeys(standing))))
        return Claimed(
            card=shown, near_copies=near, settles=settles, policies=wordings, earlier=earlier, removals=removals
        )


def listing(
    connection: Connection,
    ledger: Ledger,
    policies: Collection[str],
    limit: int,
    policy: str | None = None,
    escalated: bool = True,
) -> Listing:
    """Escalated cards if they are wanted, then the flagged, the most urgent first, with an audit after every few."""
    queue = Queue(connection, ledger.name, policies, policy)
    mixed = queue.first(CardKind.ESCALATED, limit) if escalated else []
    audits = queue.first(CardKind.AUDIT, limit)
    for flagged in chunks(queue.first(CardKind.FLAGGED, limit), FLAGS_PER_AUDIT):
        mixed += flagged + audits[:1]
        del audits[:1]
    shown = (_shown(queue, card, queue.oldest_post(card)) for card in (mixed + audits)[:limit])
    return Listing(**dict(totals(queue)), items=list(filter(None, shown)))


def totals(queue: Queue) -> Totals:
    counts = queue.totals()
    return Totals(flagged=counts[CardKind.FLAGGED], audits=counts[CardKind.AUDIT], escalated=counts[CardKind.ESCALATED])


def _shown(queue: Queue, card: Card, post_id: str | None, first_policy: str | None = None) -> ShownCard | None:
    """None if the post has left the ledger."""
    connection = queue.connection
    stored = histories.verdicts_with_ids(connection, queue.verdict_ids(card, post_id))
    verdicts = [stories.sendable(each) for each in stored]
    if not verdicts:
        return None
    escalated = card.kind is CardKind.ESCALATED
    reasons = []
    if card.reports or escalated:
        reasons = histories.reports_on_card(connection, queue.ledger, card.key, stories.REPORTS_SHOWN)
    return ShownCard(
        verdict=next((each for each in verdicts if each.policy == first_policy), verdicts[0]),
        verdicts=verdicts,
        content=stories.shown_content(connection, verdicts[0].content_hash),
        copies=card.copies,
        since=card.since,
        reports=card.reports,
        reasons=reasons,
        escalated=escalated,
        reserved_until=card.held_until if card.is_held else None,
    )
