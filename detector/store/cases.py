"""Cases, and every earlier state of each."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

import sqlalchemy as sa

from detector.content import Content, digest
from detector.errors import BadInput, NotFound
from detector.messages import Label, TreePath
from detector.models.encoders import Modality
from detector.policies import Policy
from detector.store import revisions, tables
from detector.store.clauses import ERASED, Condition, as_of, guides, in_use, is_correction, teaches
from detector.store.clauses import case as column
from detector.store.database import chunks

Status = Literal["active", "retired", "erased"]
Among = Literal["patterns", "lessons", "all"]
"""The cases with a pattern to show, those with a pattern or a note, or all of them."""
WHOLE_POST = "*"
"""In place of a policy's name, on a review of the post as a whole and on its case, which teaches nothing."""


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
    """Whether it was reviewed in an audit."""
    chance: float | None = None
    """That its post was drawn for review, as a flag or an audit. None if a person or a file chose it."""
    stratum: int | None = None
    """Of the drawn posts, those that were as likely as this one to get their review. See `draws.py`."""
    checked: dict[str, int] | None = field(default=None, hash=False)
    """On how many nearby cases its pattern was `tried`, and how many it `fixed` and left `broken`."""
    held: bool = False
    """Whether its pattern waits for a person's approval."""
    rule: str | None = None
    """The rule that the judge named, if it found the post harmful."""
    chosen_rule: str | None = None
    """That of the review that stands."""
    imported_rule: str | None = None
    retired_at: datetime | None = None
    """When a person retired it. Only a review from after that brings it back."""
    imported_note: str | None = None
    imported_by: str | None = None
    imported_at: datetime | None = None
    """When its file says that it was decided."""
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
    def remark(self) -> str | None:
        """The note of whoever gave it the label that it has now."""
        note = self.note or (self.imported_note if self.label == self.imported_label else None)
        return None if note == ERASED else note or None

    @property
    def broken_rule(self) -> str | None:
        return (self.chosen_rule or self.imported_rule or self.rule) if self.label == "harmful" else None

    @property
    def teaches(self) -> bool:
        """Whether the judge may be shown its pattern or its note."""
        return self.guides or (self.status == "active" and self.remark is not None)

    @property
    def is_correction(self) -> bool:
        """Whether a moderator contradicted patmd on it, or explained their decision."""
        return self.review_id is not None and (self.wants_pattern or bool(self.note))

    @property
    def is_found_by_words(self) -> bool:
        return self.has_text and (self.teaches or self.is_correction)

    def is_among(self, among: Among) -> bool:
        return {"patterns": self.guides, "lessons": self.teaches, "all": True}[among]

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


def select(connection: sa.Connection, *conditions: Condition, limit: int | None = None) -> list[Case]:
    """The states that meet the conditions, oldest first."""
    rows = connection.execute(sa.select(tables.cases).where(*conditions).order_by(column.revision).limit(limit))
    return [Case(**{**row, "tree": tuple(TreePath(**path) for path in row["tree"])}) for row in rows.mappings()]


def get(connection: sa.Connection, case_id: str) -> Case | None:
    return next(iter(select(connection, column.id == case_id, as_of(None))), None)


def with_ids(connection: sa.Connection, ids: Iterable[str], revision: int | None) -> list[Case]:
    return [case for chunk in chunks(ids) for case in select(connection, column.id.in_(chunk), as_of(revision))]


def active(connection: sa.Connection, states: Iterable[int], revision: int | None) -> list[Case]:
    """Those of the states, named by their revisions, that are current and active at `revision`."""
    found = (select(connection, column.revision.in_(chunk), as_of(revision)) for chunk in chunks(states))
    return [case for chunk in found for case in chunk if case.status == "active"]


def before_changes(connection: sa.Connection, states: Iterable[int], revision: int) -> dict[int, Case]:
    """For those of the states that came after `revision`: the case as it was then, if it was active."""
    later = chunks(state for state in states if state > revision)
    ids = {case.revision: case.id for chunk in later for case in select(connection, column.revision.in_(chunk))}
    then = {case.id: case for case in with_ids(connection, set(ids.values()), revision) if case.status == "active"}
    return {state: then[case_id] for state, case_id in ids.items() if case_id in then}


def of_posts(connection: sa.Connection, post_ids: Collection[str]) -> list[Case]:
    """The posts' cases as they are now, under every policy, the retired ones too."""
    return select(connection, column.post_id.in_(post_ids), as_of(None))


def with_content(connection: sa.Connection, content_hash: str | None, limit: int) -> list[Case]:
    return select(connection, column.content_hash == content_hash, as_of(None), limit=limit)


def twins(connection: sa.Connection, case: Case) -> set[str]:
    """The ids of the case itself, of its post's other cases, and of its duplicates."""
    same = (column.fingerprint == case.fingerprint) | (column.post_id == case.post_id)
    return set(connection.scalars(sa.select(column.id).where(same, as_of(None))))


def page(connection: sa.Connection, policy: str, revision: int | None, after: int) -> list[Case]:
    """The next of the policy's active cases, after the state with the revision `after`."""
    return select(connection, in_use(policy, revision), column.revision > after, limit=2000)


def changes(connection: sa.Connection, after: int, end: int, target: int) -> tuple[list[Case], list[Case]]:
    """Of the revisions after `after` up to `end`: the states begun and current at `target`, and those ended."""
    begun = select(connection, column.revision.between(after + 1, end), as_of(target))
    return begun, select(connection, column.until.between(after + 1, end))


def index_counts(connection: sa.Connection, revision: int) -> list[int]:
    """How many pictures and texts the active cases have, and how many of them are found by their words."""
    by_words = sa.case((sa.and_(column.has_text, teaches() | is_correction()), 1), else_=0)
    totals = sa.select(*map(sa.func.sum, [column.pictures, sa.cast(column.has_text, sa.Integer), by_words]))
    counts = connection.execute(totals.where(as_of(revision), column.status == "active")).one()
    return [int(count or 0) for count in counts]


def modalities(connection: sa.Connection, policy: str, revision: int, among: Among) -> set[Modality]:
    """The modalities that any of those cases of the policy has."""
    narrower = {"patterns": guides(policy, revision), "lessons": teaches(), "all": sa.true()}[among]
    having: dict[Modality, Condition] = {"image": column.pictures > 0, "text": column.has_text}
    return {kind for kind, has in having.items() if exists(connection, in_use(policy, revision), narrower, has)}


def guiding_states(connection: sa.Connection, policy: str, revision: int) -> list[tuple[str, int]]:
    """The id and revision of each case whose pattern may be shown."""
    query = sa.select(column.id, column.revision).where(guides(policy, revision))
    return sorted((row.id, row.revision) for row in connection.execute(query))


def first_ids(connection: sa.Connection, policy: str, revision: int, limit: int) -> list[str]:
    """An id is a hash, so the first are a fair draw."""
    query = sa.select(column.id).where(in_use(policy, revision))
    return list(connection.scalars(query.order_by(column.id).limit(limit)))


def changed_ids(connection: sa.Connection, policy: str, after: int, end: int, limit: int) -> list[str]:
    """The cases that changed after one revision and up to another, in the order of their first change."""
    query = sa.select(column.id).where(column.policy == policy, column.revision.between(after + 1, end))
    return list(connection.scalars(query.group_by(column.id).order_by(sa.func.min(column.revision)).limit(limit)))


def labels(connection: sa.Connection, policy: str, ids: Iterable[str], revision: int) -> dict[str, Label]:
    """By id, for those of the cases that were active at that revision."""
    query = sa.select(column.id, column.label).where(in_use(policy, revision))
    batches = (connection.execute(query.where(column.id.in_(chunk))) for chunk in chunks(ids, 2000))
    return {row.id: row.label for rows in batches for row in rows}


def newest_decided(connection: sa.Connection, policy: Policy, revision: int | None, limit: int) -> list[Case]:
    """The cases of that version of the policy, by when they were decided, the newest first."""
    review = tables.reviews.c
    earlier = tables.cases.alias().c
    first_stored = sa.select(sa.func.min(earlier.changed_at)).where(earlier.id == column.id).scalar_subquery()
    decided_at = sa.func.coalesce(review.reviewed_at, column.imported_at, first_stored)
    query = sa.select(column.revision).outerjoin(tables.reviews, review.id == column.review_id)
    query = query.where(in_use(policy.name, revision), column.policy_version == policy.version)
    states = connection.scalars(query.order_by(decided_at.desc(), column.revision.desc()).limit(limit)).all()
    found = {case.revision: case for case in active(connection, states, revision)}
    return [found[state] for state in states]


def any_reviewed_harmful(connection: sa.Connection, policy: str, revision: int) -> bool:
    return exists(connection, in_use(policy, revision), column.label == "harmful", column.review_id.is_not(None))


def corrections_since(connection: sa.Connection, policy: Policy, time: datetime | None) -> int:
    """How many reviews that contradicted a verdict, or had none, became cases after that time."""
    corrected = (column.policy_version == policy.version, column.review_id.is_not(None), column.wants_pattern)
    query = sa.select(sa.func.count()).where(in_use(policy.name, None), *corrected)
    return connection.scalar(query.where(column.changed_at > time) if time else query) or 0


def unwritten(connection: sa.Connection, policy: str | None, kept_writers: Collection[str] = ()) -> list[str]:
    """The ids of the cases that lack a pattern. If writers are named, also of those that another wrote."""
    wanted: Condition = column.pattern.is_(None) & column.wants_pattern
    if kept_writers:
        wanted |= column.written_by.not_in(kept_writers)
    query = sa.select(column.id).where(as_of(None), column.status == "active", wanted).order_by(column.revision)
    return list(connection.scalars(query.where(column.policy == policy) if policy else query))


def exists(connection: sa.Connection, *conditions: Condition) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(*conditions))))


def put(connection: sa.Connection, case: Case) -> Case:
    """Makes this the case's current state, under the next revision. Only `kb_sync` calls it."""
    case = replace(case, revision=revisions.take_next(connection), until=None, changed_at=datetime.now(UTC))
    connection.execute(sa.update(tables.cases).where(column.id == case.id, as_of(None)).values(until=case.revision))
    connection.execute(sa.insert(tables.cases), {**vars(case), "tree": [path.model_dump() for path in case.tree]})
    return case


def resolve(connection: sa.Connection, name: str) -> Case:
    """The case with that id, or the only one of the post with that id."""
    current = (as_of(None), column.status != "erased")
    found = select(connection, column.id == name, *current) if name.isalnum() else []
    found = found or select(connection, column.post_id == name, *current)
    if not found:
        raise NotFound(f"no case or post has the id {name!r}: see `patmd kb list`")
    if len(found) > 1:
        choices = ", ".join(f"{case.id} ({case.policy})" for case in found)
        raise BadInput(f"post {name!r} has several cases: name one of {choices}")
    return found[0]


def states_of(connection: sa.Connection, case_id: str) -> list[Case]:
    """Every one that it has had, the oldest first."""
    return select(connection, column.id == case_id)
