"""What the running sidecar decided, how moderators found it, and what it cost in model calls."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import numpy as np
import sqlalchemy as sa

from detector.store import cases, clauses, tables
from detector.store.clauses import case, verdict
from detector.store.database import dicts
from detector.store.reviews import is_last_word
from detector.telemetry import SHARED, Call

_row = tables.model_calls.c
_COUNTS = ("calls", "prompt_tokens", "output_tokens")


def add(connection: sa.Connection, ledger: str, calls: Iterable[Call]) -> None:
    """It only inserts, so that workers never wait for each other on a counter."""
    sums: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for call in calls:
        sums[call.policy, call.step].update(calls=1, prompt_tokens=call.prompt_tokens, output_tokens=call.output_tokens)
    made = {"made_at": datetime.now(UTC), "ledger": ledger}
    if rows := [{**made, "policy": policy, "step": step, **counts} for (policy, step), counts in sums.items()]:
        connection.execute(sa.insert(tables.model_calls), rows)


def totals(connection: sa.Connection, ledger: str, since: datetime) -> list[dict[str, Any]]:
    sums = (sa.cast(sa.func.sum(_row[name]), sa.BigInteger).label(name) for name in _COUNTS)
    query = sa.select(_row.policy, _row.step, *sums).where(_row.ledger == ledger, _row.made_at >= since)
    return dicts(connection, query.group_by(_row.policy, _row.step).order_by(_row.policy, _row.step))


_verdict, _case = tables.verdicts.c, tables.cases.c
_TOP, _TIMED = 10, 10_000
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)


def gather(connection: sa.Connection, name: str, since: datetime, policy: str | None) -> dict[str, Any]:
    """Counts each post's own verdict once: those that a review caused would count it twice, and always agree."""
    chosen = sa.and_(_verdict.ledger == name, _verdict.judged_at >= since, _verdict.record_id.is_not(None))
    names = [policy] if policy else connection.scalars(sa.select(_verdict.policy).distinct().where(chosen))
    found = {each: _of_policy(connection, chosen & (_verdict.policy == each)) for each in sorted(names)}
    calls = [
        each for each in totals(connection, name, since) if policy in (None, each["policy"]) or each["policy"] == SHARED
    ]
    return {"since": since, "policies": found, "model_calls": calls, "lag_seconds": _lag(connection, chosen)}


def _lag(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> dict[str, float] | None:
    """From a post's record to its verdict, for the latest verdicts. A record with no true time counts as from 1970."""
    timed = sa.select(_verdict.judged_at, _verdict.posted_at).where(chosen, _verdict.posted_at > _EARLIEST)
    rows = connection.execute(timed.order_by(_verdict.judged_at.desc()).limit(_TIMED))
    seconds = [max(0.0, (row.judged_at - row.posted_at).total_seconds()) for row in rows]
    return (
        dict(zip(("p50", "p95", "max"), np.percentile(seconds, [50, 95, 100]).tolist(), strict=True))
        if seconds
        else None
    )


def _of_policy(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> dict[str, Any]:
    kinds = (_verdict.action, _verdict.decided_by, _verdict.label, _verdict.audit, _case.label.label("truth"))
    joined = tables.verdicts.outerjoin(tables.cases, clauses.reviewed_as())
    query = sa.select(*kinds, sa.func.count().label("n")).select_from(joined).where(chosen).group_by(*kinds)
    actions, deciders = Counter(dict.fromkeys(("allow", "review", "block"), 0)), Counter[str]()
    flags, audits = Counter[str | None](), Counter[str | None]()
    for row in connection.execute(query):
        actions[row.action] += row.n
        deciders[row.decided_by] += row.n
        if row.label == "harmful" and row.decided_by != "moderator":
            flags[row.truth] += row.n
        if row.action == "allow" and row.audit:
            audits[row.truth] += row.n
    precision, missed = _share(flags), _share(audits)
    estimate = None if missed["share"] is None else missed["share"] * actions["allow"]
    return {
        "verdicts": actions.total(),
        "actions": dict(actions),
        "decided_by": dict(deciders),
        "decided_share": {step: count / deciders.total() for step, count in deciders.items()},
        "flags": {"flagged": flags.total(), "precision": precision.pop("share"), **precision},
        "misses": {
            "audited": audits.total(),
            **missed,
            "estimate": estimate,
            "estimate_interval": missed["interval"] and [each * actions["allow"] for each in missed["interval"]],
        },
        **_patterns(connection, chosen),
    }


def _share(truths: Counter[str | None]) -> dict[str, Any]:
    """The harmful share of the reviewed, with its exact 95% interval."""
    from scipy import stats

    harmful, reviewed = truths["harmful"], truths["harmful"] + truths["benign"]
    interval = [float(each) for each in stats.binomtest(harmful, reviewed).proportion_ci()] if reviewed else None
    return {
        "reviewed": reviewed,
        "harmful": harmful,
        "share": harmful / reviewed if reviewed else None,
        "interval": interval,
    }


def _patterns(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> dict[str, Any]:
    cited, uses = tables.citations.c.case_id, sa.func.count().label("uses")
    overturned = sa.func.count().filter(_case.label != _verdict.label).label("overturned")
    joined = tables.verdicts.join(tables.citations).outerjoin(tables.cases, clauses.reviewed_as())
    query = sa.select(cited, uses, sa.func.count(_case.label).label("reviewed"), overturned).select_from(joined)
    query = query.where(chosen, _verdict.decided_by != "precedent").group_by(cited).limit(_TOP)

    def listed(ordered: sa.Executable) -> list[dict[str, Any]]:
        rows = dicts(connection, ordered)
        texts = {case.id: case.pattern for case in cases.with_ids(connection, [row["case_id"] for row in rows], None)}
        return [row | {"pattern": texts.get(row["case_id"])} for row in rows]

    return {
        "most_used": listed(query.order_by(uses.desc(), cited)),
        "most_overturned": listed(query.having(overturned > 0).order_by(overturned.desc(), cited)),
    }


_review, _calls = tables.reviews.c, tables.model_calls.c


def between(connection: sa.Connection, ledger: str, start: datetime, end: datetime) -> dict[str, int]:
    """`allow`, `review` and `block` count verdicts. Those that a review caused are left out."""

    def within(time: sa.ColumnElement[datetime]) -> sa.ColumnElement[bool]:
        return sa.and_(time >= start, time < end)

    counts = {
        "posts": sa.func.count(verdict.post_id.distinct()),
        "flagged": sa.func.count(verdict.post_id.distinct()).filter(verdict.action != "allow"),
        **{action: sa.func.count().filter(verdict.action == action) for action in ("allow", "review", "block")},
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
    return {
        **dict(zip(counts, judged, strict=True)),
        "reviews": reviews.total(),
        "agreed": reviews[True],
        "overturned": reviews[False],
        "model_calls": int(connection.scalar(calls) or 0),
    }
