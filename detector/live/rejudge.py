"""Judging a post of the ledger again: once a host is back or its parent has come, or when an operator asks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from detector.concurrency import together
from detector.content import Content
from detector.live.recorder import FIRST_REFETCH, Delivery, Recorder
from detector.live.rulings import of_post, replaceable
from detector.media.failures import any_temporary
from detector.messages import Post, Verdict
from detector.store import contents, refetch, tasks
from detector.store.database import Connection, Database
from detector.store.ledger import Arrival, Ledger

_LONGEST_PAUSE = timedelta(minutes=10)
_GIVE_UP_AFTER = timedelta(hours=24)
_AT_ONCE = 32


@dataclass(frozen=True)
class _Stored:
    verdicts: list[Verdict]
    content: Content
    message: refetch.KeptPost | None
    posted_at: datetime
    is_removed: bool
    """Under another policy. It then stays as it was seen, so that an appeal is about one edit under all."""


@dataclass(frozen=True)
class Rejudger:
    """New verdicts wait in the outbox. Its methods raise only Unavailable."""

    database: Database
    ledger: Ledger
    recorder: Recorder

    async def again(self, post_id: str, verdict_ids: Collection[str]) -> list[tuple[Verdict, Verdict]]:
        """Replaces those of the verdicts that still stand, and returns each with its successor.

        If more of the post can be seen now, that counts under all its policies.
        """
        stored = await self.database.read(self._stored, post_id)
        if not stored or not (old := [each for each in stored.verdicts if each.id in verdict_ids]):
            return []
        content = await self._fetched(stored)
        as_much = len(content.unseen) <= len(stored.content.unseen) and _keeps_all(content, stored.content)
        if not (as_much or _shows_more(content, stored.content)):
            content = stored.content
        if content.hash != stored.content.hash:
            old = stored.verdicts
        new = {each.policy: each for each in await self._replace(stored, old, content)}
        return [(each, new[each.policy]) for each in old if each.policy in new]

    async def refetch_due(self) -> int:
        """Tries the hosts of the posts whose turn it is, and returns how many those were."""
        if not await self.database.read(tasks.any_due, "fetch", self.ledger.name):
            return 0
        return len(await together(map(self._refetch, await self.database.write(self._lease))))

    def _lease(self, connection: Connection) -> list[tasks.Task]:
        """The next try is set beforehand, so that a file which crashes the worker can't do so often."""
        leased = tasks.lease_within(connection, "fetch", self.ledger.name, _AT_ONCE)
        for task in leased:
            age = task.leased_at - task.added_at
            if age > _GIVE_UP_AFTER:
                tasks.finish(connection, task)
            else:
                tasks.postpone(connection, task, task.leased_at + min(max(age / 2, FIRST_REFETCH), _LONGEST_PAUSE))
        return leased

    async def if_more_is_seen(self, post_id: str) -> bool:
        """Judges the post again if a host or a parent now shows more of it. Returns whether a later try may."""
        stored = await self.database.read(self._stored, post_id)
        if not stored or not (self._may_yet_load(stored, stored.content) or stored.content.unknown_context):
            return False
        policies = self.recorder.detector.policies
        if any(each.policy_version and not policies.find(each.policy) for each in stored.verdicts):
            return True  # It is for a worker that has those policies.
        content = await self._fetched(stored)
        if _shows_more(content, stored.content) and not await self._replace(stored, stored.verdicts, content):
            return True  # A review or an edit came meanwhile. The next try starts from there.
        return self._may_yet_load(stored, content)

    @staticmethod
    def _may_yet_load(stored: _Stored, content: Content) -> bool:
        return stored.message is not None and not stored.is_removed and any_temporary(content.unseen)

    async def _refetch(self, task: tasks.Task) -> None:
        if not await self.if_more_is_seen(str(task.post_id)):
            await self.database.write(tasks.finish, task)

    def _stored(self, connection: Connection, post_id: str) -> _Stored | None:
        verdicts = replaceable(connection, self.ledger, post_id)
        if not (verdicts and (content := contents.load(connection, verdicts[0].content_hash))):
            return None
        entries = sorted(self.ledger.entries(connection, post_id), key=lambda entry: entry.verdict.judged_at)
        times = [each.posted_at for each in entries if each.posted_at and each.verdict.content_hash == content.hash]
        message = refetch.kept(connection, self.ledger.name, post_id, content.hash)
        is_removed = bool(of_post(connection, post_id).removed_under(content.hash))
        return _Stored(verdicts, content, message, times[-1] if times else datetime.now(UTC), is_removed)

    async def _fetched(self, stored: _Stored) -> Content:
        if stored.is_removed:
            return stored.content
        if not stored.message:
            return await self.recorder.threads.with_context(stored.content)
        return await self.recorder.threads.load(stored.message.post, None, stored.message.left_out)

    async def _replace(self, stored: _Stored, old: list[Verdict], content: Content) -> Sequence[Verdict]:
        message = stored.message or refetch.KeptPost(Post(id=old[0].post_id, text=content.text), ())
        own = {"author": old[0].author, "meta": old[0].meta, "policies": [each.policy for each in old]}
        delivery = Delivery(
            message.post.model_copy(update=own),
            replace(Arrival.now(), time=stored.posted_at),
            old[0].source,
            message.left_out,
            replaces=frozenset(each.id for each in old),
            content=content,
            refetchable=stored.message is not None,
        )
        return (await self.recorder.judge(delivery)).verdicts


def _shows_more(fetched: Content, stored: Content) -> bool:
    fewer_unseen = len(fetched.unseen) < len(stored.unseen)
    fewer_unknown = len(fetched.unknown_context) < len(stored.unknown_context)
    return (fewer_unseen or fewer_unknown) and _keeps_all(fetched, stored)


def _keeps_all(fetched: Content, stored: Content) -> bool:
    """A picture or a parent that has gone or changed mustn't take its harm with it."""
    before, now = ({each.content.text for each in one.context if each.content} for one in (stored, fetched))
    return before <= now and set(stored.all_pictures) <= set(fetched.all_pictures)
