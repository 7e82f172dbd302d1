"""Users and their signatures, reports, and the review queue as cards that can be reserved.

The queue's tables start empty. `migrations.upgrade` fills them once every migration has run.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    _people()
    _queue()
    for table, *columns in (
        ("reviews", "reviewed_at"),
        ("posts", "author", "seen_at"),
        ("signatures", "id"),
        ("waiting", "post_id"),
        ("waiting", "card", "ledger", "policy", "since"),
        ("cards", "holder"),
        ("cards", "ledger", "lane", "policies", "rank", "since"),
        ("skips", "holder"),
    ):
        op.create_index("_".join(["ix", table, *columns]), table, columns)


def _people() -> None:
    op.create_table(
        "signatures",
        sa.Column("revision", sa.BigInteger(), autoincrement=False, nullable=False),
        *_required(sa.Text(), "id", "name"),
        sa.PrimaryKeyConstraint("revision", name="pk_signatures"),
    )
    op.create_table(
        "users",
        *_required(sa.Text(), "token_hash", "name", "role"),
        *_required(sa.DateTime(), "added_at"),
        sa.Column("handle", sa.Text()),
        sa.PrimaryKeyConstraint("token_hash", name="pk_users"),
        sa.UniqueConstraint("handle", name="uq_users_handle"),
    )
    op.create_table(
        "reports",
        *_required(sa.Text(), "post_id", "ledger", "kind", "reporter", "content_hash"),
        sa.Column("reason", sa.Text()),
        *_required(sa.DateTime(), "reported_at"),
        sa.PrimaryKeyConstraint("post_id", "ledger", "kind", "reporter", name="pk_reports"),
        sa.ForeignKeyConstraint(
            ["post_id", "ledger"], ["posts.post_id", "posts.ledger"], name="fk_reports_post_id", ondelete="CASCADE"
        ),
    )


def _queue() -> None:
    op.create_table(
        "waiting",
        *_required(sa.Text(), "verdict_id", "post_id", "ledger", "policy", "card"),
        *_required(sa.Integer(), "lane", "severity", "reports"),
        *_required(sa.Float(), "score"),
        *_required(sa.DateTime(), "since"),
        sa.PrimaryKeyConstraint("verdict_id", name="pk_waiting"),
        sa.ForeignKeyConstraint(["verdict_id"], ["verdicts.id"], name="fk_waiting_verdict_id", ondelete="CASCADE"),
    )
    op.create_table(
        "cards",
        *_required(sa.Text(), "key", "ledger", "policies"),
        *_required(sa.Integer(), "lane", "copies", "reports"),
        *_required(sa.BigInteger(), "rank"),
        *_required(sa.DateTime(), "since"),
        sa.Column("holder", sa.Text()),
        sa.Column("held_until", sa.DateTime()),
        sa.PrimaryKeyConstraint("key", "ledger", name="pk_cards"),
    )
    op.create_table(
        "skips",
        *_required(sa.Text(), "card", "ledger", "holder"),
        *_required(sa.DateTime(), "until"),
        sa.PrimaryKeyConstraint("card", "ledger", "holder", name="pk_skips"),
        sa.ForeignKeyConstraint(
            ["card", "ledger"], ["cards.key", "cards.ledger"], name="fk_skips_card", ondelete="CASCADE"
        ),
    )


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]
