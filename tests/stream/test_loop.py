"""The whole loop, on real Kafka, Milvus Lite and encoders, with real worker processes."""

import json
import shutil
import sqlite3
from contextlib import closing

import jsonschema

from tests.support.examples import picture
from tests.support.platform import ROOT


def test_a_correction_steers_a_similar_post_with_no_restart(make_platform):
    platform = make_platform()
    worker = platform.worker()
    platform.until(lambda: "partitions assigned" in worker.log())  # It has created the topics itself.
    image = picture("green").data_uri
    platform.send(
        "posts", {"id": 1, "text": "He called them nasty, and that is wrong", "image": image, "meta": {"a": 1}}
    )
    first = platform.verdict("1")
    assert (first["action"], first["label"], first["patterns"], first["meta"]) == ("review", "harmful", [], {"a": 1})
    assert first["source"] == {"topic": platform.topics["posts"], "partition": 0, "offset": 0}
    assert platform.records("verdicts")[0].key == b"1"

    platform.send("reviews", {"post_id": 1, "label": "benign"})
    corrected = platform.verdict("1", seq=2)
    assert (corrected["action"], corrected["decided_by"], corrected["meta"]) == ("allow", "moderator", {"a": 1})
    platform.until(lambda: "pattern written" in worker.log())
    [case] = platform.lines("kb", "list", "--json")

    platform.send("posts", {"id": 2, "text": "She called them nasty, which is wrong", "image": image})
    second = platform.verdict("2")
    [cited] = second["patterns"]
    assert (cited["case_id"], cited["kind"], cited["text"]) == (case["id"], "false_alarm", case["pattern"])
    assert cited["score"]["image"] > 0.99 and second["tree"] == []  # There was nothing to choose among.
    assert case["pattern"] in platform.model.of_kind("judge")[-1].prompt
    schema = json.loads((ROOT / "docs/schemas/verdict.json").read_text())
    for verdict in (first, corrected, second):
        jsonschema.validate(verdict, schema)

    # The index folder is deleted under the running worker, and then found half-written by the next.
    index = platform.folder / "patmd-data" / "index"
    shutil.rmtree(index)
    platform.send("posts", {"id": 3, "text": "They were called nasty, wrongly"})
    assert platform.verdict("3")["patterns"][0]["case_id"] == case["id"]
    worker.kill()
    worker.wait()
    for file in (file for file in index.rglob("*") if file.is_file()):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    worker = platform.worker()
    platform.send("posts", {"id": 4, "text": "Calling them nasty is wrong"})
    assert platform.verdict("4")["patterns"][0]["case_id"] == case["id"]

    # Commands work beside the worker, which sees their changes at once.
    platform.run("kb", "retire", case["id"])
    platform.send("posts", {"id": 5, "text": "Calling them nasty is so wrong"})
    assert platform.verdict("5")["patterns"] == []
    assert "called them" not in platform.logs()
    assert all(json.loads(line)["event"] for line in worker.log().splitlines())


def test_edits_and_deletes_follow_the_contract(platform):
    platform.send(
        "posts",
        {"id": "a", "text": "nasty", "version": 1},
        {"id": "a", "text": "kind", "version": 3},
        {"id": "a", "text": "nasty again", "version": 2},
        None,
        {"id": "a", "deleted": True},
        {"id": "b", "text": "fine", "colour": "blue", "policies": ["offensive", "sarcastic", "rude"]},
        {"id": "c\x00\ud800", "text": "𝓾\x00\udc00 مرحبا 🪁", "meta": {"\ud800": "\x00", "n": 2**70}},
        {"id": "d", "text": "fine", "images": [str(ROOT / "ops/demo/examples/garden.png")]},
    )
    platform.worker("--role", "detect")
    platform.settle()
    assert [(v["seq"], v["action"]) for v in platform.verdicts("a")] == [(1, "review"), (2, "allow")]
    by_policy = {verdict["policy"]: verdict for verdict in platform.verdicts("b")}
    assert {name: v["action"] for name, v in by_policy.items()} == {
        "offensive": "allow",
        "sarcastic": "allow",
        "rude": "review",
    }
    assert by_policy["rude"]["error"]["code"] == "unknown_policy"
    assert "colour" in by_policy["offensive"]["warnings"][0]
    assert platform.verdict("c\x00\ud800")["meta"] == {"\ud800": "\x00", "n": 2**70}
    assert platform.verdict("d")["action"] == "review"
    assert not any(call.pictures for call in platform.model.calls)
    assert platform.records("dead_letters") == []


def test_a_shadow_group_judges_for_itself_on_the_same_store(platform):
    platform.send("posts", {"id": "a", "text": "nasty"})
    platform.worker("--role", "detect")
    live = platform.verdict("a")
    platform.model.score = lambda call: 0.2
    # The dead-letter topic stands in for the shadow's verdicts topic.
    platform.worker("--role", "detect", kafka__group="shadow", kafka__topics__verdicts=platform.topics["dead_letters"])
    [record] = platform.until(lambda: platform.records("dead_letters"))
    assert (live["action"], json.loads(record.value)["action"], json.loads(record.value)["seq"]) == (
        "review",
        "allow",
        1,
    )
    assert len(platform.verdicts()) == 1


def test_one_review_settles_a_raid_on_the_topic(platform):
    platform.send("posts", *({"id": number, "text": "a nasty chant"} for number in range(100)))
    platform.worker()
    platform.settle()
    assert len(platform.model.of_kind("judge")) == 1
    platform.send("reviews", {"post_id": 7, "label": "harmful"})
    platform.until(lambda: len({v["post_id"] for v in platform.verdicts() if v["action"] == "block"}) == 100)


def test_the_ledger_lets_go_by_itself_and_seq_still_rises(platform):
    platform.send("posts", {"id": "a", "text": "old news"})
    platform.worker("--role", "detect", ledger__retention_days=2 / 86_400)
    platform.verdict("a")
    with closing(sqlite3.connect(platform.folder / "patmd-data/patmd.db")) as store:
        platform.until(lambda: not store.execute("SELECT 1 FROM verdicts UNION SELECT 1 FROM contents").fetchall())
    platform.send("posts", {"id": "a", "text": "an edit"})
    assert platform.verdict("a", seq=2)["action"] == "allow"
