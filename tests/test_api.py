"""`import patmd`, as a program uses it."""

import asyncio
import re
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

import patmd
from ops.api import Moderator
from tests.support.examples import picture, starter_set
from tests.support.model_server import status
from tests.support.platform import ROOT, Installation


@pytest.fixture
def moderator(parts):
    return Moderator(parts)


@pytest.mark.heavy
@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run_and_nothing_else_is_printed(page, tmp_path, model):
    program = re.search(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)[1]
    environment = Installation(tmp_path, judge__url=model.url).environment()
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[-1] == "block precedent"
    assert len(done.stdout.splitlines()) == program.count("print(")


async def test_settings_come_from_the_file_then_variables_then_arguments(tmp_path, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "patmd.toml").write_text('policies = ["offensive"]\n[judge]\nmodel = "from the file"\napi_key = "k"')
    monkeypatch.setenv("PATMD_JUDGE__URL", model.url)
    whole = patmd.Settings(judge={"url": model.url})
    async with AsyncExitStack() as stack:
        for arguments, overrides, expected in [
            ((), {}, ("offensive", "from the file")),
            (("patmd.toml",), {"judge": {"model": "given"}}, ("offensive", "given")),
            ((whole,), {"policies": ["harmful"]}, ("harmful", "scripted")),
        ]:
            moderator = await stack.enter_async_context(patmd.open(*arguments, **overrides))
            [verdict] = await moderator.judge(patmd.Post(id="p", text="hello"))
            assert (verdict.policy, verdict.judge.model) == expected
            assert model.authorization == (None if arguments == (whole,) else "Bearer k")


async def test_a_review_has_settled_copies_and_taught_its_pattern_when_it_returns(moderator):
    await asyncio.gather(*(moderator.judge(patmd.Post(id=name, text="a sly remark")) for name in ("p1", "p2")))
    result = await moderator.review(patmd.Review(post_id="p1", label="harmful"))
    assert (result.outcome, result.verdict.action) == ("learned", "block")
    [similar] = await moderator.judge(patmd.Post(id="p3", text="another sly remark"))
    assert [pattern.case_id for pattern in similar.patterns] == [result.case_id]
    parts = moderator._parts
    assert [each.verdict.action for each in await parts.database.read(parts.ledger.entries, "p2")] == ["allow", "block"]


async def test_a_review_that_came_first_decides_its_post(moderator):
    assert (await moderator.review(patmd.Review(post_id="p1", label="harmful"))).outcome == "waiting"
    [verdict] = await moderator.judge(patmd.Post(id="p1", text="a sly remark"))
    assert (verdict.action, verdict.decided_by) == ("block", "moderator")


async def test_a_review_is_kept_while_the_model_is_down(moderator, model):
    await moderator.judge(patmd.Post(id="p1", text="a sly remark"))
    model.fault = status(401)
    assert (await moderator.review(patmd.Review(post_id="p1", label="harmful"))).verdict.action == "block"
    with pytest.raises(patmd.Unavailable):
        await moderator.judge(patmd.Post(id="p2", text="something else"))


async def test_a_path_is_read_only_with_a_folder(moderator, tmp_path):
    (tmp_path / "a.png").write_bytes(picture().data)
    post = patmd.Post(id="p1", images=[str(tmp_path / "a.png")])
    assert (await moderator.judge(post))[0].action == "review"
    assert (await moderator.judge(post, folder=tmp_path))[0].action == "allow"


async def test_import_calibrate_and_erase(moderator, tmp_path, capfd):
    labelled = [(patmd.Post(id=n, text=text), label) for n, (text, label) in enumerate(starter_set().items())]
    imported = await moderator.import_cases([*labelled, (patmd.Post(id="x", text="?"), "unsure")], patterns=False)
    assert (imported.added, [each.number for each in imported.rejected]) == (48, [49])
    (tmp_path / "more.csv").write_text("id;Body;label\nm1;Good morning;kept\n")
    options = patmd.FileOptions(labels={"kept": "benign"})
    assert (await moderator.import_cases(tmp_path / "more.csv", options=options)).patterns_written == 1
    calibrated = await moderator.calibrate(limit=0, force=True)
    [verdict] = await moderator.judge(patmd.Post(id="p1", text="Good evening"))
    assert verdict.calibration_id == calibrated.calibration_id
    assert (await moderator.erase(posts=["p1", "m1"])).cases == 1
    gone = await moderator.judge(patmd.Post(id="p1", deleted=True))
    assert (gone, gone.skipped) == ([], "erased")
    assert capfd.readouterr().out == ""


async def test_it_raises_its_own_errors(moderator, tmp_path):
    (tmp_path / "file").touch()
    for kind, cause, call in [
        (patmd.UsageError, "nearest known one is 'judge.url'", lambda: patmd.open(judge={"ulr": ""}).__aenter__()),
        (patmd.Unavailable, "data_dir", lambda: patmd.open(data_dir=tmp_path / "file/data").__aenter__()),
        (
            patmd.BadInput,
            "unknown policy",
            lambda: moderator.review(patmd.Review(post_id=1, label="benign", policy="x")),
        ),
        (patmd.BadInput, "No such file", lambda: moderator.import_cases(tmp_path / "none.csv")),
        (patmd.BadInput, "at least 20", moderator.calibrate),
        (patmd.UsageError, "between 0 and 1", lambda: moderator.calibrate(screen=2)),
        (patmd.UsageError, "name the posts", moderator.erase),
    ]:
        with pytest.raises(kind, match=cause):
            await call()
