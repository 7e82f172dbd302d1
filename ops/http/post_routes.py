"""The routes that take posts, reviews and reports."""

import asyncio
import uuid
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Request, params
from opentelemetry import propagate
from pydantic import BaseModel, PlainValidator

from detector.concurrency import together
from detector.messages import Id, Message, Post, Review, Verdict
from detector.models import slots
from detector.store import reports
from detector.telemetry import stage
from ops.api import Moderator
from ops.desk.queue import Desk
from ops.http import moderations, wire
from ops.http.access import Anyone, Lead, require_lead
from ops.http.wire import Body, Json, fails
from ops.results import Reported, Reviewed, Verdicts
from ops.settings import Settings
from stream.formats.decoders import ReviewDecoder
from stream.formats.draft import Skip
from stream.records import Payload


class Judged(BaseModel):
    verdicts: list[Verdict]
    shadow: list[Verdict]
    """Those of shadow policies, which are not to be acted on."""
    skipped: Literal["deleted", "outdated", "erased"] | None


class Report(Message):
    """Someone's request that a moderator look at a post."""

    post_id: Id
    reporter: Id | None = None
    """Each reporter counts once for each edit. Reports with none count as one."""
    reason: str | None = None


def routes(moderator: Moderator, desk: Desk, decoder: ReviewDecoder, settings: Settings) -> APIRouter:
    router, in_flight = wire.router(), asyncio.Semaphore(settings.worker.in_flight)

    async def judged(post: Post, request: Request, record: bool) -> Verdicts:
        with stage("post", propagate.extract(request.headers)), slots.at(slots.Urgency.URGENT):
            async with in_flight:
                return await moderator.judge(post, record=record)

    @router.post("/judge", responses=fails(403), dependencies=[Depends(_may_record)])
    async def judge(post: Body[Post], request: Request, record: bool = True) -> Judged:
        """Judges a post under each policy. The verdicts go to the ledger unless `record` is false, never to Kafka."""
        outcome = await judged(post, request, record)
        return Judged.model_validate({"verdicts": outcome, "shadow": outcome.shadow, "skipped": outcome.skipped})

    @router.post("/moderations", responses=fails(403))
    async def moderate(asked: Body[moderations.Asked], request: Request, _: Lead) -> moderations.Answer:
        """OpenAI's moderation route, with the policies as categories. A post that can't be judged is flagged."""
        name = f"modr-{uuid.uuid4().hex}"
        posts = asked.posts(name)
        outcomes = await together(judged(post, request, not moderations.is_empty(post)) for post in posts)
        return moderations.Answer(id=name, model="patmd", results=list(map(moderations.result, posts, outcomes)))

    @router.post("/reports", response_model=Reported, responses=_if_early(Reported) | fails(403))
    async def report(said: Body[Report], _: Lead) -> Json:
        """Puts a post in the queue, whatever its verdict. Each further reporter raises its card."""
        result = await moderator.report(said.post_id, reporter=said.reporter, reason=said.reason)
        return Json(result, 202 if result.reason == reports.WAITS_FOR_ITS_POST else 200)

    answers = _if_early(Reviewed) | fails(404, 409)
    # Under a mapping, the body has whatever shape the review tool gives it.
    unread = PlainValidator(bytes, json_schema_input_type=Review if settings.reviews.format == "native" else Any)

    @router.post("/reviews", response_model=Reviewed, responses=answers)
    async def review(body: Annotated[bytes, unread, params.Body()], request: Request, caller: Anyone) -> Json:
        """Takes a review, through the `reviews` mapping if one is set. It answers once the review is stored."""
        said = await decoder.decode(_payload(body, request))
        if isinstance(said, Skip):
            return Json(Reviewed(outcome="skipped", reason=said.reason))
        return await native_review(said, request, caller)

    @router.post("/reviews/native", response_model=Reviewed, responses=answers)
    async def native_review(said: Body[Review], request: Request, caller: Anyone) -> Json:
        """The same in patmd's own shape, whatever the mapping."""
        with stage("review", propagate.extract(request.headers)):
            if caller.leads:
                result = await moderator.review(caller.signed(said))
            else:
                result = await desk.decide(caller.signed(said), leads=False, from_card=False)
        return Json(result, 202 if result.outcome == "waiting" else 200)

    return router


async def _may_record(caller: Anyone, record: bool = True) -> None:
    if record:  # An edit or a deletion would take a card off the queue.
        require_lead(caller)


def _if_early(answer: type[Message]) -> dict[int | str, dict[str, Any]]:
    return {202: {"model": answer, "description": "Stored, and waiting for its post."}}


def _payload(body: bytes, request: Request) -> Payload:
    """A mapping sees no header that could be a secret. It knows CloudEvents' `ce-type` as `ce_type`."""
    named = ((name.decode("latin-1").replace("ce-", "ce_", 1), value) for name, value in request.headers.raw)
    shown = tuple((name, value) for name, value in named if name.startswith("ce_") or name == "content-type")
    return Payload(body, headers=shown)
