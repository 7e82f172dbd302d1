"""Cases, and every earlier state of each."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

import sqlalchemy as sa

from detector.content import Content, digest
from detector.encoding.vectors import Modality
from detector.messages import Label, TreePath
from detector.policies import Policy
from detector.store import revisions, tables
from detector.store.database import chunks
from detector.store.hints import usually

Status = Literal["active", "retired", "erased"]

column = tables.cases.c


@dataclass(frozen=True, kw_only=True)
class Case:
    """A labelled post under one policy. Each edit of a post is a case of its own."""

    id: str
    policy: str
    policy_version: str
    post_id: str
    author: str | None
    content_hash: str | None
    fingerprint: str | None
    pictures: int
    has_text: bool
    label: Label
    status: Status = "active"
    imported_label: Label | None = None
    review_id: str | None = None
    """The review that stands. It overrides `imported_label`."""
    wants_pattern: bool = False
    wrong_rationale: str | None = None
    note: str | None = None
    tree: tuple[TreePath, ...] = ()
    pattern: str | None = None
    written_by: str | None = None
    """The model that wrote the pattern, or `person` after an edit."""
    precedent: bool = False
    """Whether its label settles copies of its post."""
    imported_precedent: bool = False
    audited: bool = False
    """Whether it was reviewed in an audit, which makes it part of a random sample."""
    checked: dict[str, int] | None = field(default=None, hash=False)
    """On how many nearby cases its pattern was `tried`, and how many it `fixed` and left `broken`."""
    held: bool = False
    """Whether its pattern waits for a person's approval."""
    revision: int = field(default=0, compare=False)
    until: int | None = field(default=None, compare=False)
    changed_at: datetime | None = field(default=None, compare=False)

    @classmethod
    def of(cls, policy: Policy, post_id: str, author: str | None, content: Content, label: Label) -> "Case":
        return cls(
            id=case_id(policy.name, post_id, content.hash),
            policy=policy.name,
            policy_version=policy.version,
            post_id=post_id,
            author=author,
            content_hash=content.hash,
            fingerprint=content.fingerprint,
            pictures=len(content.pictures),
            has_text=content.has_text,
            label=label,
        )

    @property
    def guides(self) -> bool:
        """Whether its pattern may be shown to the judge."""
        return self.status == "active" and self.pattern is not None and not self.held

    @property
    def settles(self) -> bool:
        return self.status == "active" and self.precedent

    @property
    def lacks_pattern(self) -> bool:
        return self.status == "active" and self.wants_pattern and self.pattern is None

    def relabelled(self, label: Label) -> "Case":
        """A pattern explains one label, so it goes when the label flips. The tree describes the post, and stays."""
        if label == self.label:
            return self
        return replace(self.with_pattern(None, None), label=label, wants_pattern=False, wrong_rationale=None)

    def with_pattern(self, pattern: str | None, written_by: str | None) -> "Case":
        return replace(self, pattern=pattern, written_by=written_by, checked=None, held=False)


def case_id(policy: str, post_id: str, content_hash: str) -> str:
    return digest(policy, post_id, content_hash)[:20]


def as_of(revision: int | None) -> sa.ColumnElement[bool]:
    """Selects the states that were current at that revision; None means now."""
    if revision is None:
        return usually(column.until.is_(None))
    return sa.and_(column.revision <= revision, sa.or_(column.until.is_(None), column.until > revision))


def select(connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Case]:
    """The states that meet the conditions, oldest first."""
    rows = connection.execute(sa.select(tables.cases).where(*conditions).order_by(column.revision).limit(limit))
    return [Case(**{**row, "tree": tuple(TreePath(**path) for path in row["tree"])}) for row in rows.mappings()]


def get(connection: sa.Connection, case_id: str) -> Case | None:
    return next(iter(select(connection, column.id == case_id, as_of(None))), None)


def with_ids(connection: sa.Connection, ids: Iterable[str], revision: int | None) -> list[Case]:
    return [case for chunk in chunks(ids) for case in select(connection, column.id.in_(chunk), as_of(revision))]


def active(connection: sa.Connection, states: Iterable[int], revision: int) -> list[Case]:
    """Those of the states, named by their revisions, that are current and active at `revision`."""
    found = (select(connection, column.revision.in_(chunk), as_of(revision)) for chunk in chunks(states))
    return [case for chunk in found for case in chunk if case.status == "active"]


def before_changes(connection: sa.Connection, states: Iterable[int], revision: int) -> dict[int, Case]:
    """For those of the states that came after `revision`: the case as it was then, if it was active."""
    later = chunks(state for state in states if state > revision)
    ids = {case.revision: case.id for chunk in later for case in select(connection, column.revision.in_(chunk))}
    then = {case.id: case for case in with_ids(connection, set(ids.values()), revision) if case.status == "active"}
    return {state: then[case_id] for state, case_id in ids.items() if case_id in then}


def in_use(policy: str, revision: int | None) -> sa.ColumnElement[bool]:
    return sa.and_(usually(column.policy == policy), as_of(revision), column.status == "active")


def guides(policy: str, revision: int) -> sa.ColumnElement[bool]:
    return sa.and_(in_use(policy, revision), column.pattern.is_not(None), ~column.held)


def exists(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(*conditions))))


def modalities(connection: sa.Connection, among: sa.ColumnElement[bool]) -> set[Modality]:
    """Those that any of these states has."""
    having: dict[Modality, sa.ColumnElement[bool]] = {"image": column.pictures > 0, "text": column.has_text}
    return {modality for modality, has in having.items() if exists(connection, among, has)}


def put(connection: sa.Connection, case: Case) -> Case:
    """Makes this the case's current state, under the next revision. Only `kb_sync` calls it."""
    case = replace(case, revision=revisions.take_next(connection), until=None, changed_at=datetime.now(UTC))
    connection.execute(sa.update(tables.cases).where(column.id == case.id, as_of(None)).values(until=case.revision))
    connection.execute(sa.insert(tables.cases), {**vars(case), "tree": [path.model_dump() for path in case.tree]})
    return case
