"""Every action that went to the platform, who or what decided it, and the counts of a transparency report."""

import statistics
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from detector.messages import Action, Message, Verdict
from detector.store import cases, tables
from detector.store.clauses import Condition, case, verdict
from detector.store.ledger import read_body

_review, _report = tables.reviews.c, tables.reports.c


class Decision(Message):
    decided_at: datetime
    post_id: str
    author: str | None
    seq: int
    policy: str
    policy_version: str
    action: Action
    post_action: Action | None
    rule: str | None
    decided_by: str
    reviewer: str | None
    """Who decided, if a moderator did."""
    posted_at: datetime | None
    """When the edit that it is about arrived."""
    flagged_automatically: bool
    """Whether patmd itself flagged or blocked that edit."""
    overturned_at: datetime | None
    """When this `allow` or `block` gave way to another action on the same edit."""
    overturned_to: Action | None
    overturned_by: str | None
    """The reviewer, or else what decided."""
    verdict_id: str


class Transparency(Message):
    """A post counts once for each time that it was blocked."""

    blocked: int
    by_rule: dict[str, int]
    """`none` has those with no known rule."""
    flagged_automatically: int
    decided_automatically: int
    restored: int
    median_hours_to_block: float | None
    reports: int
    """Readers' reports of the posts that have a verdict under the policy."""


def between(
    connection: sa.Connection, ledger: str, since: datetime, until: datetime | None, policy: str | None
) -> Iterator[Decision]:
    """The oldest first, read as they are wanted."""
    chosen = [verdict.judged_at >= since]
    chosen += [verdict.judged_at <= until] if until else []
    chosen += [verdict.policy == policy] if policy else []
    return _decisions(connection, verdict.ledger == ledger, *chosen)


def transparency(connection: sa.Connection, ledger: str, since: datetime, policy: str) -> Transparency:
    own = (verdict.ledger == ledger, verdict.policy == policy, verdict.judged_at >= since)
    before = tables.verdicts.alias()
    last_action = sa.select(before.c.action).where(_same_timeline(before), before.c.seq < verdict.seq)
    stays_blocked = (
        sa.func.coalesce(last_action.order_by(before.c.seq.desc()).limit(1).scalar_subquery(), "") == "block"
    )
    counts, rules, hours = Counter[str](), Counter[str](), []
    for each in _decisions(connection, *own, verdict.action == "block", ~stays_blocked):
        rules[each.rule or "none"] += 1
        counts["flagged"] += each.flagged_automatically
        counts["decided"] += each.decided_by != "moderator"
        counts["restored"] += each.overturned_to == "allow"
        if each.posted_at:
            hours.append(max(0.0, (each.decided_at - each.posted_at).total_seconds() / 3600))
    is_judged = sa.exists().where(
        verdict.post_id == _report.post_id, verdict.ledger == ledger, verdict.policy == policy
    )
    reported = (_report.ledger == ledger, _report.kind == "report", _report.reported_at >= since, is_judged)
    return Transparency(
        blocked=rules.total(),
        by_rule=dict(rules.most_common()),
        flagged_automatically=counts["flagged"],
        decided_automatically=counts["decided"],
        restored=counts["restored"],
        median_hours_to_block=statistics.median(hours) if hours else None,
        reports=connection.scalar(sa.select(sa.func.count()).select_from(tables.reports).where(*reported)) or 0,
    )


def cited_rule(connection: sa.Connection, given: Verdict) -> str | None:
    """Only one that a person chose, or that the judge named for a harmful answer. A verdict's own may be a guess."""
    if given.label != "harmful":
        return None
    if given.decided_by == "judge":
        return given.rule if given.judge and given.judge.label == "harmful" else None
    which = case.id == given.precedent_case_id if given.precedent_case_id else case.revision == given.kb_revision
    case_id = connection.scalar(sa.select(case.id).where(which, case.policy == given.policy).limit(1))
    ruling = cases.get(connection, case_id) if case_id else None
    return ruling.broken_rule if ruling else None


def _decisions(connection: sa.Connection, *chosen: Condition) -> Iterator[Decision]:
    other, later = tables.verdicts.alias(), tables.verdicts.alias()
    same_edit = sa.and_(_same_timeline(other), other.c.content_hash == verdict.content_hash)
    reversals = sa.select(other.c.id).where(same_edit, other.c.seq > verdict.seq, other.c.action != verdict.action)
    reversal = reversals.where(verdict.action != "review").order_by(other.c.seq).limit(1).correlate(tables.verdicts)
    is_ours = sa.and_(same_edit, other.c.seq <= verdict.seq, other.c.decided_by != "moderator")
    query: sa.Select[*tuple[Any, ...]] = sa.select(
        verdict.body,
        sa.select(sa.func.min(other.c.posted_at)).where(same_edit).scalar_subquery().label("posted_at"),
        sa.exists().where(is_ours, other.c.action != "allow").label("was_flagged"),
        later.c.body.label("reversal"),
    ).select_from(tables.verdicts.outerjoin(later, later.c.id == reversal.scalar_subquery()))
    query = query.where(*chosen, ~verdict.shadow).order_by(verdict.judged_at, verdict.seq)
    for row in connection.execute(query.execution_options(yield_per=500)):
        given, after = read_body(row.body), read_body(row.reversal) if row.reversal else None
        yield Decision(
            **given.model_dump(include=Decision.model_fields.keys() - {"rule"}),
            decided_at=given.judged_at,
            rule=cited_rule(connection, given),
            reviewer=_reviewer(connection, given),
            posted_at=row.posted_at,
            flagged_automatically=row.was_flagged,
            overturned_at=after.judged_at if after else None,
            overturned_to=after.action if after else None,
            overturned_by=(_reviewer(connection, after) or after.decided_by) if after else None,
            verdict_id=given.id,
        )


def _reviewer(connection: sa.Connection, given: Verdict) -> str | None:
    """A moderator's verdict has the revision of the case that it follows."""
    query = sa.select(_review.reviewer).where(_review.id == case.review_id, case.revision == given.kb_revision)
    return connection.scalar(query) if given.decided_by == "moderator" else None


def _same_timeline(other: sa.FromClause) -> Condition:
    return sa.and_(*(other.c[name] == verdict[name] for name in ("post_id", "ledger", "policy")))
