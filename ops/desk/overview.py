"""What happened lately, by the hours and days of the viewer's own clock."""

from datetime import UTC, datetime, time, timedelta
from functools import partial
from itertools import pairwise
from zoneinfo import ZoneInfo

from detector.errors import BadInput
from detector.messages import Message
from detector.store import case_lists, statistics
from detector.store.card_queue import Queue
from detector.store.case_lists import KnowledgeCounts
from detector.store.database import Connection
from detector.store.statistics import Activity
from ops.desk.queue import Totals, totals

_HOUR, _MOST_HOURLY = timedelta(hours=1), 72


class Period(Activity):
    time: datetime
    """When it starts."""


class Backlog(Totals):
    oldest: datetime | None
    """Since when the oldest card that isn't an audit has waited."""


class Lag(Message):
    """How many records waited in each topic."""

    time: datetime
    posts: int
    reviews: int


class Overview(Message):
    periods: list[Period]
    total: Activity
    queue: Backlog
    knowledge: KnowledgeCounts
    lag: list[Lag]


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BadInput(f"unknown time zone {name!r}: give one such as Europe/Berlin") from None


def edges(now: datetime, zone: ZoneInfo, hours: int | None) -> list[datetime]:
    """Where the periods start, and where the last one ends, in UTC. With no `hours`, they are today's."""
    local = now.astimezone(zone)
    if hours and hours > _MOST_HOURLY:
        days = (local.date() + timedelta(days=step) for step in range(1 - hours // 24, 2))
        return [datetime.combine(day, time(), zone).astimezone(UTC) for day in days]
    this_hour = now - timedelta(minutes=local.minute, seconds=local.second, microseconds=local.microsecond)
    if hours:
        return [this_hour + step * _HOUR for step in range(1 - hours, 2)]
    midnight = datetime.combine(local.date(), time(), zone).astimezone(UTC)
    return [midnight + step * _HOUR for step in range((now - midnight) // _HOUR + 2)]


def gather(connection: Connection, ledger: str, policies: list[str], times: list[datetime], lag: list[Lag]) -> Overview:
    queue = Queue(connection, ledger, policies)
    activity = partial(statistics.between, connection, ledger)
    return Overview(
        periods=[Period(time=start, **dict(activity(start, end))) for start, end in pairwise(times)],
        total=activity(times[0], times[-1]),
        queue=Backlog(**dict(totals(queue)), oldest=queue.oldest()),
        knowledge=case_lists.stats(connection),
        lag=lag,
    )
