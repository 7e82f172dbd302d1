"""What the running sidecar decided, how moderators found it, and what it cost in model calls."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from detector.messages import BY_STRICTNESS, Message
from detector.store import cases, clauses, tables
from detector.store.clauses import Condition, case, verdict
from detector.store.reviews import is_last_word
from detector.store.tombstones import EARLIEST_TRUE_TIME
from detector.telemetry import SHARED, Call

_PATTERNS_LISTED = 10
_VERDICTS_TIMED = 10_000
_review, _calls = tables.reviews.c, tables.model_calls.c


class Activity(Message):
    """`allow`, `review` and `block` count verdicts. Those that a review caused are left out."""

    posts: int
    flagged: int
    allow: int
    review: int
    block: int
    reviews: int
    agreed: int
    overturned: int
    model_calls: int


class Flags(Message):
    flagged: int
    precision: float | None
    reviewed: int
    harmful: int
    interval: list[float] | None


class Misses(Message):
    """Harm among the allowed posts, estimated from their audits."""

    audited: int
    reviewed: int
    harmful: int
    share: float | None
    interval: list[float] | None
    estimate: float | None
    estimate_interval: list[float] | None


class PatternUse(Message):
    case_id: str
    uses: int
    reviewed: int
    overturned: int
    pattern: str | None


class PolicyReport(Message):
    verdicts: int
    actions: dict[str, int]
    decided_by: dict[str, int]
    decided_share: dict[str, float]
    flags: Flags
    misses: Misses
    most_used: list[PatternUse]
    most_overturned: list[PatternUse]


class ModelCalls(Message):
    policy: str
    step: str
    calls: int
    prompt_tokens: int
    output_tokens: int


class Report(Message):
    since: datetime
    policies: dict[str, PolicyReport]
    model_calls: list[ModelCalls]
    lag_seconds: dict[str, float] | None


def add(connection: sa.Connection, ledger: str, calls: Iterable[Call]) -> None:
    """It only inserts, so that workers never wait for each other on a counter."""
    sums: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for call in calls:
        sums[call.policy, call.step].update(calls=1, prompt_tokens=call.prompt_tokens, output_tokens=call.output_tokens)
    made = {"made_at": datetime.now(UTC), "ledger": ledger}
    if rows := [{**made, "policy": policy, "step": step, **counts} for (policy, step), counts in sums.items()]:
        connection.execute(sa.insert(tables.model_calls), rows)


def gather(connection: sa.Connection, ledger: str, since: datetime, policy: str | None) -> Report:
    """Counts each post's own verdict once: those that a review caused would count it twice, and always agree."""
    chosen = sa.and_(verdict.ledger == ledger, verdict.judged_at >= since, verdict.record_id.is_not(None))
    names = [policy] if policy else connection.scalars(sa.select(verdict.policy).distinct().where(chosen))
    found = {each: _of_policy(connection, chosen & (verdict.policy == each)) for each in sorted(names)}
    calls = [each for each in _model_calls(connection, ledger, since) if not policy or each.policy in (policy, SHARED)]
    return Report(since=since, policies=found, model_calls=calls, lag_seconds=_lag(connection, chosen))


def between(connection: sa.Connection, ledger: str, start: datetime, end: datetime) -> Activity:
    def within(time: sa.ColumnElement[datetime]) -> Condition:
        return sa.and_(time >= start, time < end)

    counts: dict[str, sa.ColumnElement[int]] = {
        "posts": sa.func.count(verdict.post_id.distinct()),
        "flagged": sa.func.count(verdict.post_id.distinct()).filter(verdict.action != "allow"),
        **{action: sa.func.count().filter(verdict.action == action) for action in BY_STRICTNESS},
    }
    own = (verdict.ledger == ledger, verdict.record_id.is_not(None))
    judged = connection.execute(sa.select(*counts.values()).where(*own, within(verdict.judged_at))).one()
    calls = sa.select(sa.func.sum(_calls.calls)).where(_calls.ledger == ledger, within(_calls.made_at))

    # Our own last word on the edit that was reviewed.
    edit = sa.select(case.content_hash).where(case.id == _review.case_id).limit(1).correlate(tables.reviews)
    same = (verdict.post_id == _review.post_id, verdict.policy == _review.policy, verdict.ledger == ledger)
    ours = sa.select(verdict.label).where(*same, verdict.content_hash == edit.scalar_subquery())
    ours = ours.where(verdict.record_id.is_not(None), verdict.decided_by != "moderator")
    label = ours.order_by(verdict.seq.desc()).limit(1).scalar_subquery()
    pairs = sa.select(_review.label, label.label("ours")).where(within(_review.reviewed_at), is_last_word())
    reviews = Counter(None if row.ours is None else row.ours == row.label for row in connection.execute(pairs))
    return Activity(
        **dict(zip(counts, judged, strict=True)),
        reviews=reviews.total(),
        agreed=reviews[True],
        overturned=reviews[False],
        model_calls=int(connection.scalar(calls) or 0),
    )


def _model_calls(connection: sa.Connection, ledger: str, since: datetime) -> list[ModelCalls]:
    counts = _calls["calls", "prompt_tokens", "output_tokens"]
    sums = (sa.cast(sa.func.sum(count), sa.BigInteger).label(count.name) for count in counts)
    query = sa.select(_calls.policy, _calls.step, *sums).where(_calls.ledger == ledger, _calls.made_at >= since)
    rows = connection.execute(query.group_by(_calls.policy, _calls.step).order_by(_calls.policy, _calls.step))
    return [ModelCalls(**row) for row in rows.mappings()]


def _lag(connection: sa.Connection, chosen: Condition) -> dict[str, float] | None:
    """From a post's record to its verdict, for the latest verdicts. A record with no true time counts as from 1970."""
    timed = sa.select(verdict.judged_at, verdict.posted_at).where(chosen, verdict.posted_at > EARLIEST_TRUE_TIME)
    rows = connection.execute(timed.order_by(verdict.judged_at.desc()).limit(_VERDICTS_TIMED))
    seconds = [max(0.0, (row.judged_at - row.posted_at).total_seconds()) for row in rows]
    if not seconds:
        return None
    return {name: float(np.percentile(seconds, rank)) for name, rank in {"p50": 50, "p95": 95, "max": 100}.items()}


def _of_policy(connection: sa.Connection, chosen: Condition) -> PolicyReport:
    kinds = (verdict.action, verdict.decided_by, verdict.label, verdict.audit, case.label.label("truth"))
    joined = tables.verdicts.outerjoin(tables.cases, clauses.reviewed_as())
    query = sa.select(*kinds, sa.func.count().label("n")).select_from(joined).where(chosen).group_by(*kinds)
    actions, deciders = Counter[str](dict.fromkeys(BY_STRICTNESS, 0)), Counter[str]()
    flags, audits = Counter[str | None](), Counter[str | None]()
    for row in connection.execute(query):
        actions[row.action] += row.n
        deciders[row.decided_by] += row.n
        if row.label == "harmful" and row.decided_by != "moderator":
            flags[row.truth] += row.n
        if row.action == "allow" and row.audit:
            audits[row.truth] += row.n
    flagged = _harm_among(flags)
    return PolicyReport(
        verdicts=actions.total(),
        actions=actions,
        decided_by=deciders,
        decided_share={step: count / deciders.total() for step, count in deciders.items()},
        flags=Flags(flagged=flags.total(), precision=flagged.share, **flagged._asdict()),
        misses=_misses(audits, actions["allow"]),
        most_used=_patterns(connection, chosen, by_overturns=False),
        most_overturned=_patterns(connection, chosen, by_overturns=True),
    )


class _Harm(NamedTuple):
    reviewed: int
    harmful: int
    share: float | None = None
    interval: list[float] | None = None


def _harm_among(truths: Counter[str | None]) -> _Harm:
    """The harmful share of the reviewed, with its exact 95% interval."""
    from scipy import stats

    harmful, reviewed = truths["harmful"], truths["harmful"] + truths["benign"]
    if not reviewed:
        return _Harm(0, 0)
    interval = [float(each) for each in stats.binomtest(harmful, reviewed).proportion_ci()]
    return _Harm(reviewed, harmful, harmful / reviewed, interval)


def _misses(audits: Counter[str | None], allowed: int) -> Misses:
    harm = _harm_among(audits)
    estimate = None if harm.share is None else harm.share * allowed
    interval = harm.interval and [each * allowed for each in harm.interval]
    return Misses(audited=audits.total(), estimate=estimate, estimate_interval=interval, **harm._asdict())


def _patterns(connection: sa.Connection, chosen: Condition, by_overturns: bool) -> list[PatternUse]:
    cited, uses = tables.citations.c.case_id, sa.func.count().label("uses")
    overturned = sa.func.count().filter(case.label != verdict.label).label("overturned")
    joined = tables.verdicts.join(tables.citations).outerjoin(tables.cases, clauses.reviewed_as())
    query = sa.select(cited, uses, sa.func.count(case.label).label("reviewed"), overturned).select_from(joined)
    query = query.where(chosen, verdict.decided_by != "precedent").group_by(cited).limit(_PATTERNS_LISTED)
    ranked_by = overturned if by_overturns else uses
    rows = connection.execute(query.having(ranked_by > 0).order_by(ranked_by.desc(), cited)).all()
    texts = {each.id: each.pattern for each in cases.with_ids(connection, [row.case_id for row in rows], None)}
    return [PatternUse(**row._asdict(), pattern=texts.get(row.case_id)) for row in rows]
