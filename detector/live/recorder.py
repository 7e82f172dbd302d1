"""Judging with the ledger: a verdict is stored before anyone sees it, and a redelivery gets the stored one."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from weakref import WeakValueDictionary

from cachetools import TTLCache

from detector import standing, telemetry
from detector.concurrency import SharedWork
from detector.content import Content
from detector.decision import VerdictBuilder, unknown_fields
from detector.live import rulings
from detector.live.audits import Auditor
from detector.live.threads import Threads
from detector.media import failures
from detector.messages import Post, Problem, Source, Verdict
from detector.models import slots
from detector.pipeline import Detector
from detector.store import contents, recent, refetch, revisions, scrub, statistics, strikes, tombstones
from detector.store.audit_days import Day
from detector.store.database import Connection, Database
from detector.store.ledger import Arrival, Ledger, PostState
from detector.telemetry import stage

ANY_COPY = Post(id="copy", text="")
FIRST_REFETCH = timedelta(seconds=15)
_ERASED = Problem(code="erased", message="this post id was erased, so its content is neither read nor kept")


class RepeatedPosts:
    """In a raid, the copies of a post share all the work on it, not only the model's."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._recent: TTLCache[Hashable, list[Verdict]] = TTLCache(2000, 600)
        self._judging = SharedWork[list[Verdict]]()

    async def verdicts(
        self, post: Post, content: Content, policies: Sequence[str], revision: int, shortcuts: bool
    ) -> list[Verdict]:
        """What the detector would give. Any change to the knowledge base makes the next copy start afresh."""
        named = tuple(each.post_id for each in content.context)
        key = (content.hash, content.unseen, content.warnings, named, tuple(policies), revision, shortcuts)

        async def judged() -> list[Verdict]:
            verdicts = await self._detector.verdicts(ANY_COPY, content, policies, shortcuts=shortcuts)
            if not any(verdict.error for verdict in verdicts):
                self._recent[key] = verdicts
            return verdicts

        shared = self._recent.get(key) or await self._judging.run(key, judged)
        unknown = unknown_fields(post)
        own = {"post_id": post.id, "author": post.author, "meta": post.meta}
        return [v.again(**own, warnings=[*unknown, *v.warnings]) for v in shared]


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
    replies: Sequence[str] = ()
    """The ids of the posts that are now due to be judged again, as they were judged without a parent that has come."""


_FALLEN = Outcome(skipped="fallen")
"""A decision that a verdict rests on was withdrawn before it was stored, so the post is judged again."""


@dataclass(frozen=True)
class _Judged:
    delivery: Delivery
    content: Content
    verdicts: list[Verdict]
    calls: Sequence[telemetry.Call] = ()
    revision: int | None = None
    """The knowledge base's, before it was judged."""


@dataclass(frozen=True)
class _Past:
    """What the store holds on a delivery."""

    state: PostState
    outdated: bool
    given: list[Verdict]
    erased_at: datetime | None
    reviewed: rulings.Reviewed


@dataclass(frozen=True)
class _Look:
    """What is known before a post is judged."""

    past: _Past
    revision: int
    is_reported: bool
    author_removals: int


class Recorder:
    """Its methods raise only Unavailable, and can be called again. Posts in flight share their transactions."""

    def __init__(
        self,
        detector: Detector,
        threads: Threads,
        database: Database,
        ledger: Ledger,
        auditor: Auditor,
        searchable: bool,
    ) -> None:
        self.detector, self.threads, self.database, self.ledger = detector, threads, database, ledger
        self.auditor, self._searchable = auditor, searchable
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
        look = await self._looks.submit(delivery)
        past, revision = look.past, look.revision
        if past.erased_at or post.deleted:
            return await self._stored(_Judged(delivery, Content(), []))
        if past.given or past.outdated:
            return Outcome(past.given, None if past.given else "outdated")
        with stage("media"):
            content = delivery.content or await self.threads.load_arrived(post, delivery.folder, delivery.unseen)
        verdicts, open_names = [], []
        for name in self.detector.policies.names_for(post.policies):
            builder = self._builder(post, content, name)
            own = past.reviewed.ruling(builder)
            if own and own.edit_was_seen:
                verdicts.append(builder.by_moderator(own))
            else:
                open_names.append(name)
        with telemetry.collected() as calls, slots.urgently_if(look.is_reported):
            verdicts += await self._repeats.verdicts(post, content, open_names, revision, not look.author_removals)
        return await self._stored(_Judged(delivery, content, verdicts, calls, revision))

    async def preview(self, post: Post, content: Content) -> list[Verdict]:
        """The verdicts that the post would get, and nothing is stored. A post that was removed is blocked here too."""
        names = self.detector.policies.names_for(post.policies)
        removals = await self.database.read(strikes.of_authors, self.ledger.name, [post.author])
        judged = {
            each.policy: each for each in await self.detector.verdicts(post, content, names, shortcuts=not removals)
        }
        said = await self.database.read(rulings.of_post, post.id)
        for name in dict.fromkeys([*names, *said.removed_under(content.hash)]):
            own = said.ruling(name, content.hash)
            if own and own.is_removal:
                judged[name] = self._builder(post, content, name).by_moderator(own, judged.get(name))
        verdicts = await self.database.read(strikes.counted, self.ledger.name, list(judged.values()))
        verdicts = standing.numbered(verdicts, [], 0, self.detector.policies.shadow)
        return self.auditor.among(verdicts, Day(), Day())[0]

    async def _stored(self, judged: _Judged) -> Outcome:
        with stage("store"):
            outcome = await self._stores.submit(judged)
        for verdict in outcome.verdicts:
            telemetry.count(verdict)
        return outcome

    def _look(self, connection: Connection, deliveries: list[Delivery]) -> list[_Look]:
        posts = [each.post for each in deliveries]
        states = self.ledger.states(connection, [post.id for post in posts])
        revision, reported = revisions.head(connection).revision, self.ledger.reported(connection, set(states))
        authors = [post.author or states[post.id].author for post in posts]
        removals = strikes.of_authors(connection, self.ledger.name, set(authors))
        return [
            _Look(past, revision, post.id in reported, removals.get(author, 0))
            for post, author, past in zip(posts, authors, self._pasts(connection, deliveries, states), strict=True)
        ]

    def _pasts(self, connection: Connection, deliveries: list[Delivery], states: dict[str, PostState]) -> list[_Past]:
        given = self.ledger.answers(connection, {each.post.id: each.arrival.id for each in deliveries})
        erased = tombstones.times(
            connection, [(each.post.id, each.post.author, each.arrival.time) for each in deliveries]
        )
        reviewed = rulings.of_arrivals(connection, self.ledger, states)
        pasts = []
        for each, erased_at in zip(deliveries, erased, strict=True):
            post, state = each.post, states[each.post.id]
            outdated = state.outdates(post)
            if each.late and post.version is None:
                edited = (entry.posted_at for entry in self.ledger.entries(connection, post.id))
                outdated = any(time and time > each.arrival.time for time in edited)
            if each.replaces:
                outdated = not each.replaces <= {v.id for v in rulings.replaceable(connection, self.ledger, post.id)}
            pasts.append(_Past(state, outdated, given[post.id], erased_at, reviewed[post.id]))
        return pasts

    def _check(
        self, connection: Connection, deliveries: list[Delivery], parents: Collection[str]
    ) -> list[tuple[Outcome | None, _Past]]:
        """Locks the posts and those parents. For each post: its outcome if it takes no new verdict, and its past."""
        known = self.ledger.lock(connection, *(each.post.id for each in deliveries), *parents)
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
            checks.append((outcome, past))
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
        # With an unknown parent locked too, either it finds this reply stored, or this reply finds it.
        parents = {post_id for each in batch for post_id in each.content.unknown_context}
        deliveries = [each.delivery for each in batch]
        checks = self._check(connection, deliveries, parents)
        last_look = rulings.LastLook(
            connection, self.ledger, self.detector.policies, [each.post.id for each in deliveries]
        )

        outcomes, entries, kept = [], [], {}
        for each, (settled, past) in zip(batch, checks, strict=True):
            verdicts: list[Verdict] | None = []
            if not settled:
                post, again = each.delivery.post, bool(each.delivery.replaces)
                verdicts = last_look.apply(post, each.content, each.verdicts, past.reviewed, each.revision, again)
            outcomes.append(_FALLEN if verdicts is None else settled)
            for verdict in scrub.fit_to_store(connection, each.content, verdicts or []):
                entries.append(_entry(verdict, each.delivery))
                kept[each.content.hash] = each.content
            if verdicts and each.content.unseen:
                self._keep_message(connection, each)
        contents.save(connection, *kept.values())
        recent.add(connection, kept if self._searchable else ())
        statistics.add(connection, self.ledger.name, (call for each in batch for call in each.calls))
        stored = defaultdict(list)
        judged_again = {each.post.id for each in deliveries if each.replaces}
        deleted = [each.post.id for each in deliveries if each.post.deleted]
        marked = standing.marked((verdict for verdict, _ in entries), self.detector.policies.shadow)
        drawn = self.auditor.draw(connection, self.ledger.name, marked)
        entries = [(verdict, arrival) for verdict, (_, arrival) in zip(drawn, entries, strict=True)]
        for verdict in self.ledger.append(connection, *entries, deleted=deleted):
            stored[verdict.post_id].append(verdict)
            if verdict.post_id in judged_again:
                self.ledger.publish_later(connection, verdict)
            elif verdict.source is None:
                self.ledger.follow_up(connection, verdict)
        due = self._replies_due(connection, {*stored, *parents})
        return [
            known or Outcome(stored[each.delivery.post.id], replies=tuple(due[each.delivery.post.id]))
            for each, known in zip(batch, outcomes, strict=True)
        ]

    def _replies_due(self, connection: Connection, post_ids: Collection[str]) -> defaultdict[str, list[str]]:
        """Queues the replies that were judged without one of those posts. Lists each under itself and its parent."""
        found = refetch.replies_without(connection, self.ledger.name, post_ids) if post_ids else []
        refetch.schedule(connection, self.ledger.name, {reply for _, reply in found})
        due = defaultdict(list)
        for parent, reply in found:
            due[parent].append(reply)
            due[reply].append(reply)
        return due

    def _keep_message(self, connection: Connection, judged: _Judged) -> None:
        """So that what went unseen can be fetched again."""
        delivery, post = judged.delivery, judged.delivery.post
        if delivery.folder or not delivery.refetchable:
            return
        refetch.keep(connection, self.ledger.name, refetch.KeptPost(post, delivery.unseen), judged.content.hash)
        if failures.any_temporary(judged.content.unseen):
            refetch.schedule(connection, self.ledger.name, [post.id], FIRST_REFETCH)

    def _builder(self, post: Post, content: Content, name: str) -> VerdictBuilder:
        return VerdictBuilder(post, content, self.detector.policies.find(name) or name)

    def _errors(self, post: Post, content: Content) -> list[Verdict]:
        names = self.detector.policies.names_for(post.policies)
        return [self._builder(post, content, name).by_error(None, 0) for name in names]


def _entry(verdict: Verdict, delivery: Delivery) -> tuple[Verdict, Arrival]:
    return verdict.model_copy(update={"source": delivery.source}), delivery.arrival
