"""Recent posts, watch lists, cards that near copies share, and reviews that were made together."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("reviews", sa.Column("batch", sa.Text()))
    op.add_column("reviews", sa.Column("follows", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index("ix_reviews_batch", "reviews", ["batch"])
    op.create_table(
        "recent",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("content_hash", sa.Text()),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("number", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id", name="pk_recent"),
        sa.ForeignKeyConstraint(["content_hash"], ["contents.hash"], "fk_recent_content_hash", ondelete="SET NULL"),
        sa.UniqueConstraint("content_hash", "day", name="uq_recent_content_hash_day"),
    )
    op.create_index("ix_recent_number", "recent", ["number"])
    op.create_index("ix_recent_day_number", "recent", ["day", "number"])
    op.create_table(
        "watch_terms",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("term", sa.Text(), nullable=False),
        sa.Column("added_at", sa.DateTime(), nullable=False),
        sa.Column("added_by", sa.Text()),
        sa.Column("expires_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_watch_terms"),
    )
    op.create_table(
        "watch_hits",
        sa.Column("verdict_id", sa.Text(), nullable=False),
        sa.Column("term_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("verdict_id", "term_id", name="pk_watch_hits"),
        sa.ForeignKeyConstraint(["verdict_id"], ["verdicts.id"], "fk_watch_hits_verdict_id", ondelete="CASCADE"),
    )
    op.create_table(
        "bundles",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("ledger", sa.Text(), nullable=False),
        sa.Column("card", sa.Text(), nullable=False),
        sa.Column("added_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("key", "ledger", name="pk_bundles"),
    )
    op.create_index("ix_bundles_card", "bundles", ["card"])
