"""Drops `verdicts.queued`. Whether a verdict waits follows from its action, its holds and its `audit`."""

from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.drop_index("ix_verdicts_queued", "verdicts")
    op.drop_column("verdicts", "queued")
