"""Taking posts out of every table and every earlier revision."""

from dataclasses import dataclass, field

import sqlalchemy as sa

from detector.messages import Source
from detector.store import cards, cases, contents, ledger, replies, revisions, tables, tasks
from detector.store.clauses import Condition, as_of, verdict
from detector.store.clauses import case as state
from detector.store.database import chunks
from detector.store.replies import Originals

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


@dataclass
class Erased:
    """What an erasure removes."""

    post_ids: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """The posts and authors that were asked for, of which the store has nothing."""
    cases: int = 0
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


def survey(connection: sa.Connection, post_ids: list[str], authors: list[str]) -> tuple[Erased, replies.Replies]:
    """What erasing those posts and authors would remove, and where they live on in replies. It changes nothing."""
    erased = Erased(sorted({*post_ids, *posts_by(connection, authors)}))
    hashes = set[str]()
    for chunk in chunks(erased.post_ids):
        hashes |= _count(connection, chunk, erased)
    found = replies.find(connection, erased.post_ids, hashes)
    erased.replies, erased.originals = replies.post_ids(connection, found), found.originals
    erased.shared_contents = len(_shared(connection, hashes, found))
    erased.quoted_by = _quoting(connection, found)
    erased.reports = connection.scalar(sa.select(sa.func.count()).where(_reported_by(authors))) or 0
    erased.unknown = [post_id for post_id in post_ids if not _has_post(connection, post_id)]
    erased.unknown += [author for author in authors if not _has_author(connection, author)]
    return erased, found


def _count(connection: sa.Connection, post_ids: list[str], erased: Erased) -> set[str]:
    """Adds the posts' own rows to `erased`, and returns the hashes of their contents."""
    bodies = connection.scalars(sa.select(verdict.body).where(verdict.post_id.in_(post_ids)))
    verdicts = [ledger.read_body(body) for body in bodies]
    erased.verdicts += len(verdicts)
    erased.sources += dict.fromkeys(each.source for each in verdicts if each.source)
    reviewed = tables.reviews.c.post_id.in_(post_ids)
    waiting = sa.and_(tables.tasks.c.kind == "review", tables.tasks.c.post_id.in_(post_ids))
    for reviews in (reviewed, waiting):
        erased.reviews += connection.scalar(sa.select(sa.func.count()).where(reviews)) or 0
    own_cases = cases.of_posts(connection, post_ids)
    erased.cases += len(own_cases)
    return {each.content_hash for each in verdicts} | {case.content_hash for case in own_cases if case.content_hash}


def _shared(connection: sa.Connection, hashes: set[str], found: replies.Replies) -> set[str]:
    """Those of the contents that another post has too, as its own or as the context of a third."""
    link, shared = tables.contexts.c, set()
    for chunk in chunks(hashes):
        for table in (verdict, state):
            users = sa.select(table.content_hash, table.post_id).where(table.content_hash.in_(chunk)).distinct()
            shared |= {row.content_hash for row in connection.execute(users) if row.post_id not in found.erased_ids}
        for row in connection.execute(sa.select(tables.contexts).where(link.shown.in_(chunk))):
            if row.position not in found.links.get(row.content_hash, ()):
                shared.add(row.shown)
    return shared


def _quoting(connection: sa.Connection, found: replies.Replies) -> set[str]:
    """The other posts whose verdicts quote a pattern of the erased posts or of their replies."""
    losing = [state.post_id.in_(chunk) for chunk in chunks(found.erased_ids)]
    losing += [state.content_hash.in_(chunk) for chunk in chunks(found.links)]
    query = sa.select(verdict.post_id).join(tables.citations).where(verdict.decided_by != "precedent").distinct()
    quoting = set[str]()
    for condition in losing:
        with_pattern = sa.select(state.id).where(condition, state.pattern.is_not(None))
        quoting.update(connection.scalars(query.where(tables.citations.c.case_id.in_(with_pattern))))
    return quoting - found.erased_ids


def _reported_by(authors: list[str]) -> Condition:
    return sa.and_(tables.reports.c.kind == "report", tables.reports.c.reporter.in_(authors))


def _has_post(connection: sa.Connection, post_id: str) -> bool:
    naming = (tables.posts, tables.verdicts, tables.cases, tables.reviews, tables.tasks, tables.contexts)
    rows = (sa.exists().where(table.c.post_id == post_id) for table in naming)
    return bool(connection.scalar(sa.select(sa.or_(*rows))))


def _has_author(connection: sa.Connection, author: str) -> bool:
    has_reported = connection.scalar(sa.select(sa.exists().where(_reported_by([author]))))
    return bool(has_reported or posts_by(connection, [author]))


def posts(connection: sa.Connection, post_ids: list[str], erased: Erased) -> None:
    """All of an erasure in one transaction, as a restore needs it. It counts into `erased`.

    Follow it with `blank_citations`.
    """
    found = replies.find(connection, post_ids, _count(connection, post_ids, erased))
    # An export can bring back what was written about a reply that has lost its parent already.
    for chunk in chunks({*found.links, *replies.without_parent(connection)}):
        replies.scrub(connection, found, chunk)
    replies.scrub_messages(connection, found)
    own_rows(connection, post_ids)


def own_rows(connection: sa.Connection, post_ids: list[str]) -> None:
    """Do the replies first, as they are found by what this removes. Follow it with `blank_citations`."""
    connection.execute(sa.delete(tables.posts).where(tables.posts.c.post_id.in_(post_ids)))  # Waits for their locks.
    revisions.lock(connection)
    touched = cards.take_off(connection, post_ids=post_ids)
    contents.drop_unused(connection, _scrub_ledger(connection, post_ids) | _scrub_cases(connection, post_ids))
    cards.recount(connection, touched)


def _scrub_ledger(connection: sa.Connection, post_ids: list[str]) -> set[str]:
    gone = sa.delete(tables.verdicts).where(verdict.post_id.in_(post_ids)).returning(verdict.seq, verdict.content_hash)
    verdicts = connection.execute(gone).all()
    revisions.raise_seq_floor(connection, max((each.seq for each in verdicts), default=0))
    for table in (tables.reviews, tables.tasks):
        connection.execute(sa.delete(table).where(table.c.post_id.in_(post_ids)))
    return {each.content_hash for each in verdicts}


def _scrub_cases(connection: sa.Connection, post_ids: list[str]) -> set[str]:
    """The rows stay, blank, because an index that is behind must learn which of its vectors to drop."""
    found = cases.of_posts(connection, post_ids)
    for case in found:
        cases.put(connection, case)
        connection.execute(sa.update(tables.cases).where(state.id == case.id).values(_BLANK))
        tasks.remove(connection, "pattern", case.id)
    return {case.content_hash for case in found if case.content_hash}


def blank_citations(connection: sa.Connection, erased: Erased) -> bool:
    """Blanks erased patterns in some of the other posts' verdicts. Call it until it returns False."""
    cited = tables.citations.c
    of_erased_post = cited.case_id.in_(sa.select(state.id).where(state.status == "erased"))
    of_reply = cited.case_id.in_(sa.select(state.id).where(as_of(None), state.written_by == replies.ERASED))
    # A reply's case lives on, and the copies that it has settled are found by their citations.
    settled = sa.exists().where(verdict.id == cited.verdict_id, verdict.decided_by == "precedent")
    of_erased = of_erased_post | (of_reply & ~settled)
    if not (ids := list(connection.scalars(sa.select(cited.verdict_id).where(of_erased).limit(_CITATIONS_AT_ONCE)))):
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
