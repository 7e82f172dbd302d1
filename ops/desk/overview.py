"""What happened lately, by the hours and days of the viewer's own clock."""

from datetime import UTC, datetime, time, timedelta
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

from detector.errors import BadInput
from detector.store import catalogue, statistics
from detector.store.database import Connection
from detector.store.queue import Lanes, totals

_HOUR, _MOST_HOURLY = timedelta(hours=1), 72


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


def gather(connection: Connection, ledger: str, policies: list[str], times: list[datetime]) -> dict[str, Any]:
    lanes = Lanes(connection, ledger, policies)
    return {
        "periods": [
            {"time": start, **statistics.between(connection, ledger, start, end)} for start, end in pairwise(times)
        ],
        "total": statistics.between(connection, ledger, times[0], times[-1]),
        "queue": totals(lanes) | {"oldest": lanes.oldest()},
        "knowledge": catalogue.stats(connection),
    }
