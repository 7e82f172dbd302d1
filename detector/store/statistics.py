"""What the running sidecar decided, how moderators found it, and what it cost in model calls."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import numpy as np
import sqlalchemy as sa

from detector.messages import BY_STRICTNESS, Message
from detector.shares import Share
from detector.store import cases, clauses, tables
from detector.store.actions import Transparency, transparency
from detector.store.clauses import Condition, case, verdict
from detector.store.reviews import is_last_word
from detector.store.tombstones import EARLIEST_TRUE_TIME
from detector.telemetry import SHARED, Call

_PATTERNS_LISTED = 10
_FEWEST_TO_TELL = 20
_PLAINLY_BENIGN = 0.2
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
    too_few: bool
    """Whether too few were reviewed for `precision` to mean much."""


class Misses(Message):
    """Harm among the allowed posts, estimated from their audits, each weighted by its chance."""

    audited: int
    reviewed: int
    harmful: int
    share: float | None
    interval: list[float] | None
    estimate: float | None
    estimate_interval: list[float] | None
    too_few: bool


class Week(Message):
    verdicts: int
    first_at: datetime | None
    cards: int
    """Flags, with copies counted once, and audits."""
    flags: Flags
    misses: Misses
    holds: dict[str, float]
    """By code, the share of the verdicts that have it."""
    settled_early: dict[str, float]
    """The shares that the `screen` and the `quick` look settled."""
    plainly_benign: float
    """The share that the judge allowed with a low score, and that a shortcut could have settled."""


class Comparison(Message):
    """A shadow policy's verdicts on the posts that moderators decided, under it or under any other."""

    removed: int
    flagged_of_removed: int
    kept: int
    flagged_of_kept: int


class PatternUse(Message):
    case_id: str
    uses: int
    reviewed: int
    overturned: int
    pattern: str | None


class PolicyReport(Message):
    verdicts: int
    actions: dict[str, int]
    """Those that posts got when they came."""
    actions_now: dict[str, int]
    """Those that stand, with what moderators decided."""
    decided_by: dict[str, int]
    decided_share: dict[str, float]
    flags: Flags
    misses: Misses
    most_used: list[PatternUse]
    most_overturned: list[PatternUse]
    transparency: Transparency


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
    recent = sa.and_(verdict.ledger == ledger, verdict.judged_at >= since)
    chosen = sa.and_(recent, verdict.record_id.is_not(None))
    names = [policy] if policy else connection.scalars(sa.select(verdict.policy).distinct().where(recent))
    found = {
        each: _of_policy(connection, recent & (verdict.policy == each), transparency(connection, ledger, since, each))
        for each in sorted(names)
    }
    calls = [each for each in _model_calls(connection, ledger, since) if not policy or each.policy in (policy, SHARED)]
    return Report(since=since, policies=found, model_calls=calls, lag_seconds=_lag(connection, chosen))


def week(connection: sa.Connection, ledger: str, policy: str, start: datetime, end: datetime) -> Week:
    own = (verdict.ledger == ledger, verdict.policy == policy, verdict.record_id.is_not(None))
    chosen = sa.and_(*own, verdict.judged_at >= start, verdict.judged_at < end)
    is_flag = sa.and_(verdict.action == "review", ~verdict.shadow)
    counts = (
        sa.func.count(verdict.content_hash.distinct()).filter(is_flag),
        sa.func.count().filter(verdict.audit, ~is_flag),
    )
    totals = sa.select(sa.func.count(), sa.func.min(verdict.judged_at), *counts).where(chosen)
    verdicts, first_at, flagged, audits = connection.execute(totals).one()
    is_plain = sa.and_(verdict.decided_by == "judge", verdict.action == "allow", verdict.score < _PLAINLY_BENIGN)
    kinds = (verdict.decided_by == "screen", verdict.decided_by == "quick", is_plain)
    early = connection.execute(sa.select(*(sa.func.count().filter(each) for each in kinds)).where(chosen)).one()
    screened, quick, plain = (count / max(verdicts, 1) for count in early)
    holds = Counter[str]()
    for codes, count in connection.execute(
        sa.select(verdict.holds, sa.func.count()).where(chosen).group_by(verdict.holds)
    ):
        holds.update(dict.fromkeys(codes.split(), count))
    return Week(
        verdicts=verdicts,
        first_at=first_at,
        cards=flagged + audits,
        flags=_flags(connection, chosen),
        misses=_misses(connection, chosen),
        holds={code: count / verdicts for code, count in holds.most_common()},
        settled_early={"screen": screened, "quick": quick},
        plainly_benign=plain,
    )


def against_moderators(connection: sa.Connection, ledger: str, policy: str, since: datetime) -> Comparison:
    own = (verdict.ledger == ledger, verdict.policy == policy, verdict.shadow, verdict.judged_at >= since)
    same_edit = (case.post_id == verdict.post_id, case.content_hash == verdict.content_hash)
    decided = sa.select(sa.func.max(case.label)).where(*same_edit, clauses.as_of(None), case.review_id.is_not(None))
    # Its own review counts first. Of the others a removal does, as "harmful" sorts after "benign".
    label = sa.func.coalesce(decided.where(case.policy == policy).scalar_subquery(), decided.scalar_subquery())
    judged = (verdict.record_id.is_not(None), verdict.decided_by != "moderator")
    each = sa.select(label.label("label"), (verdict.action != "allow").label("flagged")).where(*own, *judged).subquery()
    rows = connection.execute(sa.select(each, sa.func.count()).group_by(each.c.label, each.c.flagged))
    counts = Counter({(row.label, bool(row.flagged)): row[2] for row in rows})
    return Comparison(
        removed=counts["harmful", True] + counts["harmful", False],
        flagged_of_removed=counts["harmful", True],
        kept=counts["benign", True] + counts["benign", False],
        flagged_of_kept=counts["benign", True],
    )


def our_label(ledger: str) -> sa.ScalarSelect[str]:
    """For a query of reviews: our own last word on the edit that was reviewed."""
    edit = sa.select(case.content_hash).where(case.id == _review.case_id).limit(1).correlate(tables.reviews)
    same = (verdict.post_id == _review.post_id, verdict.policy == _review.policy, verdict.ledger == ledger)
    ours = sa.select(verdict.label).where(*same, verdict.content_hash == edit.scalar_subquery())
    ours = ours.where(verdict.record_id.is_not(None), verdict.decided_by != "moderator")
    return ours.order_by(verdict.seq.desc()).limit(1).scalar_subquery()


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

    pairs = sa.select(_review.label, our_label(ledger).label("ours")).where(within(_review.reviewed_at), is_last_word())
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


def _of_policy(connection: sa.Connection, recent: Condition, blocks: Transparency) -> PolicyReport:
    def counted(column: sa.ColumnElement[str], which: Condition) -> dict[str, int]:
        rows = connection.execute(sa.select(column, sa.func.count()).where(which).group_by(column))
        return {row[0]: row[1] for row in rows}

    chosen, no_actions = recent & verdict.record_id.is_not(None), dict.fromkeys(map(str, BY_STRICTNESS), 0)
    deciders = counted(verdict.decided_by, chosen)
    total = sum(deciders.values())
    return PolicyReport(
        verdicts=total,
        actions=no_actions | counted(verdict.action, chosen),
        actions_now=no_actions | counted(verdict.action, recent & clauses.is_latest()),
        decided_by=deciders,
        decided_share={step: count / total for step, count in deciders.items()},
        flags=_flags(connection, chosen),
        misses=_misses(connection, chosen),
        most_used=_patterns(connection, chosen, by_overturns=False),
        most_overturned=_patterns(connection, chosen, by_overturns=True),
        transparency=blocks,
    )


def _flags(connection: sa.Connection, chosen: Condition) -> Flags:
    flags = sa.and_(chosen, verdict.label == "harmful", verdict.decided_by != "moderator")
    counts, harm = _harm_among(connection, flags, sa.literal(1.0))
    return Flags(
        flagged=counts.total(),
        precision=harm.value if harm.whole else None,
        reviewed=counts.total() - counts[None],
        harmful=counts["harmful"],
        interval=harm.interval() if harm.whole else None,
        too_few=harm.size < _FEWEST_TO_TELL,
    )


def _misses(connection: sa.Connection, chosen: Condition) -> Misses:
    allowed = sa.and_(chosen, verdict.action == "allow")
    count = connection.scalar(sa.select(sa.func.count()).where(allowed)) or 0
    counts, harm = _harm_among(connection, allowed & verdict.audit, 1.0 / sa.func.coalesce(verdict.review_chance, 1.0))
    interval = harm.interval() if harm.whole else None
    return Misses(
        audited=counts.total(),
        reviewed=counts.total() - counts[None],
        harmful=counts["harmful"],
        share=harm.value if interval else None,
        interval=interval,
        estimate=harm.value * count if interval else None,
        estimate_interval=[each * count for each in interval] if interval else None,
        too_few=harm.size < _FEWEST_TO_TELL,
    )


def _harm_among(
    connection: sa.Connection, which: Condition, weight: sa.ColumnElement[Any]
) -> tuple[Counter[str | None], Share]:
    """Those verdicts by the label that a moderator gave, if one did, and the harmful share of the reviewed."""
    sums = (
        sa.func.count().label("n"),
        sa.func.sum(weight).label("weight"),
        sa.func.sum(weight * weight).label("squares"),
    )
    query = sa.select(case.label, *sums).select_from(tables.verdicts.outerjoin(tables.cases, clauses.reviewed_as()))
    rows = connection.execute(query.where(which).group_by(case.label)).all()
    reviewed = [row for row in rows if row.label]
    harmful = sum(row.weight for row in reviewed if row.label == "harmful")
    harm = Share(harmful, sum(row.weight for row in reviewed), sum(row.squares for row in reviewed))
    return Counter({row.label: row.n for row in rows}), harm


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
