"""Judging with the ledger: a verdict is stored before anyone sees it, and a redelivery gets the stored one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from detector import telemetry
from detector.content import Content
from detector.decision import Subject
from detector.evidence import precedent
from detector.media import MediaLoader
from detector.messages import Post, Problem, Source, Verdict
from detector.pipeline import Detector
from detector.store import cases, contents, erasures, revisions
from detector.store.database import Database
from detector.store.ledger import Arrival, Ledger
from detector.telemetry import stage

_ERASED = Problem(code="erased", message="this post id was erased, so its content is neither read nor kept")


@dataclass(frozen=True)
class Delivery:
    post: Post
    arrival: Arrival
    source: Source | None = None
    unseen: tuple[Problem, ...] = ()
    """What the event left out of the post."""


@dataclass(frozen=True)
class Outcome:
    verdicts: Sequence[Verdict] = ()
    skipped: str | None = None
    """Why there are none: `deleted`, `outdated` or `erased`."""


@dataclass(frozen=True)
class RecordingDetector:
    """Its methods raise only Unavailable, and can be called again. Deliver one post's edits one at a time."""

    detector: Detector
    media: MediaLoader
    database: Database
    ledger: Ledger

    async def judge(self, delivery: Delivery) -> Outcome:
        post = delivery.post
        if settled := await self.database.write(self._settled, delivery):
            return settled
        with stage("media"):
            content = await self.media.load(post)
        content = replace(content, unseen=(*delivery.unseen, *content.unseen))
        names = self.detector.policies.names_for(post.policies)
        decided = await self.database.read(self._moderated, post, content, names)
        judged = await self.detector.verdicts(post, content, [name for name in names if name not in decided])
        return await self._stored(delivery, content, [*decided.values(), *judged])

    async def give_up(self, delivery: Delivery, problem: Problem) -> Outcome:
        """Sends the post to review without opening its images or showing it to any model."""
        content = Content(delivery.post.text, unseen=(problem,))
        return await self._stored(delivery, content, self._errors(delivery.post, content))

    async def _stored(self, delivery: Delivery, content: Content, verdicts: list[Verdict]) -> Outcome:
        with stage("store"):
            outcome = await self.database.write(self._store, delivery, content, verdicts)
        for verdict in outcome.verdicts:
            telemetry.count(verdict)
        return outcome

    def _settled(self, connection: sa.Connection, delivery: Delivery) -> Outcome | None:
        """Locks the post, and gives the outcome if no judging is needed for it."""
        post, arrival = delivery.post, delivery.arrival
        known = self.ledger.lock(connection, post.id)
        stored = self.ledger.answers(connection, post.id, arrival.id)
        if erased_at := erasures.erased_at(connection, post.id, post.author, arrival.time):
            if arrival.time <= erased_at or post.deleted:
                return Outcome(skipped="erased")
            # An edit after the erasure must not slip through unmoderated, nor bring the content back.
            bare = Post(id=post.id, text="", policies=post.policies)
            verdicts = self._errors(bare, Content(unseen=(_ERASED,)))
            return Outcome(list(stored.values()) or self._append(connection, delivery, verdicts))
        if known.outdates(post):
            return Outcome(list(stored.values()), None if stored else "outdated")
        self.ledger.note(connection, post)
        if post.deleted:
            return Outcome(skipped="deleted")
        return Outcome(list(stored.values())) if stored else None

    def _store(
        self, connection: sa.Connection, delivery: Delivery, content: Content, verdicts: list[Verdict]
    ) -> Outcome:
        # While the model ran, another worker, a moderator or an erasure may have got there first.
        if settled := self._settled(connection, delivery):
            return settled
        decided = self._moderated(connection, delivery.post, content, [verdict.policy for verdict in verdicts])
        current = [decided.get(v.policy) or self._preceded(connection, delivery.post, content, v) for v in verdicts]
        contents.save(connection, content)
        return Outcome(self._append(connection, delivery, current))

    def _preceded(self, connection: sa.Connection, post: Post, content: Content, verdict: Verdict) -> Verdict:
        """The verdict, unless a copy of the post has been decided since it was begun."""
        policy = self.detector.policies.find(verdict.policy)
        if policy and (found := precedent.exact(connection, policy, content)):
            settled = Subject(post, content, policy.name, policy.version).by_precedent(found)
            return settled.model_copy(update={"audit": verdict.audit})
        return verdict

    def _append(self, connection: sa.Connection, delivery: Delivery, verdicts: list[Verdict]) -> list[Verdict]:
        sourced = (verdict.model_copy(update={"source": delivery.source}) for verdict in verdicts)
        return [self.ledger.append(connection, verdict, delivery.arrival) for verdict in sourced]

    def _moderated(
        self, connection: sa.Connection, post: Post, content: Content, names: list[str]
    ) -> dict[str, Verdict]:
        """A post sent again unchanged keeps its moderator's decision. What went unseen may have changed, though."""
        decided = {}
        for policy in filter(None, map(self.detector.policies.find, names)):
            case = cases.get(connection, cases.case_id(policy.name, post.id, content.hash))
            stands = case and case.review_id and case.policy_version == policy.version
            if case and stands and (case.label == "harmful" or not content.unseen):
                subject = Subject(post, content, policy.name, policy.version)
                decided[policy.name] = subject.by_moderator(case.label, case.note, revisions.head(connection).revision)
        return decided

    def _errors(self, post: Post, content: Content) -> list[Verdict]:
        policies = self.detector.policies
        versions = {
            name: found.version if (found := policies.find(name)) else "" for name in policies.names_for(post.policies)
        }
        return [Subject(post, content, name, version).by_error(None, 0) for name, version in versions.items()]
