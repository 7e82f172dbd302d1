"""Verdicts' holds, what a review reaches, and an order for a post's reports."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("verdicts", sa.Column("holds", sa.Text(), nullable=False, server_default=""))
    op.execute("UPDATE verdicts SET holds = 'disputed' WHERE action = 'review' AND decided_by = 'precedent'")
    for name in ("of_current_edit", "teaches"):
        op.add_column("reviews", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.true()))
    columns = ["post_id", "ledger", "kind", "reported_at"]
    op.create_index("_".join(["ix_reports", *columns]), "reports", columns)
