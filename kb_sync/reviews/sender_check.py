"""Who may decide a post. Every review from a moderator, and every decision on a card, passes this one check.

Another's decision can be changed only by a lead, or on a card that asks for a new look. And no one is to overturn
another unawares.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from detector.content import Content
from detector.errors import Conflict
from detector.evidence import authority, precedent
from detector.evidence.authority import PostReviews
from detector.jsontext import printable
from detector.live import rulings
from detector.messages import Verdict
from detector.policies import Policies
from detector.store import cards, cases, reviews
from detector.store.cases import WHOLE_POST
from detector.store.database import Connection
from detector.store.ledger import Ledger
from detector.store.reviews import StoredReview
from detector.waiting import CardKind
from kb_sync.reviews import settling

EDITED = "the post has been edited since, or more of it could be seen"


@dataclass(frozen=True)
class SenderCheck:
    """A `ReviewIntake.check`."""

    ledger: Ledger
    policies: Policies
    leads: bool
    """Whether the sender may decide what waits for a lead."""
    from_card: bool
    """Whether the sender saw only a card, and so may not overturn even a decision in the same name."""

    def __call__(self, connection: Connection, review: StoredReview, content: Content) -> None:
        verdicts = settling.verdicts_under(connection, self.ledger, review.post_id, WHOLE_POST)
        said = rulings.of_post(connection, review.post_id)
        latest = {each.policy: each for each in verdicts}
        kinds = {name: cards.place(connection, verdict.id) for name, verdict in latest.items()}
        concerned = _policies_concerned(review, verdicts, said)
        if rulings.current_edit([latest[name] for name in concerned if name in latest]) not in (None, content.hash):
            raise Conflict("edited", f"{EDITED}: look at it again")
        if self.from_card and self.ledger.states(connection, [review.post_id])[review.post_id].deleted:
            raise Conflict("deleted", "the post has been deleted since")
        escalated = any(kinds.get(name) is CardKind.ESCALATED for name in concerned)
        for_a_lead = cards.copies_wait_for_a_lead(connection, self.ledger.name, content.fingerprint)
        if (escalated or for_a_lead) and not self.leads:
            raise Conflict("escalated", "the post waits for a lead")

        # A decision on the post as a whole has no card of its own: any card asks for a new look at it.
        has_a_card = any(kind is not None for kind in kinds.values())
        if not has_a_card and (review.label == "harmful" or review.policy == WHOLE_POST):
            concerned.append(WHOLE_POST)
        for name in concerned:
            under = [each for each in verdicts if each.policy == name and each.content_hash == content.hash]
            standing = _Standing(connection, self.policies, said, name, review.post_id, content, under)
            if kinds.get(name) is None or standing.is_about_to_settle():
                self._require_agreement(review, standing)

    def _require_agreement(self, review: StoredReview, standing: "_Standing") -> None:
        for earlier in standing.decisions():
            is_own = earlier.post_id == review.post_id and earlier.reviewer == review.reviewer
            agrees = earlier.label == review.label and not standing.is_disputed()
            if earlier.post_id == review.post_id and earlier.teaches:
                agrees = agrees and earlier.precedent == review.precedent
            if is_own:
                harmless = agrees or not self.from_card
            else:
                # One who names a verdict took the post to be open, and is told that it isn't.
                knows = standing.has_reviewed(review.reviewer) or not (self.from_card or review.verdict_id)
                harmless = agrees and knows
            if not harmless:
                raise Conflict("decided", f"{_who_decided(earlier, review.post_id)}, and that stands")


class _Standing:
    """What people have decided on one post under one policy, on itself or on a copy."""

    def __init__(
        self,
        connection: Connection,
        policies: Policies,
        said: PostReviews,
        name: str,
        post_id: str,
        content: Content,
        verdicts: list[Verdict],
    ) -> None:
        self._connection, self._said, self._verdicts = connection, said, verdicts
        self._own = said.ruling(name, content.hash)
        policy, own_case = policies.find(name), cases.case_id(name, post_id, content.hash)
        self._precedent = precedent.exact(connection, policy, content, hidden=[own_case]) if policy else None

    def is_about_to_settle(self) -> bool:
        """For a moment after a review, its copies still have their card. One that is held in spite of it waits on."""
        if self._own or self._precedent is None or self._precedent.doubt or not self._verdicts:
            return False
        return self._verdicts[-1].action == "review" and self._verdicts[-1].precedent_case_id != self._precedent.case.id

    def is_disputed(self) -> bool:
        return not self._own and self._precedent is not None and self._precedent.disputed

    def has_reviewed(self, reviewer: str | None) -> bool:
        return any(each.reviewer == reviewer for each in self._own_reviews())

    def decisions(self) -> Iterator[StoredReview]:
        """Each review that supports how the post now stands, the newest first. A later one hides none of them."""
        yield from reversed(self._own_reviews())
        cited = next((each.precedent_case_id for each in reversed(self._verdicts) if each.precedent_case_id), None)
        copied = reviews.behind(self._connection, self._precedent.case.id if self._precedent else cited)
        if copied and (self._own is None or copied.label == self._own.case.label):
            yield copied

    def _own_reviews(self) -> list[StoredReview]:
        if self._own is None:
            return []
        case = self._own.case
        return [each for each in authority.upheld(self._said.of_case(case.id)) if each.label == case.label]


def _policies_concerned(review: StoredReview, verdicts: list[Verdict], said: PostReviews) -> list[str]:
    """A removal under a policy that the post wasn't judged by, or under none, overturns its approval under any."""
    names = [review.policy]
    was_judged = any(each.policy == review.policy and each.decided_by != "moderator" for each in verdicts)
    if review.label == "harmful" and not was_judged:
        names += [*(each.policy for each in verdicts), *(case.policy for case in said.cases)]
    return [name for name in dict.fromkeys(names) if name != WHOLE_POST]


def _who_decided(review: StoredReview, post_id: str) -> str:
    what = "it" if review.post_id == post_id else "a copy of it"
    return f"{review.reviewer or 'a moderator'} marked {what} {review.label} at {printable(review.reviewed_at)}"
