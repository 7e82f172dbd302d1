"""Context, speech and lettering; what judging again needs; an ordered outbox; fingerprints of the visible text."""

import sqlalchemy as sa
from alembic import op

from detector.store.migrations import values_0005

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table, name in (("contents", "speech"), ("contents", "lettering"), ("posts", "to_fetch"), ("outbox", "ledger")):
        op.add_column(table, sa.Column(name, sa.Text()))
    op.add_column("outbox", sa.Column("judged_at", sa.DateTime()))
    op.create_index("ix_outbox_ledger_judged_at", "outbox", ["ledger", "judged_at"])
    op.create_table(
        "contexts",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("content_hash", "relation", "key")),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("post_id", "shown")),
        sa.PrimaryKeyConstraint("content_hash", "position", name="pk_contexts"),
        sa.ForeignKeyConstraint(
            ["content_hash"], ["contents.hash"], name="fk_contexts_content_hash", ondelete="CASCADE"
        ),
    )
    for name in ("key", "post_id", "shown"):
        op.create_index(f"ix_contexts_{name}", "contexts", [name])
    values_0005.upgrade(op.get_bind())
