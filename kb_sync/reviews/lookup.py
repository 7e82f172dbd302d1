"""Finding the post, the edit and the policy that a review is about."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from detector.content import Content
from detector.errors import BadInput
from detector.letters import normalised
from detector.messages import Post, Review
from detector.policies import Policies, Policy
from detector.store import cases, contents, reviews
from detector.store.cases import WHOLE_POST
from detector.store.database import Connection
from detector.store.ledger import Arrival, Entry, Ledger, PostState
from detector.store.tombstones import EARLIEST_TRUE_TIME

_CLOCK_SLACK = timedelta(seconds=2)


class PostNotFound(BadInput):
    """The review's post may yet arrive."""

    def __init__(self, review: Review) -> None:
        what = f"verdict {review.verdict_id[:100]!r} of post" if review.verdict_id else "post"
        super().__init__(f"the ledger has no {what} {review.post_id!r}: send its content in the review's `post`")


@dataclass(frozen=True)
class Found:
    content: Content
    author: str | None


def time_of(review: Review, arrival: Arrival) -> tuple[datetime, bool]:
    """When it was made, and whether its clock can be believed. One from the future would outrank every correction."""
    latest = datetime.now(UTC)
    if arrival.time > EARLIEST_TRUE_TIME:
        latest = min(latest, arrival.time)
    claimed = review.reviewed_at or arrival.time
    return min(claimed, latest), claimed <= latest + _CLOCK_SLACK


def find_policy(review: Review, entries: list[Entry], policies: Policies) -> Policy | None:
    """None for a review of the post as a whole. Raises BadInput, or PostNotFound."""
    named = next((entry.verdict.policy for entry in entries if entry.verdict.id == review.verdict_id), None)
    if name := review.policy or (None if review.reason else named):
        if policy := policies.find(name):
            return policy
        raise BadInput(policies.describe_unknown(name))
    if len(policies.enabled) == 1 and review.label and not review.reason:
        return policies.enabled[0]
    if review.verdict_id and not (named or review.post):
        raise PostNotFound(review)
    return None


def find_post(connection: Connection, ledger: Ledger, review: Review, policy: str, at: datetime | None) -> Found | None:
    """From the ledger or, once that has let go of the post, from its case. `at` is None if the clock is wrong."""
    entries = ledger.entries(connection, review.post_id)
    known = ledger.states(connection, [review.post_id])[review.post_id]
    content_hash = None
    if review.verdict_id:
        content_hash = next((e.verdict.content_hash for e in entries if e.verdict.id == review.verdict_id), None)
    elif review.retract:
        content_hash = _last_reviewed(connection, review, policy)
    if entries and not (content_hash or review.verdict_id):
        if review.post and _is_ahead(review.post, known):
            return None
        content_hash = _edit_seen(connection, review, entries, at)
    if review.label == "harmful":
        content_hash = _as_last_fetched(entries, content_hash)
    if content := contents.load(connection, content_hash):
        return Found(content, known.author)
    if review.post or entries:
        return None
    own = cases.of_posts(connection, [review.post_id])
    case = max(own, key=lambda each: (each.policy == policy, each.revision), default=None)
    content = contents.load(connection, case.content_hash) if case else None
    return Found(content, case.author) if case and content else None


def _edit_seen(connection: Connection, review: Review, entries: list[Entry], at: datetime | None) -> str:
    """The hash of the edit that a review with no `verdict_id` is about."""
    entries = sorted(entries, key=lambda entry: entry.verdict.judged_at)
    if review.post:
        texts = contents.texts(connection, {entry.verdict.content_hash for entry in entries})
        carried = normalised(review.post.text)
        entries = [e for e in entries if normalised(texts.get(e.verdict.content_hash, "")) == carried] or entries
    seen, newest = None, None
    for entry in entries:
        if entry.posted_at is None:
            continue
        # An edit that seems no newer than the one before it has a wrong clock, or was judged again.
        shown_from = entry.posted_at if newest is None or entry.posted_at > newest else entry.verdict.judged_at
        newest = max(newest or entry.posted_at, entry.posted_at)
        if at and shown_from <= at:
            seen = entry
    # With a wrong clock, nothing says which edit was seen. Only the first is sure to be no newer than the review.
    fallback = entries[0] if review.label == "benign" else entries[-1]
    return (seen or fallback).verdict.content_hash


def _as_last_fetched(entries: list[Entry], content_hash: str | None) -> str | None:
    """An edit that was judged again, once its picture could be had, has a second hash."""
    times = {entry.posted_at for entry in entries if entry.verdict.content_hash == content_hash} - {None}
    same = [entry.verdict for entry in entries if entry.posted_at in times]
    return max(same, key=lambda each: each.judged_at).content_hash if same else content_hash


def _is_ahead(post: Post, known: PostState) -> bool:
    """Whether it is an edit that has yet to reach the ledger."""
    return post.version is not None and known.version is not None and post.version > known.version


def _last_reviewed(connection: Connection, review: Review, policy: str) -> str | None:
    earlier = [each for each in reviews.of_post(connection, review.post_id) if policy in (each.policy, WHOLE_POST)]
    earlier = [each for each in earlier if each.reviewer == review.reviewer] or earlier
    case = cases.get(connection, earlier[-1].case_id) if earlier else None
    return case.content_hash if case else None
