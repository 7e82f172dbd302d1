"""Each review's chance, the judge's scores of cases, the audits of each day, and the refits."""

import sqlalchemy as sa
from alembic import op

from detector.store.migrations import values_0011

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("verdicts", sa.Column("review_chance", sa.Float()))
    op.add_column("cases", sa.Column("chance", sa.Float()))
    op.add_column("cases", sa.Column("stratum", sa.Integer()))
    op.create_table(
        "scores",
        sa.Column("case_id", sa.Text(), nullable=False),
        sa.Column("setup", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("score", sa.Float()),
        sa.Column("rule", sa.Text()),
        sa.PrimaryKeyConstraint("case_id", "setup", name="pk_scores"),
    )
    op.create_table(
        "refits",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("setup", sa.Text(), nullable=False),
        sa.Column("by_worker", sa.Boolean(), nullable=False),
        sa.Column("made_at", sa.DateTime(), nullable=False),
        sa.Column("up_to", sa.BigInteger(), nullable=False),
        sa.Column("reviews", sa.BigInteger(), nullable=False),
        sa.Column("calibration_id", sa.Text()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("trial", sa.Text()),
        sa.PrimaryKeyConstraint("id", name="pk_refits"),
    )
    op.create_index("ix_refits_policy", "refits", ["policy"])
    op.create_table(
        "audit_days",
        sa.Column("ledger", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("verdicts", sa.BigInteger(), nullable=False),
        sa.Column("risk", sa.Float(), nullable=False),
        sa.Column("drawn", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("ledger", "day", "worker", name="pk_audit_days"),
    )
    values_0011.upgrade(op.get_bind())
