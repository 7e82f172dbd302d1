"""Showing a case, changing it by hand, and moving all of them to other encoders.

`by` is who makes a change. With `seen`, the revision that they saw, it raises Conflict if the case has changed since.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from detector.concurrency import with_progress
from detector.content import Content
from detector.errors import BadInput, Conflict
from detector.media.loader import MediaLoader
from detector.messages import MAX_NOTE_CHARS, Label, Message
from detector.models.encoders import Encoders, Vectors
from detector.store import case_lists, cases, contents, recent, reviews, revisions, tasks
from detector.store.case_lists import CaseSummary, ShownStatus
from detector.store.cases import WHOLE_POST, Case
from detector.store.database import Connection, Database
from kb_sync.patterns.writer import BY_PERSON
from kb_sync.reviews.settling import put_case


class CaseReview(Message):
    label: Label | None
    """None for a retraction."""
    authority: int
    reviewer: str | None
    note: str | None
    reviewed_at: datetime


class EarlierState(Message):
    revision: int
    changed_at: datetime
    label: Label
    status: ShownStatus
    pattern: str | None
    written_by: str | None
    changed_by: str | None


class CaseStory(CaseSummary):
    """A case with its reviews and earlier states."""

    wrong_rationale: str | None
    reviewer: str | None
    """Who decided it, by the file that it was imported from, which also gave `decided_at`."""
    decided_at: datetime | None
    reviews: list[CaseReview]
    history: list[EarlierState]
    changed_by: str | None
    settled: int
    """How many posts have their verdict from it."""


class RetiredCase(CaseSummary):
    released: int
    """How many posts had their verdict from the case, and will be judged anew."""


def show(connection: Connection, name: str) -> CaseStory:
    case = cases.resolve(connection, name)
    states = case_lists.summaries(connection, cases.states_of(connection, case.id))
    names = revisions.names(connection, [state.revision for state in states])
    return CaseStory(
        **dict(states[-1]),
        wrong_rationale=case.wrong_rationale,
        reviewer=case.imported_by,
        decided_at=case.imported_at,
        reviews=[
            CaseReview(**vars(each)) for each in reviews.of_post(connection, case.post_id) if each.case_id == case.id
        ],
        history=[EarlierState(**dict(state), changed_by=names.get(state.revision)) for state in states[:-1]],
        changed_by=names.get(case.revision),
        settled=reviews.resting_on(connection, case.id),
    )


def edit(
    connection: Connection, name: str, pattern: str, by: str | None = None, seen: int | None = None
) -> CaseSummary:
    return _change(connection, name, lambda case: _reworded(case, pattern), by, seen)


def retire(connection: Connection, name: str, by: str | None = None, seen: int | None = None) -> RetiredCase:
    def put_away(case: Case) -> Case:
        return case if case.status == "retired" else replace(case, status="retired", retired_at=datetime.now(UTC))

    retired = _change(connection, name, put_away, by, seen)
    return RetiredCase(**dict(retired), released=reviews.resting_on(connection, retired.id))


def approve(
    connection: Connection, name: str, by: str | None = None, seen: int | None = None, pattern: str | None = None
) -> CaseSummary:
    """With a pattern, it is that wording which is approved."""

    def activated(case: Case) -> Case:
        if case.policy == WHOLE_POST:
            raise BadInput(f"case {case.id} is under no policy: send a review of its post that names one")
        if not (case.review_id or case.imported_label):
            raise BadInput(f"case {case.id} has no label, as its review was withdrawn: send a new review")
        if pattern is not None and pattern.strip() != (case.pattern or ""):
            case = _reworded(case, pattern)
        return replace(case, status="active", held=False, retired_at=None)

    return _change(connection, name, activated, by, seen)


async def switch_encoders(database: Database, encoders: Encoders, media: MediaLoader) -> int:
    """Embeds what the cases lack, makes these the store's encoders, and returns how many contents it embedded."""

    async def embed(content_hash: str) -> None:
        if content := await database.read(contents.load, content_hash):
            lettering = await media.read_lettering(content.pictures) if encoders.lettering else ""
            content = replace(content, lettering=lettering)
            await database.write(_save, content, encoders.name, await encoders.embed(content))

    embedded = 0
    while missing := await database.write(_switch, encoders.name):  # Cases may arrive meanwhile.
        embedded += len(await with_progress("Embedding", embed, missing, 32))
    return embedded


def _reworded(case: Case, pattern: str) -> Case:
    if not pattern.strip():
        raise BadInput("the pattern is empty: to stop using a case, run `patmd kb retire`")
    if pattern.strip() == case.pattern:
        return case
    if len(pattern) > MAX_NOTE_CHARS:
        raise BadInput(f"the pattern has {len(pattern):,} characters, and may have {MAX_NOTE_CHARS:,}: shorten it")
    return case.with_pattern(pattern.strip(), BY_PERSON)


def _change(
    connection: Connection, name: str, change: Callable[[Case], Case], by: str | None, seen: int | None
) -> CaseSummary:
    revisions.lock(connection)
    case = cases.resolve(connection, name)
    if (changed := change(case)) != case:
        if seen not in (None, case.revision):
            other = revisions.names(connection, [case.revision]).get(case.revision, "patmd or a review")
            raise Conflict("changed", f"{other} has changed case {case.id} since you opened it")
        case = put_case(connection, case, changed)
        revisions.sign(connection, case.revision, by)
    if case.lacks_pattern and case.review_id:
        tasks.add(connection, "pattern", case.id)
    return case_lists.summaries(connection, [case])[0]


def _save(connection: Connection, content: Content, encoders: str, vectors: Vectors) -> None:
    revisions.lock(connection)
    if contents.texts(connection, [content.hash]):  # Not erased meanwhile.
        contents.set_lettering(connection, content)
        contents.save_vectors(connection, content.hash, encoders, vectors)


def _switch(connection: Connection, encoders: str) -> list[str]:
    """Returns the contents that still need embedding, and switches only if there are none."""
    head = revisions.lock(connection)
    missing = contents.without_vectors(connection, encoders)
    if not missing and head.encoders is not None:
        revisions.set_encoders(connection, encoders)
        contents.drop_other_vectors(connection, encoders)
        if head.encoders != encoders:
            recent.start_anew(connection)
        contents.match_cases_to_vectors(connection)
    return missing
