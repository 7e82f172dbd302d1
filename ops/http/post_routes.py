"""The routes that take posts, reviews and reports."""

import asyncio
import uuid
from typing import Any, Literal

from fastapi import APIRouter, Request
from opentelemetry import propagate
from pydantic import BaseModel

from detector.concurrency import together
from detector.errors import BadInput
from detector.messages import Id, Message, Post, Review, Verdict
from detector.store import reports
from detector.telemetry import stage
from ops.api import Moderator
from ops.desk.queue import Desk
from ops.http import moderations, wire
from ops.http.access import Anyone, Caller, Lead, require_lead
from ops.http.wire import Json
from ops.results import Reported, Reviewed, Verdicts
from stream.formats import ReviewDecoder, Skip
from stream.records import Payload


class Judged(BaseModel):
    verdicts: list[Verdict]
    skipped: Literal["deleted", "outdated", "erased"] | None


class Report(Message):
    """Someone's request that a moderator look at a post."""

    post_id: Id
    reporter: Id | None = None
    """Each reporter counts once for each edit. Reports with none count as one."""
    reason: str | None = None


def routes(moderator: Moderator, desk: Desk, decoder: ReviewDecoder, in_flight: int) -> APIRouter:
    router, slots = APIRouter(prefix="/v1"), asyncio.Semaphore(in_flight)

    async def judged(post: Post, request: Request, record: bool = True) -> Verdicts:
        with stage("post", propagate.extract(request.headers)):
            async with slots:
                return await moderator.judge(post, record=record)

    @router.post("/judge", response_model=Judged, openapi_extra=wire.takes(Post))
    async def judge(request: Request, caller: Anyone, record: bool = True) -> Json:
        """Judges a post under each policy. The verdicts go to the ledger unless `record` is false, never to Kafka."""
        if record:  # An edit or a deletion would take a card off the queue.
            require_lead(caller)
        outcome = await judged(Post.parse(await wire.body(request)), request, record)
        return Json({"verdicts": [verdict.model_dump() for verdict in outcome], "skipped": outcome.skipped})

    @router.post("/moderations", response_model=moderations.Answer, openapi_extra=wire.takes(moderations.Asked))
    async def moderate(request: Request, _: Lead) -> Json:
        """OpenAI's moderation route, with the policies as categories. A post that can't be judged is flagged."""
        name = f"modr-{uuid.uuid4().hex}"
        posts = moderations.Asked.parse(await wire.body(request)).posts(name)
        outcomes = await together(judged(post, request, not moderations.is_empty(post)) for post in posts)
        results = [moderations.result(post, outcome) for post, outcome in zip(posts, outcomes, strict=True)]
        return Json({"id": name, "model": "patmd", "results": results})

    early: dict[int | str, Any] = {202: {"model": Reported, "description": "Stored, and waiting for its post."}}

    @router.post("/reports", response_model=Reported, responses=early, openapi_extra=wire.takes(Report))
    async def report(request: Request, _: Lead) -> Json:
        """Puts a post in the queue, whatever its verdict. Each further reporter raises its card."""
        said = Report.parse(await wire.body(request))
        result = await moderator.report(said.post_id, reporter=said.reporter, reason=said.reason)
        return Json(result.model_dump(), 202 if result.reason == reports.WAITS_FOR_ITS_POST else 200)

    async def take(review: Review, request: Request, caller: Caller) -> Json:
        with stage("review", propagate.extract(request.headers)):
            if caller.leads:
                result = await moderator.review(caller.signed(review))
            else:
                result = await desk.decide(caller.signed(review), leads=False, from_card=False)
        return Json(result.model_dump(), 202 if result.outcome == "waiting" else 200)

    answers: dict[int | str, Any] = {202: {"model": Reviewed, "description": "Stored, and waiting for its post."}}

    @router.post("/reviews", response_model=Reviewed, responses=answers, openapi_extra=wire.takes(Review))
    async def review(request: Request, caller: Anyone) -> Json:
        """Takes a review, through the `reviews` mapping if one is set. It answers once the review is stored."""
        said = await decoder.decode(await _payload(request))
        if isinstance(said, Skip):
            return Json(Reviewed(outcome="skipped", reason=said.reason).model_dump())
        return await take(said, request, caller)

    @router.post("/reviews/native", response_model=Reviewed, responses=answers, openapi_extra=wire.takes(Review))
    async def native_review(request: Request, caller: Anyone) -> Json:
        """The same in patmd's own shape, whatever the mapping."""
        return await take(Review.parse(await wire.body(request)), request, caller)

    return router


async def _payload(request: Request) -> Payload:
    """A mapping sees no header that could be a secret. It knows CloudEvents' `ce-type` as `ce_type`."""
    if not (body := await request.body()):
        raise BadInput("the request has no body")
    named = ((name.decode("latin-1").replace("ce-", "ce_", 1), value) for name, value in request.headers.raw)
    return Payload(
        body, headers=tuple(each for each in named if each[0].startswith("ce_") or each[0] == "content-type")
    )
