"""Posts' text, pictures and vectors, stored once by hash, apart from the cases and verdicts that point to them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import sqlalchemy as sa

from detector.content import Content, Picture, Related
from detector.messages import Problem
from detector.models.encoders import Vectors
from detector.store import tables, tasks, tombstones
from detector.store.database import chunks, upsert

_FLOAT = np.dtype("<f4")
_BATCH = 2000


def save(connection: sa.Connection, *contents: Content) -> None:
    """Also locks the rows until commit, so that none is dropped before the caller's reference to it is visible."""
    by_hash: dict[str, Content] = {}
    for content in contents:
        context = tuple(_unless_erased(connection, each) for each in content.context)
        by_hash |= {each.content.hash: each.content for each in context if each.content}
        by_hash[content.hash] = replace(content, context=context) if context else content
    for content_hash in sorted(by_hash):  # In one order, against deadlocks.
        _save_one(connection, by_hash[content_hash])


def _save_one(connection: sa.Connection, content: Content) -> None:
    now = datetime.now(UTC)
    row = upsert(connection, tables.contents).values(
        hash=content.hash,
        text=content.text,
        sources=content.sources,
        unseen=[problem.model_dump() for problem in content.unseen],
        used_at=now,
        fingerprint=content.fingerprint,
        wording=content.wording,
        speech=content.speech or None,
        lettering=content.lettering or None,
    )
    read = {name: getattr(content, name) for name in ("speech", "lettering") if getattr(content, name)}
    connection.execute(row.on_conflict_do_update(index_elements=["hash"], set_={"used_at": now, **read}))
    for position, each in enumerate(content.context):
        shown = {"shown": each.content and each.content.hash, "post_id": each.post_id}
        link = upsert(connection, tables.contexts).values(
            content_hash=content.hash, position=position, relation=each.relation, key=each.key, **shown
        )
        # The same reply may have stood under an identical post that was erased.
        refill = tables.contexts.c.shown.is_(None) if each.content else sa.false()
        key = list(tables.contexts.primary_key)
        connection.execute(link.on_conflict_do_update(index_elements=key, set_=shown, where=refill))
    has_pictures = sa.exists().where(tables.pictures.c.content_hash == content.hash)
    if content.pictures and not connection.scalar(sa.select(has_pictures)):
        connection.execute(
            sa.insert(tables.pictures),
            [{"content_hash": content.hash, "position": i, "data": p.data} for i, p in enumerate(content.pictures)],
        )


def _unless_erased(connection: sa.Connection, related: Related) -> Related:
    erased = related.post_id and tombstones.erased_at(connection, related.post_id)
    return replace(related, content=None, post_id=None) if erased else related


def load(connection: sa.Connection, content_hash: str | None) -> Content | None:
    row = connection.execute(sa.select(tables.contents).where(tables.contents.c.hash == content_hash)).first()
    if row is None:
        return None
    stills = sa.select(tables.pictures.c.data).where(tables.pictures.c.content_hash == content_hash)
    pictures = tuple(map(Picture, connection.scalars(stills.order_by(tables.pictures.c.position))))
    links = sa.select(tables.contexts).where(tables.contexts.c.content_hash == content_hash)
    context = tuple(
        Related(link.relation, link.key, link.shown and load(connection, link.shown), link.post_id)
        for link in connection.execute(links.order_by(tables.contexts.c.position)).all()
    )
    unseen = tuple(Problem(**problem) for problem in row.unseen)
    return Content(row.text, pictures, tuple(row.sources), unseen, (), context, row.speech or "", row.lettering or "")


def texts(connection: sa.Connection, hashes: Iterable[str | None]) -> dict[str | None, str]:
    query = sa.select(tables.contents.c.hash, tables.contents.c.text)
    return {
        row.hash: row.text
        for chunk in chunks(hashes)
        for row in connection.execute(query.where(tables.contents.c.hash.in_(chunk)))
    }


def words(connection: sa.Connection, hashes: Iterable[str | None]) -> dict[str | None, str]:
    """As `Content.words`."""
    stored = tables.contents.c
    query = sa.select(stored.hash, stored.text, stored.speech, stored.lettering)
    return {
        row.hash: Content(row.text, speech=row.speech or "", lettering=row.lettering or "").words
        for chunk in chunks(hashes)
        for row in connection.execute(query.where(stored.hash.in_(chunk)))
    }


def set_lettering(connection: sa.Connection, content: Content) -> None:
    step = sa.update(tables.contents).where(tables.contents.c.hash == content.hash)
    connection.execute(step.values(lettering=content.lettering or None))


def save_vectors(connection: sa.Connection, content_hash: str, encoders: str, vectors: Vectors) -> None:
    row = upsert(connection, tables.vectors).values(
        content_hash=content_hash,
        encoders=encoders,
        text=b"".join(vector.astype(_FLOAT).tobytes() for vector in vectors.text),
        images=b"".join(vector.astype(_FLOAT).tobytes() for vector in vectors.image),
        pictures=len(vectors.image),
    )
    connection.execute(row.on_conflict_do_nothing())


def load_vectors(connection: sa.Connection, hashes: Iterable[str | None], encoders: str) -> dict[str | None, Vectors]:
    query = sa.select(tables.vectors).where(tables.vectors.c.encoders == encoders)
    return {
        row.content_hash: Vectors(
            image=tuple(np.frombuffer(row.images, _FLOAT).reshape(row.pictures, -1)) if row.pictures else (),
            text=(np.frombuffer(row.text, _FLOAT),) if row.text else (),
        )
        for chunk in chunks(hashes)
        for row in connection.execute(query.where(tables.vectors.c.content_hash.in_(chunk)))
    }


def without_vectors(connection: sa.Connection, encoders: str) -> list[str]:
    """The hashes of cases' contents that have no vectors from these encoders."""
    content_hash, stored = tables.cases.c.content_hash, tables.vectors.c
    embedded = sa.exists().where(stored.content_hash == content_hash, stored.encoders == encoders)
    return list(connection.scalars(sa.select(content_hash).distinct().where(content_hash.is_not(None), ~embedded)))


def match_cases_to_vectors(connection: sa.Connection) -> None:
    """The index expects as many vectors of a case as the case says that it has."""
    case, stored = tables.cases.c, tables.vectors.c
    encoders = sa.select(tables.head.c.encoders).scalar_subquery()
    own = (stored.content_hash == case.content_hash, stored.encoders == encoders)
    counts = {"pictures": stored.pictures, "has_text": sa.func.length(stored.text) > 0}
    differs = sa.exists().where(*own, sa.or_(*(case[name] != value for name, value in counts.items())))
    values = {name: sa.select(value).where(*own).scalar_subquery() for name, value in counts.items()}
    connection.execute(sa.update(tables.cases).where(differs).values(values))


def fingerprint_anew(connection: sa.Connection) -> None:
    """Works out every fingerprint and wording by today's rules, for contents that an earlier release stored."""
    stored, link = tables.contents.c, tables.contexts.c
    query = sa.select(*stored["hash", "text", "sources", "fingerprint", "wording"]).order_by(stored.hash).limit(_BATCH)
    update = sa.update(tables.contents).where(stored.hash == sa.bindparam("content"))
    last = ""
    while rows := connection.execute(query.where(stored.hash > last)).all():
        context = defaultdict(list)
        links = sa.select(tables.contexts).where(link.content_hash > last, link.content_hash <= rows[-1].hash)
        for each in connection.execute(links.order_by(link.position)):
            context[each.content_hash].append(Related(each.relation, each.key, None))
        changed = []
        for row in rows:
            content = Content(row.text, sources=tuple(row.sources), context=tuple(context[row.hash]))
            if content.fingerprint != row.fingerprint:
                _follow_fingerprint(connection, row.hash, content.fingerprint)
            if (content.fingerprint, content.wording) != (row.fingerprint, row.wording):
                changed.append({"content": row.hash, "fingerprint": content.fingerprint, "wording": content.wording})
        if changed:
            connection.execute(update, changed)
        last = rows[-1].hash


def _follow_fingerprint(connection: sa.Connection, content_hash: str, new: str) -> None:
    """Its cases take the new one. Their copies are settled again, as which posts those are has changed."""
    case = tables.cases.c
    update = sa.update(tables.cases).where(case.content_hash == content_hash).values(fingerprint=new)
    states = connection.execute(update.returning(case.policy, case.precedent)).all()
    for policy in {state.policy for state in states if state.precedent}:
        tasks.add(connection, "copies", new, policy)


def drop_other_vectors(connection: sa.Connection, encoders: str) -> None:
    connection.execute(sa.delete(tables.vectors).where(tables.vectors.c.encoders != encoders))


def unused() -> sa.ColumnElement[bool]:
    return sa.and_(
        ~sa.exists().where(tables.verdicts.c.content_hash == tables.contents.c.hash),
        ~sa.exists().where(tables.cases.c.content_hash == tables.contents.c.hash),
        ~sa.exists().where(tables.contexts.c.shown == tables.contents.c.hash),
    )


def drop_unused(connection: sa.Connection, hashes: Iterable[str]) -> int:
    """Deletes those that no case, verdict or reply points to, with their pictures, vectors and context."""
    dropped = 0
    for chunk in chunks(sorted(set(hashes))):
        among = tables.contents.c.hash.in_(chunk)
        # Waits for a `save` in progress; the next statement then sees the reference that came with it.
        connection.execute(sa.select(tables.contents.c.hash).where(among).with_for_update()).all()
        link = tables.contexts.c
        shown = list(connection.scalars(sa.select(link.shown).where(link.content_hash.in_(chunk), link.shown != "")))
        dropped += connection.execute(sa.delete(tables.contents).where(among, unused())).rowcount
        drop_unused(connection, shown)
    return dropped
