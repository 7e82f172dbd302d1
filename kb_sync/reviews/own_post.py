"""What a change to a case means for its own post, in every ledger that has the post."""

from collections.abc import Sequence

from detector.authority import OwnRuling, PostReviews, Precedent
from detector.content import Content
from detector.decision import Hold, waits
from detector.evidence import precedent
from detector.live import rulings
from detector.media.failures import any_temporary
from detector.messages import Post, Problem, Verdict
from detector.policies import Policy
from detector.store import contents, refetch, reviews, tasks
from detector.store.cases import WHOLE_POST, Case
from detector.store.database import Connection
from detector.store.ledger import Ledger
from detector.verdicts import VerdictBuilder

_WITHDRAWN = Problem(code="review_withdrawn", message="the review was withdrawn, and there is no other verdict")


def lock(connection: Connection, post_id: str, *also: Ledger) -> list[Ledger]:
    """Locks the post in the ledgers that have it and in those given, and returns them all."""
    names = {*reviews.ledgers_of(connection, post_id), *(each.name for each in also)}
    ledgers = [Ledger(name) for name in sorted(names)]
    for ledger in ledgers:
        ledger.lock(connection, post_id)
    return ledgers


def verdicts_under(connection: Connection, ledger: Ledger, post_id: str, policy: str) -> list[Verdict]:
    """The oldest first. For the post as a whole, those under every policy."""
    verdicts = [entry.verdict for entry in ledger.entries(connection, post_id)]
    if policy == WHOLE_POST:
        return sorted(verdicts, key=lambda verdict: verdict.judged_at)
    return [verdict for verdict in verdicts if verdict.policy == policy]


def follow(connection: Connection, ledger: Ledger, case: Case, policies: Sequence[Policy] = ()) -> list[Verdict]:
    """Puts the post's new verdicts in the outbox, if it needs any. Needs the post's lock.

    `policies` are those that the case bears on, where they are at hand.
    """
    known = {policy.name: policy for policy in policies}
    names = [case.policy]
    if case.policy == WHOLE_POST:
        names = list(rulings.latest(connection, ledger, case.post_id) or known)
    said = rulings.of_post(connection, case.post_id)
    deleted = ledger.states(connection, [case.post_id])[case.post_id].deleted
    issued = []
    for name in names:
        verdicts = verdicts_under(connection, ledger, case.post_id, name)
        content = contents.load(connection, verdicts[-1].content_hash if verdicts else case.content_hash)
        verdict = content and _new_verdict(connection, case, said, known.get(name, name), content, verdicts)
        if not (content and verdict) or (deleted and verdict.action != "block"):  # A consumer might bring it back.
            continue
        # While it was blocked, nothing was done about its hosts or its parent.
        if verdict.action != "block" and (any_temporary(content.unseen) or content.unknown_context):
            refetch.schedule(connection, ledger.name, [case.post_id])
        issued += ledger.append(connection, (verdict, None))
    return issued


def _new_verdict(
    connection: Connection,
    case: Case,
    said: PostReviews,
    policy: Policy | str,
    content: Content,
    verdicts: list[Verdict],
) -> Verdict | None:
    """None if the post has the verdict that is due."""
    last = verdicts[-1] if verdicts else None
    post = Post(id=case.post_id, text="", author=case.author, meta=last.meta if last else {})
    builder = VerdictBuilder(post, content, policy)
    on_this_edit = [each for each in verdicts if each.content_hash == content.hash]
    ours = next((each for each in reversed(on_this_edit) if each.decided_by != "moderator"), None)

    if isinstance(policy, Policy):
        own = said.ruling(policy.name, content.hash, policy.version)
    else:
        own = said.ruling(policy, content.hash)
    if own:
        verdict = builder.held(*_unanswered(own, verdicts)).by_moderator(own, ours or last)
        if last and _is_as_good(last, verdict, own):
            return None
    elif last and last.decided_by == "moderator":
        verdict = _without_a_ruling(connection, builder, ours, case.revision)
    else:
        return None
    version = verdict.policy_version or (last.policy_version if last else case.policy_version)
    return verdict.model_copy(update={"source": last and last.source, "policy_version": version})


def _unanswered(own: OwnRuling, verdicts: list[Verdict]) -> list[Hold]:
    """An approval that names a verdict answers that verdict's holds, and none that came later."""
    if own.is_removal or not (verdicts and own.review.verdict_id):
        return []
    shown = {hold.code for each in verdicts if each.id == own.review.verdict_id for hold in each.holds}
    return [Hold.of(hold) for hold in verdicts[-1].holds if hold.code not in shown]


def _is_as_good(last: Verdict, due: Verdict, own: OwnRuling) -> bool:
    """Whether the last verdict can stay. One that a ruling on something else keeps in place must say so."""
    if last.action != due.action or waits(last) != waits(due):
        return False
    return last.decided_by == "moderator" or (own.case.policy, own.case.content_hash) == (
        last.policy,
        last.content_hash,
    )


def _without_a_ruling(connection: Connection, builder: VerdictBuilder, ours: Verdict | None, revision: int) -> Verdict:
    """The post is a copy like any other again, or else has its earlier verdict."""
    policy, content = builder.policy, builder.content
    # What was decided on its copies meanwhile has passed it by.
    tasks.add(connection, "copies", content.fingerprint, policy if isinstance(policy, str) else policy.name)
    found = precedent.search(connection, policy, content).found if isinstance(policy, Policy) else None
    if isinstance(found, Precedent):
        return builder.by_precedent(found)
    if ours is None or (found and ours.action == "allow"):
        return (builder.held(found) if found else builder).by_error(_WITHDRAWN, revision)
    warnings = [*dict.fromkeys([*ours.warnings, "given again, as a moderator's review was withdrawn"])]
    return ours.again(warnings=warnings)
