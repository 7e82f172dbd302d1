"""The routes by which a team works: the queue, looking posts up, taking decisions back, and the overview."""

import uuid
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field

from detector.content import MAX_PICTURES, Picture
from detector.errors import BadInput
from detector.messages import MAX_NOTE_CHARS, Id, Review, Time
from detector.policies import Policies
from detector.store import histories, queue
from detector.store.database import Database
from detector.store.ledger import Ledger
from detector.telemetry import stage
from kb_sync.reviews.undo import ReviewUndoer, Selection
from ops.desk import overview, stories
from ops.desk.queue import Desk, Seat
from ops.http import wire
from ops.http.access import Anyone, Caller, require_lead
from ops.http.wire import Change, Json, Limit, PolicyName
from ops.monitoring.health import Health
from ops.results import Reviewed, Statement, Withdrawn

SeatName = Annotated[
    str | None, Query(pattern=r"^[\w-]{1,64}$", description="Tells apart those who share `http.token`.")
]


class Escalation(Change):
    post_id: Id
    reason: str | None = Field(default=None, max_length=MAX_NOTE_CHARS)


def queue_routes(desk: Desk) -> APIRouter:
    router = APIRouter(prefix="/v1")

    def known(policy: str | None) -> str | None:
        if policy and not desk.policies.find(policy):
            raise BadInput(desk.policies.describe_unknown(policy))
        return policy

    @router.get("/me")
    async def me(caller: Anyone) -> Json:
        """The caller's name and role, and what the console needs to know of this server."""
        enabled = [policy.name for policy in desk.policies.enabled]
        return Json(vars(caller) | {"lease_seconds": desk.lease.total_seconds(), "policies": enabled})

    @router.get("/queue")
    async def list_queue(caller: Anyone, policy: PolicyName = None, limit: Limit = 20) -> Json:
        """What waits, the most urgent first, with copies grouped and audits mixed in. It reserves nothing."""
        names = desk.policies.names
        return Json(await desk.database.read(queue.listing, desk.ledger, names, limit, policy, caller.leads))

    @router.post("/queue/claim")
    async def claim(
        caller: Anyone,
        policy: PolicyName = None,
        post: Annotated[str | None, Query(description="Asks for this post's card. 409 if it can't be had.")] = None,
        seat: SeatName = None,
    ) -> Json:
        """Reserves the next card for the caller. One who holds a card gets it again, with a new lease."""
        return Json(await desk.claim(_seat(caller, seat), known(policy), post))

    @router.post("/queue/decide", response_model=Reviewed, openapi_extra=wire.takes(Review))
    async def decide(request: Request, caller: Anyone) -> Json:
        """Takes a review of a card. 409 if the post has been decided, edited or deleted in the meantime."""
        review = caller.signed(Review.parse(await wire.body(request)))
        if not (review.label and review.verdict_id):
            raise BadInput("a decision on a card needs a `label` and the card's `verdict_id`")
        with stage("review"):
            return Json((await desk.decide(review, caller.leads, from_card=True)).model_dump())

    @router.post("/queue/skip")
    async def skip(caller: Anyone, post: str, seat: SeatName = None) -> Json:
        """Leaves that post's card to others for an hour."""
        await desk.skip(_seat(caller, seat), post)
        return Json({})

    @router.delete("/queue/skip")
    async def unskip(caller: Anyone, seat: SeatName = None) -> Json:
        """Lets the caller have the cards that they skipped."""
        await desk.database.write(queue.forget_skips, desk.ledger.name, _seat(caller, seat).holder)
        return Json({})

    @router.post("/queue/escalate", openapi_extra=wire.takes(Escalation))
    async def escalate(request: Request, caller: Anyone, seat: SeatName = None) -> Json:
        """Passes that post's card to the leads."""
        said = Escalation.parse(await wire.body(request))
        await desk.escalate(_seat(caller, seat), said.post_id, (caller.name or said.by or "")[:100], said.reason)
        return Json({})

    return router


def _seat(caller: Caller, name: str | None) -> Seat:
    holder = f"user {caller.name}" if caller.name else f"seat {name or uuid.uuid4().hex}"
    return Seat(holder, caller.leads, caller.authority)


class Undo(Change):
    reviewer: Id | None = None
    """Default: the caller. Only a lead may name another."""
    since: Time | None = None
    until: Time | None = None
    post_id: Id | None = None
    verdict_id: str | None = None
    dry_run: bool = False


def lookup_routes(database: Database, ledger: Ledger, policies: Policies, undoer: ReviewUndoer) -> APIRouter:
    router = APIRouter(prefix="/v1")

    story = partial(stories.for_an_appeal, ledger=ledger, policies=policies)

    @router.get("/posts/{post_id:path}/statement", response_model=Statement)
    async def statement(post_id: str, request: Request) -> Json:
        """Why the post is treated as it is, fit to send to its author."""
        if not request.scope["raw_path"].endswith(b"/statement"):  # The id itself ends so, with its slash escaped.
            return Json(await database.read(story, post_id=f"{post_id}/statement"))
        return Json((await database.read(stories.statement, ledger, policies, post_id)).model_dump())

    @router.get("/posts/{post_id:path}")
    async def post(post_id: str) -> Json:
        """A post's latest content, its copies, and all its verdicts, reviews and reports, the oldest first."""
        return Json(await database.read(story, post_id=post_id))

    @router.get("/authors/{author:path}")
    async def author(
        author: str,
        before: Annotated[Time | None, Query(description="The last page's `next`.")] = None,
        limit: Limit = 50,
    ) -> Json:
        """An author's posts in the ledger, the one that changed last first."""
        return Json(await database.read(histories.author, ledger, author, before, limit))

    @router.get("/pictures/{content_hash}/{position}", response_class=Response)
    async def picture(
        content_hash: Annotated[str, Path(pattern="^[0-9a-f]{32}$")],
        position: Annotated[int, Path(ge=0, lt=MAX_PICTURES)],
    ) -> Response:
        """A picture as the model saw it."""
        found = Picture(await database.read(queue.picture, content_hash, position))
        return Response(found.data, media_type=found.media_type)

    @router.post("/reviews/undo", openapi_extra=wire.takes(Undo))
    async def undo(request: Request, caller: Anyone) -> Json:
        """Withdraws a reviewer's decisions in a range, or on one post."""
        said = Undo.parse(await wire.body(request))
        reviewer = said.reviewer or caller.name
        if reviewer != caller.name:
            require_lead(caller)
        if not (reviewer and (said.since or said.post_id)):
            raise BadInput("an undo needs a `reviewer`, and `since` or a `post_id`")
        selection = Selection(reviewer, said.since, said.until, said.post_id, said.verdict_id)
        undone = await undoer.undo(selection, caller.name or said.by, said.dry_run)
        return Json({"withdrawn": [Withdrawn.of(each).model_dump() for each in undone]})

    return router


def overview_routes(database: Database, ledger: Ledger, policies: Policies, health: Health) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/overview")
    async def show_overview(
        hours: Annotated[int, Query(ge=1, le=24 * 366)] = 24,
        today: Annotated[bool, Query(description="Since midnight, instead of `hours`.")] = False,
        tz: Annotated[str, Query(max_length=64, description="The time zone of the hours and days.")] = "UTC",
    ) -> Json:
        """Posts, reviews and model calls by hour or day, the queue's size and age, and the lag seen here."""
        times = overview.edges(datetime.now(UTC), overview.zone_named(tz), None if today else hours)
        found = await database.read(overview.gather, ledger.name, policies.names, times)
        return Json(found | {"lag": list(health.lag)})

    return router
