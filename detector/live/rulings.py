"""Applying people's decisions to the posts in the ledger, and what those leave open to a new judgment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from detector.content import Content
from detector.decision import VerdictBuilder, with_hold
from detector.evidence import precedent
from detector.evidence.authority import OwnRuling, PostReviews, Precedent
from detector.holds import EDITED_AFTER_REMOVAL, WATCHED, Hold
from detector.messages import Post, Verdict
from detector.policies import Policies, Policy
from detector.store import cases, precedents, reviews, revisions
from detector.store.database import Connection
from detector.store.ledger import Ledger

_EDITED_COPY = Hold(EDITED_AFTER_REMOVAL, "it has changed since it was blocked as a copy of a removed post")


def of_post(connection: Connection, post_id: str) -> PostReviews:
    return PostReviews(cases.of_posts(connection, [post_id]), reviews.of_post(connection, post_id))


def latest(connection: Connection, ledger: Ledger, post_id: str) -> dict[str, Verdict]:
    """By policy, the post's last verdict."""
    return {entry.verdict.policy: entry.verdict for entry in ledger.entries(connection, post_id)}


def current_edit(verdicts: Collection[Verdict]) -> str | None:
    """The hash of what a post with these verdicts now says."""
    return max(verdicts, key=lambda verdict: verdict.judged_at).content_hash if verdicts else None


@dataclass(frozen=True)
class Reviewed:
    """What people have said of a post that comes, or comes again."""

    said: PostReviews = field(default_factory=PostReviews)
    latest: Mapping[str, Verdict] = field(default_factory=dict)

    def ruling(self, builder: VerdictBuilder) -> OwnRuling | None:
        """An approval covers no unseen part, which may have changed, and no hold that has yet to be answered."""
        content, last = builder.content, self.latest.get(builder.policy_name)
        own = self.said.ruling(builder.policy_name, content.hash, builder.policy_version)
        if own is None or own.is_removal:
            return own
        still_held = last is not None and last.content_hash == content.hash and bool(last.holds)
        return None if content.unseen or still_held else own


def of_arrivals(connection: Connection, ledger: Ledger, post_ids: Collection[str]) -> dict[str, Reviewed]:
    """One query, unless some of the posts have been reviewed."""
    found = dict.fromkeys(post_ids, Reviewed())
    for post_id in {case.post_id for case in cases.of_posts(connection, post_ids)}:
        found[post_id] = Reviewed(of_post(connection, post_id), latest(connection, ledger, post_id))
    return found


class LastLook:
    """Brings judged posts' verdicts into line with people's decisions, in the transaction that stores them."""

    def __init__(self, connection: Connection, ledger: Ledger, policies: Policies, post_ids: Collection[str]) -> None:
        self._connection, self._policies = connection, policies
        self._revision = revisions.head(connection).revision
        self._copies = precedents.removed_as_copies(connection, ledger.name, post_ids)
        self._search = cache(partial(precedent.search, connection))  # In a raid, a batch is all one content.

    def apply(
        self,
        post: Post,
        content: Content,
        judged: Sequence[Verdict],
        reviewed: Reviewed,
        revision: int | None,
        again: bool,
    ) -> list[Verdict] | None:
        """None if a decision that a verdict rests on has changed since `revision`, so that it must be judged anew.

        A post that is judged `again` keeps to the policies that were chosen for that.
        """
        found: dict[str, Verdict | None] = {verdict.policy: verdict for verdict in judged}
        if found and not again:  # Asking for other policies doesn't shake a removal off.
            found |= {name: found.get(name) for name in reviewed.said.removed_under(content.hash)}
        verdicts = []
        for name, verdict in found.items():
            builder = VerdictBuilder(post, content, self._policies.find(name) or name)
            own = reviewed.ruling(builder)
            if verdict and verdict.decided_by == "moderator":
                verdict = builder.by_moderator(own) if own and own.edit_was_seen else None
            elif own:
                verdict = builder.by_moderator(own, verdict)
            elif verdict:
                verdict = self._as_a_copy(builder, verdict, revision)
            if verdict is None:
                return None
            verdicts.append(verdict)
        return verdicts

    def _as_a_copy(self, builder: VerdictBuilder, verdict: Verdict, revision: int | None) -> Verdict | None:
        if revision != self._revision and isinstance(builder.policy, Policy):
            found = self._search(builder.policy, builder.content).found
            if isinstance(found, Precedent):
                watched = [Hold.of(hold) for hold in verdict.holds if hold.code == WATCHED]
                verdict = builder.held(*watched).by_precedent(found)
            elif (found and verdict.action == "allow") or self._precedent_changed(verdict):
                return None
        was_blocked_as = self._copies.get((verdict.post_id, verdict.policy), verdict.content_hash)
        return verdict if was_blocked_as == verdict.content_hash else with_hold(verdict, _EDITED_COPY)

    def _precedent_changed(self, verdict: Verdict) -> bool:
        case_id = verdict.precedent_case_id
        return case_id is not None and precedents.case_changed_since(self._connection, case_id, verdict.kb_revision)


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
