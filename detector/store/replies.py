"""Taking an erased post out of its replies: their copies of it, and whatever was written about them with it in view.

A model may retell a post in any words, so all that one wrote about a reply goes. What a person wrote goes only if it
quotes the post. The decisions themselves stay: actions, labels, scores and rules.
"""

import base64
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from detector import jsontext
from detector.content import Content
from detector.errors import BadInput
from detector.messages import Verdict
from detector.store import cases, contents, ledger, revisions, tables, tasks, tombstones
from detector.store.clauses import Condition, as_of, case, content, post, verdict
from detector.store.database import chunks
from detector.store.originals import Originals

ERASED = "(erased)"
"""In place of a reply's analysis or note, and as the writer of the pattern that its case has lost."""
ERASED_RATIONALE = "The reasons were erased, together with a post that this one replies to or quotes."

_link, _task, _review, _report = tables.contexts.c, tables.tasks.c, tables.reviews.c, tables.reports.c
_UNWRITTEN: dict[str, Any] = {"tree": [], "wrong_rationale": None, "wants_pattern": False}
_NO_PATTERN: dict[str, Any] = {"pattern": None, "written_by": ERASED, "checked": None, "held": False}


@dataclass(frozen=True)
class Replies:
    """Where some posts live on in others."""

    erased_ids: frozenset[str]
    originals: Originals
    links: dict[str, list[int]] = field(default_factory=dict)
    """By the hash of a reply's content, the positions in its context that hold one of the posts."""


def find(connection: sa.Connection, post_ids: Collection[str], hashes: Collection[str]) -> Replies:
    """`hashes` are those of the posts' own contents. It changes nothing, and reads every context that has no id."""
    query = sa.select(_link.content_hash, _link.position, _link.shown)
    named = [row for chunk in chunks(post_ids) for row in connection.execute(query.where(_link.post_id.in_(chunk)))]
    # A reply may have the only copy, if the post never came or has expired.
    known = {*hashes, *(row.shown for row in named if row.shown)}
    originals = Originals(_load(connection, known))
    links = defaultdict(list)
    for row in [*named, *_unnamed_copies(connection, originals, known)]:
        links[row.content_hash].append(row.position)
    return Replies(frozenset(post_ids), originals, dict(links))


def _load(connection: sa.Connection, hashes: Collection[str]) -> Iterator[Content]:
    query = sa.select(content.text, content.sources, content.speech, content.lettering)
    for chunk in chunks(hashes):
        for row in connection.execute(query.where(content.hash.in_(chunk))):
            yield Content(row.text, sources=tuple(row.sources), speech=row.speech or "", lettering=row.lettering or "")


def _unnamed_copies(connection: sa.Connection, originals: Originals, known: set[str]) -> list[Any]:
    if not originals:
        return []
    is_a_post = sa.exists().where(verdict.content_hash == _link.shown).label("is_a_post")
    query = sa.select(_link.content_hash, _link.position, _link.shown, content.text, content.sources, is_a_post)
    query = query.join_from(tables.contexts, tables.contents, content.hash == _link.shown)
    found = []
    for row in connection.execute(query.where(_link.post_id.is_(None)).execution_options(yield_per=1000)):
        # One that is word for word another post is a copy of that post, however alike the two are.
        if row.shown in known or (not row.is_a_post and originals.has_copy(row.text, row.sources)):
            found.append(row)
    return found


def without_parent(connection: sa.Connection) -> list[str]:
    """The hashes of the contents that an earlier erasure has taken a post from."""
    query = sa.select(_link.content_hash).where(_link.post_id.is_(None), _link.shown.is_(None))
    return list(connection.scalars(query.distinct()))


def post_ids(connection: sa.Connection, replies: Replies) -> set[str]:
    """The other posts in which the erased ones live on."""
    found = {row.post_id for row in [*_kept_messages(connection, replies), *_waiting_reviews(connection, replies)]}
    for chunk in chunks(replies.links):
        for table in (verdict, case):
            found.update(connection.scalars(sa.select(table.post_id).where(table.content_hash.in_(chunk))))
    return found - replies.erased_ids


def scrub(connection: sa.Connection, replies: Replies, hashes: list[str]) -> None:
    """Does the replies with those contents. Follow it with `scrub.blank_citations`."""
    theirs = sa.select(verdict.post_id).where(verdict.content_hash.in_(hashes))
    # This also takes the posts' locks, which come before that of the revisions.
    connection.execute(sa.update(tables.posts).where(post.post_id.in_(theirs)).values(to_fetch=None))
    revisions.lock(connection)
    _scrub_verdicts(connection, hashes, replies.originals)
    _scrub_cases(connection, hashes)
    _scrub_notes(connection, hashes, replies.originals)
    shown = set[str]()
    for content_hash in hashes:
        holding = (_link.content_hash == content_hash, _link.position.in_(replies.links.get(content_hash, [])))
        shown.update(connection.scalars(sa.select(_link.shown).where(*holding, _link.shown.is_not(None))))
        connection.execute(sa.update(tables.contexts).where(*holding).values(shown=None, post_id=None))
    contents.drop_unused(connection, shown)


def _scrub_verdicts(connection: sa.Connection, hashes: list[str], originals: Originals) -> None:
    bodies = connection.scalars(sa.select(verdict.body).where(verdict.content_hash.in_(hashes)).with_for_update())
    for stored in map(ledger.read_body, bodies.all()):
        if (blank := _without_reasons(stored, originals)) != stored:
            ledger.rewrite(connection, blank)


def fit_to_store(connection: sa.Connection, reply: Content, verdicts: list[Verdict]) -> list[Verdict]:
    """The verdicts, without their reasons if a post in the reply's context was erased while it was judged."""
    shown = [(each.post_id, None, None) for each in reply.context if each.post_id and each.content]
    if not (shown and any(tombstones.times(connection, shown))):
        return verdicts
    return [_without_reasons(each, Originals()) for each in verdicts]


def _without_reasons(stored: Verdict, originals: Originals) -> Verdict:
    changes: dict[str, Any] = {"tree": []}
    if stored.judge:
        changes["judge"] = stored.judge.model_copy(update={"analysis": ERASED})
    if stored.judge or originals.quoted_in(stored.rationale):
        changes["rationale"] = ERASED_RATIONALE
    return stored.model_copy(update=changes)


def _scrub_cases(connection: sa.Connection, hashes: list[str]) -> None:
    """In every revision. A case keeps its label, and still settles copies."""
    theirs = case.content_hash.in_(hashes)
    with_pattern = set(connection.scalars(sa.select(case.id).where(theirs, case.pattern.is_not(None))))
    for current in cases.select(connection, theirs, as_of(None)):
        tasks.remove(connection, "pattern", current.id)
        if current.pattern or current.tree:
            cases.put(connection, current)  # The new revision tells each index and cache of the change.
    connection.execute(sa.update(tables.cases).where(theirs).values(_UNWRITTEN))
    for chunk in chunks(with_pattern):
        connection.execute(sa.update(tables.cases).where(case.id.in_(chunk)).values(_NO_PATTERN))


def _scrub_notes(connection: sa.Connection, hashes: list[str], originals: Originals) -> None:
    their_cases = sa.select(case.id).where(case.content_hash.in_(hashes))
    their_posts = sa.select(verdict.post_id).where(verdict.content_hash.in_(hashes))
    written: list[tuple[sa.Column[Any], Condition]] = [
        (case.note, case.content_hash.in_(hashes)),
        (case.imported_note, case.content_hash.in_(hashes)),
        (_review.note, _review.case_id.in_(their_cases)),
        (_report.reason, _report.post_id.in_(their_posts)),
    ]
    for column, theirs in written:
        notes = connection.scalars(sa.select(column).where(theirs).distinct()).all()
        for chunk in chunks(filter(originals.quoted_in, notes)):
            connection.execute(sa.update(column.table).where(theirs, column.in_(chunk)).values({column: ERASED}))


def scrub_messages(connection: sa.Connection, replies: Replies) -> None:
    """Does the messages that are kept whole: posts that may be fetched again, and reviews that wait for their post."""
    for row in _kept_messages(connection, replies):
        own = (post.post_id == row.post_id, post.ledger == row.ledger)
        connection.execute(sa.update(tables.posts).where(*own).values(to_fetch=None))
    for row in _waiting_reviews(connection, replies):
        # With no record, a dead letter is made of the review itself.
        body = row.body | {"review": _without_parent(row.body["review"], replies), "record": None}
        own_task = (_task.kind == "review", _task.key == row.key, _task.scope == row.scope)
        connection.execute(sa.update(tables.tasks).where(*own_task).values(body=body))


def _kept_messages(connection: sa.Connection, replies: Replies) -> list[Any]:
    """One may be of an earlier edit, or carry more context than was loaded, so the stored links don't tell."""
    query = sa.select(post.post_id, post.ledger, post.to_fetch).where(post.to_fetch.is_not(None))
    rows = connection.execute(query.order_by(post.post_id).execution_options(yield_per=100))
    return [row for row in rows if _carries_one(row.to_fetch["post"], replies)]


def _waiting_reviews(connection: sa.Connection, replies: Replies) -> list[Any]:
    query = sa.select(_task.key, _task.scope, _task.post_id, _task.body).where(_task.kind == "review")
    found = []
    for row in connection.execute(query):
        review = row.body["review"]
        quotes = replies.originals.quoted_in([review.get("note"), _event(row.body["record"])])
        if quotes or _carries_one(review.get("post"), replies):
            found.append(row)
    return found


def _event(record: list[Any] | None) -> Any:
    """What a packed Kafka record says. It may hold more than the review that was read from it."""
    value = base64.b64decode(record[0] or "") if record else b""
    try:
        return jsontext.loads(value)
    except BadInput:
        return value.decode(errors="replace")


def _carries_one(message: dict[str, Any] | None, replies: Replies) -> bool:
    return any(_is_erased(entry, replies) for entry in (message or {}).get("context", ()))


def _is_erased(entry: dict[str, Any], replies: Replies) -> bool:
    if entry.get("id") is not None:
        return entry["id"] in replies.erased_ids
    return replies.originals.has_copy(entry.get("text", ""))


def _without_parent(review: dict[str, Any], replies: Replies) -> dict[str, Any]:
    if replies.originals.quoted_in(review.get("note")):
        review = review | {"note": ERASED}
    carried = review.get("post")
    if not (carried and _carries_one(carried, replies)):
        return review
    context = [entry for entry in carried["context"] if not _is_erased(entry, replies)]
    # Without its parent the reply may mean something else, so it mustn't pass for a whole post.
    unseen = [*carried.get("unseen", ()), "a post that was erased"]
    return review | {"post": carried | {"context": context, "unseen": unseen}}
