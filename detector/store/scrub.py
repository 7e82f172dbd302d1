"""Taking erased posts out of every table and every earlier revision, and out of their replies.

A reply loses its copy of the post, and whatever was written about it with that in view.

A model may retell a post in any words, so all that one wrote about a reply goes. What a person wrote goes only if it
quotes the post. The decisions themselves stay: actions, labels, scores and rules.
"""

import base64
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from detector import jsontext
from detector.content import Content
from detector.errors import BadInput
from detector.messages import Source, Verdict
from detector.store import cards, cases, contents, ledger, revisions, tables, tasks, tombstones
from detector.store.clauses import ERASED, Condition, as_of, case, content, post, teaches, verdict
from detector.store.database import chunks, rows_among
from detector.store.originals import Originals

ERASED_RATIONALE = "The reasons were erased, together with a post that this one replies to or quotes."

_link, _task, _review, _report = tables.contexts.c, tables.tasks.c, tables.reviews.c, tables.reports.c
_UNWRITTEN: dict[str, Any] = {"tree": [], "wrong_rationale": None, "wants_pattern": False}
_NO_PATTERN: dict[str, Any] = {"pattern": None, "written_by": ERASED, "checked": None, "held": False}
_CITATIONS_AT_ONCE = 500
_BLANK: dict[str, object] = {
    "status": "erased",
    "post_id": "",
    "tree": [],
    "wants_pattern": False,
    "precedent": False,
    **dict.fromkeys(["author", "content_hash", "fingerprint", "review_id", "wrong_rationale", "note", "pattern"]),
    **dict.fromkeys(["imported_note", "imported_by", "imported_at"]),
}


@dataclass(frozen=True)
class Replies:
    """Where some posts live on in others."""

    erased_ids: frozenset[str]
    originals: Originals
    links: dict[str, list[int]] = field(default_factory=dict)
    """By the hash of a reply's content, the positions in its context that hold one of the posts."""


@dataclass
class Erased:
    """What an erasure removes."""

    post_ids: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """The posts and authors that were asked for, of which the store has nothing."""
    cases: int = 0
    notes: int = 0
    """The cases of the posts and of their replies with a note, which the judge may have been shown."""
    verdicts: int = 0
    reviews: int = 0
    reports: int = 0
    """Those that the authors made, which lose their name and reason."""
    replies: set[str] = field(default_factory=set)
    """Other posts, which lose their copy of an erased one and what was written about them."""
    shared_contents: int = 0
    """Contents that stay, because other posts have the very same."""
    sources: list[Source] = field(default_factory=list)
    """Where the posts are in Kafka."""
    quoted_by: set[str] = field(default_factory=set)
    """Other posts, whose published verdicts quote an erased pattern."""
    originals: Originals = field(default_factory=Originals)
    """For finding the posts in what is kept outside the store."""


def posts_by(connection: sa.Connection, authors: list[str]) -> set[str]:
    return {
        post_id
        for table in (tables.posts, tables.cases)
        for post_id in connection.scalars(sa.select(table.c.post_id).where(table.c.author.in_(authors)))
    }


def survey(connection: sa.Connection, post_ids: list[str], authors: list[str]) -> tuple[Erased, Replies]:
    """What erasing those posts and authors would remove, and where they live on in replies. It changes nothing."""
    erased = Erased(sorted({*post_ids, *posts_by(connection, authors)}))
    hashes = set[str]()
    for chunk in chunks(erased.post_ids):
        hashes |= _count(connection, chunk, erased)
    found = _find_replies(connection, erased.post_ids, hashes)
    erased.replies, erased.originals = _reply_ids(connection, found), found.originals
    erased.shared_contents = len(_shared(connection, hashes, found))
    erased.quoted_by, erased.notes = _quoting(connection, found), _count_notes(connection, found)
    erased.reports = connection.scalar(sa.select(sa.func.count()).where(_reported_by(authors))) or 0
    erased.unknown = [post_id for post_id in post_ids if not _has_post(connection, post_id)]
    erased.unknown += [author for author in authors if not _has_author(connection, author)]
    return erased, found


def posts(connection: sa.Connection, post_ids: list[str], erased: Erased) -> None:
    """All of an erasure in one transaction, as a restore needs it. It counts into `erased`.

    Follow it with `blank_citations`.
    """
    found = _find_replies(connection, post_ids, _count(connection, post_ids, erased))
    # An export can bring back what was written about a reply that has lost its parent already.
    for chunk in chunks({*found.links, *_orphaned(connection)}):
        from_replies(connection, found, chunk)
    from_messages(connection, found)
    own_rows(connection, post_ids)


def own_rows(connection: sa.Connection, post_ids: list[str]) -> None:
    """Do the replies first, as they are found by what this removes. Follow it with `blank_citations`."""
    connection.execute(sa.delete(tables.posts).where(post.post_id.in_(post_ids)))  # Waits for their locks.
    revisions.lock(connection)
    touched = cards.take_off(connection, post_ids=post_ids)
    contents.drop_unused(connection, _delete_from_ledger(connection, post_ids) | _blank_cases(connection, post_ids))
    cards.recount(connection, touched)


def blank_citations(connection: sa.Connection, erased: Erased) -> bool:
    """Blanks erased patterns in some of the other posts' verdicts. Call it until it returns False."""
    cited = tables.citations.c
    of_erased_post = cited.case_id.in_(sa.select(case.id).where(case.status == "erased"))
    lost_its_pattern = sa.and_(as_of(None), case.written_by == ERASED)
    lost_a_note = (case.note == ERASED) | (case.imported_note == ERASED)  # In any revision.
    of_reply = cited.case_id.in_(sa.select(case.id).where(lost_its_pattern | lost_a_note))
    # A reply's case lives on, and the copies that it has settled are found by their citations.
    settled = sa.exists().where(verdict.id == cited.verdict_id, verdict.decided_by == "precedent")
    of_erased = of_erased_post | (of_reply & ~settled)
    ids = connection.scalars(sa.select(cited.verdict_id).where(of_erased).limit(_CITATIONS_AT_ONCE)).all()
    if not ids:
        return False
    gone = sa.delete(tables.citations).where(cited.verdict_id.in_(ids), of_erased).returning(cited.case_id)
    case_ids = set(connection.scalars(gone))
    bodies = connection.scalars(sa.select(verdict.body).where(verdict.id.in_(ids)).with_for_update())
    # One that names the case as its precedent quotes nothing.
    quoting = [ledger.without_patterns(each, case_ids) for each in map(ledger.read_body, bodies) if each.patterns]
    if quoting:
        step = sa.update(tables.verdicts).where(verdict.id == sa.bindparam("verdict"))
        connection.execute(step, [{"verdict": each.id, "body": each.to_json()} for each in quoting])
    erased.quoted_by.update(each.post_id for each in quoting)
    return True


def from_replies(connection: sa.Connection, replies: Replies, hashes: list[str]) -> None:
    """Does the replies with those contents. Follow it with `blank_citations`."""
    theirs = sa.select(verdict.post_id).where(verdict.content_hash.in_(hashes))
    # This also takes the posts' locks, which come before that of the revisions.
    connection.execute(sa.update(tables.posts).where(post.post_id.in_(theirs)).values(to_fetch=None))
    revisions.lock(connection)
    _blank_reasons(connection, hashes, replies.originals)
    _blank_patterns(connection, hashes)
    _blank_notes(connection, hashes, replies.originals)
    shown = set[str]()
    for content_hash in hashes:
        holding = (_link.content_hash == content_hash, _link.position.in_(replies.links.get(content_hash, [])))
        shown.update(connection.scalars(sa.select(_link.shown).where(*holding, _link.shown.is_not(None))))
        connection.execute(sa.update(tables.contexts).where(*holding).values(shown=None, post_id=None))
    contents.drop_unused(connection, shown)


def fit_to_store(connection: sa.Connection, reply: Content, verdicts: list[Verdict]) -> list[Verdict]:
    """The verdicts, without their reasons if a post in the reply's context was erased while it was judged."""
    shown = [(each.post_id, None, None) for each in reply.context if each.post_id and each.content]
    if not (shown and any(tombstones.times(connection, shown))):
        return verdicts
    return [_without_reasons(each, Originals()) for each in verdicts]


def from_messages(connection: sa.Connection, replies: Replies) -> None:
    """Does the messages that are kept whole: posts that may be fetched again, and reviews that wait for their post."""
    for row in _kept_messages(connection, replies):
        own = (post.post_id == row.post_id, post.ledger == row.ledger)
        connection.execute(sa.update(tables.posts).where(*own).values(to_fetch=None))
    for row in _waiting_reviews(connection, replies):
        # With no record, a dead letter is made of the review itself.
        body = row.body | {"review": _without_parent(row.body["review"], replies), "record": None}
        own_task = (_task.kind == "review", _task.key == row.key, _task.scope == row.scope)
        connection.execute(sa.update(tables.tasks).where(*own_task).values(body=body))


def _count(connection: sa.Connection, post_ids: list[str], erased: Erased) -> set[str]:
    """Adds the posts' own rows to `erased`, and returns the hashes of their contents."""
    bodies = connection.scalars(sa.select(verdict.body).where(verdict.post_id.in_(post_ids)))
    verdicts = [ledger.read_body(body) for body in bodies]
    erased.verdicts += len(verdicts)
    erased.sources += dict.fromkeys(each.source for each in verdicts if each.source)
    reviewed = _review.post_id.in_(post_ids)
    waiting = sa.and_(_task.kind == "review", _task.post_id.in_(post_ids))
    for reviews in (reviewed, waiting):
        erased.reviews += connection.scalar(sa.select(sa.func.count()).where(reviews)) or 0
    own_cases = cases.of_posts(connection, post_ids)
    erased.cases += len(own_cases)
    return {each.content_hash for each in verdicts} | {each.content_hash for each in own_cases if each.content_hash}


def _shared(connection: sa.Connection, hashes: set[str], found: Replies) -> set[str]:
    """Those of the contents that another post has too, as its own or as the context of a third."""
    shared = set()
    for chunk in chunks(hashes):
        for table in (verdict, case):
            users = sa.select(table.content_hash, table.post_id).where(table.content_hash.in_(chunk)).distinct()
            shared |= {row.content_hash for row in connection.execute(users) if row.post_id not in found.erased_ids}
        for row in connection.execute(sa.select(tables.contexts).where(_link.shown.in_(chunk))):
            if row.position not in found.links.get(row.content_hash, ()):
                shared.add(row.shown)
    return shared


def _losing(found: Replies) -> list[Condition]:
    """The cases of the erased posts and of their replies, in every revision, some at a time."""
    own = [case.post_id.in_(chunk) for chunk in chunks(found.erased_ids)]
    return [*own, *(case.content_hash.in_(chunk) for chunk in chunks(found.links))]


def _count_notes(connection: sa.Connection, found: Replies) -> int:
    noted = sa.select(case.id).where((case.note != "") | (case.imported_note != ""))
    return len({case_id for some in _losing(found) for case_id in connection.scalars(noted.where(some))})


def _quoting(connection: sa.Connection, found: Replies) -> set[str]:
    """The other posts whose verdicts quote a pattern of the erased posts or of their replies."""
    query = sa.select(verdict.post_id).join(tables.citations).where(verdict.decided_by != "precedent").distinct()
    quoting = set[str]()
    for condition in _losing(found):
        shown = sa.select(case.id).where(condition, case.pattern.is_not(None) | teaches())
        quoting.update(connection.scalars(query.where(tables.citations.c.case_id.in_(shown))))
    return quoting - found.erased_ids


def _reported_by(authors: list[str]) -> Condition:
    return sa.and_(_report.kind == "report", _report.reporter.in_(authors))


def _has_post(connection: sa.Connection, post_id: str) -> bool:
    naming = (tables.posts, tables.verdicts, tables.cases, tables.reviews, tables.tasks, tables.contexts)
    rows = (sa.exists().where(table.c.post_id == post_id) for table in naming)
    return bool(connection.scalar(sa.select(sa.or_(*rows))))


def _has_author(connection: sa.Connection, author: str) -> bool:
    has_reported = connection.scalar(sa.select(sa.exists().where(_reported_by([author]))))
    return bool(has_reported or posts_by(connection, [author]))


def _delete_from_ledger(connection: sa.Connection, post_ids: list[str]) -> set[str]:
    gone = sa.delete(tables.verdicts).where(verdict.post_id.in_(post_ids)).returning(verdict.seq, verdict.content_hash)
    verdicts = connection.execute(gone).all()
    revisions.raise_seq_floor(connection, max((each.seq for each in verdicts), default=0))
    for table in (tables.reviews, tables.tasks):
        connection.execute(sa.delete(table).where(table.c.post_id.in_(post_ids)))
    return {each.content_hash for each in verdicts}


def _blank_cases(connection: sa.Connection, post_ids: list[str]) -> set[str]:
    """The rows stay, blank, because an index that is behind must learn which of its vectors to drop."""
    found = cases.of_posts(connection, post_ids)
    for each in found:
        cases.put(connection, each)
        connection.execute(sa.update(tables.cases).where(case.id == each.id).values(_BLANK))
        connection.execute(sa.delete(tables.scores).where(tables.scores.c.case_id == each.id))
        tasks.remove(connection, "pattern", each.id)
    return {each.content_hash for each in found if each.content_hash}


def _find_replies(connection: sa.Connection, post_ids: Collection[str], hashes: Collection[str]) -> Replies:
    """`hashes` are those of the posts' own contents. It changes nothing, and reads every context that has no id."""
    query = sa.select(_link.content_hash, _link.position, _link.shown)
    named = list(rows_among(connection, query, _link.post_id, post_ids))
    # A reply may have the only copy, if the post never came or has expired.
    known = {*hashes, *(row.shown for row in named if row.shown)}
    originals = Originals(contents.without_pictures(connection, known).values())
    links = defaultdict(list)
    for row in [*named, *_unnamed_copies(connection, originals, known)]:
        links[row.content_hash].append(row.position)
    return Replies(frozenset(post_ids), originals, dict(links))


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


def _orphaned(connection: sa.Connection) -> list[str]:
    """The hashes of the contents that an earlier erasure has taken a post from."""
    query = sa.select(_link.content_hash).where(_link.post_id.is_(None), _link.shown.is_(None))
    return list(connection.scalars(query.distinct()))


def _reply_ids(connection: sa.Connection, replies: Replies) -> set[str]:
    """The other posts in which the erased ones live on."""
    found = {row.post_id for row in [*_kept_messages(connection, replies), *_waiting_reviews(connection, replies)]}
    for chunk in chunks(replies.links):
        for table in (verdict, case):
            found.update(connection.scalars(sa.select(table.post_id).where(table.content_hash.in_(chunk))))
    return found - replies.erased_ids


def _blank_reasons(connection: sa.Connection, hashes: list[str], originals: Originals) -> None:
    bodies = connection.scalars(sa.select(verdict.body).where(verdict.content_hash.in_(hashes)).with_for_update())
    for stored in map(ledger.read_body, bodies.all()):
        if (blank := _without_reasons(stored, originals)) != stored:
            ledger.rewrite(connection, blank)


def _without_reasons(stored: Verdict, originals: Originals) -> Verdict:
    changes: dict[str, Any] = {"tree": []}
    if stored.judge:
        changes["judge"] = stored.judge.model_copy(update={"analysis": ERASED})
    if stored.judge or originals.quoted_in(stored.rationale):
        changes["rationale"] = ERASED_RATIONALE
    return stored.model_copy(update=changes)


def _blank_patterns(connection: sa.Connection, hashes: list[str]) -> None:
    """In every revision. A case keeps its label, and still settles copies."""
    theirs = case.content_hash.in_(hashes)
    with_pattern = set(connection.scalars(sa.select(case.id).where(theirs, case.pattern.is_not(None))))
    for current in cases.select(connection, theirs, as_of(None)):
        tasks.remove(connection, "pattern", current.id)
        if current.pattern or current.tree or current.is_found_by_words or current.teaches:
            cases.put(connection, current)  # The new revision tells each index and cache of the change.
    connection.execute(sa.update(tables.cases).where(theirs).values(_UNWRITTEN))
    for chunk in chunks(with_pattern):
        connection.execute(sa.update(tables.cases).where(case.id.in_(chunk)).values(_NO_PATTERN))


def _blank_notes(connection: sa.Connection, hashes: list[str], originals: Originals) -> None:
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
