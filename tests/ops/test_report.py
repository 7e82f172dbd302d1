from datetime import UTC, datetime, timedelta

import pytest

from detector.store import statistics
from ops.cli.figures import print_report
from tests.support.examples import add_case, deliver, dumped, review


async def test_the_report_counts_volume_precision_misses_and_patterns(store, make_parts, capfd, every_case_bears):
    case = await add_case(store, "seed", "harmful", "a seed")
    auditing = await make_parts(database_url=store.settings.database_url, audit={"rate": 1})
    plain = await make_parts(database_url=store.settings.database_url, audit={"rate": 0})
    for number in range(5):
        await deliver(plain, f"flag{number}", f"nasty {number}")
        await deliver(auditing, f"audit{number}", f"drawn {number}")
        await deliver(plain, f"allow{number}", f"fine {number}")
    said = {"flag0": "harmful", "flag1": "harmful", "flag2": "harmful", "flag3": "benign", "allow0": "harmful"}
    for post_id, label in (
        said | {"audit0": "harmful", "audit1": "benign", "audit2": "benign", "audit3": "benign"}
    ).items():
        await review(store, label, post_id)
    report = await store.database.read(dumped(statistics.gather), "patmd", datetime.now(UTC) - timedelta(hours=1), None)
    found = report["policies"]["hateful"]
    assert found["actions"] == {"allow": 10, "review": 5, "block": 0}
    assert (found["flags"]["precision"], found["flags"]["reviewed"]) == (0.75, 4)
    # The reported post allow0 was no random draw, so it doesn't count.
    assert (found["misses"]["audited"], found["misses"]["reviewed"], found["misses"]["estimate"]) == (5, 4, 2.5)
    assert found["misses"]["estimate_interval"] == pytest.approx([0.063, 8.059], abs=0.001)
    used = {"case_id": case.id, "uses": 15, "reviewed": 9, "overturned": 3, "pattern": "pattern of seed"}
    assert found["most_used"] == found["most_overturned"] == [used]
    print_report(statistics.Report(**report))
    printed = capfd.readouterr().out
    assert "precision too few to tell" in printed and "too few to tell (4 audits reviewed)" in printed
    assert "actions now  9 allow, 1 review, 5 block" in printed and "0 block" not in printed
    assert (await store.database.read(dumped(statistics.gather), "patmd", datetime.now(UTC), None))["policies"] == {}
