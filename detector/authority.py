"""Which decision stands. Every rule of precedence is here, and none depends on the order of arrival.

1. Of the reviews of one case: the highest authority, then the latest.
2. On a case: its review, then a file's label.
3. Of the cases of identical posts: the same two rules. A benign one that has a harmful one of its own rank against it
   is disputed, and allows nothing.
4. On a post: its own review, then a precedent, then our judgment.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from detector import decision
from detector.content import Content
from detector.messages import Action, Label
from detector.policies import Policy
from detector.store.cases import Case
from detector.store.precedents import Ruling
from detector.store.reviews import StoredReview

ACTIONS: dict[Label, Action] = {"benign": "allow", "harmful": "block"}
"""What a person's decision does to a post."""


@dataclass(frozen=True)
class Precedent:
    case: Case
    exact: bool
    revision: int
    disputed: bool = False

    @property
    def ruling(self) -> decision.Ruling:
        return decision.Ruling("harmful" if self.disputed else self.case.label, "content")

    @property
    def holds(self) -> list[decision.Hold]:
        message = "moderators of the same authority decided copies of it differently"
        return [decision.Hold(decision.DISPUTED, message, doubts="ruling")] if self.disputed else []

    @property
    def action(self) -> Action:
        return decision.decide(self.ruling, None, self.holds)


def among_reviews(reviews: Iterable[StoredReview]) -> StoredReview | None:
    """Rule 1. A retraction withdraws one reviewer's word."""
    upheld: list[StoredReview] = []
    previous = None
    # At the very same time, a retraction comes after what it withdraws, and harmful after benign.
    for review in sorted(reviews, key=lambda each: (each.reviewed_at, each.label or "retraction", each.id)):
        if not (previous and _repeats(review, previous)):
            upheld = [*upheld, review] if review.label else _withdraw(upheld, review)
        previous = review
    return _top(upheld)


def with_review(case: Case, review: StoredReview | None) -> Case:
    """Rule 2, once another review stands, or none. A case with neither a review nor a file's label is retired."""
    if review and review.label:
        decided = case.relabelled(review.label)
        return replace(decided, status="active", review_id=review.id, note=review.note, precedent=review.precedent)
    case = replace(case, review_id=None, note=None, precedent=case.imported_precedent, audited=False)
    if case.imported_label is None:
        return replace(case, status="retired")
    return replace(case.relabelled(case.imported_label), wants_pattern=True)


def with_import(case: Case, imported: Case) -> Case:
    """Rule 2, once a file labels the case. Behind a review, the label is kept for when that is withdrawn."""
    if not case.review_id:
        case = case.relabelled(imported.label)
        case = replace(case, policy_version=imported.policy_version, precedent=imported.precedent)
    from_file = {name: value for name, value in vars(imported).items() if name.startswith("imported_")}
    return replace(case, **from_file, wants_pattern=True)


def among_copies(rulings: Iterable[Ruling]) -> tuple[Ruling, bool] | None:
    """Rule 3: the ruling that leads, and whether it is disputed."""

    def rank(ruling: Ruling) -> tuple[object, ...]:
        return ruling.authority is not None, ruling.authority, ruling.reviewed_at, ruling.revision

    if not (ranked := sorted(rulings, key=rank)):
        return None
    top = ranked[-1]
    opposed = any(each.label == "harmful" and each.authority == top.authority for each in ranked)
    return top, top.label == "benign" and opposed


def on_post(
    policy: Policy, content: Content, own: Iterable[Case], precedent: Callable[[], Precedent | None] = lambda: None
) -> Case | Precedent | None:
    """Rule 4: the post's own reviewed case, or its precedent. None leaves it to our judgment.

    A post sent again unchanged keeps its review. A benign one doesn't cover an unseen part, which may have changed.
    """
    for case in own:
        same = (case.policy, case.policy_version, case.content_hash) == (policy.name, policy.version, content.hash)
        if same and case.review_id and (case.label == "harmful" or not content.unseen):
            return case
    return precedent()


def _repeats(review: StoredReview, other: StoredReview) -> bool:
    said = ("label", "authority", "reviewer", "note", "precedent")
    return all(getattr(review, name) == getattr(other, name) for name in said)


def _top(reviews: list[StoredReview]) -> StoredReview | None:
    return max(reversed(reviews), key=lambda review: review.authority, default=None)


def _withdraw(upheld: list[StoredReview], retraction: StoredReview) -> list[StoredReview]:
    """The retractor's own review. One that names no reviewer takes the top one that its authority reaches."""
    if retraction.reviewer is None:
        target = _top([review for review in upheld if review.authority <= retraction.authority])
    else:
        target = _top([review for review in upheld if review.reviewer == retraction.reviewer])
    if target is None:
        return upheld
    return [review for review in upheld if (review.reviewer, review.authority) != (target.reviewer, target.authority)]
