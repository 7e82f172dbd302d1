"""What a team does in a raid: search recent posts, send them to the queue, and watch for a term."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from detector import watchwords
from detector.content import Content
from detector.errors import BadInput, NotFound, UsageError
from detector.live import rulings
from detector.live.indexer import Indexer
from detector.live.search import By, Hit
from detector.messages import MAX_NOTE_CHARS, Action, Message, Time
from detector.policies import Policy
from detector.store import bundles, contents, histories, recent, reports, watch_terms
from detector.store.database import Connection, Database
from detector.store.histories import PostSummary
from detector.store.ledger import Ledger
from detector.store.watch_terms import Term
from ops.desk import stories

MOST_FOUND = 500
_LONGEST_QUERY = 1000
_MOST_PREVIEWED = 20_000
_EXAMPLES = 5


class Wanted(Message):
    """The filters of a search."""

    since: Time | None = None
    until: Time | None = None
    author: str | None = None
    policy: str | None = None
    action: Action | None = None
    limit: int = 50


class FoundPost(Message):
    """A post by its strictest present verdict, of those that pass the filters."""

    post_id: str
    author: str | None
    text: str
    """Its opening."""
    pictures: list[str]
    policy: str
    action: Action
    decided_by: str
    judged_at: datetime
    matched_by: By
    cosine: float | None


class Queued(Message):
    queued: list[str]
    refused: dict[str, str]
    """By post id, why not."""


class Preview(Message):
    """What a term would have held."""

    term: str
    policy: str
    held: int
    of_posts: int
    """The newest of the last `search.days`, 20,000 at most."""
    examples: list[str]


@dataclass(frozen=True)
class Incidents:
    database: Database
    ledger: Ledger
    indexer: Indexer
    has_chores: bool
    """Whether a worker in this process embeds the new posts."""

    async def search(
        self,
        wanted: Wanted,
        words: str = "",
        like: str | Content | None = None,
        by: Literal["words", "meaning"] | None = None,
    ) -> list[FoundPost]:
        """`like` is a post's id, or a content. With no `by`, those that have all the words come first."""
        finder, limit = self.indexer.finder, wanted.limit
        if not finder.days:
            raise UsageError("search is off, as search.days is 0")
        if bool(words.strip()) == (like is not None):
            raise BadInput("give either words to search for, or a post or a picture to find the like of")
        if len(words) > _LONGEST_QUERY or not 1 <= limit <= MOST_FOUND:
            raise BadInput(f"a search has at most {_LONGEST_QUERY:,} characters, and finds 1 to {MOST_FOUND} posts")
        while not self.has_chores and await self.indexer.embed_some():
            pass
        await finder.index.catch_up()

        filters, hits = finder.filters(**wanted.model_dump(exclude={"limit"})), list[Hit]()
        if like is not None:
            content = await self.database.read(self._content_of, like) if isinstance(like, str) else like
            hits = await finder.like(content, None, filters, limit + 1)
        if words.strip() and by != "meaning":
            hits = await finder.with_words(words, filters, limit)
        if words.strip() and by != "words" and len(hits) < limit:
            hits += await finder.meaning(words, filters, limit)
        return await self.database.read(self._shown, hits, like if isinstance(like, str) else None, limit)

    async def send_to_queue(self, post_ids: Sequence[str], by: str | None, reason: str | None) -> Queued:
        """On one card, as reports in that name."""
        if len(post_ids) > MOST_FOUND or len(reason or "") > MAX_NOTE_CHARS:
            raise BadInput(
                f"at most {MOST_FOUND} posts can be sent at once, with {MAX_NOTE_CHARS:,} characters of reason"
            )

        def send(connection: Connection) -> Queued:
            refused = {
                post_id: "the ledger has no such post"
                for post_id in post_ids
                if not self.ledger.entries(connection, post_id)
            }
            known = [post_id for post_id in dict.fromkeys(post_ids) if post_id not in refused]
            if known:
                self.ledger.lock(connection, *known)
            for post_id in known:
                if why_not := reports.add(connection, self.ledger, post_id, "report", by or "search", reason):
                    refused[post_id] = why_not
            queued = [post_id for post_id in known if post_id not in refused]
            bundles.join(connection, self.ledger, queued)
            return Queued(queued=queued, refused=refused)

        return await self.database.write(send)

    async def preview(self, term: str, policy: Policy) -> Preview:
        term, since = watchwords.tidied(term), datetime.now(UTC) - timedelta(days=self.indexer.finder.days or 7)
        posted = await self.database.read(recent.newest_hashes, self.ledger.name, policy.name, since, _MOST_PREVIEWED)
        texts = await self.database.read(contents.words, set(posted))

        def having() -> dict[str | None, str]:
            matcher = watchwords.Matcher([term])
            return {key: text for key, text in texts.items() if matcher.find(text)}

        found = await asyncio.to_thread(having)
        examples = [text[:200] for text in list(found.values())[:_EXAMPLES]]
        held = sum(key in found for key in posted)
        return Preview(term=term, policy=policy.name, held=held, of_posts=len(posted), examples=examples)

    async def watch(self, term: str, policy: Policy, by: str | None, expires_at: datetime | None) -> Term:
        """Added again, a term takes the new expiry."""
        watched = Term(policy.name, watchwords.tidied(term), datetime.now(UTC), by, expires_at)
        if watched.has_expired:
            raise BadInput("the term would have expired already: give a time to come")
        await self.database.write(watch_terms.put, watched)
        return watched

    async def unwatch(self, name: str, policy: str | None = None) -> list[Term]:
        """Removes the term with that id, or with those words under that policy or under any."""
        every = [each for each in await self.database.read(watch_terms.every) if policy in (None, each.policy)]
        found = [each for each in every if each.id == name] or [
            each for each in every if each.term == watchwords.tidied(name)
        ]
        if not found:
            raise NotFound(f"no watched term is {name[:100]!r}: see `patmd watch list`")
        for each in found:
            await self.database.write(watch_terms.remove, each.id)
        return found

    def _content_of(self, connection: Connection, post_id: str) -> Content:
        content = contents.load(
            connection, rulings.current_edit(rulings.latest(connection, self.ledger, post_id).values())
        )
        if content is None:
            raise NotFound(f"the ledger has no post {post_id[:100]!r}: it may have expired or been erased")
        return content

    def _shown(self, connection: Connection, hits: Sequence[Hit], but: str | None, limit: int) -> list[FoundPost]:
        by_post: dict[str, Hit] = {}
        for hit in hits:
            by_post |= {
                each.post_id: hit for each in hit.verdicts if each.post_id != but and each.post_id not in by_post
            }
        post_ids = list(by_post)[:limit]
        verdict_ids = [
            each.verdict_id for post_id in post_ids for each in by_post[post_id].verdicts if each.post_id == post_id
        ]
        summaries = histories.summaries(connection, self.ledger, post_ids, verdict_ids)
        return [_found(connection, each, by_post[each.id]) for each in summaries]


def _found(connection: Connection, post: PostSummary, hit: Hit) -> FoundPost:
    own = post.model_dump(include={"author", "policy", "action", "decided_by", "judged_at"})
    pictures = stories.own_content(connection, hit.content_hash).pictures
    return FoundPost(post_id=post.id, text=post.opening, pictures=pictures, matched_by=hit.by, cosine=hit.cosine, **own)
