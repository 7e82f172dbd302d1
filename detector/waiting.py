"""Which verdicts wait for a person, on which card, and how urgently.

These rules run inside the ledger's transaction, so they are pure functions. `store/cards.py` feeds them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum

from detector.content import digest
from detector.holds import DISPUTED, EDITED_AFTER_REMOVAL
from detector.messages import Action
from detector.policies import USUAL_SEVERITY

LEAD_AUTHORITY = 1
"""Of a lead's reviews. A moderator's have 0."""
URGENCY = {"severity": 1, "reports": 4, "millionths_of_score": 7, "copies": 6}
"""What orders the cards of a kind, the weightiest first, with the digits that each takes in a card's rank."""
_UNKNOWN_RISK = 0.5


class CardKind(IntEnum):
    """A card is of the first kind that any of its verdicts asks for."""

    ESCALATED = 0
    """For a lead: passed on, disputed, reported after a removal, or back after a lead decided it."""
    FLAGGED = 1
    AUDIT = 2


@dataclass(frozen=True)
class LatestVerdict:
    """A post's last verdict under one policy."""

    id: str
    post_id: str
    policy: str
    action: Action
    judged_at: datetime
    audit: bool
    severity: int | None
    score: float | None
    holds: list[str]
    shadow: bool
    fingerprint: str
    is_whole: bool
    """Whether its content has something to see, and all of it was seen."""
    is_reviewed: bool
    is_reported: bool

    @property
    def may_be_back(self) -> bool:
        """Whether it may wait although a person has decided it, so that their decision has to be looked up."""
        return self.is_reported or EDITED_AFTER_REMOVAL in self.holds or (self.is_reviewed and self.action == "review")


@dataclass(frozen=True)
class Decided:
    """When a person last gave a verdict the label that stands."""

    at: datetime
    authority: int


@dataclass(frozen=True)
class Requests:
    """The reports and escalations of one post that wait for an answer."""

    reports: int = 0
    escalations: int = 0
    since: datetime | None = None


@dataclass(frozen=True)
class Place:
    """What a verdict that waits brings to its card."""

    kind: CardKind
    severity: int
    score: float
    reports: int
    since: datetime


def card_key(verdicts: Sequence[LatestVerdict]) -> str:
    """Flagged copies share a card. A part that went unseen may differ among them, so such a post has its own."""
    flagged = [each for each in verdicts if each.action == "review" and not each.shadow]
    if any(each.is_whole for each in flagged) and len({each.fingerprint for each in flagged}) == 1:
        return flagged[0].fingerprint
    return digest("post", verdicts[0].post_id)


def answered_at(
    policy: str, verdicts: Sequence[LatestVerdict], decided: Mapping[str, Decided], as_a_whole: datetime | None
) -> datetime | None:
    """A report is answered by a later decision under this policy or under none, or by a later removal under any."""
    answering = [each for each in verdicts if each.policy == policy or each.action == "block"]
    times = [decided[each.id].at for each in answering if each.id in decided]
    return max(filter(None, [*times, as_a_whole]), default=None)


def place(latest: LatestVerdict, decision: Decided | None, requests: Requests) -> Place | None:
    """None if the verdict needs no person."""
    is_audit = latest.audit and not latest.is_reviewed
    if latest.shadow:
        return Place(CardKind.AUDIT, severity=0, score=0, reports=0, since=latest.judged_at) if is_audit else None
    is_flag = latest.action == "review" or EDITED_AFTER_REMOVAL in latest.holds
    own_time = latest.judged_at if is_flag or is_audit else None
    since = min(filter(None, [own_time, requests.since]), default=None)
    if since is None:
        return None
    by_a_lead = decision is not None and decision.authority >= LEAD_AUTHORITY
    is_appeal = requests.since is not None and decision is not None and (by_a_lead or latest.action == "block")
    if requests.escalations or DISPUTED in latest.holds or is_appeal or (is_flag and by_a_lead):
        kind = CardKind.ESCALATED
    elif is_flag or requests.reports:
        kind = CardKind.FLAGGED
    else:
        return Place(CardKind.AUDIT, severity=0, score=0, reports=0, since=since)
    score = _UNKNOWN_RISK if latest.score is None else latest.score
    return Place(kind, latest.severity or USUAL_SEVERITY, score, requests.reports, since)
