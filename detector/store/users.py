"""The people who may sign in. Of a token only the hash is kept."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import sqlalchemy as sa

from detector.errors import NotFound, UsageError
from detector.store import tables
from detector.store.database import upsert

Role = Literal["moderator", "lead"]
LONGEST_NAME = 100
_user = tables.users.c


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    added_at: datetime
    removed: bool


def add(connection: sa.Connection, name: str, role: Role) -> str:
    """Returns the new user's token, which can't be had again."""
    if not (0 < len(name) <= LONGEST_NAME and name.isprintable() and name == name.strip()):
        raise UsageError(f"a user's name is 1 to {LONGEST_NAME} printable characters, with no space at either end")
    token = f"patmd_{secrets.token_urlsafe(32)}"
    row = {"token_hash": _hash(token), "name": name, "role": role, "added_at": datetime.now(UTC)}
    new = upsert(connection, tables.users).values(**row, handle=name.casefold()).on_conflict_do_nothing()
    if not connection.scalar(new.returning(_user.token_hash)):
        raise UsageError(f"there is a user {name!r} already: for a new token or role, run `patmd users remove` first")
    return token


def remove(connection: sa.Connection, name: str) -> None:
    removal = sa.update(tables.users).where(_user.handle == name.casefold()).values(handle=None)
    if not connection.execute(removal).rowcount:
        raise NotFound(f"there is no user {name[:LONGEST_NAME]!r}: see `patmd users list`")


def current(connection: sa.Connection) -> list[User]:
    return _select(connection, _user.handle.is_not(None))


def any_current(connection: sa.Connection) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(_user.handle.is_not(None)))))


def any_ever(connection: sa.Connection) -> bool:
    """Removed ones count: a store that has had a user needs signing in from then on."""
    return bool(connection.scalar(sa.select(sa.exists().select_from(tables.users))))


def named(connection: sa.Connection, name: str) -> User | None:
    return next(iter(_select(connection, _user.handle == name.casefold())), None)


def with_token(connection: sa.Connection, token: str) -> User | None:
    """Also a removed one."""
    return next(iter(_select(connection, _user.token_hash == _hash(token))), None)


def _select(connection: sa.Connection, which: sa.ColumnElement[bool]) -> list[User]:
    rows = connection.execute(sa.select(tables.users).where(which).order_by(_user.handle))
    return [User(row.name, row.role, row.added_at, row.handle is None) for row in rows]


def _hash(token: str) -> str:
    """A token has 256 random bits, so it needs neither salt nor a slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()
