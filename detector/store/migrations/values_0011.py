"""Brings what earlier releases stored up to schema 0011. That migration and a restore both need it. It is frozen."""

import sqlalchemy as sa

from detector.store.migrations import values_0009

_approvals = sa.table("approvals", *map(sa.column, ("revision", "policy", "policy_version", "guidance_id")))
_calibrations = sa.table("calibrations", sa.column("revision"), sa.column("policy"))
_cases = sa.table("cases", *map(sa.column, ("post_id", "policy", "content_hash", "review_id", "chance", "stratum")))
_verdicts = sa.table(
    "verdicts",
    *map(sa.column, ("post_id", "ledger", "policy", "content_hash", "record_id", "action", "decided_by", "score")),
    sa.column("audit", sa.Boolean),
    sa.column("review_chance", sa.Float),
)


def upgrade(connection: sa.Connection) -> None:
    """Safe to repeat."""
    _give_chances(connection)
    _tie_to_guidance(connection)


def _give_chances(connection: sa.Connection) -> None:
    """Audits were drawn at one rate, which the ledger shows. Only the drawn verdicts are rewritten, as they are few."""
    verdict, case = _verdicts.c, _cases.c
    old = (verdict.review_chance.is_(None), verdict.record_id.is_not(None), verdict.decided_by != "moderator")
    rates = sa.select(verdict.ledger, verdict.policy, sa.func.count().filter(verdict.audit), sa.func.count())
    for ledger, policy, audits, count in connection.execute(rates.where(*old).group_by("ledger", "policy")).all():
        own = sa.update(_verdicts).where(*old, verdict.ledger == ledger, verdict.policy == policy)
        connection.execute(own.where(verdict.action == "review").values(review_chance=1.0))
        connection.execute(own.where(verdict.audit).values(review_chance=audits / count))

    drawn = (
        *(verdict[name] == case[name] for name in ("post_id", "policy", "content_hash")),
        verdict.review_chance > 0,
        (verdict.action == "review") | verdict.audit,
        verdict.decided_by.in_(["judge", "quick", "screen"]),
    )
    stratum = sa.case((verdict.action != "review", 0), (verdict.score < 0.6, 1), (verdict.score >= 0.85, 3), else_=2)
    values = {
        name: sa.select(sa.func.max(value)).where(*drawn).scalar_subquery()
        for name, value in (("chance", verdict.review_chance), ("stratum", stratum))
    }
    reviewed = (case.review_id.is_not(None), case.chance.is_(None), sa.exists().where(*drawn))
    connection.execute(sa.update(_cases).where(*reviewed).values(values))


def _tie_to_guidance(connection: sa.Connection) -> None:
    """A calibration was used under any guidance. It goes on holding under the one that it was last used with."""
    for revision, body in values_0009.stored(connection, lacking="guidance"):
        later = (_calibrations.c.policy == body["policy"], _calibrations.c.revision > revision)
        until = connection.scalar(sa.select(sa.func.min(_calibrations.c.revision)).where(*later))
        version = body["fitted_under"].get("policy version")
        body["fitted_under"]["guidance"] = _guidance(connection, body["policy"], version, until)
        values_0009.rewrite(connection, revision, body)


def _guidance(connection: sa.Connection, policy: str, version: str, until: int | None) -> str:
    """The id of the one in force, or "" for none. A version starts with that of the version that was changed last."""
    by_version: dict[str, list[str]] = {}
    approved: list[str] = []
    changes = sa.select(_approvals).where(_approvals.c.policy == policy).order_by(_approvals.c.revision)
    for change in connection.execute(changes):
        if until is None or change.revision < until:
            before = by_version.get(change.policy_version, approved)
            approved = [*before, change.guidance_id] if change.guidance_id else before[:-1]
            by_version[change.policy_version] = approved
    approved = by_version.get(version, approved)
    return approved[-1] if approved else ""
