"""What a change to a case means for its own post, in every ledger that has the post."""

from detector import authority
from detector.content import Content
from detector.media.failures import any_temporary
from detector.messages import Post, Problem, Verdict
from detector.policies import Policy
from detector.store import refetch, reviews
from detector.store.cases import Case
from detector.store.database import Connection
from detector.store.ledger import Ledger
from detector.verdicts import VerdictBuilder


def lock(connection: Connection, post_id: str, *also: Ledger) -> list[Ledger]:
    """Locks the post in the ledgers that have it and in those given, and returns them all."""
    names = {*reviews.ledgers_of(connection, post_id), *(each.name for each in also)}
    ledgers = [Ledger(name) for name in sorted(names)]
    for ledger in ledgers:
        ledger.lock(connection, post_id)
    return ledgers


def verdicts_under(connection: Connection, ledger: Ledger, post_id: str, policy: str) -> list[Verdict]:
    return [entry.verdict for entry in ledger.entries(connection, post_id) if entry.verdict.policy == policy]


def follow(
    connection: Connection, ledger: Ledger, case: Case, policy: Policy | str, content: Content
) -> Verdict | None:
    """Puts the post's new verdict in the outbox, if it needs one. Needs the post's lock."""
    verdict = _new_verdict(case, policy, content, verdicts_under(connection, ledger, case.post_id, case.policy))
    deleted = ledger.states(connection, [case.post_id])[case.post_id].deleted
    if verdict is None or (deleted and verdict.action != "block"):  # A consumer might bring the post back.
        return None
    if verdict.action != "block" and any_temporary(content.unseen):  # The tries ended if it was blocked meanwhile.
        refetch.schedule(connection, ledger.name, case.post_id)
    return ledger.append(connection, (verdict, None))[0]


def _new_verdict(case: Case, policy: Policy | str, content: Content, verdicts: list[Verdict]) -> Verdict | None:
    """None if the post has the action that is due, or has been edited since."""
    latest = verdicts[-1] if verdicts else None
    if latest and latest.content_hash != content.hash:
        return None
    post = Post(id=case.post_id, text="", author=case.author, meta=latest.meta if latest else {})
    builder = VerdictBuilder(post, content, policy)
    kept = {"source": latest and latest.source, "policy_version": case.policy_version}
    if case.review_id:
        if latest and latest.action == authority.ACTIONS[case.label]:
            return None
        return builder.by_moderator(case).model_copy(update=kept)
    if not (latest and latest.decided_by == "moderator"):
        return None
    for earlier in reversed(verdicts):
        if earlier.content_hash == content.hash and earlier.decided_by != "moderator":
            warnings = [*dict.fromkeys([*earlier.warnings, "given again, as a moderator's review was withdrawn"])]
            return earlier.again(warnings=warnings)
    withdrawn = Problem(code="review_withdrawn", message="the review was withdrawn, and there is no other verdict")
    return builder.by_error(withdrawn, case.revision).model_copy(update=kept)
