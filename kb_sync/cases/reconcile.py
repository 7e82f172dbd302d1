"""After a restore, a post that both the store and the export knew gets the verdict that all its history calls for."""

from dataclasses import replace
from datetime import UTC, datetime

from detector import authority
from detector.store import cards, cases, contents, merge, reviews, tasks
from detector.store.database import Connection
from detector.store.ledger import Arrival, Ledger
from kb_sync.reviews import own_post
from kb_sync.reviews.copies import put_case


def reconcile(connection: Connection, merged: merge.Merged) -> None:
    for timeline, renumbered in merged.timelines.items():
        _put_newest_on_top(connection, timeline, renumbered)
        merge.dequeue_replaced(connection, timeline)
    for post_id in sorted(merged.shared_posts):
        _follow_reviews(connection, post_id)
    if +merged.added and not merged.was_empty:
        for fingerprint, policy in merge.precedents_with_copies(connection):
            tasks.add(connection, "copies", fingerprint, policy)
    cards.refresh_all(connection)


def _put_newest_on_top(connection: Connection, timeline: merge.Timeline, renumbered: bool) -> None:
    """Consumers keep the highest `seq`, so the last word on the newest edit is given again unless it has that."""
    post_id, name, policy = timeline
    ledger = Ledger(name)
    entries = [entry for entry in ledger.entries(connection, post_id) if entry.verdict.policy == policy]
    if not entries:  # It was erased.
        return
    never = datetime.min.replace(tzinfo=UTC)
    edit = max(entries, key=lambda entry: (entry.posted_at or never, entry.verdict.judged_at))
    on_it = (entry.verdict for entry in entries if entry.verdict.content_hash == edit.verdict.content_hash)
    newest = max(on_it, key=lambda verdict: verdict.judged_at)
    deleted = ledger.lock(connection, post_id)[post_id].deleted
    if (renumbered or newest.id != entries[-1].verdict.id) and (newest.action == "block" or not deleted):
        arrival = replace(Arrival.now(), time=edit.posted_at or edit.verdict.judged_at)
        [again] = ledger.append(connection, (newest.again(), arrival))
        ledger.publish_later(connection, again)


def _follow_reviews(connection: Connection, post_id: str) -> None:
    stored = reviews.of_post(connection, post_id)
    for case in cases.of_posts(connection, [post_id]):
        own = [review for review in stored if review.case_id == case.id]
        if not (own and (content := contents.load(connection, case.content_hash))):
            continue
        winner = authority.among_reviews(own)
        if (winner and winner.id) != case.review_id:
            decided = authority.with_review(case, winner)
            case = put_case(connection, case, replace(decided, precedent=decided.precedent and content.is_whole))
        for ledger in own_post.lock(connection, post_id):
            own_post.follow(connection, ledger, case)
