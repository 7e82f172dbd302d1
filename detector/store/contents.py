"""Posts' text, pictures and vectors, stored once by hash, apart from the cases and verdicts that point to them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import sqlalchemy as sa

from detector.content import Content, Picture, Related
from detector.messages import Problem, Relation
from detector.models.encoders import Vectors
from detector.store import tables, tasks, tombstones
from detector.store.clauses import case, verdict
from detector.store.database import chunks, insert_or_update, rows_among, upsert

_FLOAT = np.dtype("<f4")
_BATCH = 2000
_content, _link, _picture, _vectors = tables.contents.c, tables.contexts.c, tables.pictures.c, tables.vectors.c


@dataclass(frozen=True)
class Link:
    """What a content replies to or quotes."""

    relation: Relation
    key: str
    post_id: str | None
    shown: str | None
    """The hash of that content, unless it is unknown or was erased."""


def save(connection: sa.Connection, *contents: Content) -> None:
    """Also locks the rows until commit, so that none is dropped before the caller's reference to it is visible."""
    by_hash: dict[str, Content] = {}
    for content in contents:
        context = tuple(_unless_erased(connection, each) for each in content.context)
        by_hash |= {each.content.hash: each.content for each in context if each.content}
        by_hash[content.hash] = replace(content, context=context) if context else content
    for content_hash in sorted(by_hash):  # In one order, against deadlocks.
        _save_one(connection, by_hash[content_hash])


def load(connection: sa.Connection, content_hash: str | None) -> Content | None:
    row = connection.execute(sa.select(tables.contents).where(_content.hash == content_hash)).first()
    if row is None:
        return None
    stills = sa.select(_picture.data, _picture.seconds).where(_picture.content_hash == content_hash)
    pictures = tuple(Picture(*each) for each in connection.execute(stills.order_by(_picture.position)))
    context = tuple(
        Related(link.relation, link.key, load(connection, link.shown) if link.shown else None, link.post_id)
        for link in links(connection, content_hash)
    )
    unseen = tuple(Problem(**problem) for problem in row.unseen)
    return Content(row.text, pictures, tuple(row.sources), unseen, (), context, row.speech or "", row.lettering or "")


def links(connection: sa.Connection, content_hash: str | None) -> list[Link]:
    query = sa.select(*_link["relation", "key", "post_id", "shown"]).where(_link.content_hash == content_hash)
    return [Link(*row) for row in connection.execute(query.order_by(_link.position))]


def picture_times(connection: sa.Connection, content_hash: str | None) -> list[float | None]:
    """One for each of its pictures: None for a still."""
    query = sa.select(_picture.seconds).where(_picture.content_hash == content_hash)
    return list(connection.scalars(query.order_by(_picture.position)))


def with_pictures(connection: sa.Connection, hashes: Iterable[str | None]) -> set[str]:
    query = sa.select(_picture.content_hash).where(_picture.position == 0)
    return {row.content_hash for row in rows_among(connection, query, _picture.content_hash, hashes)}


def picture_route(content_hash: str | None, position: int = 0) -> str:
    """Where the HTTP API serves it."""
    return f"/v1/pictures/{content_hash}/{position}"


def picture(connection: sa.Connection, content_hash: str, position: int) -> Picture | None:
    query = sa.select(_picture.data).where(_picture.content_hash == content_hash, _picture.position == position)
    data = connection.scalar(query)
    return None if data is None else Picture(data)


def texts(connection: sa.Connection, hashes: Iterable[str | None]) -> dict[str | None, str]:
    rows = rows_among(connection, sa.select(_content.hash, _content.text), _content.hash, hashes)
    return {row.hash: row.text for row in rows}


def words(connection: sa.Connection, hashes: Iterable[str | None]) -> dict[str | None, str]:
    """As `Content.words`."""
    return {key: content.words for key, content in without_pictures(connection, hashes).items()}


def without_pictures(connection: sa.Connection, hashes: Iterable[str | None]) -> dict[str | None, Content]:
    """Each content's own words and the digests of its files."""
    query = sa.select(*_content["hash", "text", "sources", "speech", "lettering"])
    return {
        row.hash: Content(row.text, sources=tuple(row.sources), speech=row.speech or "", lettering=row.lettering or "")
        for row in rows_among(connection, query, _content.hash, hashes)
    }


def fingerprints(connection: sa.Connection, hashes: Iterable[str]) -> dict[str, str]:
    rows = rows_among(connection, sa.select(_content.hash, _content.fingerprint), _content.hash, hashes)
    return {row.hash: row.fingerprint for row in rows}


def still_stored(connection: sa.Connection, hashes: Iterable[str]) -> list[str]:
    """Keeps those from being dropped until commit."""
    query = sa.select(_content.hash).where(_content.hash.in_(list(hashes))).order_by(_content.hash)
    return list(connection.scalars(query.with_for_update(read=True, key_share=True)))


def set_lettering(connection: sa.Connection, content: Content) -> None:
    step = sa.update(tables.contents).where(_content.hash == content.hash)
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
    query = sa.select(tables.vectors).where(_vectors.encoders == encoders)
    return {
        row.content_hash: Vectors(
            image=tuple(np.frombuffer(row.images, _FLOAT).reshape(row.pictures, -1)) if row.pictures else (),
            text=(np.frombuffer(row.text, _FLOAT),) if row.text else (),
        )
        for row in rows_among(connection, query, _vectors.content_hash, hashes)
    }


def without_vectors(connection: sa.Connection, encoders: str) -> list[str]:
    """The hashes of cases' contents that have no vectors from these encoders."""
    content_hash = case.content_hash
    embedded = sa.exists().where(_vectors.content_hash == content_hash, _vectors.encoders == encoders)
    return list(connection.scalars(sa.select(content_hash).distinct().where(content_hash.is_not(None), ~embedded)))


def match_cases_to_vectors(connection: sa.Connection) -> None:
    """The index expects as many vectors of a case as the case says that it has."""
    encoders = sa.select(tables.head.c.encoders).scalar_subquery()
    own = (_vectors.content_hash == case.content_hash, _vectors.encoders == encoders)
    counts = {"pictures": _vectors.pictures, "has_text": sa.func.length(_vectors.text) > 0}
    differs = sa.exists().where(*own, sa.or_(*(case[name] != value for name, value in counts.items())))
    values = {name: sa.select(value).where(*own).scalar_subquery() for name, value in counts.items()}
    connection.execute(sa.update(tables.cases).where(differs).values(values))


def fingerprint_anew(connection: sa.Connection) -> None:
    """Works out every fingerprint and wording by today's rules, for contents that an earlier release stored."""
    query = (
        sa.select(*_content["hash", "text", "sources", "fingerprint", "wording"]).order_by(_content.hash).limit(_BATCH)
    )
    update = sa.update(tables.contents).where(_content.hash == sa.bindparam("content"))
    last = ""
    while rows := connection.execute(query.where(_content.hash > last)).all():
        context = defaultdict(list)
        theirs = sa.select(tables.contexts).where(_link.content_hash > last, _link.content_hash <= rows[-1].hash)
        for each in connection.execute(theirs.order_by(_link.position)):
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


def drop_other_vectors(connection: sa.Connection, encoders: str) -> None:
    connection.execute(sa.delete(tables.vectors).where(_vectors.encoders != encoders))


def unused() -> sa.ColumnElement[bool]:
    return sa.and_(
        ~sa.exists().where(verdict.content_hash == _content.hash),
        ~sa.exists().where(case.content_hash == _content.hash),
        ~sa.exists().where(_link.shown == _content.hash),
    )


def drop_unused(connection: sa.Connection, hashes: Iterable[str]) -> int:
    """Deletes those that no case, verdict or reply points to, with their pictures, vectors and context."""
    dropped = 0
    for chunk in chunks(sorted(set(hashes))):
        among = _content.hash.in_(chunk)
        # Waits for a `save` in progress; the next statement then sees the reference that came with it.
        connection.execute(sa.select(_content.hash).where(among).with_for_update()).all()
        shown = list(connection.scalars(sa.select(_link.shown).where(_link.content_hash.in_(chunk), _link.shown != "")))
        dropped += connection.execute(sa.delete(tables.contents).where(among, unused())).rowcount
        drop_unused(connection, shown)
    return dropped


def _save_one(connection: sa.Connection, content: Content) -> None:
    changes: dict[str, object] = {"used_at": datetime.now(UTC)}
    changes |= {name: getattr(content, name) for name in ("speech", "lettering") if getattr(content, name)}
    row = {name: getattr(content, name) for name in ("hash", "text", "sources", "fingerprint", "wording")}
    row["unseen"] = [problem.model_dump() for problem in content.unseen]
    connection.execute(insert_or_update(connection, tables.contents, changes), row | changes)
    for position, each in enumerate(content.context):
        link = {"content_hash": content.hash, "position": position, "relation": each.relation, "key": each.key}
        shown = {"shown": each.content and each.content.hash, "post_id": each.post_id}
        # The same reply may have stood under an identical post that was erased.
        refill = _link.shown.is_(None) if each.content else sa.false()
        connection.execute(insert_or_update(connection, tables.contexts, shown, refill), link | shown)
    has_pictures = sa.exists().where(_picture.content_hash == content.hash)
    if content.pictures and not connection.scalar(sa.select(has_pictures)):
        rows = [{"content_hash": content.hash, "position": n, **vars(each)} for n, each in enumerate(content.pictures)]
        connection.execute(sa.insert(tables.pictures), rows)


def _unless_erased(connection: sa.Connection, related: Related) -> Related:
    erased = related.post_id and tombstones.erased_at(connection, related.post_id)
    return replace(related, content=None, post_id=None) if erased else related


def _follow_fingerprint(connection: sa.Connection, content_hash: str, new: str) -> None:
    """Its cases take the new one. Their copies are settled again, as which posts those are has changed."""
    update = sa.update(tables.cases).where(case.content_hash == content_hash).values(fingerprint=new)
    states = connection.execute(update.returning(case.policy, case.precedent)).all()
    for policy in {state.policy for state in states if state.precedent}:
        tasks.add(connection, "copies", new, policy)
