"""The counter that orders every change to the knowledge base, who made each, and the encoders of its vectors."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from detector.errors import Unavailable
from detector.store import tables

_signature = tables.signatures.c


class OtherEncoders(Unavailable):
    def __init__(self, stored: str, configured: str) -> None:
        super().__init__(
            f"the store's vectors come from {stored}, but the settings name {configured}: "
            "run `patmd kb reindex`, or set `encoders` and `media.ocr` back"
        )


@dataclass(frozen=True)
class Head:
    store_id: str
    revision: int
    encoders: str | None
    """None until the first case is stored."""
    seq_floor: int
    """No verdict that has left the ledger had a higher `seq`."""

    def require(self, encoders: str) -> None:
        if self.encoders not in (None, encoders):
            raise OtherEncoders(str(self.encoders), encoders)


def head(connection: sa.Connection) -> Head:
    return Head(**connection.execute(sa.select(tables.head)).mappings().one())


def lock(connection: sa.Connection) -> Head:
    """Holds off every other writer of cases until commit. Take a post's lock before this one, never after."""
    return Head(**connection.execute(sa.select(tables.head).with_for_update()).mappings().one())


def take_next(connection: sa.Connection) -> int:
    step = sa.update(tables.head).values(revision=tables.head.c.revision + 1).returning(tables.head.c.revision)
    return int(connection.execute(step).scalar_one())


def set_encoders(connection: sa.Connection, encoders: str) -> None:
    connection.execute(sa.update(tables.head).values(encoders=encoders))


def raise_seq_floor(connection: sa.Connection, seq: int) -> None:
    connection.execute(sa.update(tables.head).where(tables.head.c.seq_floor < seq).values(seq_floor=seq))


def before(connection: sa.Connection, time: datetime) -> int:
    """The last revision with no change at or after that time."""
    firsts = [
        connection.scalar(sa.select(sa.func.min(table.c.revision)).where(table.c.changed_at >= time))
        for table in (tables.cases, tables.calibrations, tables.approvals)
    ]
    return min((int(first) - 1 for first in firsts if first), default=head(connection).revision)


def sign(connection: sa.Connection, revision: int, name: str | None) -> None:
    """Puts the name to the change with that revision."""
    if name:
        changed = [sa.select(each.c.id).where(each.c.revision == revision) for each in (tables.cases, tables.approvals)]
        changed_id = connection.scalar(sa.union_all(*changed))
        connection.execute(sa.insert(tables.signatures).values(revision=revision, id=changed_id, name=name))


def names(connection: sa.Connection, revisions: Collection[int]) -> dict[int, str]:
    query = sa.select(_signature.revision, _signature.name).where(_signature.revision.in_(revisions))
    return {row.revision: row.name for row in connection.execute(query)}
