import json
import sqlite3
from contextlib import closing


def dump(platform):
    with closing(sqlite3.connect(platform.folder / "patmd-data/patmd.db")) as connection:
        return list(connection.iterdump())


def test_replay_scores_a_corrected_post_without_its_correction_and_touches_nothing(platform):
    platform.model.score = lambda call: 0.9 if "Lesson" in call.prompt else 0.1
    platform.send("posts", {"id": "a", "text": "a sly dig"}, {"id": "b", "text": "another sly dig"}, b"junk")
    worker = platform.worker()
    platform.settle()
    platform.send("reviews", {"post_id": "a", "label": "harmful"})
    platform.until(lambda: "pattern written" in worker.log())
    worker.terminate()
    worker.wait()
    platform.send("posts", {"id": "c", "text": "not yet judged"})

    def state():
        return dump(platform), platform.lag(), [len(platform.records(role)) for role in platform.topics]

    def replay(*flags):
        [report] = platform.lines("replay", "--json", "--out", "out", *flags)
        verdicts = map(json.loads, (platform.folder / "out/verdicts.jsonl").read_text().splitlines())
        return report, {verdict["post_id"]: verdict["label"] for verdict in verdicts}

    before = state()
    report, labels = replay()
    assert labels == dict.fromkeys("abc", "benign")
    assert (report["label_coverage"], report["biased"], report["skipped"]) == (1 / 3, True, {"unreadable": 1})
    assert report["variants"]["live"]["accuracy"] == 0

    (platform.folder / "labels.csv").write_text("ID;Label\na;harmful\nb;harmful\n")
    report, labels = replay("--kb", "current", "--to", "2", "--labels", "labels.csv")
    assert labels == {"a": "benign", "b": "harmful"}  # The lesson of a helps b, and never a itself.
    assert (report["biased"], report["overlap"]["posts"], report["comparisons"][0]["fixed"]) == (False, 1, 1)
    assert state() == before
