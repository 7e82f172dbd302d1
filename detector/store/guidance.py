"""Drafts of a policy's clarifications, and which of them a person has approved."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from cachetools import LRUCache

from detector.concurrency import SharedWork
from detector.policies import Policy
from detector.store import revisions, tables
from detector.store.database import Database

_draft, _approval = tables.guidance.c, tables.approvals.c


@dataclass(frozen=True)
class Guidance:
    """It is written and tested for one version of its policy."""

    policy: str
    policy_version: str
    clarifications: list[str]
    written_by: str
    trial: dict[str, Any] | None = None
    """What it fixed and broke on the newest decisions. None for a person's edit."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    drafted_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    edit_of: str | None = None
    """The id of the guidance that a person reworded."""


@dataclass(frozen=True)
class Approval:
    revision: int
    changed_at: datetime
    policy_version: str
    guidance_id: str | None
    """None for a rollback."""


def add(connection: sa.Connection, guidance: Guidance) -> None:
    connection.execute(sa.insert(tables.guidance), vars(guidance))


def get(connection: sa.Connection, guidance_id: str) -> Guidance | None:
    row = connection.execute(sa.select(tables.guidance).where(_draft.id == guidance_id)).mappings().first()
    return Guidance(**row) if row else None


def drafts(connection: sa.Connection, policy: str) -> list[Guidance]:
    """Approved or not, the oldest first."""
    query = sa.select(tables.guidance).where(_draft.policy == policy).order_by(_draft.drafted_at)
    return [Guidance(**row) for row in connection.execute(query).mappings()]


def approvals(connection: sa.Connection, policy: str) -> list[Approval]:
    """The oldest first."""
    query = sa.select(_approval.revision, _approval.changed_at, _approval.policy_version, _approval.guidance_id)
    rows = connection.execute(query.where(_approval.policy == policy).order_by(_approval.revision))
    return [Approval(*row) for row in rows]


def in_force(connection: sa.Connection, policy: str, version: str, revision: int | None = None) -> Guidance | None:
    """The last that was approved and not rolled back, at that revision or now.

    A version starts with the guidance of the one that was changed last, and keeps it until it is replaced.
    """
    by_version: dict[str, list[str]] = {}
    approved: list[str] = []
    for change in approvals(connection, policy):
        if revision is None or change.revision <= revision:
            before = by_version.get(change.policy_version, approved)
            approved = [*before, change.guidance_id] if change.guidance_id else before[:-1]
            by_version[change.policy_version] = approved
    approved = by_version.get(version, approved)
    return get(connection, approved[-1]) if approved else None


def put_approval(connection: sa.Connection, policy: str, version: str, guidance_id: str | None) -> int:
    """Approves that draft, or with None takes the last approval back. Returns the revision."""
    revision = revisions.take_next(connection)
    row = {"revision": revision, "changed_at": datetime.now(UTC), "id": uuid.uuid4().hex, "guidance_id": guidance_id}
    connection.execute(sa.insert(tables.approvals), row | {"policy": policy, "policy_version": version})
    return revision


class Guidebook:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known = SharedWork[Guidance | None](LRUCache(256))

    async def at(self, policy: Policy, revision: int) -> Guidance | None:
        key = (policy.name, policy.version, revision)
        return await self._known.run(key, lambda: self._database.read(in_force, *key))


@dataclass(frozen=True)
class FixedGuidebook:
    """For trying out a draft."""

    guidance: Guidance | None

    async def at(self, policy: Policy, revision: int) -> Guidance | None:
        return self.guidance
