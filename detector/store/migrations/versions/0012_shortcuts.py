"""The shortcuts that workers fit, and what each verdict tells of them."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("verdicts", sa.Column("shortcuts_id", sa.Text()))
    op.add_column("verdicts", sa.Column("spot_check", sa.Text()))
    checked = sa.text("spot_check IS NOT NULL")
    op.create_index("ix_verdicts_checked", "verdicts", ["shortcuts_id"], sqlite_where=checked, postgresql_where=checked)
    op.create_table(
        "shortcuts",
        sa.Column("revision", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("changed_at", sa.DateTime(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("why_withdrawn", sa.Text()),
        sa.Column("body", sa.Text()),
        sa.PrimaryKeyConstraint("revision", name="pk_shortcuts"),
    )
    op.create_index("ix_shortcuts_key", "shortcuts", ["key"])
