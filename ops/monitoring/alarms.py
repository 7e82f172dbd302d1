"""When moderation needs a person's attention, although every dependency may be up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

import numpy as np

from detector import telemetry
from detector.errors import Unavailable
from detector.evidence.weigher import Lapsed
from detector.messages import Message
from detector.settings import ThresholdSettings
from detector.shares import Share
from detector.store import shortcuts, trends
from detector.store.database import Connection
from kb_sync.calibration import promotion
from kb_sync.calibration.promotion import Standing
from kb_sync.calibration.targets import Targets
from ops.wiring import Parts
from ops.words import age, counted

log = telemetry.logger(__name__)

Code = Literal[
    "flags_jumped", "overturns_jumped", "queue_outgrows_team", "calibration_lapsed", "unreviewed", "shortcuts_withdrawn"
]
PAUSE_SECONDS = 20
DAY, WEEK = timedelta(days=1), timedelta(days=7)
_NEWEST_VERDICTS, _NEWEST_REVIEWS = 100, 50
_JUMP_DOUBT = 0.01  # For each of the two shares' bounds, so a jump by chance is far rarer.
_LARGE_QUEUE = 100


class Alarm(Message):
    policy: str
    code: Code
    message: str
    advice: str


async def standings(parts: Parts) -> tuple[str | Unavailable, list[Standing]]:
    """The judge's name, or why it can't be had, and what is in force for each enabled policy."""
    judge: str | Unavailable
    try:
        judge = await parts.judge.name()
    except Unavailable as error:
        judge = error
    name, read = judge if isinstance(judge, str) else None, parts.database.read
    return judge, [await read(promotion.standing, each, parts.encoders.name, name) for each in parts.policies.enabled]


def raised(
    connection: Connection, ledger: str, in_force: Sequence[Standing], thresholds: ThresholdSettings
) -> list[Alarm]:
    now = datetime.now(UTC)
    flags, flags_before, flags_long_ago = (trends.flags(connection, ledger, at) for at in (now, now - DAY, now - WEEK))
    overturns, overturns_before = (trends.overturns(connection, ledger, at) for at in (now, now - DAY))
    found: list[Alarm] = []
    for each in in_force:
        name = each.policy.name
        if change := jump(flags.get(name, []), flags_before.get(name, []), _NEWEST_VERDICTS):
            advice = "Look at the newest cards for a raid. If a change of yours caused it, roll that back."
            found.append(Alarm(policy=name, code="flags_jumped", message=f"flags have jumped {change}", advice=advice))
        if change := jump(overturns.get(name, []), overturns_before.get(name, []), _NEWEST_REVIEWS):
            message = f"the reviews that overturn patmd have jumped {change}"
            advice = "See `patmd report --since 24h`. `patmd reviews undo` takes a careless reviewer's decisions back."
            found.append(Alarm(policy=name, code="overturns_jumped", message=message, advice=advice))
        found += _of_calibration(each, each.policy.thresholds_over(thresholds))
        withdrawal = shortcuts.last_withdrawal(connection, name)
        if withdrawal and now - withdrawal.changed_at < DAY:
            message = (
                f"the shortcuts were withdrawn {age(now - withdrawal.changed_at)} ago, as {withdrawal.why_withdrawn}"
            )
            advice = "Expect more model calls until they are fitted anew. `patmd rejudge` reads earlier posts again."
            found.append(Alarm(policy=name, code="shortcuts_withdrawn", message=message, advice=advice))
        found += _of_team(connection, ledger, name, now, has_run_a_week=name in flags_long_ago)
    return found


def jump(latest: Sequence[bool], a_day_ago: Sequence[bool], newest: int) -> str | None:
    """In words, if the share has clearly doubled: among the `newest` against those before, or against a day ago."""
    if latest == a_day_ago:  # Nothing has come since.
        return None
    for after, before in ((latest[:newest], latest[newest:]), (latest, a_day_ago)):
        if min(len(after), len(before)) < newest:
            continue
        now, then = Share.of(np.array(after)), Share.of(np.array(before))
        if now.value >= 2 * then.value and now.at_least(_JUMP_DOUBT) > then.at_most(_JUMP_DOUBT):
            return f"from {then.value:.1%} to {now.value:.1%}"
    return None


def reviews_a_day(connection: Connection, policy: str, now: datetime) -> float:
    """The team's pace: the last day's or the last week's, whichever is higher, so that a weekend is no alarm."""
    return max(
        trends.reviews_since(connection, policy, now - DAY), trends.reviews_since(connection, policy, now - WEEK) / 7
    )


def _of_calibration(now: Standing, thresholds: ThresholdSettings) -> Iterator[Alarm]:
    """If a refit found the judge alone as good, and nothing that the team chose is lost, nothing is amiss."""
    loses_choices = now.targets != Targets().over(Targets()) or thresholds != ThresholdSettings()
    was_as_good = now.was_tried and now.last_refit is not None and now.last_refit.trial is not None
    if isinstance(now.status, Lapsed) and (loses_choices or not was_as_good):
        message = now.status.cause
        advice = "Workers refit it as soon as the reviews allow. To do it now, run `patmd calibrate`."
        yield Alarm(policy=now.policy.name, code="calibration_lapsed", message=message, advice=advice)


def _of_team(connection: Connection, ledger: str, policy: str, now: datetime, has_run_a_week: bool) -> Iterator[Alarm]:
    cards, pace = trends.cards(connection, ledger, policy), reviews_a_day(connection, policy, now)
    is_large = cards.flagged >= _LARGE_QUEUE and cards.flagged > 2 * pace
    if cards.oldest and (is_large or (now - cards.oldest > 2 * DAY and cards.flagged > pace)):
        message = (
            f"the queue has {counted(cards.flagged, 'card')}, the oldest from {age(now - cards.oldest)} ago, and the "
            f"team makes {counted(round(pace), 'review')} a day"
        )
        advice = "Add moderators, or fit the flags to the team with `patmd calibrate --reviews-per-day`."
        yield Alarm(policy=policy, code="queue_outgrows_team", message=message, advice=advice)
    if has_run_a_week and not pace and (cards.flagged or cards.audits):
        message, advice = "nothing has been reviewed for a week", "Review its flags and audits, or it can't learn."
        yield Alarm(policy=policy, code="unreviewed", message=message, advice=advice)


@dataclass
class Watch:
    """Keeps the metric `patmd_alarm` current, and logs each alarm when it begins and when it ends."""

    parts: Parts
    _raised: set[tuple[str, Code]] = field(default_factory=set)

    async def look(self) -> None:
        parts = self.parts
        _, in_force = await standings(parts)
        found = await parts.database.read(raised, parts.ledger.name, in_force, parts.settings.thresholds)
        now = {(each.policy, each.code): each for each in found}
        for policy in parts.policies.enabled:
            for code in get_args(Code):
                telemetry.ALARMS.labels(policy.name, code).set((policy.name, code) in now)
        for key in sorted(now.keys() - self._raised):
            log.warning("alarm", **now[key].model_dump())
        for name, code in sorted(self._raised - now.keys()):
            log.info("the alarm has ended", policy=name, code=code)
        self._raised = set(now)
