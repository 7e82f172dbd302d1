"""What the detect role does with a post's record, and the sync role with a review's."""

import asyncio
from dataclasses import dataclass, field
from datetime import timedelta

from detector.errors import BadInput
from detector.live.recorder import Delivery, Recorder
from detector.messages import Problem
from detector.store.ledger import Arrival, Ledger, mark_published
from detector.telemetry import logger, stage
from kb_sync.reviews.inbox import ReviewInbox, WaitingReview
from stream import dead_letters, records
from stream.consumer.dispatcher import Job, cause_of, skipped
from stream.dead_letters import REDRIVEN
from stream.formats.decoders import NATIVE_REVIEW, PostDecoder, ReviewDecoder
from stream.formats.draft import Skip
from stream.publisher import VerdictPublisher
from stream.records import Record

log = logger(__name__)


@dataclass(frozen=True)
class PostHandler:
    decoder: PostDecoder
    detector: Recorder
    verdicts: VerdictPublisher

    async def prepare(self, record: Record) -> Job:
        with records.arriving("decode", record) as trace:
            event = await self.decoder.decode(record)
        if isinstance(event, Skip):
            return skipped(record, event.reason)
        arrival = Arrival(record.id, record.time)
        delivery = Delivery(event.post, arrival, record.source, event.unseen, REDRIVEN in record.headers)

        async def run(problem: Problem | None) -> str:
            with stage("post", trace):
                return await self._answer(delivery, problem)

        return Job(event.post.id, run)

    async def _answer(self, delivery: Delivery, problem: Problem | None) -> str:
        outcome = await (self.detector.give_up(delivery, problem) if problem else self.detector.judge(delivery))
        for verdict in (each for each in outcome.verdicts if not each.shadow):
            with stage("publish"):
                await self.verdicts.publish(verdict)
            said = {name: getattr(verdict, name) for name in ("post_id", "policy", "seq", "action", "decided_by")}
            log.debug("verdict", **said)
            if verdict.error:
                log.warning("post not fully judged", code=verdict.error.code, **said)
        return f"skipped_{outcome.skipped}" if outcome.skipped else "judged"


@dataclass(frozen=True)
class ReviewHandler:
    decoder: ReviewDecoder
    inbox: ReviewInbox
    ledger: Ledger
    verdicts: VerdictPublisher
    longest_wait: timedelta
    _flushing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def prepare(self, record: Record) -> Job:
        with records.arriving("decode", record) as trace:
            review = await self.decoder.decode(record)
        if isinstance(review, Skip):
            return skipped(record, review.reason)

        async def run(problem: Problem | None) -> str:
            if problem:
                raise BadInput(problem.message)
            with stage("review", trace):
                taken = await self.inbox.submit(review, Arrival(record.id, record.time), record.pack())
            await self.flush_outbox()
            return taken.outcome

        return Job(review.post_id, run)

    async def flush_outbox(self) -> None:
        """Publishes the verdicts that reviews caused, those of a worker that died and of `kb learn` too."""
        database = self.verdicts.database
        async with self._flushing:
            while verdicts := await database.read(self.ledger.unpublished, 100):
                for verdict in verdicts:
                    await self.verdicts.publish(verdict)
                    await database.write(mark_published, verdict.id)

    async def retry_waiting(self) -> None:
        """Takes in the reviews whose posts have come. One that has waited too long becomes a dead letter."""
        await self.inbox.retry(self.longest_wait, self._dead_letter)

    async def _dead_letter(self, waiting: WaitingReview, error: Exception) -> None:
        publisher = self.verdicts.publisher
        if waiting.record:
            record = Record.unpack(waiting.record)
        else:  # It didn't come through Kafka. Its header gets it past the mapping when it is redriven.
            topic = publisher.settings.topics.reviews
            record = Record(waiting.review.to_json(), None, (NATIVE_REVIEW,), topic, time=waiting.arrival.time)
        await dead_letters.send(publisher, record, cause_of(record, error))
