"""Taking back one reviewer's decisions, as if they hadn't been made."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from detector.content import digest
from detector.evidence import authority
from detector.policies import Policy
from detector.store import cases, contents, policy_versions, reviews, revisions
from detector.store.database import Connection
from detector.store.reviews import StoredReview
from kb_sync.cases.importer import CaseMaterial
from kb_sync.reviews import settling
from kb_sync.reviews.intake import ReviewIntake

_TICK = timedelta(microseconds=1)


@dataclass(frozen=True)
class Selection:
    """Which of a reviewer's decisions. The range includes both its ends."""

    reviewer: str
    since: datetime | None = None
    until: datetime | None = None
    post_id: str | None = None
    verdict_id: str | None = None

    def has(self, review: StoredReview) -> bool:
        at = review.reviewed_at
        return (self.since or at) <= at <= (self.until or at) and self.verdict_id in (None, review.verdict_id)


@dataclass(frozen=True)
class _Plan:
    withdrawn: list[StoredReview]
    """All of the reviewer's on one case, the oldest first, as a retraction takes no fewer."""
    restored: StoredReview | None
    """The one from before the selection that has to stand again."""


@dataclass(frozen=True)
class ReviewUndoer:
    intake: ReviewIntake

    async def undo(self, selection: Selection, by: str | None, dry_run: bool) -> list[StoredReview]:
        """Returns the decisions that it withdrew, the newest first. Each is one transaction, so a repeat goes on."""
        read, undone = self.intake.database.read, list[StoredReview]()
        chosen = (selection.reviewer, selection.since, selection.until, selection.post_id)
        for review in await read(reviews.last_words, *chosen):
            if not await read(_plan, review, selection):
                continue
            # One decision on near copies is taken back whole. The named post goes last, so a repeat finds the rest.
            others = await read(reviews.made_with, review) if selection.post_id else []
            done = []
            for each in [*others, review]:
                own = Selection(selection.reviewer, post_id=each.post_id, verdict_id=each.verdict_id)
                if dry_run or await self._withdraw(each, selection if each is review else own, by):
                    done.append(each)
            undone += reversed(done)
        return undone

    async def _withdraw(self, review: StoredReview, selection: Selection, by: str | None) -> bool:
        case = await self.intake.database.read(cases.get, review.case_id)
        content = await self.intake.database.read(contents.load, case.content_hash) if case else None
        if not (case and content):  # It was erased meanwhile.
            return False
        # A policy that is no longer configured has its wording stored.
        policy = self.intake.policies.find(case.policy)
        stored = await self.intake.database.read(policy_versions.history, case.policy)
        policy = policy or (stored[-1][0] if stored else None)
        material = await CaseMaterial.of(content, self.intake.database, self.intake.encoders)
        return await self.intake.database.write(self._carry_out, review, selection, by, policy, case.author, material)

    def _carry_out(
        self,
        connection: Connection,
        review: StoredReview,
        selection: Selection,
        by: str | None,
        policy: Policy | None,
        author: str | None,
        material: CaseMaterial,
    ) -> bool:
        settling.lock(connection, review.post_id, self.intake.ledger)
        revisions.lock(connection)
        if not (plan := _plan(connection, review, selection)):
            return False
        note = f"withdrawn by {by}" if by and by != review.reviewer else None
        ranks = sorted({each.authority for each in plan.withdrawn}, reverse=True)
        steps = [replace(review, label=None, note=note, authority=rank, batch=None, rule=None) for rank in ranks]
        if restored := plan.restored:  # It gets the present time, which mustn't bring a retired case back.
            case = cases.get(connection, review.case_id)
            was_retired = case and case.retired_at and restored.reviewed_at < case.retired_at
            steps.append(replace(restored, verdict_id=None, teaches=restored.teaches and not was_retired))
        start = max(datetime.now(UTC), plan.withdrawn[-1].reviewed_at + _TICK)
        *first, last = (
            replace(step, id=digest("undo", review.id, str(place)), reviewed_at=start + place * _TICK)
            for place, step in enumerate(steps)
        )
        for step in first:  # Only the last is followed up, so the post gets one new verdict at most.
            reviews.add(connection, step)
        self.intake.store(connection, last, author, material, policy)
        return True


def _plan(connection: Connection, last: StoredReview, selection: Selection) -> _Plan | None:
    """None if the reviewer has since said something else, or had said the same before the range."""
    of_post = reviews.of_post(connection, last.post_id)
    of_case = [each for each in of_post if each.case_id == last.case_id]
    own = [each for each in of_case if each.reviewer == last.reviewer]
    selected = list(takewhile(selection.has, reversed(own)))
    if last not in selected or not selected[0].label:
        return None
    earlier = authority.among_reviews(each for each in of_case if each not in selected)
    if not (earlier and earlier.reviewer == last.reviewer):
        return _Plan(own, None)
    if earlier.label != last.label:
        # It is stored again with the present time, which mustn't make it lift a removal that came after it.
        others = (each for each in of_post if each.case_id != last.case_id and each.label == "harmful")
        overtaken = any(each.reviewed_at > earlier.reviewed_at for each in others)
        return _Plan(own, replace(earlier, of_current_edit=earlier.of_current_edit and not overtaken))
    return _Plan(own, None) if selection.post_id else None
