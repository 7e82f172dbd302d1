"""Each consumer group's retention, so that any worker can expire the ledger of a group that has stopped."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "ledgers",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("retention_days", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_ledgers"),
    )
