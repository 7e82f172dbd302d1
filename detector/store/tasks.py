"""The lease queue. A worker leases a task, and if it doesn't finish it in time, another worker gets it.

| kind      | the work                                   | key               | scope      |
| pattern   | write a correction's pattern               | the case's id     |            |
| copies    | settle the copies of a changed precedent   | their fingerprint | the policy |
| handed    | the same, in another group's ledger        | policy and that   | the ledger |
| fetch     | judge a post again once more can be seen   | of the post's id  | the ledger |
| review    | take in a review that came before its post | its arrival's id  | the ledger |
| guidance  | draft guidance from new corrections        | the policy        |            |
| refit     | try for a better calibration               | the policy        |            |
| shortcuts | fit the quick look and the screen          | policy and ledger |            |
| embed     | make recent posts searchable               |                   |            |
| webhook   | send the verdicts that are due             | the ledger        |            |
| sweep     | judge the like of a removed post again     | the case's id     | the ledger |
|           | or withdraw the cards of such a sweep      | the case's id     |            |
"""

import asyncio
from collections.abc import Collection, Coroutine, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypeVar, get_args

import sqlalchemy as sa

from detector.concurrency import cancel
from detector.store import tables
from detector.store.clauses import Condition, as_of, case, verdict
from detector.store.database import Database, insert_or_update, upsert

T = TypeVar("T")
Kind = Literal[
    "pattern", "copies", "handed", "fetch", "review", "guidance", "refit", "shortcuts", "embed", "sweep", "webhook"
]
LEASES: dict[Kind, timedelta] = dict.fromkeys(get_args(Kind), timedelta(seconds=30))
LEASES["review"] = timedelta(seconds=10)
_TRY_ANYWAY_AFTER = timedelta(minutes=5)
_task = tables.tasks.c


@dataclass(frozen=True)
class Task:
    kind: Kind
    key: str
    scope: str
    added_at: datetime
    post_id: str | None
    body: Any
    leased_at: datetime


def add(
    connection: sa.Connection, /, kind: Kind, key: str, scope: str = "", delay: timedelta = timedelta(), **details: Any
) -> None:
    """`details` are `post_id` and `body`. Added again, a review or a policy's task stays, and others start anew."""
    added_at = datetime.now(UTC)
    now = {"added_at": added_at, "not_before": added_at + delay}
    row = {"kind": kind, "key": key, "scope": scope, **now, **details}
    if kind in ("review", "guidance", "refit", "shortcuts", "embed", "webhook"):
        connection.execute(upsert(connection, tables.tasks).on_conflict_do_nothing(), row)
    else:
        connection.execute(insert_or_update(connection, tables.tasks, now), row)


def add_for_posts(connection: sa.Connection, kind: Kind, scope: str, keys: Mapping[str, str], delay: timedelta) -> None:
    """As `add`, for many. `keys` maps the posts' ids to their tasks' keys."""
    now = datetime.now(UTC)
    times = {"added_at": now, "not_before": now + delay}
    rows = [{"kind": kind, "key": key, "scope": scope, "post_id": post_id, **times} for post_id, key in keys.items()]
    if rows:
        connection.execute(insert_or_update(connection, tables.tasks, times), rows)


def any_due(connection: sa.Connection, kind: Kind, scope: str | None = None) -> bool:
    """Lets an idle worker poll without taking the write lock."""
    return bool(connection.scalar(sa.select(sa.exists().where(_due(kind), _within(scope)))))


def is_resting(connection: sa.Connection, kind: Kind, key: str) -> bool:
    """Whether that task is there, but leased or postponed."""
    resting = sa.exists().where(_task.kind == kind, _task.key == key, _task.not_before > datetime.now(UTC))
    return bool(connection.scalar(sa.select(resting)))


def lease(connection: sa.Connection, kind: Kind, limit: int, *conditions: Condition) -> list[Task]:
    """Takes the tasks that have been due the longest."""
    query = sa.select(_task.key, _task.scope, _task.added_at, _task.post_id, _task.body).where(_due(kind), *conditions)
    query = query.order_by(_task.not_before).limit(limit).with_for_update(skip_locked=True, of=tables.tasks)
    now = datetime.now(UTC)
    leased = [Task(kind, leased_at=now, **row) for row in connection.execute(query).mappings()]
    for task in leased:
        postpone(connection, task)
    return leased


def lease_reviews(connection: sa.Connection, ledger: str, overdue_before: datetime) -> list[Task]:
    """Takes reviews whose post now has a verdict, whose time is up, or that weren't tried for a long while."""
    judged = sa.exists().where(verdict.post_id == _task.post_id, verdict.ledger == ledger)
    neglected = _task.not_before < datetime.now(UTC) - _TRY_ANYWAY_AFTER
    ready = judged | (_task.added_at <= overdue_before) | neglected
    return lease(connection, "review", 100, _task.scope == ledger, ready)


def lease_within(connection: sa.Connection, kind: Kind, scope: str | None, limit: int) -> list[Task]:
    return lease(connection, kind, limit, _within(scope))


def lease_patterns(connection: sa.Connection, policies: Collection[str], limit: int) -> list[Task]:
    """Those of other policies are left to a worker that has them."""
    of_another = sa.exists().where(case.id == _task.key, as_of(None), case.policy.not_in(policies))
    return lease(connection, "pattern", limit, ~of_another)


def lease_sweep(connection: sa.Connection, ledger: str, policies: Collection[str]) -> Task | None:
    of_another = sa.exists().where(case.id == _task.key, as_of(None), case.policy.not_in(policies))
    return next(iter(lease(connection, "sweep", 1, _task.scope.in_([ledger, ""]), ~of_another)), None)


def copies_are_settling(connection: sa.Connection, fingerprint: str) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(_task.kind == "copies", _task.key == fingerprint))))


def any_copies_due(connection: sa.Connection, ledger: str, policies: Collection[str]) -> bool:
    due = (sa.exists().where(_due(kind), which) for kind, which in _copies_of(ledger, policies).items())
    return bool(connection.scalar(sa.select(sa.or_(*due))))


def lease_copies(connection: sa.Connection, ledger: str, policies: Collection[str]) -> Task | None:
    """A `copies` task, or else a `handed` one. Those of other policies are left to a worker that has them."""
    leased = (lease(connection, kind, 1, which) for kind, which in _copies_of(ledger, policies).items())
    return next((tasks[0] for tasks in leased if tasks), None)


def lease_key(connection: sa.Connection, kind: Kind, key: str) -> Task | None:
    return next(iter(lease(connection, kind, 1, _task.key == key)), None)


async def claim(database: Database, kind: Kind, key: str) -> Task | None:
    """For work that any worker may find to be due, and only one should do. None if another has it, or it rests."""
    if await database.read(is_resting, kind, key):
        return None
    await database.write(add, kind, key)
    return await database.write(lease_key, kind, key)


async def while_leased(database: Database, task: Task, work: Coroutine[Any, Any, T]) -> T:
    """Runs the work, and renews the task's lease for as long as it takes."""
    running = asyncio.create_task(work)
    try:
        while not (await asyncio.wait([running], timeout=LEASES[task.kind].total_seconds() / 3))[0]:
            await database.write(postpone, task)
        return running.result()
    finally:
        await cancel([running])


def postpone(connection: sa.Connection, task: Task, until: datetime | None = None) -> bool:
    """By default it renews the lease. False if the task is gone, or was added again meanwhile."""
    until = until or datetime.now(UTC) + LEASES[task.kind]
    return bool(connection.execute(sa.update(tables.tasks).where(_same(task)).values(not_before=until)).rowcount)


def finish(connection: sa.Connection, task: Task) -> bool:
    """False if the task is gone, or was added again meanwhile and therefore stays."""
    return bool(connection.execute(sa.delete(tables.tasks).where(_same(task))).rowcount)


def remove(connection: sa.Connection, kind: Kind, key: str) -> None:
    connection.execute(sa.delete(tables.tasks).where(_task.kind == kind, _task.key == key))


def count(connection: sa.Connection, kind: Kind) -> int:
    return connection.scalar(sa.select(sa.func.count()).where(_task.kind == kind)) or 0


def _copies_of(ledger: str, policies: Collection[str]) -> dict[Kind, Condition]:
    handed = sa.or_(*(_task.key.startswith(f"{name} ", autoescape=True) for name in policies))
    return {"copies": _task.scope.in_(policies), "handed": sa.and_(_task.scope == ledger, handed)}


def _due(kind: Kind) -> Condition:
    return sa.and_(_task.kind == kind, _task.not_before <= datetime.now(UTC))


def _within(scope: str | None) -> Condition:
    return sa.true() if scope is None else _task.scope == scope


def _same(task: Task) -> Condition:
    return sa.and_(*(_task[name] == getattr(task, name) for name in ("kind", "key", "scope", "added_at")))
