"""Where every review comes in. It becomes a case and perhaps a verdict. No model is asked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from detector import jsontext, telemetry
from detector.content import Content, digest
from detector.decision import decide
from detector.errors import BadInput
from detector.evidence import authority, precedent
from detector.live import rulings
from detector.live.threads import Threads
from detector.messages import MAX_NOTE_CHARS, Review, Verdict
from detector.models.encoders import Encoders
from detector.policies import Policies, Policy
from detector.store import cards, cases, draws, precedents, reviews, revisions, scores, tasks, tombstones
from detector.store.cases import WHOLE_POST, Case
from detector.store.database import Connection, Database
from detector.store.ledger import Arrival, Ledger
from detector.store.reviews import StoredReview
from kb_sync.cases.importer import CaseMaterial
from kb_sync.reviews import lookup, settling
from kb_sync.reviews.lookup import Found, PostNotFound, find_policy, find_post, time_of
from kb_sync.reviews.settling import put_case

log = telemetry.logger(__name__)

_NO_POLICY = Policy.model_construct(name=WHOLE_POST, version="", definition="")
_EVERYDAY = "other authors' copies of these few words have stood for over a day, so a lead decides on those"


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
    check: Callable[[Connection, StoredReview, Content], None] | None = None
    """Raises Conflict to refuse a review. It shares the review's transaction, so of two at once the first stands."""
    batch: str | None = None
    follows: bool = False
    """These two are for its reviews, as `StoredReview` has them."""

    async def take(self, review: Review, arrival: Arrival, folder: Path | None = None) -> ReviewOutcome:
        """Raises PostNotFound, BadInput or Unavailable, and then has stored nothing. Safe to repeat."""
        if len(review.note or "") > MAX_NOTE_CHARS:
            raise BadInput(f"the note has {len(review.note or ''):,} characters, and may have {MAX_NOTE_CHARS:,}")
        at, trusted = time_of(review, arrival)
        author = review.post.author if review.post else None
        if await self.database.read(tombstones.erased_at, review.post_id, author, at):
            return ReviewOutcome("erased")
        policy = find_policy(review, await self.database.read(self.ledger.entries, review.post_id), self.policies)
        name = policy.name if policy else WHOLE_POST
        # The id leaves out which edit was found, so that a redelivery can't land on a later one.
        said = jsontext.dumps(review.model_dump(exclude={"post", "policy", "reason", "rule"}))
        rule = lookup.rule_of(review, policy)
        review_id = digest(name, said, "" if review.reviewed_at else arrival.id, *([rule] if rule else []))
        if earlier := await self.database.read(reviews.case_of, review_id):
            return await self.database.write(self._taken_before, earlier, review_id)

        found = await self.database.read(find_post, self.ledger, review, name, at if trusted else None)
        found = found or await self._carried(review, folder)
        stored = StoredReview(
            id=review_id,
            case_id=cases.case_id(name, review.post_id, found.content.hash),
            policy=name,
            reviewed_at=at,
            batch=self.batch,
            follows=self.follows,
            rule=rule,
            **review.model_dump(
                include={"post_id", "label", "authority", "reviewer", "note", "verdict_id", "precedent"}
            ),
        )
        material = await CaseMaterial.of(found.content, self.database, self.encoders)
        taken = await self.database.write(self._take, stored, bool(review.reason), found.author, material)
        log.info("review", post_id=review.post_id, outcome=taken.outcome, case_id=taken.case and taken.case.id)
        if taken.case and taken.agreed is not None:
            telemetry.REVIEWS.labels(taken.case.policy, "agreed" if taken.agreed else "overturned").inc()
        return taken

    async def _carried(self, review: Review, folder: Path | None) -> Found:
        if review.post is None:
            raise PostNotFound(review)
        content = await self.threads.load(review.post, folder)
        if folder and content.unseen:  # A file can be mended and read again; a record on a topic can't.
            raise BadInput(content.unseen[0].message)
        return Found(content, review.post.author)

    def _take(
        self, connection: Connection, review: StoredReview, has_reason: bool, author: str | None, material: CaseMaterial
    ) -> ReviewOutcome:
        """The one transaction that checks the review and stores it, under each policy that it is about."""
        content = material.content
        ledgers = settling.lock(connection, review.post_id, self.ledger)
        current = rulings.current_edit(rulings.latest(connection, self.ledger, review.post_id).values())
        review = replace(review, of_current_edit=current in (None, content.hash))
        first, *others = self._by_policy(connection, ledgers, review, content, has_reason)
        everyday = []
        if first.label == "harmful" and first.precedent:
            about = (first.policy, first.post_id, content, first.authority)
            everyday = [*filter(None, (lookup.everyday_text(connection, ledger, *about) for ledger in ledgers))]
        for text in everyday:
            text.ledger.lock(connection, text.copy)
        revisions.lock(connection)  # After the posts, as every writer does.
        if self.check and review.label:
            for each in (first, *others):
                self.check(connection, each, content)

        if everyday:
            first = replace(first, precedent=False, teaches=False)
        outcomes = [self.store(connection, each, author, material) for each in (first, *others)]
        taken = next((each for each in outcomes if each.outcome == "learned"), outcomes[0])
        if not everyday or taken.outcome != "learned":
            return taken
        for text in everyday:
            lookup.ask_a_lead(connection, first.policy, text)
        return replace(taken, reason=_EVERYDAY)

    def _by_policy(
        self, connection: Connection, ledgers: list[Ledger], review: StoredReview, content: Content, has_reason: bool
    ) -> list[StoredReview]:
        """A review that names no policy, as one for each that it answers."""
        if review.policy != WHOLE_POST:
            return [review]
        names = lookup.policies_answered(connection, ledgers, review, content.hash, has_reason)
        if not names:  # A retraction that has overtaken its review goes wherever that may come to be stored.
            names = {policy.name for policy in self.policies.enabled}
            if has_reason or len(names) > 1:
                names.add(WHOLE_POST)
        known = sorted(name for name in names if self.policies.find(name))
        under_each = [
            replace(
                review,
                id=digest(review.id, name),
                case_id=cases.case_id(name, review.post_id, content.hash),
                policy=name,
            )
            for name in known
        ]
        if len(known) < len(names):  # Also for a policy that only another worker has.
            return [*under_each, replace(review, precedent=False, teaches=False)]
        return [replace(under_each[0], id=review.id), *under_each[1:]]  # A redelivery is known by that id.

    def store(
        self,
        connection: Connection,
        review: StoredReview,
        author: str | None,
        material: CaseMaterial,
        policy: Policy | None = None,
    ) -> ReviewOutcome:
        """Stores the review, its case and its verdicts, and tells the queue. `policy` is for one that isn't known."""
        ledgers = settling.lock(connection, review.post_id, self.ledger)
        revisions.lock(connection)
        if tombstones.erased_at(connection, review.post_id, author, review.reviewed_at):
            return ReviewOutcome("erased")
        reviews.add(connection, review)
        policy = policy or self.policies.find(review.policy) or _NO_POLICY
        taken = self._learn(connection, review, policy, author, material)
        if case := taken.case:
            bears_on = self.policies.enabled if policy is _NO_POLICY else [policy]
            # A shadow group that shares the store may be the first to read a review of production's.
            issued = {each: settling.follow(connection, each, case, bears_on, review.id) for each in ledgers}
            if verdicts := issued[self.ledger]:
                settles = taken.settles or int(case.review_id is not None)
                taken = replace(taken, outcome="learned", verdict=verdicts[0], settles=settles)
            if review.label == case.label == "benign":
                taken = replace(taken, reason=self._why_not_allowed(connection, case) or taken.reason)
        for each in ledgers:
            cards.refresh(connection, each.name, [review.post_id])
        return taken

    def _learn(
        self, connection: Connection, review: StoredReview, policy: Policy, author: str | None, material: CaseMaterial
    ) -> ReviewOutcome:
        """Brings the case up to date with its reviews."""
        of_post = reviews.of_post(connection, review.post_id)
        winner = authority.among_reviews(each for each in of_post if each.case_id == review.case_id)
        old = cases.get(connection, review.case_id)
        content = material.content
        # A repeat changes nothing, unless it is said under a new version of the policy.
        renews = old and winner and review.label == winner.label and old.policy_version != policy.version
        if (winner and winner.id) == (old and old.review_id) and not renews:
            return ReviewOutcome("unchanged", old, reason=_why_unchanged(review, winner))

        verdicts = settling.verdicts_under(connection, self.ledger, review.post_id, policy.name)
        verdicts = [each for each in verdicts if each.content_hash == content.hash and each.policy == policy.name]
        if winner and winner.label:
            case = old or material.case(policy, review.post_id, author, winner.label)
            case = _reviewed(case, winner, policy, verdicts)
            if winner.follows:
                case = replace(case, wants_pattern=False, wrong_rationale=None, audited=False)
            elif case.chance is None and content.is_whole:
                about = (review.post_id, policy.name, content.hash, winner.verdict_id)
                case = replace(case, **draws.of_edit(connection, self.ledger.name, *about)._asdict())
            if opinions := [each.judge for each in verdicts if each.judge and not each.error]:
                scores.put(connection, {case.id: opinions[-1]})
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
        was_allowed = bool(verdicts) and verdicts[-1].action == "allow"
        if was_allowed and settling.asks_for_a_sweep(case) and not review.follows:
            tasks.add(connection, "sweep", case.id, self.ledger.name)
        ours = [each.label for each in verdicts if each.decided_by != "moderator"]
        agreed = ours[-1] == review.label if ours and ours[-1] and review.label else None
        reason, settles = self._reach(connection, case, policy)
        return ReviewOutcome("learned", case, agreed=agreed, reason=reason, settles=settles)

    def _why_not_allowed(self, connection: Connection, case: Case) -> str | None:
        """For an approval that stands on its case."""
        last = rulings.latest(connection, self.ledger, case.post_id).get(case.policy)
        if last is None or last.action == "allow" or last.content_hash != case.content_hash:
            return None
        if self.ledger.states(connection, [case.post_id])[case.post_id].deleted:
            return None
        if last.action == "block":
            return "a removal of a higher authority, or with a later `reviewed_at`, stands"
        return f"it still waits, as {last.holds[0].message}" if last.holds else None

    def _reach(self, connection: Connection, case: Case, policy: Policy) -> tuple[str | None, int]:
        """Why the case settles no copy, where that isn't plain, and how many posts it decides."""
        if not case.review_id:
            return None, 0
        lead = precedent.leading(connection, policy, case.fingerprint, case.revision) if case.settles else None
        if lead and lead.disputed:
            return "a copy was found harmful at the same authority, so the others wait for a higher one", 1
        if not (lead and case.fingerprint and lead.case.label == case.label):
            return None, 1
        action = decide(lead.ruling, None, lead.holds)
        return None, 1 + precedents.count_changed(connection, self.ledger.name, policy.name, case.fingerprint, action)

    def _taken_before(self, connection: Connection, case: Case, review_id: str) -> ReviewOutcome:
        """If another group took the review in, a mistake of our own judge has yet to earn its pattern."""
        revisions.lock(connection)
        case = cases.get(connection, case.id) or case
        verdicts = settling.verdicts_under(connection, self.ledger, case.post_id, case.policy)
        ours = [each for each in verdicts if each.content_hash == case.content_hash and each.judge]
        stands = case.status == "active" and case.review_id == review_id and not case.wants_pattern
        if stands and ours and ours[-1].label not in (None, case.label) and (case.has_text or case.pictures):
            case = cases.put(
                connection, replace(case, wants_pattern=True, wrong_rationale=_keepable(ours[-1], ours[-1].rationale))
            )
            tasks.add(connection, "pattern", case.id)
        return ReviewOutcome("unchanged", case)


def _why_unchanged(review: StoredReview, winner: StoredReview | None) -> str | None:
    if not review.label:
        return "the reviewer has no decision here that stands"
    if winner and winner.label != review.label:
        rank = "of a higher authority" if winner.authority > review.authority else "with a later `reviewed_at`"
        return f"a {winner.label} review {rank} stands"
    return None


def _keepable(verdict: Verdict, reasoning: str) -> str | None:
    """Reasoning that may retell another case's note isn't copied, as that case's erasure wouldn't reach it."""
    return None if any(each.noted for each in verdict.patterns) else reasoning


def _reviewed(case: Case, review: StoredReview, policy: Policy, verdicts: list[Verdict]) -> Case:
    """A review that contradicts the verdict, or has none, earns a pattern."""
    ours = next((verdict for verdict in reversed(verdicts) if verdict.decided_by != "moderator"), None)
    opinion = ours.judge if ours else None
    # A verdict has no label when the judge found no harm but part of the post went unseen.
    said = (ours and ours.label) or (opinion and opinion.label)
    contradicts = said != review.label or verdicts[-1].label not in (None, review.label)
    case = authority.with_review(case, review)
    named = opinion.rule if opinion and opinion.label == "harmful" else None
    if ours and ours.judge and ours.judge.label != review.label:
        reasoning = ours.rationale if ours.label == ours.judge.label else ours.judge.analysis
        case = replace(case, wrong_rationale=_keepable(ours, reasoning))
    return replace(
        case,
        policy_version=policy.version,
        rule=named or case.rule,
        wants_pattern=case.wants_pattern or contradicts,
        audited=case.audited or any(verdict.audit for verdict in verdicts),
    )
