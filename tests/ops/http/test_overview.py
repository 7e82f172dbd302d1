from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from detector.store import tables
from ops.desk.overview import edges
from tests.support.team import decide, send

ZONES = ["UTC", "Europe/Berlin", "Asia/Kathmandu", "Pacific/Kiritimati", "America/St_Johns", "America/Santiago"]
TIMES = st.datetimes(datetime(2025, 1, 1), datetime(2027, 1, 1), timezones=st.just(UTC))  # noqa: DTZ001


@given(TIMES, st.sampled_from(ZONES), st.sampled_from([None, 1, 24, 168, 24 * 366]))
def test_periods_follow_the_viewers_clock(now, name, hours):
    zone = ZoneInfo(name)
    times = edges(now, zone, hours)
    assert times[-2] <= now < times[-1] and all(start < end for start, end in pairwise(times))
    assert {time.astimezone(zone).minute for time in times} == {0}
    for time in times[:1] if hours is None else times if hours > 24 else []:
        assert (time - timedelta(seconds=1)).astimezone(zone).date() < time.astimezone(zone).date()
    assert hours or times[0].astimezone(zone).date() == now.astimezone(zone).date()


async def test_it_counts_posts_once_and_reviews_when_they_are_made(serve_team, new_database):
    team = await serve_team(database_url=new_database(), policies=["hateful", "spam"])
    for name in "abcd":
        await send(team, f"old-{name}", f"nasty {name}", policies=["hateful"])
    then = datetime.now(UTC) - timedelta(days=3)
    aged = [
        sa.update(tables.verdicts).values(judged_at=then),
        sa.update(tables.cards).values(since=then),
        sa.delete(tables.model_calls),
    ]
    await team.parts.database.write(lambda connection: [connection.execute(each) for each in aged])
    await send(team, "new", "nasty under both")
    await send(team, "fine", "kind")
    for name, label in {"a": "harmful", "b": "benign", "c": "benign"}.items():
        await decide(team.ann, f"old-{name}", label)
    await team.ann.post("/v1/reviews/undo", json={"post_id": "old-c"})

    found = (await team.ann.get("/v1/overview?hours=24&tz=Asia/Kathmandu")).json()
    expected = {"posts": 2, "flagged": 1, "review": 2, "reviews": 2, "agreed": 1, "overturned": 1}
    assert expected.items() <= found["total"].items() and found["total"]["model_calls"] >= 4
    assert {name: sum(each[name] for each in found["periods"]) for name in expected} == expected
    assert (datetime.fromisoformat(found["queue"]["oldest"]), found["periods"][0]["time"][-7:]) == (then, ":15:00Z")
    for zone in ("Mars/Olympus", "../x", "Europe", ""):
        assert "unknown time zone" in (await team.get("/v1/overview", params={"tz": zone})).text
