"""No post is lost when workers die, come and go. Real Kafka, real worker processes."""

import asyncio
import json
import signal
import time

import pytest

from tests.support.model_server import hang


def posts(count, prefix="p"):
    return [{"id": f"{prefix}{number}", "text": f"post {number}"} for number in range(count)]


def slowly(seconds):
    return lambda call: asyncio.sleep(seconds)


def assert_one_body_for_each_id(platform):
    bodies = {}
    for record in platform.records("verdicts"):
        assert bodies.setdefault(json.loads(record.value)["id"], record.value) == record.value
    assert {verdict["seq"] for verdict in platform.verdicts()} == {1}
    assert len(bodies) == len(platform.judged())


def test_kill_9_with_a_slow_first_post_and_fast_later_ones(platform):
    platform.model.fault = hang(lambda call: call.text == "post 0")
    platform.send("posts", *posts(100))  # More than are ever in flight, so the slow one holds no others back.
    worker = platform.worker("--role", "detect")
    platform.until(lambda: len(platform.judged()) == 99)
    time.sleep(1.5)
    assert platform.lag() == 100
    worker.kill()

    platform.model.fault = None
    platform.worker("--role", "detect")
    platform.settle()
    assert len(platform.judged()) == 100
    assert_one_body_for_each_id(platform)
    assert len(platform.model.of_kind("judge")) == 101  # The other 99 got their stored verdicts again.


def test_a_second_worker_joins_and_leaves_mid_stream(make_platform):
    platform = make_platform(partitions=4, judge__concurrency=4).create_topics()
    platform.model.fault = slowly(0.05)
    first, sent = platform.worker("--role", "detect"), []

    def feed_until(condition):
        def fed():
            sent.extend(batch := posts(4, f"{len(sent)}-"))
            platform.send("posts", *batch)
            return condition()

        platform.until(fed)

    feed_until(platform.judged)
    second = platform.worker("--role", "detect")
    feed_until(lambda: "partitions assigned" in second.log())
    before = len(platform.judged())
    feed_until(lambda: len(platform.judged()) > before + 40)
    second.terminate()
    feed_until(lambda: second.poll() is not None)
    platform.settle()
    assert second.returncode == 0 and '"judged"' in second.log() and first.poll() is None
    assert platform.judged() == {post["id"] for post in sent}
    assert_one_body_for_each_id(platform)


def test_sigterm_drains_and_exits_0(platform):
    released = []
    platform.model.fault = hang(lambda call: not released)
    platform.send("posts", *posts(30))
    worker = platform.worker(worker__in_flight=10)
    platform.until(lambda: platform.model.running == 10)
    worker.send_signal(signal.SIGTERM)
    time.sleep(1)
    released.append(True)
    assert worker.wait(30) == 0
    assert platform.judged() == {post["id"] for post in posts(10)}
    assert platform.lag() == 20


def test_sigterm_in_an_outage_leaves_the_posts_in_kafka(platform):
    platform.model.fault = hang()
    platform.send("posts", *posts(3))
    worker = platform.worker(worker__drain_seconds=1)
    platform.until(lambda: platform.model.running == 3)
    worker.terminate()
    assert worker.wait(30) == 0
    assert (platform.lag(), platform.verdicts()) == (3, [])


def test_one_posts_edits_are_judged_in_order(platform):
    platform.model.fault = lambda call: asyncio.sleep(1 if call.text == "nasty" else 0)
    platform.send("posts", {"id": "a", "text": "nasty"}, {"id": "a", "text": "kind"}, {"id": "b", "text": "other"})
    platform.worker("--role", "detect")
    platform.settle()
    assert [(v["post_id"], v["seq"], v["label"]) for v in platform.verdicts()] == [
        ("b", 1, "benign"),
        ("a", 1, "harmful"),
        ("a", 2, "benign"),
    ]


def test_aborted_posts_are_not_judged_and_lag_reaches_0(platform):
    async def transact():
        producer = await platform.producer(transactional_id=platform.kafka.group)
        for number in range(8):  # It ends on an aborted batch, after which there is no record to acknowledge.
            await producer.begin_transaction()
            for post in posts(3, f"{'aborted' if number % 2 else 'kept'}{number}-"):
                await producer.send_and_wait(platform.topics["posts"], json.dumps(post).encode())
            await (producer.abort_transaction() if number % 2 else producer.commit_transaction())

    platform.call(transact())
    platform.until(lambda: platform.lag() == 32)
    platform.worker("--role", "detect", worker__in_flight=2)
    platform.settle()
    assert platform.judged() == {f"kept{batch}-{number}" for batch in (0, 2, 4, 6) for number in range(3)}
    [report] = platform.lines("replay", "--json")
    assert report["posts"] == 12


def test_the_broker_restarts(start_kafka, make_platform):
    broker = start_kafka()
    platform = make_platform(broker=broker, partitions=2).create_topics()
    released = []
    platform.model.fault = hang(lambda call: call.text != "post 0" and not released)
    platform.send("posts", *posts(20))
    worker = platform.worker(judge__concurrency=20)  # Posts reach the model in any order, so each needs a slot.
    platform.verdict("p0")
    platform.until(lambda: platform.model.running == 19)
    broker.stop()
    released.append(True)  # Their verdicts now have no broker to go to.
    platform.until(lambda: "waiting for a dependency" in worker.log())
    broker.start()
    platform.send("posts", *posts(5, "later"))
    platform.settle()
    assert len(platform.judged()) == 25 and worker.poll() is None
    assert_one_body_for_each_id(platform)


def test_the_database_restarts(platform, postgres):
    platform.settings["database_url"] = postgres.new_database()
    worker = platform.worker("--role", "detect")
    platform.send("posts", *posts(1))
    platform.settle()
    postgres.stop()
    try:
        platform.send("posts", *posts(5, "later"))
        platform.until(lambda: "can't use the database" in worker.log())
        assert platform.lag() == 5
    finally:
        postgres.start()
    platform.settle()
    assert [verdict["action"] for verdict in platform.verdicts()] == ["allow"] * 6


@pytest.mark.parametrize("fault", ["die_on_poison", "die_reading_poison"])
def test_a_record_that_kills_the_worker_each_time(make_platform, fault):
    platform = make_platform(kafka__session_timeout_seconds=2).create_topics()
    platform.send("posts", *posts(3), {"id": "killer", "text": "poison"}, *posts(3, "later"))
    workers = [platform.worker("--role", "detect", sabotage=fault)]

    def supervised():
        if workers[-1].poll() is not None:
            workers.append(platform.worker("--role", "detect", sabotage=fault))
        return platform.lag() == 0

    platform.until(supervised, 240)
    others = [verdict for verdict in platform.verdicts() if verdict["post_id"] != "killer"]
    assert len({verdict["post_id"] for verdict in others}) == 6 and {v["action"] for v in others} == {"allow"}
    if fault == "die_on_poison":
        verdict = platform.verdict("killer")
        assert (verdict["action"], verdict["error"]["code"], len(workers)) == ("review", "crash", 5)
    else:
        [letter] = platform.lines("dlq", "list", "--json")
        assert "crashed the worker" in letter["cause"] and "killer" in letter["value"]


def test_a_bug_of_ours_sends_the_post_to_review(platform):
    platform.send("posts", {"id": "a", "text": "poison"})
    worker = platform.worker("--role", "detect", sabotage="raise_on_poison")
    verdict = platform.verdict("a")
    assert (verdict["action"], verdict["error"]["code"]) == ("review", "internal")
    assert "ZeroDivisionError" in worker.log() and '"poison"' not in worker.log()


def test_a_record_that_faust_drops_is_fetched_again(platform):
    platform.send("posts", *posts(5))
    worker = platform.worker("--role", "detect", sabotage="drop_one_delivery")
    platform.settle()
    assert len(platform.judged()) == 5 and "dropped a record" in worker.log()


def test_a_stuck_worker_exits_non_zero_but_an_idle_one_stays(platform):
    worker = platform.worker("--role", "detect", sabotage="deadlock", worker__stall_seconds=3)
    platform.until(lambda: "partitions assigned" in worker.log())
    time.sleep(5)
    assert worker.poll() is None
    platform.send("posts", *posts(1))
    assert worker.wait(60) == 1
    assert "stuck" in worker.log() and platform.lag() == 1


def test_a_group_that_starts_from_latest_loses_nothing_between_runs(platform):
    platform.send("posts", *posts(2, "old"))
    worker = platform.worker("--role", "detect", kafka__start_from="latest")
    platform.settle()
    worker.terminate()
    worker.wait()
    platform.send("posts", *posts(1, "new"))
    platform.worker("--role", "detect", kafka__start_from="latest")
    platform.settle()
    assert platform.judged() == {"new0"}
