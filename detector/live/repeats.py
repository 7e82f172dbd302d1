"""In a raid, the copies of a post share all the work on it, not only the model's."""

from collections.abc import Hashable, Sequence

from cachetools import TTLCache

from detector.concurrency import SharedWork
from detector.content import Content
from detector.messages import Post, Verdict
from detector.pipeline import Detector
from detector.verdicts import unknown_fields

ANY_COPY = Post(id="copy", text="")


class RepeatedPosts:
    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._recent: TTLCache[Hashable, list[Verdict]] = TTLCache(2000, 600)
        self._judging = SharedWork[list[Verdict]]()

    async def verdicts(self, post: Post, content: Content, policies: Sequence[str], revision: int) -> list[Verdict]:
        """What the detector would give. Any change to the knowledge base makes the next copy start afresh."""
        named = tuple(each.post_id for each in content.context)
        key = (content.hash, content.unseen, content.warnings, named, tuple(policies), revision)

        async def judged() -> list[Verdict]:
            verdicts = await self._detector.verdicts(ANY_COPY, content, policies)
            if not any(verdict.error for verdict in verdicts):
                self._recent[key] = verdicts
            return verdicts

        shared = self._recent.get(key) or await self._judging.run(key, judged)
        draw, unknown = self._detector.draws_audit, unknown_fields(post)
        own = {"post_id": post.id, "author": post.author, "meta": post.meta}
        return [v.again(**own, audit=draw(v.policy), warnings=[*unknown, *v.warnings]) for v in shared]
