"""A labelled post becomes a case. Importing the same post again changes nothing, so an import can resume."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from detector.concurrency import with_progress
from detector.content import Content
from detector.errors import BadInput
from detector.evidence import authority
from detector.media.loader import MediaLoader
from detector.messages import Label, Post, TreePath
from detector.models.encoders import Encoders, Vectors
from detector.policies import Policies, Policy
from detector.store import cases, contents, revisions, tombstones
from detector.store.cases import Case
from detector.store.database import Connection, Database
from kb_sync.files.options import Reject
from kb_sync.files.posts import Row
from kb_sync.reviews.settling import put_case


@dataclass(frozen=True)
class CaseMaterial:
    content: Content
    vectors: Vectors
    encoders: str

    @classmethod
    async def of(cls, content: Content, database: Database, encoders: Encoders) -> "CaseMaterial":
        """Embeds the content, unless the store has done so before."""
        (await database.read(revisions.head)).require(encoders.name)
        if content.pictures and (first := await database.read(contents.load, content.hash)):
            content = replace(content, pictures=first.pictures)  # Other settings take other frames from the same file.
        stored = await database.read(contents.load_vectors, [content.hash], encoders.name)
        return cls(content, stored.get(content.hash) or await encoders.embed(content), encoders.name)

    def case(self, policy: Policy, post_id: str, author: str | None, label: Label) -> Case:
        case = Case.of(policy, post_id, author, self.content, label)
        return replace(case, pictures=len(self.vectors.image), has_text=bool(self.vectors.text))

    def save(self, connection: Connection) -> None:
        head = revisions.lock(connection)
        head.require(self.encoders)
        if head.encoders is None:
            revisions.set_encoders(connection, self.encoders)
        contents.save(connection, self.content)
        contents.save_vectors(connection, self.content.hash, self.encoders, self.vectors)


@dataclass(frozen=True)
class Written:
    """A tree and a pattern that come with the post."""

    tree: tuple[TreePath, ...]
    pattern: str
    by: str


@dataclass(frozen=True)
class Decision:
    """What a file says of how a label came about."""

    note: str | None = None
    reviewer: str | None = None
    time: datetime | None = None
    rule: str | None = None


_UNKNOWN = Decision()


@dataclass(frozen=True)
class Imported:
    outcome: Literal["added", "updated", "unchanged", "erased"]
    case: Case | None = None


@dataclass(frozen=True)
class Importer:
    database: Database
    media: MediaLoader
    encoders: Encoders

    async def add_rows(
        self, rows: Sequence[Row], policies: Policies, folder: Path | None, precedent: bool
    ) -> list[Imported | Reject]:
        """Rows on the same post must have been through `votes.settle`."""

        async def add(row: Row) -> Imported | Reject:
            policy = policies.find(row.policy or "")
            assert policy and row.label
            if row.is_repeat:
                return Imported("unchanged")
            try:
                decision = Decision(row.note, row.reviewer, row.time, row.rule)
                return await self.add(row.post, row.label, policy, folder, precedent=precedent, decision=decision)
            except BadInput as error:
                return Reject(row.number, str(error), row.raw)

        return await with_progress("Storing cases", add, rows, 32)

    async def add(
        self,
        post: Post,
        label: Label,
        policy: Policy,
        folder: Path | None,
        written: Written | None = None,
        precedent: bool = False,
        decision: Decision = _UNKNOWN,
    ) -> Imported:
        """Raises BadInput if any of the post can't be seen, as the label may be about that part."""
        content = await self.media.load(post, folder)
        if not content.is_whole:
            raise BadInput(content.flaw)
        material = await CaseMaterial.of(content, self.database, self.encoders)
        case = replace(material.case(policy, post.id, post.author, label), imported_label=label, wants_pattern=True)
        case = replace(case, precedent=precedent, imported_precedent=precedent, imported_rule=decision.rule)
        case = replace(case, imported_note=decision.note, imported_by=decision.reviewer, imported_at=decision.time)
        if written:
            case = replace(case, tree=written.tree, pattern=written.pattern, written_by=written.by)
        return await self.database.write(_store, case, material)


def _store(connection: Connection, case: Case, material: CaseMaterial) -> Imported:
    revisions.lock(connection)
    if tombstones.erased_at(connection, case.post_id, case.author):
        return Imported("erased")
    if old := cases.get(connection, case.id):
        if case.imported_at and old.imported_at and case.imported_at < old.imported_at:
            return Imported("unchanged", old)
        known = case.imported_at in (None, old.imported_at) and case.imported_rule in (None, old.imported_rule)
        known &= case.imported_note in (None, old.imported_note) and case.imported_by in (None, old.imported_by)
        same_version = old.review_id or old.policy_version == case.policy_version
        if old.imported_label == case.label and old.imported_precedent >= case.precedent and known and same_version:
            return Imported("unchanged", old)
        return Imported("updated", put_case(connection, old, authority.with_import(old, case)))
    material.save(connection)
    return Imported("added", put_case(connection, None, case))
