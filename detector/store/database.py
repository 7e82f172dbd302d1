"""Transactions on SQLite or PostgreSQL, run off the event loop."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_random

from detector.concurrency import Batcher
from detector.errors import Unavailable, UsageError
from detector.store.migrations import upgrade

P = ParamSpec("P")
T = TypeVar("T")
In = TypeVar("In")
Connection: TypeAlias = sa.Connection
"""An open transaction. Code outside the store only passes it on to the store's functions."""

_WRITE_LIMITS = {
    "idle_in_transaction_session_timeout": "20s",
    "tcp_keepalives_idle": "20s",
    "tcp_keepalives_interval": "5s",
    "lock_timeout": "30s",
}
"""So that a worker which freezes or loses its host doesn't hold its rows for ever. Set for each transaction, as a
pooler would refuse them on connecting."""

_UNWRITABLE = {
    **dict.fromkeys(("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "53100"), "free some of its disk"),
    **dict.fromkeys(("SQLITE_READONLY", "25006"), "it is read-only, so check database_url"),
}
"""Advice by SQLite's error name or PostgreSQL's SQLSTATE, for the failures that reading doesn't show."""
_UNWRITABLE_SECONDS = 60

_WRITER_LOCK = {"classid": 0x7061746D, "objid": 1}
"""The advisory lock that each transaction which adds verdicts holds on PostgreSQL."""
_LONGEST_WAIT = 90
_WRITERS = sa.text(
    "SELECT virtualtransaction FROM pg_locks JOIN pg_database ON pg_database.oid = database"
    " WHERE locktype = 'advisory' AND classid = :classid AND objid = :objid AND datname = current_database()"
).bindparams(**_WRITER_LOCK)


class Database:
    """A transaction is a plain function of a connection, so none can wait on a model. Both kinds raise Unavailable."""

    def __init__(self, url: str | Path) -> None:
        """A path is a SQLite file."""
        self.url = _address(url) if isinstance(url, str) else sa.URL.create("sqlite", database=str(url))
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._engine = _sqlite(self.url) if self.is_sqlite else _postgresql(self.url)
        self._readers = ThreadPoolExecutor(4, "sql-read")
        self._writers = ThreadPoolExecutor(1 if self.is_sqlite else 4, "sql-write")
        self._unwritable = (0.0, "")

    async def migrate(self) -> None:
        await self.write(upgrade)

    async def read(self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs `work` on one snapshot of the database."""
        return await self._run(self._readers, False, lambda connection: work(connection, *args, **kwargs))

    async def write(self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Commits if `work` returns. Once begun, it runs to its end even if the caller is cancelled."""
        return await self._run(self._writers, True, lambda connection: work(connection, *args, **kwargs))

    def batched(self, work: Callable[[sa.Connection, list[In]], Sequence[T]], writes: bool) -> Batcher[In, T]:
        """Callers that gather while one transaction runs share the next, which starts after each of them called."""

        def run(items: list[In]) -> Sequence[T]:
            return self._transaction(writes, lambda connection: work(connection, items))

        return Batcher(run, self._writers if writes else self._readers, 200)

    def require_writable(self) -> None:
        """Raises Unavailable for a minute after a write found it full or read-only. Small writes may still succeed."""
        until, cause = self._unwritable
        if time.monotonic() < until:
            raise Unavailable(cause)

    async def wait_for_writers(self) -> None:
        """Afterwards each verdict is either visible, or will take in all that was committed before.

        On PostgreSQL nobody else sees the verdicts that a transaction is adding. Raises Unavailable.
        """
        if self.is_sqlite:  # It has one writer at a time.
            return
        deadline = time.monotonic() + _LONGEST_WAIT
        running = await self.read(_running_writers)
        while running:
            if time.monotonic() > deadline:
                raise Unavailable(f"a worker's transaction hasn't ended in {_LONGEST_WAIT} s: see pg_stat_activity")
            await asyncio.sleep(0.05)
            running &= await self.read(_running_writers)

    async def forget_deleted(self) -> bool:
        """Empties SQLite's write-ahead log, which still holds deleted rows. False if a long reader prevented it."""

        def checkpoint() -> bool:
            with self._translated(), self._engine.connect() as connection:
                return not connection.connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

        return not self.is_sqlite or await asyncio.get_running_loop().run_in_executor(self._writers, checkpoint)

    async def aclose(self) -> None:
        for threads in (self._readers, self._writers):
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)
        self._engine.dispose()

    async def _run(self, threads: ThreadPoolExecutor, writes: bool, work: Callable[[sa.Connection], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(threads, self._transaction, writes, work)

    def _transaction(self, writes: bool, work: Callable[[sa.Connection], T]) -> T:
        with self._translated(), self._engine.connect() as connection:
            if not (writes or self.is_sqlite):
                connection.execution_options(isolation_level="REPEATABLE READ")
            with connection.execution_options(writes=writes).begin():
                if writes:
                    _set_local(connection, _WRITE_LIMITS)
                return work(connection)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.IntegrityError, sa.exc.DataError):
            raise
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            original = getattr(error, "orig", error)
            cause = " ".join(str(original).split())[:300]
            code = getattr(original, "sqlstate", None) or getattr(original, "sqlite_errorname", "")
            where = self.url.set(query={}).render_as_string(hide_password=True)
            held = code == "55P03" or "is locked" in cause
            advice = "a long write, such as a restore, has to end first" if held else "check database_url"
            message = f"can't use the database {where} ({cause}): {_UNWRITABLE.get(code, advice)}"
            if code in _UNWRITABLE:
                self._unwritable = time.monotonic() + _UNWRITABLE_SECONDS, message
            raise Unavailable(message) from None


def upsert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes `on_conflict_do_…`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def insert_or_update(
    connection: sa.Connection, table: sa.Table, changes: dict[str, Any], where: sa.ColumnElement[bool] | None = None
) -> sa.Insert:
    """An INSERT. A row that has the same primary key takes the changes instead, if it meets the condition."""
    key = list(table.primary_key)
    return upsert(connection, table).on_conflict_do_update(index_elements=key, set_=changes, where=where)


def allow_pauses(connection: sa.Connection) -> None:
    """For a write that waits on its input between statements."""
    _set_local(connection, {"idle_in_transaction_session_timeout": "0"})


def expect_bulk(connection: sa.Connection) -> None:
    """For a write of very many rows. With its usual cache of 2 MB, SQLite writes each index page out many times."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA cache_size=-131072")  # In KiB.


def chunks(values: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Lists short enough for an IN clause."""
    remaining = iter(values)
    while chunk := list(islice(remaining, size)):
        yield chunk


def announce(connection: sa.Connection) -> None:
    """Call it before reading what a verdict depends on. The lock is only a sign: it never makes anyone wait."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock_shared(*_WRITER_LOCK.values())))


def rows_among(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], column: sa.ColumnElement[Any], values: Iterable[Any]
) -> Iterator[Any]:
    """The query's rows in which the column has one of the values, however many those are."""
    for chunk in chunks(values):
        yield from connection.execute(query.where(column.in_(chunk)))


def _set_local(connection: sa.Connection, settings: dict[str, str]) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(*(sa.func.set_config(name, value, True) for name, value in settings.items())))


def _address(url: str) -> sa.URL:
    advice = "use sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE"
    try:
        address = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(f"database_url is not a URL: {advice}") from None
    if address.get_backend_name() in ("postgresql", "postgres"):
        return address.set(drivername="postgresql+psycopg")
    if address.get_backend_name() == "sqlite" and address.database not in (None, "", ":memory:"):
        return address.set(drivername="sqlite")
    raise UsageError(f"database_url is neither a SQLite file nor PostgreSQL: {advice}")


def _postgresql(url: sa.URL) -> sa.Engine:
    # A worker that loses its network must not wait on a dead socket for ever.
    defaults = {"connect_timeout": "10", "keepalives_idle": "20", "tcp_user_timeout": "60000"}
    return sa.create_engine(
        url.set(query={**defaults, **url.query}),
        # A prepared statement belongs to one server connection, and a pooler gives each transaction another.
        connect_args={"prepare_threshold": None},
        pool_size=8,
        pool_pre_ping=True,
        hide_parameters=True,
    )


def _sqlite(url: sa.URL) -> sa.Engine:
    try:
        Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Unavailable(f"can't make the folder of {url.database} ({error.strerror}): check data_dir") from None
    engine = sa.create_engine(url, connect_args={"timeout": 30, "isolation_level": None}, hide_parameters=True)

    # The switch to WAL ignores the busy timeout, so processes that start together can collide on it.
    @sa.event.listens_for(engine, "connect")
    @retry(
        retry=retry_if_exception_message("database is locked"),
        wait=wait_random(0.01, 0.1),
        stop=stop_after_delay(30),
        reraise=True,
    )
    def configure(connection: Any, _record: Any) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        # A reader that turns writer fails at once if another process wrote meanwhile, so writers lock first.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options()["writes"] else "BEGIN")

    return engine


def _running_writers(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(_WRITERS))
