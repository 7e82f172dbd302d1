"""Judging with the ledger: a verdict is stored before anyone sees it, and a redelivery gets the stored one."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache, partial
from pathlib import Path
from weakref import WeakValueDictionary

from detector import authority, telemetry, usage
from detector.content import Content
from detector.evidence import precedent
from detector.live.repeats import RepeatedPosts
from detector.live.replaceable import replaceable
from detector.live.threads import Threads
from detector.media import failures
from detector.messages import Post, Problem, Source, Verdict
from detector.pipeline import Detector
from detector.policies import Policy
from detector.store import cases, contents, model_calls, precedents, refetch, revisions, tombstones
from detector.store.cases import Case
from detector.store.database import Connection, Database
from detector.store.ledger import Arrival, Ledger, PostState
from detector.telemetry import stage
from detector.verdicts import VerdictBuilder

FIRST_REFETCH = timedelta(seconds=15)
_FindPrecedent = Callable[[Policy, Content], authority.Precedent | None]
_ERASED = Problem(code="erased", message="this post id was erased, so its content is neither read nor kept")


@dataclass(frozen=True)
class Delivery:
    post: Post
    arrival: Arrival
    source: Source | None = None
    unseen: tuple[Problem, ...] = ()
    """What the event left out of the post."""
    late: bool = False
    """Whether it is known to be out of order. With no `version`, its time then says if a later edit came first."""
    folder: Path | None = None
    """Where its images' paths start from. Without one, no local file is read."""
    replaces: frozenset[str] = frozenset()
    """For a post that is judged again: the ids of its verdicts, which must still stand."""
    content: Content | None = None
    """What it holds, if that is loaded already."""
    refetchable: bool = True
    """Whether `post` is the whole message, from which the content could be loaded again."""


@dataclass(frozen=True)
class Outcome:
    verdicts: Sequence[Verdict] = ()
    skipped: str | None = None
    """Why there are none: `deleted`, `outdated` or `erased`."""


_FALLEN = Outcome(skipped="fallen")
"""A decision that a verdict rests on was withdrawn before it was stored, so the post is judged again."""


@dataclass(frozen=True)
class _Judged:
    delivery: Delivery
    content: Content
    verdicts: list[Verdict]
    calls: Sequence[usage.Call] = ()


@dataclass(frozen=True)
class _Past:
    """What the store holds on a delivery."""

    state: PostState
    outdated: bool
    given: list[Verdict]
    erased_at: datetime | None
    reviewed: list[Case]
    """The post's own cases."""


class Recorder:
    """Its methods raise only Unavailable, and can be called again. Posts in flight share their transactions."""

    def __init__(self, detector: Detector, threads: Threads, database: Database, ledger: Ledger) -> None:
        self.detector, self.threads, self.database, self.ledger = detector, threads, database, ledger
        self._repeats = RepeatedPosts(detector)
        self._looks = database.batched(self._look, writes=False)
        self._stores = database.batched(self._store, writes=True)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def judge(self, delivery: Delivery) -> Outcome:
        async with self._turns.setdefault(delivery.post.id, asyncio.Lock()):  # A transaction takes each post once.
            while (outcome := await self._try(delivery)) is _FALLEN:
                pass
            return outcome

    async def give_up(self, delivery: Delivery, problem: Problem) -> Outcome:
        """Sends the post to review without opening its images or showing it to any model."""
        content = Content(delivery.post.text, unseen=(problem,))
        async with self._turns.setdefault(delivery.post.id, asyncio.Lock()):
            return await self._stored(_Judged(delivery, content, self._errors(delivery.post, content)))

    async def _try(self, delivery: Delivery) -> Outcome:
        post = delivery.post
        past, revision = await self._looks.submit(delivery)
        if past.erased_at or post.deleted:
            return await self._stored(_Judged(delivery, Content(), []))
        if past.given or past.outdated:
            return Outcome(past.given, None if past.given else "outdated")
        with stage("media"):
            content = delivery.content or await self.threads.load_arrived(post, delivery.folder, delivery.unseen)
        if content.context and past.reviewed:
            content = await self.database.read(_as_removed, content, past.reviewed)
        names = self.detector.policies.names_for(post.policies)
        reviewed = (self._decided(post, content, name, past.reviewed) for name in names)
        decided = {verdict.policy: verdict for verdict in reviewed if verdict}
        with usage.collected() as calls:
            judged = await self._repeats.verdicts(post, content, [n for n in names if n not in decided], revision)
        return await self._stored(_Judged(delivery, content, [*decided.values(), *judged], calls))

    async def _stored(self, judged: _Judged) -> Outcome:
        with stage("store"):
            outcome = await self._stores.submit(judged)
        for verdict in outcome.verdicts:
            telemetry.count(verdict)
        return outcome

    def _look(self, connection: Connection, deliveries: list[Delivery]) -> list[tuple[_Past, int]]:
        """Each post's past, and the knowledge base's revision."""
        states = self.ledger.states(connection, [each.post.id for each in deliveries])
        revision = revisions.head(connection).revision
        return [(past, revision) for past in self._pasts(connection, deliveries, states)]

    def _pasts(self, connection: Connection, deliveries: list[Delivery], states: dict[str, PostState]) -> list[_Past]:
        given = self.ledger.answers(connection, {each.post.id: each.arrival.id for each in deliveries})
        erased = tombstones.times(
            connection, [(each.post.id, each.post.author, each.arrival.time) for each in deliveries]
        )
        known = cases.of_posts(connection, states)
        pasts = []
        for each, erased_at in zip(deliveries, erased, strict=True):
            post, state = each.post, states[each.post.id]
            outdated = state.outdates(post)
            if each.late and post.version is None:
                edited = (entry.posted_at for entry in self.ledger.entries(connection, post.id))
                outdated = any(time and time > each.arrival.time for time in edited)
            if each.replaces:
                outdated = not each.replaces <= {v.id for v in replaceable(connection, self.ledger, post.id)}
            own = [case for case in known if case.post_id == post.id]
            pasts.append(_Past(state, outdated, given[post.id], erased_at, own))
        return pasts

    def _check(self, connection: Connection, deliveries: list[Delivery]) -> list[tuple[Outcome | None, list[Case]]]:
        """Locks the posts. For each: its outcome if it takes no new verdict, and its moderators' cases."""
        known = self.ledger.lock(connection, *(each.post.id for each in deliveries))
        checks, changed = [], {}
        for delivery, past in zip(deliveries, self._pasts(connection, deliveries, known), strict=True):
            post, given = delivery.post, past.given
            if past.erased_at:
                outcome: Outcome | None = self._erased(connection, delivery, past.erased_at, given)
            elif past.outdated:
                outcome = Outcome(given, None if given else "outdated")
            else:
                if (state := past.state.after(post)) != past.state:
                    changed[post.id] = state
                outcome = Outcome(skipped="deleted") if post.deleted else Outcome(given) if given else None
            checks.append((outcome, past.reviewed))
        self.ledger.note(connection, changed)
        return checks

    def _erased(self, connection: Connection, delivery: Delivery, when: datetime, given: list[Verdict]) -> Outcome:
        post = delivery.post
        if tombstones.EARLIEST_TRUE_TIME < delivery.arrival.time <= when or post.deleted or delivery.replaces:
            self.ledger.forget(connection, post.id)
            return Outcome(skipped="erased")
        # An edit after the erasure must not slip through unmoderated, nor bring the content back.
        verdicts = self._errors(Post(id=post.id, text="", policies=post.policies), Content(unseen=(_ERASED,)))
        return Outcome(given or self.ledger.append(connection, *(_entry(each, delivery) for each in verdicts)))

    def _store(self, connection: Connection, batch: list[_Judged]) -> list[Outcome]:
        # While the model ran, another worker, a moderator or an erasure may have got there first.
        checks = self._check(connection, [each.delivery for each in batch])
        exact, upholds = cache(partial(precedent.exact, connection)), cache(partial(precedents.upholds, connection))

        def fell(verdict: Verdict) -> bool:
            """A disputed one names the benign case, and waits for a person either way."""
            label = "benign" if verdict.action == "review" else verdict.label
            return not upholds(self.detector.policies.find(verdict.policy), verdict.precedent_case_id, label)

        def as_things_stand(judged: _Judged, reviewed: list[Case]) -> list[Verdict] | None:
            post, content, verdicts = judged.delivery.post, judged.content, []
            for verdict in judged.verdicts:
                if decided := self._decided(post, content, verdict.policy, reviewed, exact):
                    audit = verdict.audit and decided.decided_by == "precedent"
                    verdict = decided.model_copy(update={"audit": audit})
                elif verdict.decided_by == "moderator" or (verdict.decided_by == "precedent" and fell(verdict)):
                    return None
                verdicts.append(verdict)
            return verdicts

        outcomes, entries, kept = [], [], {}
        for each, (settled, reviewed) in zip(batch, checks, strict=True):
            verdicts = [] if settled else as_things_stand(each, reviewed)
            outcomes.append(_FALLEN if verdicts is None else settled)
            for verdict in verdicts or ():
                entries.append(_entry(verdict, each.delivery))
                kept[each.content.hash] = each.content
            if verdicts and each.content.unseen:
                self._keep_message(connection, each)
        contents.save(connection, *kept.values())
        model_calls.add(connection, self.ledger.name, (call for each in batch for call in each.calls))
        stored = defaultdict(list)
        again = {each.delivery.post.id for each in batch if each.delivery.replaces}
        deleted = [each.delivery.post.id for each in batch if each.delivery.post.deleted]
        for verdict in self.ledger.append(connection, *entries, deleted=deleted):
            stored[verdict.post_id].append(verdict)
            if verdict.post_id in again:
                self.ledger.publish_later(connection, verdict)
            elif verdict.source is None:
                self.ledger.follow_up(connection, verdict)
        return [known or Outcome(stored[each.delivery.post.id]) for each, known in zip(batch, outcomes, strict=True)]

    def _keep_message(self, connection: Connection, judged: _Judged) -> None:
        """So that what went unseen can be fetched again."""
        delivery, post = judged.delivery, judged.delivery.post
        if delivery.folder or not delivery.refetchable:
            return
        refetch.keep(connection, self.ledger.name, refetch.KeptPost(post, delivery.unseen), judged.content.hash)
        if failures.any_temporary(judged.content.unseen):
            refetch.schedule(connection, self.ledger.name, post.id, FIRST_REFETCH)

    def _decided(
        self, post: Post, content: Content, name: str, own: list[Case], exact: _FindPrecedent = lambda *_: None
    ) -> Verdict | None:
        """The verdict that a person's decision gives the post under that policy, if one stands."""
        policy = self.detector.policies.find(name)
        decision = policy and authority.on_post(policy, content, own, partial(exact, policy, content))
        if not (policy and decision):
            return None
        builder = VerdictBuilder(post, content, policy)
        return builder.by_moderator(decision) if isinstance(decision, Case) else builder.by_precedent(decision)

    def _errors(self, post: Post, content: Content) -> list[Verdict]:
        policies = self.detector.policies
        names = policies.names_for(post.policies)
        return [VerdictBuilder(post, content, policies.find(name) or name).by_error(None, 0) for name in names]


def _as_removed(connection: Connection, content: Content, reviewed: list[Case]) -> Content:
    """A reply that a moderator found harmful keeps the context that it had, so that no change there brings it back."""
    for case in reviewed:
        removed = contents.load(connection, case.content_hash) if case.review_id and case.label == "harmful" else None
        if removed and (removed.text, removed.sources) == (content.text, content.sources):
            return replace(content, context=removed.context, unseen=removed.unseen)
    return content


def _entry(verdict: Verdict, delivery: Delivery) -> tuple[Verdict, Arrival]:
    return verdict.model_copy(update={"source": delivery.source}), delivery.arrival
