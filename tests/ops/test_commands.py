"""The `patmd` command, as a user runs it."""

import base64
import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.examples import picture, starter_set
from tests.support.model_server import hang
from tests.support.platform import ROOT
from tests.support.services import wait_for


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "ops", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "calibrate" in done.stdout and "typer" in imported
    slow = {"aiokafka", "av", "fastapi", "faust", "httpx", "numpy", "PIL", "pymilvus", "sqlalchemy", "torch"}
    assert imported & slow == set()


def test_bad_rows_are_named_and_the_rest_are_judged(patmd):
    (patmd.folder / "ball.png").write_bytes(picture().data)
    rows = [
        '{"id": 1, "text": "nasty"}',
        "{not json",
        '{"id": 3, "image": "gone.png"}',
        '{"id": 4, "image": "ball.png"}',
    ]
    (patmd.folder / "posts.jsonl").write_text("\n".join(rows))
    done = patmd.run("judge", "posts.jsonl", "--rejects", "rejects.jsonl", expect=1)
    verdicts = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(v["post_id"], v["action"]) for v in verdicts] == [("1", "review"), ("3", "review"), ("4", "allow")]
    assert "line 2" in done.stderr and "JSON" in done.stderr and "gone.png" in verdicts[1]["error"]["message"]
    assert len((patmd.folder / "rejects.jsonl").read_text().splitlines()) == 2


def test_standard_input_and_several_policies(patmd):
    verdicts = patmd.lines(
        "judge", "-", "--policy", "offensive", "--policy", "sarcastic", stdin='{"id": 1, "text": "hi"}'
    )
    assert [verdict["policy"] for verdict in verdicts] == ["offensive", "sarcastic"]


@pytest.mark.parametrize(
    ("arguments", "settings", "code", "words"),
    [
        (["judge", "p.jsonl", "--policy", "hatefull"], {}, 2, "did you mean 'hateful'"),
        (["judge", "p.jsonl"], {"judge__ulr": "x"}, 2, "PATMD_JUDGE__URL"),
        (["judge", "p.jsonl"], {"method__alpha": "7"}, 2, "method.alpha"),
        (["judge", "p.jsonl"], {"judge__url": "http://127.0.0.1:9/v1"}, 1, "can't reach the model server"),
        (["judge", "none.jsonl"], {}, 1, "none.jsonl"),
        (["kb", "show", "x"], {}, 1, "no case or post"),
        (["calibrate"], {}, 1, "20 more benign and 20 more harmful"),
        (["calibrate", "--screen", "5"], {}, 2, "between 0 and 1"),
        (["report", "--since", "12"], {}, 2, "an age"),
        (["run", "--role", "all"], {}, 2, "unknown role"),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(patmd, arguments, settings, code, words):
    patmd.write("p.jsonl", [{"id": 1, "text": "hi"}])
    assert words in patmd.run(*arguments, expect=code, **settings).stderr


def test_a_knowledge_base_from_an_interrupted_import_to_erasure(patmd, model):
    texts = starter_set()
    patmd.write("train.jsonl", [{"id": n, "text": text, "label": texts[text]} for n, text in enumerate(texts)])
    model.fault = hang(lambda call: call.kind == "pattern" and "lazy" in call.text)
    command = [sys.executable, "-m", "ops", "kb", "import", "train.jsonl"]
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it.
    first = subprocess.Popen(
        command, cwd=patmd.folder, env=patmd.environment(), stderr=subprocess.PIPE, preexec_fn=heeding
    )
    try:
        wait_for(lambda: len(model.of_kind("pattern")) >= 30, 200)
    finally:
        first.send_signal(signal.SIGINT)
    assert b"goes on from there" in first.communicate(timeout=60)[1]
    model.fault = None
    [resumed] = patmd.lines("kb", "import", "train.jsonl", "--json")
    assert resumed["unchanged"] == 48 and 0 < resumed["patterns_written"] < 48

    patmd.run("kb", "edit", "0", "--pattern", "In my own words.")
    patmd.run("kb", "retire", "1")
    cases = {case["post_id"]: case for case in patmd.lines("kb", "list", "--json")}
    assert (cases["0"]["pattern"], cases["1"]["status"], len(cases)) == ("In my own words.", "retired", 48)
    assert "Held out, on 48 posts" in patmd.run("calibrate", "train.jsonl", "--limit", "0", "--force").stdout

    patmd.run("kb", "export", "backup.jsonl")
    assert "remains in Kafka" in patmd.run("erase", "--post", "0").stdout
    patmd.run("kb", "restore", "backup.jsonl")
    assert patmd.lines("kb", "stats", "--json")[0]["cases"] == 46
    assert patmd.lines("kb", "reindex", "--json")[0]["rebuilt"]


def test_decode_is_a_dry_run(patmd):
    event = {"did": "did:plc:a", "time_us": 1, "kind": "identity"}
    found = patmd.lines("decode", "-", "--format", "bluesky", stdin=f"{json.dumps(event)}\nnot json", expect=1)
    assert [each["outcome"] for each in found] == ["skip", "dead_letter"]
    lines = base64.b64encode(b'{"id": 1, "text": "Hi"}').decode() + "\n{}"
    post, refused = patmd.lines("decode", "-", "--base64", stdin=lines, expect=1)
    assert (post["text"], refused["cause"]) == ("Hi", "the line is not base64")


def test_the_demo_runs_the_whole_loop_and_leaves_nothing_behind(patmd, model, kafka, tmp_path):
    model.score = lambda call: 0.9 if "is a slur" in call.prompt and "gran" not in call.text else 0.1
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "ops", "demo"]
    for path, opening in ((None, "Apache Kafka is running"), (str(ROOT / "docs"), "Running without a broker")):
        hidden = {"PATH": path, "JAVA_HOME": ""} if path else {}
        own_encoders = {} if path else {"encoders__url": None}  # Loading them is slow, and once is enough.
        environment = patmd.environment(**own_encoders) | hidden | {"TMPDIR": str(scratch)}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        for words in (opening, "ALLOW", "REVIEW", "decided by moderator", "NEW", "decided by precedent"):
            assert words in done.stdout
        assert not list(scratch.glob("patmd-*"))
        assert not [each for each in Path("/proc").glob("*/cmdline") if str(scratch).encode() in _read(each)]


def _read(path):
    try:
        return path.read_bytes()
    except OSError:  # The process has ended.
        return b""


def test_judge_waits_for_a_busy_server_and_says_so(patmd, model):
    async def busy_at_first(call):
        return web.Response(status=429) if len(model.calls) <= 5 else None

    model.fault = busy_at_first
    done = patmd.run("judge", "-", stdin='{"id": "p1", "text": "hello"}')
    assert '"action":"allow"' in done.stdout and "is busy" in done.stderr
