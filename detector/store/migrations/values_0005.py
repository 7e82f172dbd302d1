"""Brings the values that earlier releases stored up to schema 0005. That migration and a restore both need it.

It is frozen: it has its own copy of that schema's columns, text rules and hash, so that it gives the same result
whatever becomes of the live ones. A change to fingerprints needs a new migration, and no edit here.
"""

import hashlib
import json
import re
import unicodedata
from datetime import UTC, datetime

import decancer_py
import regex
import sqlalchemy as sa

_BATCH = 2000


def _table(name: str, *columns: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, columns))


_head = _table("head", "encoders")
_contents = _table("contents", "hash", "text", "sources", "fingerprint", "wording")
_contexts = _table("contexts", "content_hash")
_vectors = _table("vectors", "content_hash", "encoders", "text", "pictures")
_cases = _table("cases", "content_hash", "fingerprint", "pictures", "has_text")
_tasks = _table("tasks", "kind", "key", "scope")
_verdicts = _table("verdicts", "id", "ledger", "judged_at")
_outbox = _table("outbox", "verdict_id", "ledger", "judged_at")
_reviews = sa.table("reviews", sa.column("reviewed_at", sa.DateTime()))


def upgrade(connection: sa.Connection) -> None:
    """Safe to repeat."""
    _order_outbox(connection)
    _date_future_reviews_now(connection)
    _fingerprint_anew(connection)
    _match_cases_to_vectors(connection)


def _order_outbox(connection: sa.Connection) -> None:
    own = _verdicts.c.id == _outbox.c.verdict_id
    copied = {name: sa.select(_verdicts.c[name]).where(own).scalar_subquery() for name in ("ledger", "judged_at")}
    connection.execute(sa.update(_outbox).where(_outbox.c.ledger.is_(None)).values(copied))


def _date_future_reviews_now(connection: sa.Connection) -> None:
    """A review from the future would outrank every correction."""
    now = datetime.now(UTC).replace(tzinfo=None)  # Times are stored in UTC, with no zone.
    connection.execute(sa.update(_reviews).where(_reviews.c.reviewed_at > now).values(reviewed_at=now))


def _fingerprint_anew(connection: sa.Connection) -> None:
    """Invisible and look-alike characters used to count."""
    has_context = sa.exists().where(_contexts.c.content_hash == _contents.c.hash)
    query = sa.select(_contents).where(~has_context).order_by(_contents.c.hash).limit(_BATCH)
    last = ""
    while rows := connection.execute(query.where(_contents.c.hash > last)).all():
        last = rows[-1].hash
        for row in rows:
            text = _unescaped(row.text)
            if text.isascii():
                continue
            sources = json.loads(row.sources)
            fingerprint = _digest(_normalised(text), *sources)
            wording = _digest(_normalised(_folded(text)), str(len(sources)))
            if (row.fingerprint, row.wording) == (fingerprint, wording):
                continue
            own = sa.update(_contents).where(_contents.c.hash == row.hash)
            connection.execute(own.values(fingerprint=fingerprint, wording=wording))
            of_cases = sa.update(_cases).where(_cases.c.content_hash == row.hash)
            connection.execute(of_cases.values(fingerprint=fingerprint))
            _move_copies_tasks(connection, row.fingerprint, fingerprint)


def _move_copies_tasks(connection: sa.Connection, old: str, new: str) -> None:
    task, other = _tasks.c, _tasks.alias().c
    taken = sa.exists().where(other.kind == "copies", other.key == new, other.scope == task.scope)
    connection.execute(sa.update(_tasks).where(task.kind == "copies", task.key == old, ~taken).values(key=new))


def _match_cases_to_vectors(connection: sa.Connection) -> None:
    """The index expects as many vectors of a case as the case says that it has."""
    case, stored = _cases.c, _vectors.c
    encoders = sa.select(_head.c.encoders).scalar_subquery()
    own = (stored.content_hash == case.content_hash, stored.encoders == encoders)
    counts = {"pictures": stored.pictures, "has_text": sa.func.length(stored.text) > 0}
    differs = sa.exists().where(*own, sa.or_(*(case[name] != value for name, value in counts.items())))
    values = {name: sa.select(value).where(*own).scalar_subquery() for name, value in counts.items()}
    connection.execute(sa.update(_cases).where(differs).values(values))


# The text rules and the hash, as they were at schema 0005.

_ESCAPED = re.compile("\uffff([0-9a-f]{4})")
_INVISIBLE = regex.compile(r"(?V1)[\p{Default_Ignorable_Code_Point}--\u202e]")
_WORD = regex.compile(r"(?V1)[\p{Alphabetic}\p{Mark}]+")
_OF_ANOTHER_SCRIPT = regex.compile(r"(?V1)[\p{Letter}--\p{Latin}--\p{Common}]")
_LETTER = regex.compile(r"\p{Alphabetic}")
_MAY_PASS_FOR_LATIN = regex.compile(r"[\p{Latin}\p{Common}\p{Inherited}\p{Cyrillic}\p{Greek}\p{Cherokee}]+")
_ACCENTED_LATIN = regex.compile(r"[A-Za-z\xc0-\u024f\u1e00-\u1eff]+")
_HAS_LATIN = regex.compile(r"[A-Za-z]")
_UNSPACED_SCRIPTS = dict.fromkeys(("retain_chinese", "retain_japanese", "retain_korean", "retain_thai"), True)


def _unescaped(stored: str) -> str:
    """NUL and lone surrogates are stored as U+FFFF and four hex digits."""
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), stored)


def _digest(*parts: str) -> str:
    state = hashlib.sha256()
    for part in parts:
        data = part.encode("utf-8", "surrogatepass")
        state.update(len(data).to_bytes(8, "big"))
        state.update(data)
    return state.hexdigest()[:32]


def _normalised(text: str) -> str:
    return " ".join(_visible(text).casefold().split())


def _visible(text: str) -> str:
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))


def _folded(text: str) -> str:
    text = _visible(text)
    if 2 * len(_OF_ANOTHER_SCRIPT.findall(text)) > len(_LETTER.findall(text)):
        return text
    return _WORD.sub(lambda match: _plain(match[0]), text)


def _plain(word: str) -> str:
    disguised = _HAS_LATIN.search(word) or _MAY_PASS_FOR_LATIN.fullmatch(word)
    if not disguised or _ACCENTED_LATIN.fullmatch(word):
        return word
    return str(decancer_py.parse(word, disable_bidi=True, **_UNSPACED_SCRIPTS))
