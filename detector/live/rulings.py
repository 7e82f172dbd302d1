"""What people have decided on the posts in the ledger themselves, and what that leaves open to a new judgment."""

from collections.abc import Collection

from detector.content import Content
from detector.evidence.authority import OwnRuling, PostReviews
from detector.messages import Verdict
from detector.policies import Policy
from detector.store import cases, reviews
from detector.store.database import Connection
from detector.store.ledger import Ledger


def of_posts(connection: Connection, post_ids: Collection[str]) -> dict[str, PostReviews]:
    found = dict.fromkeys(post_ids, PostReviews())
    known = cases.of_posts(connection, post_ids)
    for post_id in {case.post_id for case in known}:
        own = [case for case in known if case.post_id == post_id]
        found[post_id] = PostReviews(own, reviews.of_post(connection, post_id))
    return found


def of_post(connection: Connection, post_id: str) -> PostReviews:
    return of_posts(connection, [post_id])[post_id]


def latest(connection: Connection, ledger: Ledger, post_id: str) -> dict[str, Verdict]:
    """By policy, the post's last verdict."""
    return {entry.verdict.policy: entry.verdict for entry in ledger.entries(connection, post_id)}


def current_edit(verdicts: Collection[Verdict]) -> str | None:
    """The hash of what a post with these verdicts now says."""
    return max(verdicts, key=lambda verdict: verdict.judged_at).content_hash if verdicts else None


def on_arrival(said: PostReviews, policy: Policy | str, content: Content, last: Verdict | None) -> OwnRuling | None:
    """The ruling that applies to a post that comes, or comes again. `last` is its verdict so far.

    An approval covers no unseen part, which may have changed, and no hold that has yet to be answered.
    """
    name, version = (policy, "") if isinstance(policy, str) else (policy.name, policy.version)
    own = said.ruling(name, content.hash, version)
    if own is None or own.is_removal:
        return own
    still_held = last is not None and last.content_hash == content.hash and bool(last.holds)
    return None if content.unseen or still_held else own


def replaceable(connection: Connection, ledger: Ledger, post_id: str) -> list[Verdict]:
    """The latest on the post's current edit under each policy, unless it is deleted or blocked by its own removal."""
    verdicts = latest(connection, ledger, post_id).values()
    if not verdicts or ledger.states(connection, [post_id])[post_id].deleted:
        return []
    said, current = of_post(connection, post_id), current_edit(verdicts)

    def is_removed(verdict: Verdict) -> bool:
        own = said.ruling(verdict.policy, verdict.content_hash)
        return verdict.action == "block" and own is not None and own.is_removal

    return [verdict for verdict in verdicts if verdict.content_hash == current and not is_removed(verdict)]
