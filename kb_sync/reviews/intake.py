"""A review becomes a case and, if it changes the action, a moderator's verdict. No model is asked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from detector import authority, jsontext, telemetry
from detector.content import Content, digest
from detector.encoding.encoders import Encoders
from detector.errors import BadInput
from detector.evidence import precedent
from detector.live.threads import Threads
from detector.messages import Review, Verdict
from detector.policies import Policies, Policy
from detector.store import cards, cases, precedents, reviews, revisions, tasks, tombstones
from detector.store.cases import Case
from detector.store.database import Connection, Database
from detector.store.ledger import Arrival, Ledger
from detector.store.reviews import StoredReview
from kb_sync.cases.material import CaseMaterial
from kb_sync.reviews import own_post
from kb_sync.reviews.copies import put_case
from kb_sync.reviews.lookup import Found, PostNotFound, find_policy, find_post, time_of

log = telemetry.logger(__name__)


@dataclass(frozen=True)
class ReviewOutcome:
    outcome: Literal["learned", "unchanged", "erased", "waiting"]
    case: Case | None = None
    verdict: Verdict | None = None
    """It waits in the ledger's outbox."""
    agreed: bool | None = None
    """Whether the review has the label of our own verdict, where both have one."""
    reason: str | None = None
    """Why it waits, or doesn't do all that it asked for."""
    settles: int = 0


@dataclass(frozen=True)
class ReviewIntake:
    database: Database
    ledger: Ledger
    policies: Policies
    threads: Threads
    encoders: Encoders
    check: Callable[[Connection, StoredReview, Policy, Content], None] | None = None
    """Raises Conflict to refuse a review. It shares the review's transaction, so of two at once the first stands."""

    async def take(self, review: Review, arrival: Arrival, folder: Path | None = None) -> ReviewOutcome:
        """Raises PostNotFound, BadInput or Unavailable, and then has stored nothing. Safe to repeat."""
        at, trusted = time_of(review, arrival)
        author = review.post.author if review.post else None
        if await self.database.read(tombstones.erased_at, review.post_id, author, at):
            return ReviewOutcome("erased")
        policy = find_policy(review, await self.database.read(self.ledger.entries, review.post_id), self.policies)
        # The id leaves out which edit was found, so that a redelivery can't land on a later one.
        said = jsontext.dumps(review.model_dump(exclude={"post", "policy", "reason"}))
        review_id = digest(policy.name, said, "" if review.reviewed_at else arrival.id)
        if earlier := await self.database.read(reviews.case_of, review_id):
            return await self.database.write(self._taken_before, earlier, review_id, policy)

        found = await self.database.read(find_post, self.ledger, review, policy, at if trusted else None)
        found = found or await self._carried(review, folder)
        stored = StoredReview(
            id=review_id,
            case_id=cases.case_id(policy.name, review.post_id, found.content.hash),
            policy=policy.name,
            reviewed_at=at,
            **review.model_dump(
                include={"post_id", "label", "authority", "reviewer", "note", "verdict_id", "precedent"}
            ),
        )
        material = await CaseMaterial.of(found.content, self.database, self.encoders)
        taken = await self.database.write(self.store, stored, policy, found.author, material)
        log.info("review", post_id=review.post_id, outcome=taken.outcome, case_id=stored.case_id)
        if taken.agreed is not None:
            telemetry.REVIEWS.labels(policy.name, "agreed" if taken.agreed else "overturned").inc()
        return taken

    async def _carried(self, review: Review, folder: Path | None) -> Found:
        if review.post is None:
            raise PostNotFound(review)
        content = await self.threads.load(review.post, folder)
        if folder and content.unseen:  # A file can be mended and read again; a record on a topic can't.
            raise BadInput(content.unseen[0].message)
        return Found(content, review.post.author)

    def store(
        self,
        connection: Connection,
        review: StoredReview,
        policy: Policy,
        author: str | None,
        material: CaseMaterial,
    ) -> ReviewOutcome:
        """The one transaction that stores the review, its case and its verdict, and tells the queue."""
        ledgers = own_post.lock(connection, review.post_id, self.ledger)
        revisions.lock(connection)
        if self.check and review.label:
            self.check(connection, review, policy, material.content)
        if tombstones.erased_at(connection, review.post_id, author, review.reviewed_at):
            return ReviewOutcome("erased")
        reviews.add(connection, review)
        taken = self._learn(connection, review, policy, author, material, ledgers)
        for each in ledgers:
            cards.refresh(connection, each.name, [review.post_id])
        return taken

    def _learn(
        self,
        connection: Connection,
        review: StoredReview,
        policy: Policy,
        author: str | None,
        material: CaseMaterial,
        ledgers: list[Ledger],
    ) -> ReviewOutcome:
        of_post = reviews.of_post(connection, review.post_id)
        winner = authority.among_reviews(each for each in of_post if each.case_id == review.case_id)
        old = cases.get(connection, review.case_id)
        content = material.content
        verdicts = own_post.verdicts_under(connection, self.ledger, review.post_id, policy.name)
        if (winner and winner.id) == (old and old.review_id) and not _reaffirms(review, winner, verdicts, content):
            return ReviewOutcome("unchanged", old, reason=_why_unchanged(review, winner))

        if winner and winner.label:
            case = old or material.case(policy, review.post_id, author, winner.label)
            case = _reviewed(case, winner, policy, [v for v in verdicts if v.content_hash == content.hash])
        else:
            assert old
            case = authority.with_review(old, None)
        case = replace(
            case,
            wants_pattern=case.wants_pattern and not content.is_empty,
            precedent=case.precedent and content.is_whole,
        )
        material.save(connection)
        case = put_case(connection, old, case)
        if case.lacks_pattern:
            tasks.add(connection, "pattern", case.id)
        ours = [v.label for v in verdicts if v.content_hash == content.hash and v.decided_by != "moderator"]
        agreed = ours[-1] == review.label if ours and ours[-1] and review.label else None
        # A shadow group that shares the store may be the first to read a review of production's.
        issued = {each: own_post.follow(connection, each, case, policy, content) for each in ledgers}
        return ReviewOutcome("learned", case, issued[self.ledger], agreed, *self._reach(connection, case, policy))

    def _reach(self, connection: Connection, case: Case, policy: Policy) -> tuple[str | None, int]:
        """Why the case settles no copy, where that isn't plain, and how many posts it decides."""
        if not case.review_id:
            return None, 0
        lead = precedent.leading(connection, policy, case.fingerprint, case.revision) if case.settles else None
        if lead and lead.disputed:
            return "a copy was found harmful at the same authority, so the others wait for a higher one", 1
        if not (lead and case.fingerprint and lead.case.label == case.label):
            return None, 1
        return None, 1 + precedents.count_changed(
            connection, self.ledger.name, policy.name, case.fingerprint, lead.action
        )

    def _taken_before(self, connection: Connection, case: Case, review_id: str, policy: Policy) -> ReviewOutcome:
        """If another group took the review in, a mistake of our own judge has yet to earn its pattern."""
        revisions.lock(connection)
        case = cases.get(connection, case.id) or case
        verdicts = own_post.verdicts_under(connection, self.ledger, case.post_id, policy.name)
        ours = [each for each in verdicts if each.content_hash == case.content_hash and each.judge]
        stands = case.status == "active" and case.review_id == review_id and not case.wants_pattern
        if stands and ours and ours[-1].label not in (None, case.label) and (case.has_text or case.pictures):
            case = cases.put(connection, replace(case, wants_pattern=True, wrong_rationale=ours[-1].rationale))
            tasks.add(connection, "pattern", case.id)
        return ReviewOutcome("unchanged", case)


def _why_unchanged(review: StoredReview, winner: StoredReview | None) -> str | None:
    if not review.label:
        return "the reviewer has no decision here that stands"
    if winner and winner.label != review.label:
        rank = "of a higher authority" if winner.authority > review.authority else "with a later `reviewed_at`"
        return f"a {winner.label} review {rank} stands"
    return None


def _reaffirms(review: StoredReview, winner: StoredReview | None, verdicts: list[Verdict], content: Content) -> bool:
    """A decided post is judged anew under a new policy version, or if part is unseen. Saying it again is no repeat."""
    if not (winner and verdicts and review.label and review.label == winner.label):
        return False
    latest = verdicts[-1]
    answers_it = latest.content_hash == content.hash and latest.judged_at <= review.reviewed_at
    return answers_it and latest.action != authority.ACTIONS[review.label]


def _reviewed(case: Case, review: StoredReview, policy: Policy, verdicts: list[Verdict]) -> Case:
    """A review that contradicts the verdict, or has none, earns a pattern."""
    ours = next((verdict for verdict in reversed(verdicts) if verdict.decided_by != "moderator"), None)
    opinion = ours.judge if ours else None
    # A verdict has no label when the judge found no harm but part of the post went unseen.
    said = (ours and ours.label) or (opinion and opinion.label)
    contradicts = said != review.label or verdicts[-1].label not in (None, review.label)
    case = authority.with_review(case, review)
    if ours and ours.judge and ours.judge.label != review.label:
        case = replace(case, wrong_rationale=ours.rationale if ours.label == ours.judge.label else ours.judge.analysis)
    return replace(
        case,
        policy_version=policy.version,
        rule=(opinion and opinion.rule) or (ours and ours.rule) or case.rule,
        wants_pattern=case.wants_pattern or contradicts,
        audited=case.audited or any(verdict.audit for verdict in verdicts),
    )
