"""Shadow verdicts, the webhook's deliveries, the rules that people choose, and what they retire or edit."""

import sqlalchemy as sa
from alembic import op

from detector.store.migrations import values_0014

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("verdicts", sa.Column("shadow", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("reviews", sa.Column("rule", sa.Text()))
    op.add_column("cases", sa.Column("chosen_rule", sa.Text()))
    op.add_column("cases", sa.Column("imported_rule", sa.Text()))
    op.add_column("cases", sa.Column("retired_at", sa.DateTime()))
    op.add_column("guidance", sa.Column("edit_of", sa.Text()))
    op.create_table(
        "deliveries",
        sa.Column("verdict_id", sa.Text(), nullable=False),
        sa.Column("ledger", sa.Text(), nullable=False),
        sa.Column("not_before", sa.DateTime(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("tried_at", sa.DateTime()),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("verdict_id", name="pk_deliveries"),
        sa.ForeignKeyConstraint(["verdict_id"], ["verdicts.id"], "fk_deliveries_verdict_id", ondelete="CASCADE"),
    )
    op.create_index("ix_deliveries_ledger_not_before", "deliveries", ["ledger", "not_before"])
    op.create_index("ix_deliveries_tried_at", "deliveries", ["tried_at"])
    values_0014.upgrade(op.get_bind())
