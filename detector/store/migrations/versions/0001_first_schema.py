"""The first schema."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "attempts",
        sa.Column("record_id", sa.Text(), nullable=False),
        sa.Column("ledger", sa.Text(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("record_id", "ledger", name="pk_attempts"),
    )
    op.create_table(
        "calibrations",
        sa.Column("revision", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("changed_at", sa.DateTime(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("revision", name="pk_calibrations"),
    )
    op.create_index("ix_calibrations_policy", "calibrations", ["policy"])
    op.create_table(
        "cases",
        sa.Column("revision", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=True),
        sa.Column("changed_at", sa.DateTime(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("policy_version", sa.Text(), nullable=False),
        sa.Column("post_id", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=True),
        sa.Column("content_hash", sa.Text(), nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("pictures", sa.Integer(), nullable=False),
        sa.Column("has_text", sa.Boolean(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("imported_label", sa.Text(), nullable=True),
        sa.Column("review_id", sa.Text(), nullable=True),
        sa.Column("wants_pattern", sa.Boolean(), nullable=False),
        sa.Column("wrong_rationale", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("tree", sa.Text(), nullable=False),
        sa.Column("pattern", sa.Text(), nullable=True),
        sa.Column("written_by", sa.Text(), nullable=True),
        sa.Column("precedent", sa.Boolean(), nullable=False),
        sa.Column("imported_precedent", sa.Boolean(), nullable=False),
        sa.Column("audited", sa.Boolean(), nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("checked", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("revision", name="pk_cases"),
    )
    op.create_index("ix_cases_author", "cases", ["author"])
    op.create_index("ix_cases_content_hash", "cases", ["content_hash"])
    op.create_index("ix_cases_fingerprint", "cases", ["fingerprint"])
    op.create_index("ix_cases_id", "cases", ["id"])
    op.create_index("ix_cases_policy_precedent", "cases", ["policy", "precedent"])
    op.create_index("ix_cases_post_id", "cases", ["post_id"])
    op.create_index("ix_cases_until", "cases", ["until"])
    op.create_table(
        "contents",
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("sources", sa.Text(), nullable=False),
        sa.Column("unseen", sa.Text(), nullable=False),
        sa.Column("used_at", sa.DateTime(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("wording", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("hash", name="pk_contents"),
    )
    op.create_index("ix_contents_fingerprint", "contents", ["fingerprint"])
    op.create_index("ix_contents_used_at", "contents", ["used_at"])
    op.create_index("ix_contents_wording", "contents", ["wording"])
    op.create_table(
        "erasures",
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("erased_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("subject", name="pk_erasures"),
    )
    op.create_table(
        "head",
        sa.Column("store_id", sa.Text(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("encoders", sa.Text(), nullable=True),
        sa.Column("seq_floor", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("store_id", name="pk_head"),
    )
    op.create_table(
        "pattern_queue",
        sa.Column("case_id", sa.Text(), nullable=False),
        sa.Column("not_before", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("case_id", name="pk_pattern_queue"),
    )
    op.create_table(
        "posts",
        sa.Column("post_id", sa.Text(), nullable=False),
        sa.Column("ledger", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=True),
        sa.Column("version", sa.BigInteger(), nullable=True),
        sa.Column("deleted", sa.Boolean(), nullable=False),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("post_id", "ledger", name="pk_posts"),
    )
    op.create_index("ix_posts_author", "posts", ["author"])
    op.create_index("ix_posts_seen_at", "posts", ["seen_at"])
    op.create_table(
        "reviews",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("case_id", sa.Text(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("post_id", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("authority", sa.BigInteger(), nullable=False),
        sa.Column("reviewed_at", sa.DateTime(), nullable=False),
        sa.Column("reviewer", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("verdict_id", sa.Text(), nullable=True),
        sa.Column("precedent", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_reviews"),
    )
    op.create_index("ix_reviews_case_id", "reviews", ["case_id"])
    op.create_index("ix_reviews_post_id", "reviews", ["post_id"])
    op.create_table(
        "unsettled",
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("changed_at", sa.DateTime(), nullable=False),
        sa.Column("not_before", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("policy", "fingerprint", name="pk_unsettled"),
    )
    op.create_table(
        "verdicts",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("post_id", sa.Text(), nullable=False),
        sa.Column("ledger", sa.Text(), nullable=False),
        sa.Column("policy", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("record_id", sa.Text(), nullable=True),
        sa.Column("posted_at", sa.DateTime(), nullable=True),
        sa.Column("content_hash", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("decided_by", sa.Text(), nullable=False),
        sa.Column("judged_at", sa.DateTime(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("score", sa.Float(), nullable=True),
        sa.Column("audit", sa.Boolean(), nullable=False),
        sa.Column("queued", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_verdicts"),
        sa.UniqueConstraint("post_id", "ledger", "policy", "seq", name="uq_verdicts_post_id_ledger_policy_seq"),
    )
    op.create_index("ix_verdicts_content_hash", "verdicts", ["content_hash"])
    op.create_index("ix_verdicts_judged_at", "verdicts", ["judged_at"])
    op.create_index("ix_verdicts_queued", "verdicts", ["queued"])
    op.create_table(
        "waiting_reviews",
        sa.Column("record_id", sa.Text(), nullable=False),
        sa.Column("ledger", sa.Text(), nullable=False),
        sa.Column("post_id", sa.Text(), nullable=False),
        sa.Column("review", sa.Text(), nullable=False),
        sa.Column("record", sa.Text(), nullable=False),
        sa.Column("since", sa.DateTime(), nullable=False),
        sa.Column("tried_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("record_id", "ledger", name="pk_waiting_reviews"),
    )
    op.create_index("ix_waiting_reviews_post_id", "waiting_reviews", ["post_id"])
    op.create_table(
        "citations",
        sa.Column("verdict_id", sa.Text(), nullable=False),
        sa.Column("case_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["verdict_id"], ["verdicts.id"], name="fk_citations_verdict_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("verdict_id", "case_id", name="pk_citations"),
    )
    op.create_index("ix_citations_case_id", "citations", ["case_id"])
    op.create_table(
        "outbox",
        sa.Column("verdict_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["verdict_id"], ["verdicts.id"], name="fk_outbox_verdict_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("verdict_id", name="pk_outbox"),
    )
    op.create_table(
        "pictures",
        sa.Column("content_hash", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["content_hash"], ["contents.hash"], name="fk_pictures_content_hash", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("content_hash", "position", name="pk_pictures"),
    )
    op.create_table(
        "vectors",
        sa.Column("content_hash", sa.Text(), nullable=False),
        sa.Column("encoders", sa.Text(), nullable=False),
        sa.Column("text", sa.LargeBinary(), nullable=False),
        sa.Column("images", sa.LargeBinary(), nullable=False),
        sa.Column("pictures", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["content_hash"], ["contents.hash"], name="fk_vectors_content_hash", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("content_hash", "encoders", name="pk_vectors"),
    )
    first = sa.text("INSERT INTO head (store_id, revision, seq_floor) VALUES (:id, 0, 0)")
    op.execute(first.bindparams(id=uuid.uuid4().hex))
