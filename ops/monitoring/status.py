"""Is it working, and what should I do? `patmd status` and the console's Overview show the same lines."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from detector import shares
from detector.evidence.weigher import Lapsed
from detector.messages import Message
from detector.store import deliveries, guidance, refits, statistics, trends
from detector.store.database import Connection
from detector.store.deliveries import Backlog
from detector.store.refits import Refit
from detector.store.statistics import Comparison, Week
from kb_sync.calibration.promotion import Standing
from ops import words
from ops.monitoring import alarms
from ops.monitoring.alarms import DAY, WEEK, Alarm
from ops.settings import Settings
from ops.wiring import Parts
from ops.words import age, counted

_WEBHOOK_LATE = timedelta(minutes=5)


class InForce(Message):
    calibration_id: str | None
    lapsed: bool
    guidance_id: str | None
    blocks_from: float | None
    """None if no score blocks a post."""


class QueueLoad(Message):
    cards: int
    audits: int
    oldest: datetime | None
    """Since when the oldest card that isn't an audit has waited."""
    reviews_needed_per_day: float
    reviews_per_day: float


class LastRefit(Message):
    made_at: datetime
    by_worker: bool
    promoted: bool
    calibration_id: str | None
    reason: str


class PolicyStatus(Message):
    policy: str
    version: str
    in_force: InForce
    shadow: Comparison | None = None
    """For a shadow policy, this week."""
    this_week: Week
    last_week: Week
    queue: QueueLoad
    last_refit: LastRefit | None
    reviews_until_refit: int | None
    """None if workers make none."""
    alarms: list[Alarm]
    next_step: str | None
    lines: dict[str, str] = {}
    """All of that in words, by heading."""


class Status(Message):
    ok: bool
    """False if there is an alarm or a problem."""
    judge: str | None
    problems: list[str]
    """What is wrong beyond one policy."""
    webhook: Backlog | None
    alarms: list[Alarm]
    policies: list[PolicyStatus]


async def gather(parts: Parts) -> Status:
    """It asks the model for no tokens, and works while that is down."""
    judge, in_force = await alarms.standings(parts)
    ledger, read = parts.ledger.name, parts.database.read
    raised = await read(alarms.raised, ledger, in_force, parts.settings.thresholds)
    problems = [] if isinstance(judge, str) else [f"Posts wait, as {judge}"]
    backlog = await read(deliveries.backlog, ledger) if parts.settings.webhook.url else None
    problems += _of_webhook(backlog) if backlog else []
    policies = []
    for standing in in_force:
        found = await read(_of_policy, ledger, standing, raised, parts.settings)
        if found.policy in parts.policies.shadow:
            compared = await read(statistics.against_moderators, ledger, found.policy, datetime.now(UTC) - WEEK)
            found = found.model_copy(update={"shadow": compared})
        shortcuts = await _shortcuts(parts, standing, found.this_week, has_judge=isinstance(judge, str))
        policies.append(found.model_copy(update={"lines": _lines(found, standing, shortcuts)}))
    return Status(
        ok=not (raised or problems),
        judge=judge if isinstance(judge, str) else None,
        problems=problems,
        webhook=backlog,
        alarms=raised,
        policies=policies,
    )


def _of_webhook(backlog: Backlog) -> list[str]:
    waited = datetime.now(UTC) - backlog.oldest if backlog.oldest else timedelta(0)
    if not (backlog.error or waited > _WEBHOOK_LATE):
        return []
    cause = backlog.error or "no worker with the sync or http role has sent them yet"
    return [f"The webhook has yet to take {counted(backlog.verdicts, 'verdict')}, for {age(waited)}, as {cause}."]


async def _shortcuts(parts: Parts, standing: Standing, week: Week, has_judge: bool) -> str:
    settings, learner, fitted = parts.settings, parts.shortcut_learner, standing.calibration
    settled = "the screen settled {screen:.0%} of this week's posts, and the quick look {quick:.0%}".format(
        **week.settled_early
    )
    if settings.quick.below is not None or (fitted and (fitted.screen or fitted.quick)):
        return f"as you set them; {settled}"
    if not learner:
        if not settings.judge.url:
            return f"{settled}. With quick.lose = 0.02, a screen would spare many posts that look too"
        saving = f"about {week.plainly_benign:.0%} of this week's posts" if week.verdicts else "most benign posts"
        return f"off. quick.lose = 0.02 would spare {saving} the whole method"
    if not has_judge:
        return settled
    now = await learner.state(standing.policy)
    if now.in_force:
        kinds = "a screen and a cut" if now.in_force.screen else "a cut"
        return f"{kinds}, fitted on {counted(now.in_force.flags, 'flag')}; {settled}"
    flags, needed = len(await learner.flags(standing.policy, now)), shares.needed_for_cut(learner.book.lose)
    return f"none yet: they take {needed} of the judge's flags, and there are {flags}"


def _of_policy(
    connection: Connection, ledger: str, standing: Standing, raised: Sequence[Alarm], settings: Settings
) -> PolicyStatus:
    policy, fitted, now = standing.policy, standing.calibration, datetime.now(UTC)
    this_week, last_week = (
        statistics.week(connection, ledger, policy.name, end - WEEK, end) for end in (now, now - WEEK)
    )
    cards = trends.cards(connection, ledger, policy.name)
    days = max((now - (this_week.first_at or now)) / DAY, 1)
    lapsed = isinstance(standing.status, Lapsed)
    may_block = not lapsed and (fitted is None or fitted.blocks)
    refit = refits.last(connection, policy.name)
    own = [each for each in raised if each.policy == policy.name]
    return PolicyStatus(
        policy=policy.name,
        version=policy.version,
        in_force=InForce(
            calibration_id=fitted.id if fitted else None,
            lapsed=lapsed,
            guidance_id=standing.guidance.id if standing.guidance else None,
            blocks_from=policy.thresholds_over(settings.thresholds).block if may_block else None,
        ),
        this_week=this_week,
        last_week=last_week,
        queue=QueueLoad(
            cards=cards.flagged,
            audits=cards.audits,
            oldest=cards.oldest,
            reviews_needed_per_day=this_week.cards / days,
            reviews_per_day=alarms.reviews_a_day(connection, policy.name, now),
        ),
        last_refit=_shown(refit) if refit else None,
        reviews_until_refit=standing.reviews_until_refit(settings.learning),
        alarms=own,
        next_step=own[0].advice if own else _next_step(connection, standing, this_week, cards, settings),
    )


def _shown(refit: Refit) -> LastRefit:
    fields = {name: getattr(refit, name) for name in ("made_at", "by_worker", "calibration_id", "reason")}
    return LastRefit(**fields, promoted=refit.calibration_id is not None)


def _next_step(
    connection: Connection, standing: Standing, week: Week, cards: trends.Cards, settings: Settings
) -> str | None:
    """With no alarm."""
    policy, fitted = standing.policy, standing.calibration
    if fitted and not fitted.blocks and policy.thresholds_over(settings.thresholds).block is not None:
        return "No score has blocked a post since the calibration lapsed. Run `patmd calibrate`, and check its advice."
    changes = guidance.approvals(connection, policy.name)
    drafts = [each for each in guidance.drafts(connection, policy.name) if each.policy_version == policy.version]
    waits = drafts and not (changes and changes[-1].changed_at >= drafts[-1].drafted_at)
    if waits and (drafts[-1].trial or {}).get("recommended"):
        return f"A draft of guidance tests well. Read it with `patmd policy show {policy.name}`, and approve it."
    if not week.verdicts:
        return "Send it posts. If you have, `patmd doctor` finds what keeps them away."
    if week.misses.too_few and cards.audits:
        return "Review the audits too, as only they can tell what is missed."
    if week.misses.too_few and not (settings.audit.rate and settings.audit.per_day):
        return "Turn audits on, with audit.rate and audit.per_day, as only they can tell what is missed."
    return "Review the cards that wait." if cards.flagged else None


def _lines(found: PolicyStatus, standing: Standing, shortcuts: str) -> dict[str, str]:
    now = datetime.now(UTC)
    week, before, queue = found.this_week, found.last_week, found.queue
    oldest = f", the oldest from {age(now - queue.oldest)} ago" if queue.oldest else ""
    held = ", ".join(f"{code} {share:.1%}" for code, share in week.holds.items())
    lines = {"shadow": _compared(found.shadow)} if found.shadow else {}
    lines |= {
        "in force": _in_force(found.in_force),
        "verdicts": f"{week.verdicts:,} this week; {before.verdicts:,} last week",
        "precision": f"{words.precision(week.flags)}; last week {words.precision(before.flags)}",
        "misses": f"{words.misses(week.misses)}; last week {words.misses(before.misses)}",
        "queue": f"{counted(queue.cards, 'card')}{oldest}, and {counted(queue.audits, 'audit')}",
        "reviews": f"{math.ceil(queue.reviews_needed_per_day):,} a day needed, {queue.reviews_per_day:,.0f} made",
        "holds": held or "none",
        "shortcuts": shortcuts,
        "last refit": _last_refit(found.last_refit, now),
        "next refit": _next_refit(found.reviews_until_refit, standing.is_off),
    }
    return lines | ({"next step": found.next_step} if found.next_step else {})


def _compared(found: Comparison) -> str:
    if not (found.removed or found.kept):
        return "it acts on nothing. Moderators have decided none of this week's posts: send patmd their reviews"
    removed = f"{found.flagged_of_removed} of the {counted(found.removed, 'post')} that moderators removed"
    return f"it acts on nothing. It flagged {removed}, and {found.flagged_of_kept} of the {found.kept} that they kept"


def _in_force(now: InForce) -> str:
    scoring = "a calibration" if now.calibration_id else "the judge alone"
    scoring += ", as its calibration has lapsed" if now.lapsed else ""
    guided = "approved guidance" if now.guidance_id else "no guidance"
    blocks = "only moderators block" if now.blocks_from is None else f"scores block from {now.blocks_from:g}"
    return f"{scoring}; {guided}; {blocks}"


def _last_refit(refit: LastRefit | None, now: datetime) -> str:
    if not refit:
        return "none yet"
    outcome = "a new calibration was promoted" if refit.promoted else "nothing was promoted"
    return (
        f"{age(now - refit.made_at)} ago, by {'a worker' if refit.by_worker else 'hand'}: {outcome}, as {refit.reason}"
    )


def _next_refit(reviews: int | None, is_off: bool) -> str:
    if reviews is None:
        return "none until you run `patmd calibrate`" if is_off else "none, as learning.refit_after is 0"
    return f"after {counted(reviews, 'more review')}" if reviews else "due now, by a sync or http worker"
