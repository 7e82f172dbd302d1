"""`patmd status`, and its alarms in the log and the metrics."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from typing import get_args

import numpy as np
import pytest
import sqlalchemy as sa
from prometheus_client import REGISTRY

from detector.concurrency import together
from detector.store import tables
from ops.api import Moderator
from ops.monitoring import alarms
from tests.support.examples import deliver, review
from tests.support.platform import ROOT


async def send(parts, word, count):
    await together(deliver(parts, f"{word}-{n}", f"{word} {n}") for n in range(count))


async def age_by(parts, span):
    def older(connection):
        then = datetime.now(UTC) - span
        for column in (tables.verdicts.c.judged_at, tables.waiting.c.since, tables.reviews.c.reviewed_at):
            connection.execute(sa.update(column.table).values({column: then}))

    await parts.database.write(older)


async def codes(parts):
    return [each.code for each in (await Moderator(parts).status()).alarms]


async def test_it_sets_this_week_against_the_last_and_says_what_it_cant_tell(make_parts, new_database):
    parts = await make_parts(database_url=new_database(), audit={"rate": 1})
    await send(parts, "nasty", 24)
    await send(parts, "fine", 24)
    for n in range(24):
        await review(parts, "benign" if n < 6 else "harmful", f"nasty-{n}")
        await review(parts, "harmful" if n < 3 else "benign", f"fine-{n}")
    await age_by(parts, timedelta(days=8))
    await send(parts, "kind", 3)
    await deliver(parts, "broken", "look", images=["data:image/png;base64,AAAA"])
    await review(parts, "harmful", "kind-0")

    status = await Moderator(parts).status()
    [found] = status.policies
    assert (status.ok, status.judge, found.reviews_until_refit) == (True, "scripted", 51)
    assert found.lines["precision"] == "too few to tell (0 flags reviewed); last week 75.0% [53.3%, 90.2%]"
    assert found.lines["misses"] == "too few to tell (1 audit reviewed); last week about 3 [1, 8]"
    assert found.lines["queue"] == "1 card, the oldest from 0 min ago, and 2 audits"
    assert (list(found.this_week.holds.values()), found.queue.reviews_needed_per_day) == ([0.25], 4)
    assert "audits" in found.next_step


async def test_each_alarm_begins_and_ends_in_the_status_the_log_and_the_metrics(make_parts, caplog):
    parts = await make_parts(audit={"rate": 0})
    watch = alarms.Watch(parts)

    async def metric():
        await watch.look()
        return REGISTRY.get_sample_value("patmd_alarm", {"policy": "hateful", "alarm": "flags_jumped"})

    await send(parts, "fine", 150)
    assert (await codes(parts), await metric()) == ([], 0)
    await send(parts, "nasty", 110)
    with caplog.at_level(logging.WARNING):
        assert (await metric(), await metric()) == (1, 1) and caplog.text.count("flags_jumped") == 1
    assert await codes(parts) == ["flags_jumped", "queue_outgrows_team"]
    await send(parts, "calm", 100)
    for n in range(55):
        await review(parts, "harmful", f"nasty-{n}")
    assert (await codes(parts), await metric()) == ([], 0)
    for n in range(55, 105):
        await review(parts, "benign", f"nasty-{n}")
    assert await codes(parts) == ["overturns_jumped"]
    await age_by(parts, timedelta(days=8))
    assert await codes(parts) == ["queue_outgrows_team", "unreviewed"]


def test_steady_traffic_seldom_seems_to_jump():
    draw = np.random.default_rng(0)
    jumps = [alarms.jump(*(draw.random((2, 2000)) < share).tolist(), 100) for share in (0.01, 0.05, 0.3) * 200]
    assert sum(map(bool, jumps)) <= 1
    assert alarms.jump([True, *[False] * 9] * 200, [True, *[False] * 49] * 40, 100) == "from 2.0% to 10.0%"


@pytest.mark.parametrize("code", get_args(alarms.Code))
def test_every_alarm_has_an_alert_rule_and_is_in_the_manual(code):
    assert f'alarm="{code}"' in (ROOT / "ops/monitoring/alerts.yml").read_text()
    assert f"`{code}`" in (ROOT / "docs/monitoring.md").read_text()


async def test_the_command_exits_with_1_on_an_alarm_and_works_with_the_model_down(parts, patmd, model):
    assert "Send it posts" in (await asyncio.to_thread(patmd.run, "status")).stdout
    await send(parts, "nasty", 100)
    [found] = await asyncio.to_thread(patmd.lines, "status", "--json", expect=1)
    assert [each["code"] for each in found["alarms"]] == ["queue_outgrows_team"]
    model.stop()
    printed = (await asyncio.to_thread(patmd.run, "status", expect=1)).stdout
    assert "Posts wait, as" in printed and "the queue has 100 cards" in printed
