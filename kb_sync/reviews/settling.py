"""What a change to a case means for its own post and for the copies of it, in every ledger that has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from detector.content import Content
from detector.decision import VerdictBuilder, decide
from detector.evidence import precedent, watch
from detector.evidence.authority import OwnRuling, PostReviews, Precedent
from detector.holds import Hold, waits
from detector.live import rulings
from detector.live.recorder import ANY_COPY
from detector.media.failures import any_temporary
from detector.messages import Post, Problem, Verdict
from detector.pipeline import Detector
from detector.policies import Policy
from detector.store import cases, contents, precedents, refetch, reviews, revisions, tasks
from detector.store.cases import WHOLE_POST, Case
from detector.store.database import Connection, Database, chunks
from detector.store.ledger import Ledger
from detector.store.reviews import StoredReview

_WITHDRAWN = Problem(code="review_withdrawn", message="the review was withdrawn, and there is no other verdict")
# A re-encoded copy that was being judged while the change committed shows up only afterwards.
_SECOND_LOOK = timedelta(seconds=5)
OWN = ("post_id", "author", "meta", "source")  # What a copy's new verdict keeps of its old one.


def lock(connection: Connection, post_id: str, *also: Ledger) -> list[Ledger]:
    """Locks the post in the ledgers that have it and in those given, and returns them all."""
    by_name = {name: Ledger(name) for name in reviews.ledgers_of(connection, post_id)} | {own.name: own for own in also}
    ledgers = [by_name[name] for name in sorted(by_name)]
    for ledger in ledgers:
        ledger.lock(connection, post_id)
    return ledgers


def verdicts_under(connection: Connection, ledger: Ledger, post_id: str, policy: str) -> list[Verdict]:
    """The oldest first. For the post as a whole, those under every policy."""
    verdicts = [entry.verdict for entry in ledger.entries(connection, post_id)]
    if policy == WHOLE_POST:
        return sorted(verdicts, key=lambda verdict: verdict.judged_at)
    return [verdict for verdict in verdicts if verdict.policy == policy]


def follow(
    connection: Connection, ledger: Ledger, case: Case, policies: Sequence[Policy] = (), new_review: str | None = None
) -> list[Verdict]:
    """Puts the post's new verdicts in the outbox, if it needs any. Needs the post's lock.

    `policies` are those that the case bears on, where they are at hand. `new_review` is the id of one just stored.
    """
    known = {policy.name: policy for policy in policies}
    judged_under = rulings.latest(connection, ledger, case.post_id)
    names = list(judged_under or known) if case.policy == WHOLE_POST else [case.policy]
    said = rulings.of_post(connection, case.post_id)
    # A removal whose verdict has expired goes first, or `post_action` would leave it out.
    expired = [name for name in said.removed_under(case.content_hash or "") if name not in (*judged_under, *names)]
    deleted = ledger.states(connection, [case.post_id])[case.post_id].deleted
    issued = []
    for name in (*expired, *names):
        verdicts = verdicts_under(connection, ledger, case.post_id, name)
        content = contents.load(connection, verdicts[-1].content_hash if verdicts else case.content_hash)
        if content is None:
            continue
        last = verdicts[-1] if verdicts else None
        post = Post(id=case.post_id, text="", author=case.author, meta=last.meta if last else {})
        builder = VerdictBuilder(post, content, known.get(name, name))
        is_live = ledger.shadow is not None and name not in ledger.shadow
        verdict = _new_verdict(connection, builder, said, verdicts, new_review, case.revision, is_live)
        if verdict is None or (deleted and verdict.action != "block"):  # A consumer might bring it back.
            continue
        version = verdict.policy_version or (last.policy_version if last else case.policy_version)
        verdict = verdict.model_copy(update={"source": last and last.source, "policy_version": version})
        # While it was blocked, nothing was done about its hosts or its parent.
        if verdict.action != "block" and (any_temporary(content.unseen) or content.unknown_context):
            refetch.schedule(connection, ledger.name, [case.post_id])
        issued += ledger.append(connection, (verdict, None))
    return sorted(issued, key=lambda each: each.policy in expired)


def _new_verdict(
    connection: Connection,
    builder: VerdictBuilder,
    said: PostReviews,
    verdicts: list[Verdict],
    new_review: str | None,
    revision: int,
    is_live: bool,
) -> Verdict | None:
    """None if the post has the verdict that is due."""
    last, content_hash = verdicts[-1] if verdicts else None, builder.content.hash
    on_this_edit = [each for each in verdicts if each.content_hash == content_hash]
    ours = next((each for each in reversed(on_this_edit) if each.decided_by != "moderator"), None)
    own = said.ruling(builder.policy_name, content_hash, builder.policy_version or None)
    if own is None:
        was_ruled = last is not None and last.decided_by == "moderator"
        return _without_a_ruling(connection, builder, ours, revision) if was_ruled else None
    if last and last.action != "allow" and not own.is_removal:
        builder = builder.held(*map(Hold.of, _unanswered(own.review, new_review, verdicts, ours)))
    verdict = builder.by_moderator(own, ours or last)
    return None if last and _can_stay(last, verdict, own, is_live) else verdict


def _unanswered(
    approval: StoredReview, new_review: str | None, verdicts: list[Verdict], ours: Verdict | None
) -> list[Problem]:
    """An approval answers no hold that came after it or, if it names a verdict, after that."""
    if approval.id != new_review and ours and ours.judged_at > approval.reviewed_at:
        return ours.holds
    if not approval.verdict_id:
        return []
    shown = {hold.code for each in verdicts if each.id == approval.verdict_id for hold in each.holds}
    return [hold for hold in verdicts[-1].holds if hold.code not in shown]


def _can_stay(last: Verdict, due: Verdict, own: OwnRuling, is_live: bool) -> bool:
    """A verdict that a ruling on another edit, or on the whole post, keeps in place must say so."""
    if last.action != due.action or waits(last) != waits(due) or (last.shadow and is_live and own.is_removal):
        return False
    is_about_it = own.case.policy == last.policy and own.case.content_hash == last.content_hash
    if is_about_it and own.case.chosen_rule not in (None, last.rule):
        return False
    return is_about_it or last.decided_by == "moderator"


def _without_a_ruling(connection: Connection, builder: VerdictBuilder, ours: Verdict | None, revision: int) -> Verdict:
    """The post is a copy like any other again, or else has its earlier verdict."""
    policy, content = builder.policy, builder.content
    # What was decided on its copies meanwhile has passed it by.
    tasks.add(connection, "copies", content.fingerprint, builder.policy_name)
    found = precedent.search(connection, policy, content).found if isinstance(policy, Policy) else None
    if isinstance(found, Precedent):
        return builder.by_precedent(found)
    if ours is None or (found and ours.action == "allow"):
        return (builder.held(found) if found else builder).by_error(_WITHDRAWN, revision)
    warnings = [*dict.fromkeys([*ours.warnings, "given again, as a moderator's review was withdrawn"])]
    return ours.again(warnings=warnings)


def put_case(connection: Connection, old: Case | None, new: Case) -> Case:
    """Stores the case's new state and, if it is or was a precedent, queues the settling of its copies."""
    withdrawn = old and old.review_id and not new.review_id  # Its own post is then a copy like any other.
    if new.fingerprint and new.policy != WHOLE_POST and (new.settles or (old and old.settles) or withdrawn):
        tasks.add(connection, "copies", new.fingerprint, new.policy)
    if old and asks_for_a_sweep(old) and not asks_for_a_sweep(new):
        tasks.add(connection, "sweep", new.id)
    return cases.put(connection, new)


def asks_for_a_sweep(case: Case) -> bool:
    """Whether it is a moderator's removal that others may learn from. If it ceases to be, its sweep is withdrawn."""
    return case.status == "active" and case.label == "harmful" and case.review_id is not None


def _due(found: Precedent | Hold | None) -> precedents.Due:
    """A dispute takes a block back. A likeness, or a new version of the policy, is no reason to."""
    if isinstance(found, Precedent) and (found.disputed or not found.doubt):
        return decide(found.ruling, None, found.holds)
    return "held" if found else None


@dataclass(frozen=True)
class CopySettler:
    database: Database
    ledger: Ledger
    detector: Detector

    async def settle_next(self) -> bool:
        """Puts one change's verdicts in the outbox. False if none was due. After Unavailable it is due again later."""
        known = self.detector.policies.names
        if not await self.database.read(tasks.any_copies_due, self.ledger.name, known):
            return False
        task = await self.database.write(tasks.lease_copies, self.ledger.name, known)
        if task is None:
            return False
        if task.kind == "copies":
            name, fingerprint = task.scope, task.key
        else:
            name, _, fingerprint = task.key.rpartition(" ")
        policy = self.detector.policies.find(name)
        assert policy
        reissued = False
        await self.database.wait_for_writers()  # A copy that was being stored as the change committed.
        for content_hash in await self.database.read(self._affected, policy, fingerprint):
            if content := await self.database.read(contents.load, content_hash):
                reissued |= await self._settle(policy, content, fingerprint)
        await self.database.write(self._finish, task, reissued)
        return True

    def _affected(self, connection: Connection, policy: Policy, fingerprint: str) -> list[str]:
        lead = precedent.leading(connection, policy, fingerprint, revisions.head(connection).revision)
        removed = lead is not None and lead.ruling.label == "harmful"
        return precedents.affected_contents(connection, self.ledger.name, policy.name, fingerprint, removed)

    async def _settle(self, policy: Policy, content: Content, fingerprint: str) -> bool:
        """Whether any verdict on that content was out of date."""
        revision = (await self.database.read(revisions.head)).revision
        found = await self.detector.precedent(ANY_COPY, content, policy)
        is_watched = bool(watch.holds(await self.detector.watched(content), policy.name, found))
        about = (self.ledger.name, policy.name, content.hash, _due(found), is_watched)
        stale = await self.database.read(precedents.stale_verdicts, *about)
        if not stale:
            return False
        if isinstance(found, Precedent):
            new = VerdictBuilder(ANY_COPY, content, policy).by_precedent(found)
        else:
            [new] = await self.detector.verdicts(ANY_COPY, content, [policy.name])
            why = "a post like it was removed" if found else "its precedent fell"
            new = new.model_copy(update={"warnings": [*new.warnings, f"judged anew, as {why}"]})
        for chunk in chunks(stale, 100):
            if not await self.database.write(self._reissue, chunk, new, [fingerprint, content.fingerprint], revision):
                await self.database.write(tasks.add, "copies", fingerprint, policy.name)
                break
        return True

    def _reissue(
        self, connection: Connection, stale: list[str], new: Verdict, fingerprints: list[str], revision: int
    ) -> bool:
        """Does nothing, and returns False, if a case that `new` rests on has changed since that revision."""
        if post_ids := precedents.post_ids(connection, stale):
            self.ledger.lock(connection, *post_ids)
        if precedents.changed_since(connection, fingerprints, revision):
            return False
        old = precedents.still_replaceable(connection, self.ledger.name, stale)
        again = (new.again(**{name: getattr(each, name) for name in OWN}) for each in old)
        self.ledger.append(connection, *((verdict, None) for verdict in again))
        return True

    def _finish(self, connection: Connection, task: tasks.Task, reissued: bool) -> None:
        """Another group that shares the store settles its own copies, as it may have to ask its own model."""
        if task.kind == "copies":
            for ledger in set(precedents.ledgers_with(connection, task.key)) - {self.ledger.name}:
                tasks.add(connection, "handed", f"{task.scope} {task.key}", ledger)
        second_look = task.added_at + _SECOND_LOOK
        if task.leased_at >= second_look:
            unchanged = tasks.finish(connection, task)
        else:
            unchanged = tasks.postpone(connection, task, second_look)
        if reissued and not unchanged:  # The precedent changed meanwhile, so the new verdicts may be out of date.
            tasks.add(connection, task.kind, task.key, task.scope)
