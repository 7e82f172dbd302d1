"""Drafting, trying, approving and rolling back guidance."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.errors import BadInput
from detector.messages import LABELS
from detector.store import guidance, snapshot
from kb_sync.calibration.trial import Contest
from kb_sync.cases import backup
from kb_sync.patterns import approval, drafter
from tests.support.examples import approve, calibrate, import_texts, judge, nonsense, review, starter_set
from tests.support.model_server import status

SLY = "Sly remarks about neighbours are harmful."


async def correct(parts, count=40):
    """A third each of plain harm, benign posts and sly harm. They arrive in another order than they were decided in."""
    draw, start = random.Random(0), datetime.now(UTC) - timedelta(days=1)
    texts = [f"{('nasty', 'kind', 'sly')[n % 3]} {nonsense(draw)}" for n in range(count)]
    for n, text in draw.sample(list(enumerate(texts)), count):
        label = "benign" if text.startswith("kind") else "harmful"
        await review(
            parts, label, f"p{n}", post={"text": text}, note=f"note {n}", reviewed_at=start + timedelta(minutes=n)
        )
    return texts


def obedient(call):
    return 0.9 if "nasty" in call.text or ("sly" in call.text and SLY in call.prompt) else 0.1


@pytest.fixture
def draft():
    return lambda parts: parts.drafter().draft(parts.policies.enabled[0])


async def test_a_draft_is_tried_on_the_newest_reviews_and_applies_only_once_approved(store, model, draft):
    model.score = obedient
    texts = await correct(store)
    written = await draft(store)
    [asked] = model.of_kind("guidance")
    assert [text in asked.prompt for text in texts] == [True] * 24 + [False] * 16 and '"note 2"' in asked.prompt
    assert [written.trial[name] for name in ("tested", "fixed", "broken", "recommended")] == [16, 5, 0, True]
    [before] = await judge(store, "sly words")
    assert (before.action, before.guidance_id) == ("allow", None)

    revision = (await approve(store, written.id)).revision
    [after] = await judge(store, "sly words")
    assert (after.action, after.guidance_id, after.kb_revision) == ("review", written.id, before.kb_revision + 1)
    edited = (await approve(store, written.id, "1. Be kind.\n\n- Or not.")).guidance
    assert (edited.clarifications, edited.written_by) == (["Be kind.", "Or not."], "person")
    assert (await judge(store, "sly words"))[0].guidance_id == edited.id
    policy = store.policies.enabled[0]
    for expected in (written.id, None):
        await store.database.write(approval.roll_back, policy)
        assert (await judge(store, "sly words"))[0].guidance_id == expected
    with pytest.raises(BadInput, match="no guidance to roll back"):
        await store.database.write(approval.roll_back, policy)
    assert (await store.database.read(guidance.in_force, "hateful", "1", revision)).id == written.id


async def test_guidance_that_breaks_more_is_advised_against(parts, model, draft):
    model.score = lambda call: 0.1 if SLY in call.prompt else obedient(call)
    await correct(parts)
    found = (await draft(parts)).trial
    assert (found["fixed"], found["broken"], found["newly_missed"], found["recommended"]) == (0, 6, 6, False)


async def test_what_a_moved_threshold_would_give_is_shown(parts, model, draft):
    model.score = lambda call: 0.4 if "sly" in call.text and SLY not in call.prompt else obedient(call)
    await correct(parts)
    assert (await draft(parts)).trial["threshold_alone"] == {"threshold": 0.4, "fixed": 5, "broken": 0}


async def test_a_quotation_or_stray_syntax_is_dropped_and_a_long_prompt_shortened(parts, model, draft):
    texts = await correct(parts)
    model.guidance = lambda call: [f"Posts like '{texts[23]}' are harmful.", 'Be strict."} // really', f"3. {SLY}"]
    too_long = lambda call: call.kind == "guidance" and "\n9. Post" in call.prompt  # noqa: E731
    model.fault = status(400, "maximum context length", too_long)
    assert (await draft(parts)).clarifications == [SLY]


async def test_too_little_to_learn_from_is_said(parts, draft):
    await correct(parts, 9)
    with pytest.raises(BadInput, match="at least 10"):
        await draft(parts)


async def test_it_goes_live_with_its_own_calibration_and_survives_an_export(parts, make_parts, tmp_path):
    await import_texts(parts, starter_set())
    await calibrate(parts)
    await parts.database.write(guidance.add, written := guidance.Guidance("hateful", "1", [SLY], "test"))
    approved = await approve(parts, written.id)
    fitted, revision = approved.refit.calibration_id, approved.revision
    other, lines = await make_parts(data_dir=tmp_path / "other"), []
    await import_texts(other, {"An earlier case": "benign"})
    await parts.database.read(backup.export, lines.append)
    await other.database.write(backup.restore, lines)
    for each in (parts, other):
        [verdict] = await judge(each, "Good morning")
        assert (verdict.calibration_id, verdict.guidance_id, verdict.warnings) == (fitted, written.id, [])
    await parts.database.write(snapshot.rewind, revision - 2)
    assert await parts.database.read(guidance.in_force, "hateful", "1") is None


async def test_workers_draft_once_as_corrections_gather_and_approve_nothing(store, model):
    drafter = store.drafter(in_background=True)
    await correct(store, 24)
    await drafter.draft_if_due(25)
    assert model.calls == []
    await review(store, "harmful", "last", post={"text": "one more"})
    for _ in range(2):
        await drafter.draft_if_due(25)
    assert len(await store.database.read(guidance.drafts, "hateful")) == 1
    assert (await judge(store, "sly words"))[0].guidance_id is None


labels = st.sampled_from(LABELS)


@given(st.lists(st.tuples(labels, labels, labels), max_size=40))
def test_only_a_net_gain_that_could_have_been_a_loss_is_recommended(rows):
    harmful, before, after = (np.array([row[place] == "harmful" for row in rows], bool) for place in range(3))
    actions = (np.where(each, "review", "allow") for each in (before, after))
    places = np.arange(len(rows))
    found = drafter.summed_up(Contest(list(map(str, places)), harmful, *actions, np.ones(len(rows)), places))
    gain = sum((after == truth) - (before == truth) for truth, before, after in rows)
    assert found["fixed"] - found["broken"] == gain
    assert not found["recommended"] or (
        gain >= 3 and {truth for truth, before, _ in rows if truth == before} == {*LABELS}
    )


def test_the_commands(patmd, model):
    model.score = obedient
    draw = random.Random(0)
    rows = [
        {"id": n, "text": f"{('nasty', 'kind', 'sly')[n % 3]} {nonsense(draw)}", "label": n % 3 != 1} for n in range(40)
    ]
    patmd.run("kb", "import", patmd.write("labelled.jsonl", rows), "--no-patterns")
    [draft] = patmd.lines("policy", "suggest", "--policy", "hateful", "--json")
    assert (draft["text"], draft["broken"], draft["recommended"]) == (f"1. {SLY}", 0, True)
    assert draft["fixed"] >= 3  # Rows are imported concurrently, so which are the newest varies a little.
    assert f"patmd policy approve {draft['id']}" in patmd.run("policy", "show", "hateful").stdout
    assert "no guidance has the id" in patmd.run("policy", "approve", "nothing", expect=1).stderr
    patmd.run("policy", "approve", draft["id"])
    assert draft["id"] in patmd.run("policy", "list").stdout
    [report] = patmd.lines("eval", "labelled.jsonl", "--variant", "no-guidance,live", "--json")
    assert [report["variants"][name]["accuracy"] for name in ("no-guidance", "live")] == [27 / 40, 1]
    assert patmd.lines("policy", "rollback", "hateful", "--json")[0]["guidance_id"] is None
    (patmd.folder / "again.toml").write_text(patmd.run("policy", "show", "hateful", "--version", "1").stdout)
    [shown] = patmd.lines("policy", "show", "again.toml", "--json")
    assert (len(shown["versions"]), len(shown["history"]), shown["enabled"]) == (1, 2, True)
