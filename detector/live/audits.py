"""Drawing verdicts for audit, each with a known chance, so that their reviews can be weighted into a fair sample."""

import math
import random
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from detector.messages import Verdict
from detector.settings import AuditSettings
from detector.store import audit_days
from detector.store.audit_days import Day
from detector.store.database import Connection

_RISKIEST = 10
"""How many times likelier the draw of a borderline post or a block is than that of a plainly benign post."""
_OF_A_COPY = 0.2  # A person has decided its content, and a raid's copies mustn't use up the day's audits.


def risk(verdict: Verdict) -> float:
    """An estimate errs least if the chance goes with the square root of the share of harm (Neyman's allocation)."""
    if verdict.decided_by == "precedent":
        return _OF_A_COPY
    return 1 + (_RISKIEST - 1) * math.sqrt(min(2 * (verdict.score or 0), 1))


def chance(risk: float, rate: float, most: int, today: Day, yesterday: Day) -> float:
    """For a verdict with that risk, which `today` already counts.

    What is left of the day's `most` is spread over the verdicts that yesterday says are still to come, or over as many
    again as have come. So a flood thins the audits out, and doesn't use them up.
    """
    to_come = max(yesterday.verdicts - today.verdicts, today.verdicts)
    left = most - today.drawn
    usual = min(rate, left / to_come)
    if not 0 < usual < 1:
        return min(max(usual, 0), 1)
    mean_risk = (today.risk + yesterday.risk) / (today.verdicts + yesterday.verdicts)
    odds = usual / (1 - usual) * risk / mean_risk
    return odds / (1 + odds)


@dataclass(frozen=True)
class Auditor:
    settings: AuditSettings
    budgeted: Mapping[str, float] = field(default_factory=dict)
    """By policy, the lower rate that a review budget allows. It changes as calibrations do."""
    dice: random.Random = field(default_factory=random.Random)
    _name: str = field(default_factory=lambda: uuid.uuid4().hex, init=False)

    def draw(self, connection: Connection, ledger: str, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """The verdicts with `audit` and `review_chance` set. It counts them towards the ledger's day, in UTC."""
        if not verdicts:
            return []
        date = datetime.now(UTC).date()
        days = audit_days.since(connection, ledger, date - timedelta(days=1))
        before = days.get(date, Day())
        drawn, after = self.among(verdicts, before, days.get(date - timedelta(days=1), Day()))
        if after != before:
            audit_days.add(connection, ledger, date, self._name, after.less(before))
        return drawn

    def among(self, verdicts: Sequence[Verdict], today: Day, yesterday: Day) -> tuple[list[Verdict], Day]:
        """Also returns the day's counts with those verdicts in them."""
        marked = []
        for verdict in verdicts:
            rate = min(self.settings.rate, self.budgeted.get(verdict.policy, 1))
            if verdict.decided_by == "moderator":
                audit, own = False, None
            elif (
                verdict.action == "review" and not verdict.shadow
            ):  # It has a card anyway, so its draw costs the team nothing.
                audit, own = self.dice.random() < rate, 1.0
            else:
                today = Day(today.verdicts + 1, today.risk + risk(verdict), today.drawn)
                own = chance(risk(verdict), rate, self.settings.per_day, today, yesterday)
                audit = self.dice.random() < own
                today = today._replace(drawn=today.drawn + audit)
            marked.append(verdict.model_copy(update={"audit": audit, "review_chance": own}))
        return marked, today
