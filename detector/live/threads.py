"""Loading a post with its thread: context that it names only by id comes from the posts that this group has seen."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from detector.concurrency import step_aside
from detector.content import MAX_PICTURES, Content, Related
from detector.live import rulings
from detector.media import failures
from detector.media.loader import MediaLoader, cut, named
from detector.media.settings import MediaSettings
from detector.messages import Post, Problem
from detector.store import contents, tombstones
from detector.store.database import Connection, Database
from detector.store.ledger import Ledger


class Threads:
    def __init__(self, media: MediaLoader, database: Database, ledger: Ledger) -> None:
        self._media, self._ledger = media, ledger
        self._lookups = database.batched(self._look_up, writes=False)
        self._in_progress: WeakValueDictionary[str, Content] = WeakValueDictionary()
        """By id, the posts that are being judged, which the ledger doesn't have yet."""
        self._loading: dict[str, asyncio.Event] = {}

    async def load(self, post: Post, folder: Path | None = None, left_out: Sequence[Problem] = ()) -> Content:
        """What went unseen of its context is an unseen part. So is an unknown quoted post, as readers see it too."""
        return await self.with_context(await self._media.load(post, folder, left_out))

    async def load_arrived(self, post: Post, folder: Path | None, left_out: Sequence[Problem]) -> Content:
        """The same for a post on its way into the ledger. Its replies wait for its files, and then find it."""
        self._loading[post.id] = loaded = asyncio.Event()
        try:
            self._in_progress[post.id] = alone = await self._media.load(post, folder, left_out)
        finally:  # Before its own context is awaited, as two posts may name each other.
            self._loading.pop(post.id, None)
            loaded.set()
        self._in_progress[post.id] = content = await self.with_context(alone)
        return content

    async def with_context(self, content: Content) -> Content:
        """Fills in the context that is named only by id, within the limits on context that a post carries."""
        if not any(each.post_id for each in content.context):
            return content
        context, unseen, warnings = [], [*content.unseen], [*content.warnings]
        shown = [content, *(each.content for each in content.context if each.content)]
        for given in content.context:
            if not given.content and (loaded := self._loading.get(str(given.post_id))):
                with step_aside.get()():
                    await loaded.wait()
            found = await self._lookups.submit(given) if given.post_id else given
            name = f"the {found.relation} post"
            if not found.content:
                if found.relation == "quoted":
                    unseen.append(Problem(code=failures.LEFT_OUT, message=_unknown(found)))
                else:
                    warnings.append(_unknown(found))
            elif not given.content:  # The loader has dealt with what the post itself carried.
                limited = _within_limits(found.content, shown, self._media.settings)
                found = replace(found, content=limited)
                shown.append(limited)
                unseen += [named(name, each) for each in limited.unseen]
            context.append(found)
        return replace(content, context=tuple(context), unseen=tuple(dict.fromkeys(unseen)), warnings=tuple(warnings))

    def _look_up(self, connection: Connection, wanted: list[Related]) -> list[Related]:
        erased = tombstones.times(connection, [(str(each.post_id), None, None) for each in wanted])
        return [
            replace(each, content=None, post_id=None) if when else self._filled(connection, each)
            for each, when in zip(wanted, erased, strict=True)
        ]

    def _filled(self, connection: Connection, related: Related) -> Related:
        if related.content or not related.post_id:
            return related
        found = self._in_progress.get(related.post_id)
        is_approved = False
        if not found and (latest := rulings.latest(connection, self._ledger, related.post_id).values()):
            found = contents.load(connection, rulings.current_edit(latest))
            is_approved = all(verdict.action == "allow" for verdict in latest)
        if not found or found.is_empty:
            return related
        # With an unseen part, only a person can have allowed it, and that answers the part for its replies too.
        alone = replace(found, context=(), warnings=(), unseen=() if is_approved else _own_unseen(found))
        return replace(related, key=alone.fingerprint, content=alone)


def _own_unseen(content: Content) -> tuple[Problem, ...]:
    """Without what it has from its own context, which its replies aren't shown. Else one poll would hold a thread."""
    theirs = (problem for each in content.context if each.content for problem in each.content.unseen)
    inherited = tuple(f": {problem.message}" for problem in theirs)
    unknown = [_unknown(each) for each in content.context]
    return tuple(each for each in content.unseen if not (each.message.endswith(inherited) or each.message in unknown))


def _unknown(related: Related) -> str:
    return f"the {related.relation} post isn't known"


def _within_limits(other: Content, shown: Sequence[Content], limits: MediaSettings) -> Content:
    """Another post, cut to what may be added to the contents that are shown already."""
    unseen = [*other.unseen]
    words, cuts = cut(other.words, limits.max_context_chars, "max_context_chars")
    if cuts:
        other = replace(other, text=words, speech="", lettering="")
        unseen += cuts
    files = sum(len(each.sources) for each in (*shown, other))
    pictures = sum(len(each.pictures) for each in (*shown, other))
    if other.sources and (files > limits.max_images or pictures > MAX_PICTURES):
        other = replace(other, pictures=(), sources=())
        unseen.append(Problem(code=failures.TOO_MANY_IMAGES, message="media.max_images left out its pictures"))
    return replace(other, unseen=tuple(unseen))
