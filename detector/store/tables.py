"""The tables. A change here needs a migration, and a test fails until it has one."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import Column, Index, Integer, Table, Text

from detector.store.columns import JsonText, UserText, UtcTime

metadata = sa.MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)


def _required(name: str, kind: Any, index: bool = False) -> Column[Any]:
    return Column(name, kind, nullable=False, index=index)


def _revision() -> Column[Any]:
    """The key of a change to the knowledge base. `head` gives it out."""
    return Column("revision", sa.BigInteger, primary_key=True, autoincrement=False)


def _part_of(name: str, owner: str) -> Column[Any]:
    return Column(name, Text, sa.ForeignKey(owner, ondelete="CASCADE"), primary_key=True)


# One row. Locking it until commit makes revisions commit in order.
head = Table(
    "head",
    metadata,
    Column("store_id", Text, primary_key=True),
    _required("revision", sa.BigInteger),
    Column("encoders", Text),
    _required("seq_floor", sa.BigInteger),
)

contents = Table(
    "contents",
    metadata,
    Column("hash", Text, primary_key=True),
    _required("text", UserText),
    _required("sources", JsonText),
    _required("unseen", JsonText),
    _required("used_at", UtcTime, index=True),
    _required("fingerprint", Text, index=True),
    _required("wording", Text, index=True),
    Column("speech", UserText),
    Column("lettering", UserText),
)

# What a content replies to or quotes. `shown` is the hash of that content, unless it is unknown or was erased.
contexts = Table(
    "contexts",
    metadata,
    _part_of("content_hash", "contents.hash"),
    Column("position", Integer, primary_key=True, autoincrement=False),
    _required("relation", Text),
    _required("key", Text, index=True),
    Column("post_id", UserText, index=True),
    Column("shown", Text, index=True),
)

pictures = Table(
    "pictures",
    metadata,
    _part_of("content_hash", "contents.hash"),
    Column("position", Integer, primary_key=True, autoincrement=False),
    _required("data", sa.LargeBinary),
    Column("seconds", sa.Double),
)

vectors = Table(
    "vectors",
    metadata,
    _part_of("content_hash", "contents.hash"),
    Column("encoders", Text, primary_key=True),
    _required("text", sa.LargeBinary),
    _required("images", sa.LargeBinary),
    _required("pictures", Integer),
)

# A row is one state of a case, current from `revision` up to but not including `until`.
cases = Table(
    "cases",
    metadata,
    _revision(),
    Column("until", sa.BigInteger, index=True),
    _required("changed_at", UtcTime),
    _required("id", Text, index=True),
    _required("policy", Text),
    _required("policy_version", UserText),
    Column("post_id", UserText, nullable=False, index=True),
    Column("author", UserText, index=True),
    Column("content_hash", Text, index=True),
    Column("fingerprint", Text, index=True),
    _required("pictures", Integer),
    _required("has_text", sa.Boolean),
    _required("label", Text),
    _required("status", Text),
    Column("imported_label", Text),
    Column("review_id", Text),
    _required("wants_pattern", sa.Boolean),
    Column("wrong_rationale", UserText),
    Column("note", UserText),
    _required("tree", JsonText),
    Column("pattern", UserText),
    Column("written_by", UserText),
    _required("precedent", sa.Boolean),
    _required("imported_precedent", sa.Boolean),
    _required("audited", sa.Boolean),
    _required("held", sa.Boolean),
    Column("checked", JsonText),
    Column("rule", Text),
    Column("imported_note", UserText),
    Column("imported_by", UserText),
    Column("imported_at", UtcTime),
    Column("chance", sa.Float),
    Column("stratum", Integer),
    Column("chosen_rule", Text),
    Column("imported_rule", Text),
    Column("retired_at", UtcTime),
    Index(None, "policy", "precedent"),
)

calibrations = Table(
    "calibrations",
    metadata,
    _revision(),
    _required("changed_at", UtcTime),
    _required("id", Text),
    _required("policy", Text, index=True),
    _required("body", JsonText),
)

scores = Table(
    "scores",
    metadata,
    Column("case_id", Text, primary_key=True),
    Column("setup", Text, primary_key=True),
    _required("model", UserText),
    _required("label", Text),
    Column("score", sa.Float),
    Column("rule", Text),
)

refits = Table(
    "refits",
    metadata,
    Column("id", Text, primary_key=True),
    _required("policy", Text, index=True),
    _required("setup", Text),
    _required("by_worker", sa.Boolean),
    _required("made_at", UtcTime),
    _required("up_to", sa.BigInteger),
    _required("reviews", sa.BigInteger),
    Column("calibration_id", Text),
    _required("reason", UserText),
    Column("trial", JsonText),
)

# A row with no body withdraws those with its key. Workers fit them anew from the ledger, so no export has them.
shortcuts = Table(
    "shortcuts",
    metadata,
    _revision(),
    _required("changed_at", UtcTime),
    _required("policy", Text),
    _required("key", Text, index=True),
    Column("why_withdrawn", Text),
    Column("body", JsonText),
)

# Each policy file as it was first seen. An edit that keeps the version is another row.
policy_versions = Table(
    "policy_versions",
    metadata,
    Column("id", Text, primary_key=True),
    _required("policy", Text, index=True),
    _required("first_seen", UtcTime),
    _required("body", JsonText),
)

# Drafts, which never change. Editing one makes another.
guidance = Table(
    "guidance",
    metadata,
    Column("id", Text, primary_key=True),
    _required("policy", Text, index=True),
    _required("policy_version", UserText),
    _required("drafted_at", UtcTime),
    _required("clarifications", JsonText),
    _required("written_by", UserText),
    Column("trial", JsonText),
    Column("edit_of", Text),
)

# A row approves a draft or, with no `guidance_id`, takes the last approval back.
approvals = Table(
    "approvals",
    metadata,
    _revision(),
    _required("changed_at", UtcTime),
    _required("id", Text),
    _required("policy", Text, index=True),
    _required("policy_version", UserText),
    Column("guidance_id", Text),
)

reviews = Table(
    "reviews",
    metadata,
    Column("id", Text, primary_key=True),
    _required("case_id", Text, index=True),
    _required("policy", Text),
    _required("post_id", UserText, index=True),
    Column("label", Text),
    _required("authority", sa.BigInteger),
    _required("reviewed_at", UtcTime),
    Column("reviewer", UserText),
    Column("note", UserText),
    Column("verdict_id", UserText),
    _required("precedent", sa.Boolean),
    _required("of_current_edit", sa.Boolean),
    _required("teaches", sa.Boolean),
    Column("batch", Text, index=True),
    _required("follows", sa.Boolean),
    Column("rule", Text),
    Index(None, "reviewed_at"),
)

# Who made the change with that revision, to the case or approval with that id.
signatures = Table(
    "signatures",
    metadata,
    _revision(),
    _required("id", Text, index=True),
    _required("name", UserText),
)

# A removed user's row stays, so that the token is refused even where no sign-in is needed.
users = Table(
    "users",
    metadata,
    Column("token_hash", Text, primary_key=True),
    _required("name", UserText),
    _required("role", Text),
    _required("added_at", UtcTime),
    Column("handle", UserText, unique=True),  # The name in lower case, until the user is removed.
)

# Work that waits for a worker. `tasks.py` says what the columns hold for each kind.
tasks = Table(
    "tasks",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("scope", Text, primary_key=True),
    _required("added_at", UtcTime),
    _required("not_before", UtcTime),
    Column("post_id", UserText, index=True),
    Column("body", JsonText),
    Index(None, "kind", "not_before"),
)

erasures = Table(
    "erasures",
    metadata,
    Column("subject", Text, primary_key=True),
    _required("erased_at", UtcTime),
)

# How long each consumer group keeps its ledger, as its last worker to start had it set.
ledgers = Table(
    "ledgers",
    metadata,
    Column("name", Text, primary_key=True),
    _required("retention_days", sa.Float),
)

# The ledger. `ledger` is the consumer group, so that a shadow run can share the database.
posts = Table(
    "posts",
    metadata,
    Column("post_id", UserText, primary_key=True),
    Column("ledger", Text, primary_key=True),
    Column("author", UserText, index=True),
    Column("version", sa.BigInteger),
    _required("deleted", sa.Boolean),
    _required("seen_at", UtcTime, index=True),
    Column("to_fetch", JsonText),  # The latest edit's message, while something that it links to couldn't be had.
    Index(None, "author", "seen_at"),
)

_IS_CHECKED = sa.text("spot_check IS NOT NULL")
verdicts = Table(
    "verdicts",
    metadata,
    Column("id", Text, primary_key=True),
    _required("post_id", UserText),
    _required("ledger", Text),
    _required("policy", UserText),
    _required("seq", sa.BigInteger),
    Column("record_id", Text),
    Column("posted_at", UtcTime),
    _required("content_hash", Text, index=True),
    _required("action", Text),
    _required("decided_by", Text),
    _required("judged_at", UtcTime, index=True),
    _required("body", sa.LargeBinary),
    Column("label", Text),
    Column("score", sa.Float),
    _required("audit", sa.Boolean),
    Column("severity", Integer),
    _required("holds", Text),  # Their codes, with spaces between.
    Column("review_chance", sa.Float),
    Column("shortcuts_id", Text),
    Column("spot_check", Text),
    _required("shadow", sa.Boolean),
    Index("ix_verdicts_checked", "shortcuts_id", sqlite_where=_IS_CHECKED, postgresql_where=_IS_CHECKED),
    sa.UniqueConstraint("post_id", "ledger", "policy", "seq"),
)

citations = Table(
    "citations",
    metadata,
    _part_of("verdict_id", "verdicts.id"),
    Column("case_id", Text, primary_key=True, index=True),
)

watch_terms = Table(
    "watch_terms",
    metadata,
    Column("id", Text, primary_key=True),
    _required("policy", Text),
    _required("term", UserText),
    _required("added_at", UtcTime),
    Column("added_by", UserText),
    Column("expires_at", UtcTime),
)

watch_hits = Table(
    "watch_hits", metadata, _part_of("verdict_id", "verdicts.id"), Column("term_id", Text, primary_key=True)
)

# `recent.py` says what the columns hold. It is derived from the verdicts, so no export has it.
recent = Table(
    "recent",
    metadata,
    Column("id", sa.BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("content_hash", Text, sa.ForeignKey("contents.hash", ondelete="SET NULL")),
    _required("day", sa.Date),
    Column("number", sa.BigInteger, index=True),
    sa.UniqueConstraint("content_hash", "day"),
    Index(None, "day", "number"),
)

# It repeats two of its verdict's columns, so that the oldest are found without reading the rest.
outbox = Table(
    "outbox",
    metadata,
    _part_of("verdict_id", "verdicts.id"),
    Column("ledger", Text),
    Column("judged_at", UtcTime),
    Index(None, "ledger", "judged_at"),
)

deliveries = Table(
    "deliveries",
    metadata,
    _part_of("verdict_id", "verdicts.id"),
    _required("ledger", Text),
    _required("not_before", UtcTime),
    _required("tries", Integer),
    Column("tried_at", UtcTime, index=True),
    Column("error", Text),
    Index(None, "ledger", "not_before"),
)

# Someone asks for a look at a post: `kind` is `report`, or `escalation` for a moderator who asks a lead.
reports = Table(
    "reports",
    metadata,
    Column("post_id", UserText, primary_key=True),
    Column("ledger", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("reporter", UserText, primary_key=True),
    Column("reason", UserText),
    _required("content_hash", Text),
    _required("reported_at", UtcTime),
    sa.ForeignKeyConstraint(["post_id", "ledger"], ["posts.post_id", "posts.ledger"], ondelete="CASCADE"),
    Index(None, "post_id", "ledger", "kind", "reported_at"),
)

# The review queue. `cards.py` derives this table and the next from the others, so no export has them.
# In both, `lane` is the card's kind.
waiting = Table(
    "waiting",
    metadata,
    _part_of("verdict_id", "verdicts.id"),
    _required("post_id", UserText, index=True),
    _required("ledger", Text),
    _required("policy", Text),
    _required("card", Text),
    _required("lane", Integer),
    _required("severity", Integer),
    _required("score", sa.Float),
    _required("reports", Integer),
    _required("since", UtcTime),
    Index(None, "card", "ledger", "policy", "since"),
)

cards = Table(
    "cards",
    metadata,
    Column("key", Text, primary_key=True),
    Column("ledger", Text, primary_key=True),
    _required("lane", Integer),
    _required("policies", Text),
    _required("rank", sa.BigInteger),
    _required("since", UtcTime),
    _required("copies", Integer),
    _required("reports", Integer),
    Column("holder", UserText, index=True),
    Column("held_until", UtcTime),
    Index(None, "ledger", "lane", "policies", "rank", "since"),
)

bundles = Table(
    "bundles",
    metadata,
    Column("key", Text, primary_key=True),
    Column("ledger", Text, primary_key=True),
    _required("card", Text, index=True),
    _required("added_at", UtcTime),
)

skips = Table(
    "skips",
    metadata,
    Column("card", Text, primary_key=True),
    Column("ledger", Text, primary_key=True),
    Column("holder", UserText, primary_key=True, index=True),
    _required("until", UtcTime),
    sa.ForeignKeyConstraint(["card", "ledger"], ["cards.key", "cards.ledger"], ondelete="CASCADE"),
)

# Model calls, added up for each transaction. They expire with the verdicts, and no export has them.
model_calls = Table(
    "model_calls",
    metadata,
    _required("made_at", UtcTime, index=True),
    _required("ledger", Text),
    _required("policy", Text),
    _required("step", Text),
    _required("calls", sa.BigInteger),
    _required("prompt_tokens", sa.BigInteger),
    _required("output_tokens", sa.BigInteger),
)

# It only paces the audits, so no export has it.
audit_days = Table(
    "audit_days",
    metadata,
    Column("ledger", Text, primary_key=True),
    Column("day", sa.Date, primary_key=True),
    Column("worker", Text, primary_key=True),
    _required("verdicts", sa.BigInteger),
    _required("risk", sa.Float),
    _required("drawn", sa.BigInteger),
)

attempts = Table(
    "attempts",
    metadata,
    Column("record_id", Text, primary_key=True),
    Column("ledger", Text, primary_key=True),
    _required("count", Integer),
    _required("started_at", UtcTime),
)
