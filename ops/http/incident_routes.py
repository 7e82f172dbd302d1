"""The routes for a raid: searching recent posts, sending them to the queue, and the watch lists."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query

from detector.errors import BadInput, NotFound
from detector.media.loader import MediaLoader
from detector.messages import Action, Id, Message, Post, Time
from detector.policies import Policies, Policy
from detector.store import watch_terms
from detector.store.watch_terms import ListedTerm
from ops.desk.incidents import MOST_FOUND, FoundPost, Incidents, Preview, Queued, Wanted
from ops.http import wire
from ops.http.access import Anyone, Lead
from ops.http.wire import Body, Change, Done, PolicyName, fails


class Found(Message):
    posts: list[FoundPost]


class LikeAPicture(Wanted):
    picture: str
    """A data URI."""


class Sending(Change):
    post_ids: list[Id]
    reason: str | None = None


class Watching(Change):
    term: str
    policy: str
    expires_at: Time | None = None
    dry_run: bool = False
    """Only counts the recent posts that it would have held."""


class Terms(Message):
    terms: list[ListedTerm]


def routes(incidents: Incidents, policies: Policies, media: MediaLoader) -> APIRouter:
    router = wire.router()

    def known(name: str) -> Policy:
        if policy := policies.find(name):
            return policy
        raise NotFound(policies.describe_unknown(name))

    @router.get("/search", responses=fails(404))
    async def search(
        q: Annotated[str, Query(description="Words, or a description.")] = "",
        like: Annotated[str | None, Query(description="A post's id, in place of `q`.")] = None,
        by: Literal["words", "meaning"] | None = None,
        since: Time | None = None,
        until: Time | None = None,
        author: str | None = None,
        policy: PolicyName = None,
        action: Action | None = None,
        limit: Annotated[int, Query(ge=1, le=MOST_FOUND)] = 50,
    ) -> Found:
        """Recent posts, allowed ones too: those that have all the words, and then those that mean the like."""
        wanted = Wanted(
            since=since, until=until, author=author, policy=policy and known(policy).name, action=action, limit=limit
        )
        return Found(posts=await incidents.search(wanted, q, like, by))

    @router.post("/search")
    async def search_by_picture(said: Body[LikeAPicture]) -> Found:
        """The recent posts that are like a picture."""
        if not said.picture.startswith("data:"):
            raise BadInput("`picture` must be a data URI")
        content = await media.load(Post(id="search", images=[said.picture]))
        if not content.pictures:
            raise BadInput(f"the picture can't be read: {content.flaw}")
        return Found(posts=await incidents.search(Wanted(**said.model_dump(exclude={"picture"})), like=content))

    @router.post("/queue/send")
    async def send(said: Body[Sending], caller: Anyone) -> Queued:
        """Puts those posts in the queue, on one card."""
        return await incidents.send_to_queue(said.post_ids, (caller.name_on(said) or "")[:100], said.reason)

    @router.get("/watch")
    async def list_terms(policy: PolicyName = None) -> Terms:
        """The watched terms, with their hits and how many of those were upheld."""
        return Terms(terms=await incidents.database.read(watch_terms.listed, incidents.ledger.name, policy))

    @router.post("/watch", responses=fails(403, 404))
    async def watch(said: Body[Watching], caller: Lead) -> Preview:
        """Holds every new post that has the term. The answer counts the recent posts that it would have held."""
        preview = await incidents.preview(said.term, known(said.policy))
        if not said.dry_run:
            await incidents.watch(said.term, known(said.policy), caller.name_on(said), said.expires_at)
        return preview

    @router.delete("/watch/{term_id}", responses=fails(403, 404))
    async def unwatch(term_id: str, _: Lead) -> Done:
        """The posts that it has held wait on."""
        await incidents.unwatch(term_id)
        return Done()

    return router
