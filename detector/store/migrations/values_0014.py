"""Part of migration 0014, which the restore of an older export needs too. Never change what it does."""

import sqlalchemy as sa

_cases = sa.table("cases", sa.column("rule"), sa.column("wants_pattern", sa.Boolean), sa.column("wrong_rationale"))


def upgrade(connection: sa.Connection) -> None:
    """Where a moderator contradicted the judge, its rule was a guess for a post that it found benign."""
    was_contradicted = _cases.c.wants_pattern | _cases.c.wrong_rationale.is_not(None)
    connection.execute(sa.update(_cases).where(was_contradicted).values(rule=None))
