import os
from pathlib import Path

import pytest

from detector.errors import UsageError
from detector.policies import Policies
from ops import settings


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PATMD_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


def test_variables_override_the_file(monkeypatch):
    Path("patmd.toml").write_bytes('﻿policies = ["offensive"]\r\n[judge]\r\nconcurrency = 3\r\nmodel = "m"'.encode())
    monkeypatch.setenv("PATMD_JUDGE__CONCURRENCY", "5")
    monkeypatch.setenv("PATMD_KAFKA__BROKERS", "a:1, b:2")
    monkeypatch.setenv("PATMD_HTTP_SERVICE_HOST", "set by Kubernetes")
    loaded = settings.load()
    assert (loaded.policies, loaded.judge.concurrency, loaded.judge.model) == (["offensive"], 5, "m")
    assert loaded.kafka.brokers == ["a:1", "b:2"]


def test_a_choice_is_read_in_any_letter_case(monkeypatch):
    Path("patmd.toml").write_text('input.format = "Bluesky "\nreviews.decisions = {removed = "Harmful"}')
    monkeypatch.setenv("PATMD_LOG__LEVEL", "DEBUG")
    loaded = settings.load(None, ["kafka.security.protocol=ssl"])
    assert (loaded.input.format, loaded.log.level, loaded.kafka.security.protocol) == ("bluesky", "debug", "SSL")
    assert loaded.reviews.decisions == {"removed": "harmful"}


def test_paths_are_relative_to_the_file():
    Path("conf").mkdir()
    Path("conf/p.toml").write_text('data_dir = "d"\npolicies = ["own.toml", "hateful"]')
    loaded = settings.load(Path("conf/p.toml"))
    assert (loaded.data_dir, loaded.policies) == (Path("conf/d"), ["conf/own.toml", "hateful"])


def test_a_files_ending_is_read_in_any_letter_case():
    Path("conf").mkdir()
    Path("conf/p.TOML").write_text('policies = "own.TOML, hateful"\nquick.format = "guard.Toml"')
    loaded = settings.load(Path("conf/p.TOML"))
    assert (loaded.policies, loaded.quick.format) == (["conf/own.TOML", "hateful"], "conf/guard.Toml")


def test_a_file_that_is_named_must_exist():
    with pytest.raises(UsageError, match=r"gone\.toml: No such file"):
        settings.load(Path("gone.toml"))


def test_an_unknown_variable_is_named_with_the_nearest(monkeypatch):
    monkeypatch.setenv("PATMD_KAFKA__BROKER", "a:1")
    with pytest.raises(UsageError, match="PATMD_KAFKA__BROKERS"):
        settings.load()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[kafka]\nbroker = 'x'", "kafka.brokers"),
        ("kafka.brokers = 'kafka://a:9092'", "host:port"),
        ("top_k = 1", "method.top_k"),
        ("[judge", "TOML"),
        ("judge = 3", "judge"),
        ("log.level = 'loud'", "log.level.*'debug'"),
    ],
)
def test_a_wrong_file_is_named_with_its_cause(text, words):
    Path("patmd.toml").write_text(text)
    with pytest.raises(UsageError, match=words):
        settings.load()


def test_a_teacher_on_another_server_never_gets_the_judges_key():
    judge = ["judge.url=http://a/v1", "judge.api_key=sesame"]
    assert settings.load(None, [*judge, "teacher.model=big"]).teacher_in_effect().api_key
    elsewhere = settings.load(None, [*judge, "teacher.url=http://b/v1"])
    assert elsewhere.teacher_in_effect().api_key is None and "sesame" not in repr(elsewhere)


def test_a_policy_file_opens_whatever_the_case_of_its_ending():
    Path("Scams.TOML").write_text('version = "1"\ndefinition = "Tricks people."', encoding="utf-8-sig")
    Path("patmd.toml").write_text('policies = ["Scams.TOML"]')
    assert [policy.name for policy in Policies(settings.load().policies).enabled] == ["scams"]
