"""Dead letters, and records that are too large. Real Kafka, real worker processes."""

import json
import os
import time

from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from stream import clients


def set_limit(platform, role, size):
    async def alter():
        resource = ConfigResource(ConfigResourceType.TOPIC, platform.topics[role], {"max.message.bytes": str(size)})
        async with clients.admin(platform.kafka) as admin:
            await admin.alter_configs([resource])

    platform.call(alter())


def test_a_dead_letter_keeps_its_bytes_and_can_be_redriven_once_the_mapping_is_right(platform):
    foreign = json.dumps({"ref": 7, "body": "nasty"}).encode()
    platform.send("posts", b"\xff not JSON", foreign, b"[" * 5000, headers=[("trace", b"t1")])
    worker = platform.worker("--role", "detect")
    platform.settle()
    letters = sorted(platform.records("dead_letters"), key=lambda letter: dict(letter.headers)["patmd.offset"])
    assert [letter.value for letter in letters] == [b"\xff not JSON", foreign, b"[" * 5000]
    headers = dict(letters[1].headers)
    assert (headers["trace"], headers["patmd.topic"].decode(), letters[1].key) == (
        b"t1",
        platform.topics["posts"],
        b"key",
    )
    causes = {letter["offset"]: letter["cause"] for letter in platform.lines("dlq", "list", "--json")}
    assert "not UTF-8" in causes[0] and "not a post" in causes[1] and "nested deeper" in causes[2]
    worker.terminate()
    worker.wait()

    assert platform.lines("dlq", "redrive", "--json") == [{"redriven": 3}]
    assert platform.lines("dlq", "redrive", "--json") == [{"redriven": 0}]
    assert platform.records("posts")[-1].headers == (("trace", b"t1"), ("patmd.redriven", b"1"))
    platform.worker("--role", "detect", input__format="mapped", input__map__id="ref", input__map__text="body")
    platform.settle()
    assert platform.verdict("7")["action"] == "review"
    assert len(platform.lines("dlq", "list", "--json")) == 2
    assert len(platform.lines("dlq", "list", "--all", "--json")) == 5


def test_a_damaged_record_with_an_id_is_held_and_is_no_dead_letter(platform):
    platform.send("posts", {"id": "a", "text": "fine", "version": "x"}, {"id": "b"}, b'{"id": "c", "text": "fine", "im')
    platform.worker("--role", "detect")
    platform.settle()
    for post_id, cause in (("a", "version: "), ("b", "no `text`"), ("c", "not JSON")):
        verdict = platform.verdict(post_id)
        assert verdict["action"] == "review" and cause in verdict["error"]["message"]
    assert platform.records("dead_letters") == []


def test_a_redriven_edit_does_not_replace_a_later_one(platform):
    for minute, event in enumerate(
        [{"ref": 7, "text": "fine"}, {"id": 7, "text": "nasty"}, {"ref": 8, "text": "fine"}]
    ):
        platform.send("posts", event, timestamp_ms=int(time.time() - 600 + 60 * minute) * 1000)
    worker = platform.worker("--role", "detect")
    platform.settle()
    worker.terminate()
    worker.wait()
    assert platform.lines("dlq", "redrive", "--json") == [{"redriven": 2}]
    platform.worker("--role", "detect", input__format="mapped", input__map__id="ref", input__map__text="text")
    platform.settle()
    assert [(each["post_id"], each["action"]) for each in platform.verdicts()] == [("7", "review"), ("8", "allow")]


def test_nothing_is_acknowledged_while_the_dead_letter_cannot_be_written(make_platform):
    platform = make_platform().create_topics(dead_letters={"max.message.bytes": "50"})
    platform.send("posts", b"junk", {"id": "a", "text": "fine"})
    worker = platform.worker("--role", "detect")
    platform.verdict("a")
    platform.until(lambda: "max.message.bytes" in worker.log())
    assert platform.lag() == 2
    set_limit(platform, "dead_letters", 10_000)
    platform.settle()
    assert [letter["value"] for letter in platform.lines("dlq", "list", "--json")] == ["junk"]


def test_outputs_larger_than_the_broker_accepts(make_platform):
    small = {"max.message.bytes": "100000"}
    platform = make_platform().create_topics(verdicts=small, dead_letters=small)
    junk = os.urandom(400_000)
    platform.send("posts", {"id": "big", "text": "nasty", "meta": {"blob": "x" * 500_000}}, junk)
    platform.send("posts", {"id": "small", "text": "fine", "meta": {"a": 1}})
    platform.worker("--role", "detect")
    platform.settle()
    verdict = platform.verdict("big")
    assert (verdict["action"], verdict["meta"], verdict["judge"]["label"]) == ("review", {}, "harmful")
    assert "too large" in verdict["warnings"][0] and platform.verdict("small")["meta"] == {"a": 1}
    assert platform.lines("dlq", "redrive", "--json") == [{"redriven": 1}]
    assert platform.records("posts")[-1].value == junk
