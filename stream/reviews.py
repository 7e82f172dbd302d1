"""The sync role: a review's record in; a case and perhaps a moderator's verdict out."""

import asyncio
from dataclasses import dataclass, field
from datetime import timedelta

import structlog

from detector.errors import BadInput, Unavailable
from detector.messages import Problem, Review
from detector.store.ledger import mark_published
from kb_sync.finding import PostNotFound
from kb_sync.reviews import ReviewIntake
from stream import dead_letters, waiting
from stream.dispatcher import Job, arrival, cause_of, skipped
from stream.formats import ReviewDecoder, Skip
from stream.publisher import VerdictPublisher
from stream.records import Record

log = structlog.get_logger()


@dataclass(frozen=True)
class ReviewHandler:
    decoder: ReviewDecoder
    intake: ReviewIntake
    verdicts: VerdictPublisher
    longest_wait: timedelta
    _flushing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def prepare(self, record: Record) -> Job:
        review = await self.decoder.decode(record)
        if isinstance(review, Skip):
            return skipped(record, review.reason)

        async def run(problem: Problem | None) -> str:
            if problem:
                raise BadInput(problem.message)
            try:
                outcome = await self._take(review, record)
            except PostNotFound:
                await self.intake.database.write(waiting.add, self.intake.ledger.name, review, record)
                return "waiting"
            await self.flush_outbox()
            return outcome

        return Job(review.post_id, run)

    async def flush_outbox(self) -> None:
        """Publishes the verdicts that reviews caused, those of a worker that died and of `kb learn` too."""
        database = self.intake.database
        async with self._flushing:
            while verdicts := await database.read(self.intake.ledger.unpublished, 100):
                for verdict in verdicts:
                    await self.verdicts.publish(verdict)
                    await database.write(mark_published, verdict.id)

    async def retry_waiting(self) -> None:
        database, ledger = self.intake.database, self.intake.ledger.name
        for each in await database.write(waiting.due, ledger, self.longest_wait):
            try:
                await self._take(each.review, each.record)
            except Unavailable:
                raise
            except Exception as error:
                if isinstance(error, PostNotFound) and not each.overdue:
                    continue
                await dead_letters.send(self.verdicts.publisher, each.record, cause_of(each.record, error))
            await database.write(waiting.remove, ledger, each.record.id)

    async def _take(self, review: Review, record: Record) -> str:
        taken = await self.intake.take(review, arrival(record))
        log.info("review", post_id=review.post_id, outcome=taken.outcome, case_id=taken.case and taken.case.id)
        return taken.outcome
