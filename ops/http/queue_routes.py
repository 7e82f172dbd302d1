"""The routes by which a team works the queue."""

import uuid
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field

from detector.errors import BadInput
from detector.messages import MAX_NOTE_CHARS, Id, Review
from detector.store import reservations, views
from detector.telemetry import stage
from ops.desk import Desk, Seat
from ops.http import wire
from ops.http.access import Anyone, Caller
from ops.http.wire import Change, Json, Limit, PolicyName
from ops.results import Reviewed

SeatName = Annotated[
    str | None, Query(pattern=r"^[\w-]{1,64}$", description="Tells apart those who share `http.token`.")
]


class Escalation(Change):
    post_id: Id
    reason: str | None = Field(default=None, max_length=MAX_NOTE_CHARS)


def routes(desk: Desk) -> APIRouter:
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
    async def queue(caller: Anyone, policy: PolicyName = None, limit: Limit = 20) -> Json:
        """What waits, the most urgent first, with copies grouped and audits mixed in. It reserves nothing."""
        names = desk.policies.names
        return Json(await desk.database.read(views.queue, desk.ledger, names, limit, policy, caller.leads))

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
        await desk.database.write(reservations.forget_skips, desk.ledger.name, _seat(caller, seat).holder)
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
