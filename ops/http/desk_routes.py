"""The routes by which a team works: the queue, looking posts up, taking decisions back, and the overview."""

import uuid
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field

from detector.content import MAX_PICTURES
from detector.errors import BadInput, NotFound
from detector.messages import MAX_NOTE_CHARS, Id, Message, Review, Time
from detector.policies import Policies
from detector.store import card_queue, contents, histories, reviews
from detector.store.database import Database
from detector.store.histories import AuthorPage
from detector.store.ledger import Ledger
from detector.store.users import Role
from detector.telemetry import stage
from kb_sync.reviews.undo import ReviewUndoer, Selection
from ops.desk import overview, statements, stories
from ops.desk.near_copies import MOST_SHOWN
from ops.desk.overview import Lag, Overview
from ops.desk.queue import Claimed, DecidedTogether, Desk, Listing, NoCard, Seat, listing
from ops.desk.stories import Appeal
from ops.http import wire
from ops.http.access import Anyone, Caller, Lead, require_lead
from ops.http.wire import Body, Change, Done, Limit, PolicyName, fails
from ops.monitoring.health import Health
from ops.monitoring.status import Status
from ops.results import Reviewed, Statement, Withdrawn

SeatName = Annotated[
    str | None, Query(pattern=r"^[\w-]{1,64}$", description="Tells apart those who share `http.token`.")
]
ReportsSeen = Annotated[int | None, Query(description="The card's `reports`, as it was shown. 409 if more have come.")]
_PICTURE: dict[int | str, dict[str, Any]] = {200: {"content": {"image/jpeg": {}, "image/png": {}}}}


class Escalation(Change):
    post_id: Id
    reason: str | None = Field(default=None, max_length=MAX_NOTE_CHARS)


class OtherPost(Message):
    post_id: Id
    verdict_id: str


class Together(Message):
    review: Review
    """Of the card's own post."""
    others: list[OtherPost] = Field(default=[], max_length=MOST_SHOWN)
    """The near copies that get the same."""
    apart: list[Id] = Field(default=[], max_length=MOST_SHOWN)
    """Those that don't belong on the card."""


class Undo(Change):
    reviewer: Id | None = None
    """Default: the caller. Only a lead may name another."""
    since: Time | None = None
    until: Time | None = None
    post_id: Id | None = None
    verdict_id: str | None = None
    dry_run: bool = False


class Undone(Message):
    withdrawn: list[Withdrawn]


class Reviewers(Message):
    names: list[str]


class Me(Message):
    name: str | None
    role: Role
    lease_seconds: float
    policies: list[str]
    """Those that are enabled."""


def queue_routes(desk: Desk) -> APIRouter:
    router = wire.router()

    @router.get("/me")
    async def me(caller: Anyone) -> Me:
        """The caller's name and role, and what the console needs to know of this server."""
        enabled = [policy.name for policy in desk.policies.enabled]
        return Me(name=caller.name, role=caller.role, lease_seconds=desk.lease.total_seconds(), policies=enabled)

    @router.get("/queue")
    async def list_queue(caller: Anyone, policy: PolicyName = None, limit: Limit = 20) -> Listing:
        """What waits, the most urgent first, with copies grouped and audits mixed in. It reserves nothing."""
        return await desk.database.read(listing, desk.ledger, desk.policies.names, limit, policy, caller.leads)

    @router.post("/queue/claim", responses=fails(404, 409))
    async def claim(
        caller: Anyone,
        policy: PolicyName = None,
        post: Annotated[str | None, Query(description="Asks for this post's card. 409 if it can't be had.")] = None,
        seat: SeatName = None,
    ) -> Claimed | NoCard:
        """Reserves the next card for the caller. One who holds a card gets it again, with a new lease."""
        if policy and not desk.policies.find(policy):
            raise BadInput(desk.policies.describe_unknown(policy))
        return await desk.claim(_seat(caller, seat), policy, post)

    @router.post("/queue/decide", responses=fails(404, 409))
    async def decide(review: Body[Review], caller: Anyone, reports: ReportsSeen = None) -> Reviewed:
        """Takes a review of a card. 409 if the post has been decided, edited or deleted in the meantime."""
        if not (review.label and review.verdict_id):
            raise BadInput("a decision on a card needs a `label` and the card's `verdict_id`")
        await desk.require_read(review.post_id, reports)
        with stage("review"):
            return await desk.decide(caller.signed(review), caller.leads, from_card=True)

    @router.post("/queue/decide-together", responses=fails(404, 409))
    async def decide_together(said: Body[Together], caller: Anyone, reports: ReportsSeen = None) -> DecidedTogether:
        """The same for a card with near copies. Each gets its own review, and one undo takes all back."""
        if not (said.review.label and said.review.verdict_id):
            raise BadInput("a decision on a card needs a `label` and the card's `verdict_id`")
        await desk.require_read(said.review.post_id, reports)
        others = {each.post_id: each.verdict_id for each in said.others}
        with stage("review"):
            return await desk.decide_together(caller.signed(said.review), others, said.apart, caller.leads)

    @router.post("/queue/skip")
    async def skip(caller: Anyone, post: str, seat: SeatName = None) -> Done:
        """Leaves that post's card to others for an hour."""
        await desk.skip(_seat(caller, seat), post)
        return Done()

    @router.delete("/queue/skip")
    async def unskip(caller: Anyone, seat: SeatName = None) -> Done:
        """Lets the caller have the cards that they skipped."""
        await desk.database.write(card_queue.forget_skips, desk.ledger.name, _seat(caller, seat).holder)
        return Done()

    @router.post("/queue/escalate", responses=fails(404, 409))
    async def escalate(said: Body[Escalation], caller: Anyone, seat: SeatName = None) -> Done:
        """Passes that post's card to the leads."""
        await desk.escalate(_seat(caller, seat), said.post_id, (caller.name_on(said) or "")[:100], said.reason)
        return Done()

    @router.post("/queue/escalate/undo")
    async def undo_escalation(said: Body[Escalation], caller: Anyone) -> Done:
        """Takes the caller's own escalation of that post back."""
        await desk.withdraw_escalation(said.post_id, (caller.name_on(said) or "")[:100])
        return Done()

    @router.post("/reviews/overturn", responses=fails(403, 404, 409))
    async def overturn(review: Body[Review], caller: Lead) -> Reviewed:
        """A lead's review, whatever stands. 409 if the post has had another verdict since the one that it names."""
        if not (review.label and review.verdict_id):
            raise BadInput("an overturn needs a `label` and the post's last `verdict_id`")
        with stage("review"):
            return await desk.overturn(caller.signed(review))

    @router.get("/reviewers", responses=fails(403))
    async def reviewers(_: Lead) -> Reviewers:
        """Those who have made a review in the last 30 days."""
        return Reviewers(names=await desk.database.read(reviews.reviewers, datetime.now(UTC) - timedelta(days=30)))

    return router


def lookup_routes(database: Database, ledger: Ledger, policies: Policies, undoer: ReviewUndoer) -> APIRouter:
    router = wire.router()

    @router.get("/posts/{post_id:path}/statement", response_model=Statement, responses=fails(404))
    async def statement(post_id: str, request: Request) -> Statement | Appeal:
        """Why the post is treated as it is, fit to send to its author."""
        if not request.scope["raw_path"].endswith(b"/statement"):  # The id itself ends so, with its slash escaped.
            return await post(f"{post_id}/statement")
        return await database.read(statements.statement, ledger, policies, post_id)

    @router.get("/posts/{post_id:path}", responses=fails(404))
    async def post(post_id: str) -> Appeal:
        """A post's latest content, its copies, and all its verdicts, reviews and reports, the oldest first."""
        return await database.read(stories.for_an_appeal, ledger, policies, post_id)

    @router.get("/authors/{author:path}", responses=fails(404))
    async def author(
        author: str,
        before: Annotated[Time | None, Query(description="The last page's `next`.")] = None,
        limit: Limit = 50,
    ) -> AuthorPage:
        """An author's posts in the ledger, the one that changed last first."""
        return await database.read(histories.by_author, ledger, author, before, limit)

    @router.get("/pictures/{content_hash}/{position}", response_class=Response, responses=_PICTURE | fails(404))
    async def picture(
        content_hash: Annotated[str, Path(pattern="^[0-9a-f]{32}$")],
        position: Annotated[int, Path(ge=0, lt=MAX_PICTURES)],
    ) -> Response:
        """A picture as the model saw it."""
        found = await database.read(contents.picture, content_hash, position)
        if found is None:
            raise NotFound("there is no such picture: it may have expired or been erased")
        return Response(found.data, media_type=found.media_type)

    @router.post("/reviews/undo", responses=fails(403, 409))
    async def undo(said: Body[Undo], caller: Anyone) -> Undone:
        """Withdraws a reviewer's decisions in a range, or on one post."""
        reviewer = said.reviewer or caller.name
        if reviewer != caller.name:
            require_lead(caller)
        if not (reviewer and (said.since or said.post_id)):
            raise BadInput("an undo needs a `reviewer`, and `since` or a `post_id`")
        selection = Selection(reviewer, said.since, said.until, said.post_id, said.verdict_id)
        undone = await undoer.undo(selection, caller.name_on(said), said.dry_run)
        return Undone(withdrawn=[Withdrawn.of(each) for each in undone])

    return router


def overview_routes(
    database: Database, ledger: Ledger, policies: Policies, health: Health, status: Callable[[], Awaitable[Status]]
) -> APIRouter:
    router = wire.router()

    @router.get("/status")
    async def show_status() -> Status:
        """What `patmd status` says: the alarms, and how each enabled policy is doing."""
        return await status()

    @router.get("/overview")
    async def show_overview(
        hours: Annotated[int, Query(ge=1, le=24 * 366)] = 24,
        today: Annotated[bool, Query(description="Since midnight, instead of `hours`.")] = False,
        tz: Annotated[str, Query(max_length=64, description="The time zone of the hours and days.")] = "UTC",
    ) -> Overview:
        """Posts, reviews and model calls by hour or day, the queue's size and age, and the lag seen here."""
        times = overview.edges(datetime.now(UTC), overview.zone_named(tz), None if today else hours)
        lag = [Lag(**each) for each in health.lag]
        return await database.read(overview.gather, ledger.name, policies.names, times, lag)

    return router


def _seat(caller: Caller, name: str | None) -> Seat:
    holder = f"user {caller.name}" if caller.name else f"seat {name or uuid.uuid4().hex}"
    return Seat(holder, caller.leads, caller.authority)
