"""Reviews under faults. Real Kafka, real worker processes."""

import json

from aiokafka import TopicPartition

from stream import clients


def rewind(platform):
    async def commit():
        place = TopicPartition(platform.topics["posts"], 0)
        async with clients.reader(platform.kafka, platform.kafka.group) as consumer:
            consumer.assign([place])
            await consumer.commit({place: 0})

    platform.call(commit())


def test_early_repeated_and_overdue_reviews_and_redelivered_posts(platform):
    sync = platform.worker("--role", "sync", worker__review_wait_seconds=3600)
    detect = platform.worker("--role", "detect")
    early, lost = {"post_id": "a", "label": "benign"}, {"post_id": "never", "label": "harmful"}
    platform.send("reviews", early, lost, {"post_id": "a"})
    platform.settle("reviews")
    assert platform.lines("kb", "stats", "--json")[0]["waiting_reviews"] == 2

    platform.send("posts", post := {"id": "a", "text": "nasty"})
    assert (platform.verdict("a")["action"], platform.verdict("a", 2)["action"]) == ("review", "allow")
    platform.until(lambda: "pattern written" in sync.log())
    revision = platform.lines("kb", "stats", "--json")[0]["revision"]

    platform.send("reviews", early)
    platform.settle("reviews")
    assert platform.lines("kb", "stats", "--json")[0]["revision"] == revision
    assert {verdict["seq"] for verdict in platform.verdicts()} == {1, 2}

    # Redelivered, the post gets its first verdict again, which the moderator's outranks. Sent again, it gets theirs.
    detect.terminate()
    detect.wait()
    rewind(platform)
    platform.send("posts", post)
    platform.worker("--role", "detect")
    platform.settle()
    assert platform.verdicts()[-2] == platform.verdict("a")
    assert (platform.verdict("a", 3)["action"], platform.verdict("a", 3)["decided_by"]) == ("allow", "moderator")
    assert len(platform.model.of_kind("judge")) == 1

    # A model outage delays no correction.
    platform.send("posts", {"id": "b", "text": "nasty too", "policies": ["offensive"]})
    platform.verdict("b")
    platform.model.stop()
    platform.send("reviews", {"post_id": "b", "policy": "offensive", "label": "benign"})
    assert platform.verdict("b", 2)["action"] == "allow"

    sync.terminate()
    assert sync.wait(60) == 0
    platform.worker("--role", "sync", worker__review_wait_seconds=1)
    platform.until(lambda: len(platform.records("dead_letters")) == 2)
    malformed, overdue = platform.lines("dlq", "list", "--json")
    assert "label" in malformed["cause"]
    assert json.loads(overdue["value"]) == lost and "no post 'never'" in overdue["cause"]


def test_a_crash_between_storing_a_review_and_publishing_its_verdict(platform):
    platform.send("posts", {"id": "a", "text": "fine"})
    worker = platform.worker(sabotage="die_before_moderator_verdict")
    platform.verdict("a")
    platform.send("reviews", {"post_id": "a", "label": "harmful"})
    assert worker.wait(180) == -9
    assert len(platform.lines("kb", "list", "--json")) == 1 and len(platform.verdicts()) == 1

    platform.worker()
    assert platform.verdict("a", 2)["action"] == "block"
    platform.settle("reviews")
    assert len({verdict["id"] for verdict in platform.verdicts()}) == 2


def test_an_erased_post_does_not_return_by_redelivery(platform):
    platform.send("posts", {"id": "a", "text": "a private matter", "author": "u1"}, {"id": "b", "text": "other"})
    worker = platform.worker("--role", "detect")
    platform.settle()
    printed = platform.run("erase", "--author", "u1").stdout
    assert f"{platform.topics['posts']}, partition 0, offset 0" in printed and platform.topics["verdicts"] in printed
    worker.terminate()
    worker.wait()
    rewind(platform)
    platform.worker("--role", "detect")
    platform.settle()
    assert [verdict["post_id"] for verdict in platform.verdicts()].count("a") == 1
    assert len(platform.verdicts("b")) == 2
    files = [file for file in (platform.folder / "patmd-data").rglob("*") if file.is_file()]
    assert files and not any(b"a private matter" in file.read_bytes() for file in files)
