import asyncio
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.concurrency import cancel
from detector.errors import Unavailable, UsageError
from stream.consumer.agent import ASIDE_FACTOR, MOST_BYTES, Window, watch
from stream.consumer.dispatcher import RoleState
from stream.lifetime import Retrier
from stream.ranges import parse_bound
from stream.records import Record, from_ms


@given(st.sets(st.integers(0, 60), min_size=1), st.integers(1, 5), st.randoms())
def test_the_commit_is_the_first_unfinished_offset_whatever_the_gaps_and_the_order(offsets, markers, random):
    window, records = Window(100), [Record(b"x", offset=offset) for offset in sorted(offsets)]
    window.fetched(records, {0: max(offsets) + markers})
    for record in random.sample(records, len(records)):
        assert window.committable() == {0: min(offsets)}
        window.finish(record)
        offsets = offsets - {record.offset}
    assert window.committable() == {0: records[-1].offset + markers} and window.room == 100


def test_a_record_is_delivered_once_and_in_turn():
    window, records = Window(9), [Record(b"x", offset=offset) for offset in (3, 7)]
    window.fetched(records, {0: 8})
    assert window.deliver(0, 7) is None
    assert window.deliver(0, 3) == records[0]
    window.fetched(records, {0: 8})
    assert [window.deliver(0, 3), window.deliver(0, 7), window.room] == [None, records[1], 7]


def test_large_records_fill_the_window_early():
    window = Window(9)
    window.fetched([Record(bytes(MOST_BYTES))], {})
    assert window.room == 0


def test_records_that_stand_aside_leave_room_up_to_a_limit_and_hold_the_offset_back():
    calls = []
    window = Window(2, lambda: calls.append(window.room))
    records = [Record(b"x", offset=offset) for offset in range(2 * ASIDE_FACTOR + 2)]
    with ExitStack() as waiting:
        for record in records:
            window.fetched([record], {0: record.offset + 1})
            waiting.enter_context(window.aside(record))
        assert calls == [2] * (2 * ASIDE_FACTOR) + [1, 0]
        assert window.committable() == {0: 0}
    for record in records[1:]:
        window.finish(record)
    with window.aside(records[0]):
        with window.aside(records[0]):
            assert window.room == 2
        assert window.room == 2
    assert window.room == 1


maybe_bytes = st.none() | st.binary(max_size=9)


@given(maybe_bytes, maybe_bytes, st.lists(st.tuples(st.text(max_size=4), maybe_bytes)), st.integers(-1, 2**63))
def test_a_record_survives_packing(value, key, headers, milliseconds):
    record = Record(value, key, tuple(headers), "t", 1, 2, from_ms(milliseconds))
    assert Record.unpack(record.pack()) == record


def test_bounds_of_a_range():
    assert [parse_bound(text) for text in (None, "120", "0:5, 1:7")] == [None, 120, {0: 5, 1: 7}]
    assert (
        parse_bound("2026-01-31T13:00+01:00")
        == parse_bound("2026-01-31 12:00")
        == datetime(2026, 1, 31, 12, tzinfo=UTC)
    )
    assert abs(datetime.now(UTC) - timedelta(hours=6) - parse_bound("6h")) < timedelta(seconds=5)
    with pytest.raises(UsageError, match="yesterday"):
        parse_bound("yesterday")


async def test_a_pause_that_outlasts_its_outage_is_no_sign_of_a_stuck_worker(monkeypatch):
    exits, retrier = [], Retrier()
    monkeypatch.setattr("stream.consumer.agent._exit", exits.append)
    monkeypatch.setattr("stream.lifetime.random.uniform", lambda *_: 60)
    role = RoleState(None, None, None, retrier)
    agent = SimpleNamespace(role=role, topic="posts", has_work=AsyncMock(return_value=True))
    paused = asyncio.create_task(retrier.retry(AsyncMock(side_effect=Unavailable("down"))))
    watching = asyncio.create_task(watch([agent], AsyncMock(), limit=0.1))
    await asyncio.sleep(0.5)
    assert exits == []

    retrier.paused_until = 0
    async with asyncio.timeout(60):
        while not exits:
            await asyncio.sleep(0.05)
    await cancel([paused, watching])
