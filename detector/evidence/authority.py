"""Which of people's decisions stands. Every rule of precedence is here, and none depends on the order of arrival.

1. Of the reviews of one case: the highest authority, then the latest.
2. On a case: its review, then a file's label.
3. Of the cases of identical posts: the same two rules. A benign one that has a harmful one of its own rank against it
   is disputed, and allows nothing. Of an earlier version of the policy only a removal counts, and only if the present
   version has no case.
4. On a post: a removal of any of its edits, until a later approval of as high an authority. Then an approval of the
   edit as it is.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Literal

from detector.holds import DISPUTED, POLICY_CHANGED, Hold
from detector.messages import Label
from detector.store.cases import WHOLE_POST, Case
from detector.store.precedents import RankedCase
from detector.store.reviews import StoredReview

_DISPUTED = Hold(DISPUTED, "moderators of the same authority decided copies of it differently", doubts="ruling")
_POLICY_CHANGED = Hold(POLICY_CHANGED, "a copy of it was removed under another version of the policy", doubts="ruling")


@dataclass(frozen=True)
class Ruling:
    """What a person decided."""

    label: Label
    about: Literal["post", "content"]
    """This very post, or another with the same content. Of an earlier edit, only a removal counts."""


@dataclass(frozen=True)
class Precedent:
    """The ruling on another post with the same content."""

    case: Case
    exact: bool
    revision: int
    doubt: Hold | None = None

    @property
    def disputed(self) -> bool:
        return self.doubt == _DISPUTED

    @property
    def ruling(self) -> Ruling:
        return Ruling("harmful" if self.doubt else self.case.label, "content")

    @property
    def holds(self) -> list[Hold]:
        return [self.doubt] if self.doubt else []


@dataclass(frozen=True)
class OwnRuling:
    """The ruling on the post itself."""

    case: Case
    review: StoredReview
    edit_was_seen: bool
    """False for a removal of another edit, if no one has reviewed the present one since."""

    @property
    def ruling(self) -> Ruling:
        return Ruling(self.case.label, "post")

    @property
    def is_removal(self) -> bool:
        return self.case.label == "harmful"


def upheld(reviews: Iterable[StoredReview]) -> list[StoredReview]:
    """One case's reviews that weren't withdrawn, the oldest first."""
    kept: list[StoredReview] = []
    previous = None
    # At the very same time, a retraction comes after what it withdraws, and harmful after benign.
    for review in sorted(reviews, key=lambda each: (each.reviewed_at, each.label or "retraction", each.id)):
        if review.label:
            kept.append(review)
        elif not (previous and _repeats(review, previous)):
            kept = _withdraw(kept, review)
        previous = review
    return kept


def among_reviews(reviews: Iterable[StoredReview]) -> StoredReview | None:
    """Rule 1. Of a review and its repeats it gives the first, so that a repeat changes nothing."""
    kept = upheld(reviews)
    return _top([each for place, each in enumerate(kept) if place == 0 or not _repeats(each, kept[place - 1])])


def with_review(case: Case, review: StoredReview | None) -> Case:
    """Rule 2, once another review stands, or none. A case with neither a review nor a file's label is retired."""
    if review and review.label:
        is_in_use = review.teaches and not (case.retired_at and review.reviewed_at < case.retired_at)
        decided = replace(case.relabelled(review.label), status="active" if is_in_use else "retired")
        return replace(
            decided, review_id=review.id, note=review.note, precedent=review.precedent, chosen_rule=review.rule
        )
    case = replace(case, review_id=None, note=None, precedent=case.imported_precedent, chosen_rule=None)
    case = replace(case, audited=False, chance=None, stratum=None)
    if case.imported_label is None:
        return replace(case, status="retired")
    case = replace(case.relabelled(case.imported_label), wants_pattern=True)
    return replace(case, status="retired") if case.retired_at else case


def with_import(case: Case, imported: Case) -> Case:
    """Rule 2, once a file labels the case. Behind a review, the label is kept for when that is withdrawn."""
    if not case.review_id:
        case = case.relabelled(imported.label)
        case = replace(case, policy_version=imported.policy_version, precedent=imported.precedent)
    from_file = {name: value for name, value in vars(imported).items() if name.startswith("imported_")}
    return replace(case, **from_file, wants_pattern=True)


def among_copies(copies: Sequence[RankedCase], policy_version: str) -> tuple[RankedCase, Hold | None] | None:
    """Rule 3: the case that leads, and what casts doubt on it."""

    def rank(each: RankedCase) -> tuple[object, ...]:
        return each.authority is not None, each.authority, each.reviewed_at, each.revision

    current = [each for each in copies if each.policy_version == policy_version]
    ranked = sorted(current or copies, key=rank)
    if not ranked:
        return None
    top = ranked[-1]
    removals = [each for each in ranked if each.label == "harmful" and each.authority == top.authority]
    if not current:
        return (removals[-1], _POLICY_CHANGED) if removals else None
    return top, _DISPUTED if top.label == "benign" and removals else None


@dataclass(frozen=True)
class PostReviews:
    """All that people have said of one post, under every policy and of every edit."""

    cases: Sequence[Case] = ()
    reviews: Sequence[StoredReview] = ()

    def ruling(self, policy: str, content_hash: str, policy_version: str | None = None) -> OwnRuling | None:
        """Rule 4, for the edit with that hash. Given a version, an approval under another doesn't count."""
        said = self._last_words(policy, content_hash)
        approvals = [each for each in said if not each.is_removal]
        removals = [each for each in said if each.is_removal]
        standing = [each for each in removals if not any(_overturns(approval, each) for approval in approvals)]
        if standing:
            removal = max(standing, key=partial(_closeness, policy))
            removed_at = removal.review.reviewed_at
            seen_since = any(each.edit_was_seen and each.review.reviewed_at >= removed_at for each in said)
            return replace(removal, edit_was_seen=seen_since)
        for each in approvals:
            if each.edit_was_seen and each.case.policy == policy and policy_version in (None, each.case.policy_version):
                return each
        return None

    def removed_under(self, content_hash: str) -> list[str]:
        """The policies under which a removal stands."""
        names = {case.policy for case in self.cases} - {WHOLE_POST}
        rulings = {name: self.ruling(name, content_hash) for name in sorted(names)}
        return [name for name, own in rulings.items() if own and own.is_removal]

    def of_case(self, case_id: str) -> list[StoredReview]:
        return [review for review in self.reviews if review.case_id == case_id]

    def _last_words(self, policy: str, content_hash: str) -> list[OwnRuling]:
        """For each of the post's cases that bear on the policy, the review that stands, as it was last repeated."""
        words = []
        for case in self.cases:
            review = _top(upheld(self.of_case(case.id)))
            if review and case.review_id and case.policy in (policy, WHOLE_POST):
                words.append(OwnRuling(case, review, edit_was_seen=case.content_hash == content_hash))
        return words


def _closeness(policy: str, removal: OwnRuling) -> tuple[bool, bool, int, datetime]:
    """Of several removals that stand, the verdict cites the one that is most about this edit and this policy."""
    return removal.edit_was_seen, removal.case.policy == policy, removal.review.authority, removal.review.reviewed_at


def _overturns(approval: OwnRuling, removal: OwnRuling) -> bool:
    """Approving an edit that is long gone says nothing of the post, and no edit's approval covers the removed words."""
    is_later = approval.review.reviewed_at > removal.review.reviewed_at
    if not is_later or approval.review.authority < removal.review.authority:
        return False
    if approval.case.policy == WHOLE_POST and removal.case.policy != WHOLE_POST:
        return False
    if approval.case.content_hash == removal.case.content_hash:
        return True
    return approval.review.of_current_edit and not removal.edit_was_seen


def _repeats(review: StoredReview, other: StoredReview) -> bool:
    said = ("label", "authority", "reviewer", "note", "precedent", "rule")
    return all(getattr(review, name) == getattr(other, name) for name in said)


def _top(reviews: list[StoredReview]) -> StoredReview | None:
    return max(reversed(reviews), key=lambda review: review.authority, default=None)


def _withdraw(kept: list[StoredReview], retraction: StoredReview) -> list[StoredReview]:
    """The retractor's own review. One that names no reviewer takes the top one that its authority reaches."""
    if retraction.reviewer is None:
        target = _top([review for review in kept if review.authority <= retraction.authority])
    else:
        target = _top([review for review in kept if review.reviewer == retraction.reviewer])
    if target is None:
        return kept
    return [review for review in kept if (review.reviewer, review.authority) != (target.reviewer, target.authority)]
