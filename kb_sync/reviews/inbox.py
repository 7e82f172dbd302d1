"""A review that comes before its post waits here for it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from detector.errors import Unavailable
from detector.messages import Review
from detector.store import tasks
from detector.store.database import Database
from detector.store.ledger import Arrival
from kb_sync.reviews.intake import ReviewIntake, ReviewOutcome
from kb_sync.reviews.lookup import PostNotFound

_FOR_EVER = timedelta(days=36_500)


@dataclass(frozen=True)
class WaitingReview:
    review: Review
    arrival: Arrival
    record: Any
    """The packed Kafka record that brought it, or None."""


GiveUp = Callable[[WaitingReview, Exception], Awaitable[None]]


@dataclass(frozen=True)
class ReviewInbox:
    database: Database
    ledger: str
    intake: ReviewIntake

    async def submit(self, review: Review, arrival: Arrival, record: Any = None) -> ReviewOutcome:
        """Takes the review in, or lets it wait. Raises BadInput or Unavailable, and then has stored nothing."""
        try:
            return await self.intake.take(review, arrival)
        except PostNotFound as error:
            body = {"review": review.model_dump(), "arrived_at": arrival.time, "record": record}
            await self.database.write(tasks.add, "review", arrival.id, self.ledger, post_id=review.post_id, body=body)
            return ReviewOutcome("waiting", reason=str(error))

    async def retry(self, longest: timedelta = _FOR_EVER, give_up: GiveUp | None = None) -> list[ReviewOutcome]:
        """Takes in the reviews whose posts have come.

        `give_up` gets each that has waited `longest`, or turns out to be unusable. Without it, those wait on.
        """
        if not await self.database.read(tasks.any_due, "review"):
            return []
        overdue_before, taken = datetime.now(UTC) - longest, []
        for task in await self.database.write(tasks.lease_reviews, self.ledger, overdue_before):
            arrival = Arrival(task.key, datetime.fromisoformat(task.body["arrived_at"]))
            waiting = WaitingReview(Review.parse(task.body["review"]), arrival, task.body["record"])
            try:
                taken.append(await self.intake.take(waiting.review, arrival))
            except Unavailable:
                raise
            except Exception as error:
                may_yet_come = isinstance(error, PostNotFound) and task.added_at > overdue_before
                if may_yet_come or not give_up:
                    continue
                await give_up(waiting, error)
            await self.database.write(tasks.finish, task)
        return taken
