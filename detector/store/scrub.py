"""Taking posts out of every table and every earlier revision."""

from dataclasses import dataclass, field

import sqlalchemy as sa

from detector.content import Content
from detector.messages import Source
from detector.store import card_sums, cards, cases, contents, ledger, revisions, tables, tasks
from detector.store.clauses import Condition, verdict
from detector.store.clauses import case as state
from detector.store.database import chunks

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
    post_ids: list[str] = field(default_factory=list)
    cases: int = 0
    verdicts: int = 0
    reviews: int = 0
    shared_contents: int = 0
    """Contents that stay, because other posts have the very same."""
    sources: list[Source] = field(default_factory=list)
    """Where the posts are in Kafka."""
    quoted_by: set[str] = field(default_factory=set)
    """Other posts, whose published verdicts quote an erased pattern."""


def posts_by(connection: sa.Connection, authors: list[str]) -> set[str]:
    return {
        post_id
        for table in (tables.posts, tables.cases)
        for post_id in connection.scalars(sa.select(table.c.post_id).where(table.c.author.in_(authors)))
    }


def posts(connection: sa.Connection, post_ids: list[str], erased: Erased) -> set[str]:
    """Counts into `erased`, and returns the hashes of the posts' contents. Follow it with `blank_citations`."""
    connection.execute(sa.delete(tables.posts).where(tables.posts.c.post_id.in_(post_ids)))  # Waits for their locks.
    revisions.lock(connection)
    touched = cards.take_off(connection, post_ids=post_ids)
    hashes = _scrub_ledger(connection, post_ids, erased) | _scrub_cases(connection, post_ids, erased)
    contents.drop_unused(connection, hashes | _scrub_contexts(connection, post_ids, hashes))
    card_sums.recount(connection, touched)
    return hashes


def _scrub_ledger(connection: sa.Connection, post_ids: list[str], erased: Erased) -> set[str]:
    gone = sa.delete(tables.verdicts).where(tables.verdicts.c.post_id.in_(post_ids)).returning(tables.verdicts.c.body)
    verdicts = [ledger.read_body(body) for body in connection.scalars(gone).all()]
    revisions.raise_seq_floor(connection, max((each.seq for each in verdicts), default=0))
    erased.verdicts += len(verdicts)
    erased.sources += dict.fromkeys(each.source for each in verdicts if each.source)
    erased.reviews += connection.execute(
        sa.delete(tables.reviews).where(tables.reviews.c.post_id.in_(post_ids))
    ).rowcount
    waiting = sa.delete(tables.tasks).where(tables.tasks.c.post_id.in_(post_ids)).returning(tables.tasks.c.kind)
    erased.reviews += list(connection.scalars(waiting)).count("review")
    return {each.content_hash for each in verdicts}


def _scrub_cases(connection: sa.Connection, post_ids: list[str], erased: Erased) -> set[str]:
    """The rows stay, blank, because an index that is behind must learn which of its vectors to drop."""
    found = cases.of_posts(connection, post_ids)
    for case in found:
        cases.put(connection, case)
        connection.execute(sa.update(tables.cases).where(state.id == case.id).values(_BLANK))
        tasks.remove(connection, "pattern", case.id)
    erased.cases += len(found)
    return {case.content_hash for case in found if case.content_hash}


def _scrub_contexts(connection: sa.Connection, post_ids: list[str], hashes: set[str]) -> set[str]:
    """Takes the posts out of the replies that name them, or that carry the same content with no id."""
    link, stored = tables.contexts.c, tables.contents.c
    about: list[Condition] = [link.post_id.in_(post_ids)]
    for chunk in chunks(hashes):
        rows = connection.execute(sa.select(stored.text, stored.sources).where(stored.hash.in_(chunk)))
        keys = [Content(row.text, sources=tuple(row.sources)).fingerprint for row in rows]
        about.append(sa.and_(link.post_id.is_(None), link.key.in_(keys)))
    shown = set()
    for condition in about:
        shown |= set(connection.scalars(sa.select(link.shown).where(condition, link.shown.is_not(None))))
        replies = sa.select(verdict.post_id).where(
            verdict.content_hash.in_(sa.select(link.content_hash).where(condition))
        )
        connection.execute(sa.update(tables.posts).where(tables.posts.c.post_id.in_(replies)).values(to_fetch=None))
        connection.execute(sa.update(tables.contexts).where(condition).values(shown=None, post_id=None))
    return shown


def blank_citations(connection: sa.Connection, erased: Erased) -> bool:
    """Blanks erased cases' patterns in some of the other posts' verdicts. Call it until it returns False."""
    cited = tables.citations.c
    of_erased = cited.case_id.in_(sa.select(state.id).where(state.status == "erased"))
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
