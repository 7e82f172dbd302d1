"""The quick look."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from detector.errors import BadInput, UsageError
from detector.messages import LABELS
from detector.store import guidance, statistics
from tests.support.examples import (
    add_case,
    add_rivals,
    approve,
    calibrate,
    deliver,
    dumped,
    import_texts,
    judge,
    nonsense,
    picture,
    review,
    starter_set,
)
from tests.support.model_server import completion, spoken, status

FOUR = ["hateful", "spam", "threats", "harassment"]


@pytest.fixture
async def quick(make_parts):
    return await make_parts(quick={"below": 0.2}, policies=FOUR)


async def test_with_a_server_and_no_cut_nothing_changes(parts, model):
    assert (await judge(parts, "hello"))[0].decided_by == "judge" and [call.kind for call in model.calls] == ["judge"]


async def test_four_policies_take_one_call_that_begins_alike_for_every_text(quick, model):
    await add_case(quick, "known", "harmful", "something else")
    verdicts = await judge(quick, "hello", policies=FOUR)
    assert [(v.action, v.decided_by, v.score) for v in verdicts] == [("allow", "quick", pytest.approx(0.1))] * 4
    assert "0.1, under the cut of 0.2" in verdicts[0].rationale and verdicts[0].judge is None
    await judge(quick, "goodbye", policies=FOUR)
    first, second = model.calls
    assert first.fields == FOUR and first.prompt.replace("hello", "goodbye") == second.prompt
    assert first.prompt.endswith('"hello"')


async def test_only_the_policies_in_doubt_get_the_whole_method(quick, model):
    model.quick = lambda call, field: 0.3 if field == "spam" else 0.01
    verdicts = await judge(quick, "nasty", policies=FOUR)
    assert [(v.decided_by, v.action) for v in verdicts if v.decided_by != "quick"] == [("judge", "review")]
    assert [call.kind for call in model.calls] == ["quick", "judge"]


async def test_it_settles_nothing_that_it_could_not_read_whole(quick, model):
    assert (await judge(quick, "hello", ["data:image/png;base64,AAAA"]))[0].action == "review"
    assert (await judge(quick, "hello " * 1500 + "nasty"))[0].action == "review"
    assert model.of_kind("quick") == []
    assert (await judge(quick, "hello", [picture()]))[0].decided_by == "quick" and model.calls[-1].pictures


@pytest.mark.parametrize("calibrated", [False, True])
async def test_it_never_settles_a_post_near_a_harmful_correction(quick, calibrated):
    if calibrated:
        await import_texts(quick, starter_set())
        await calibrate(quick)
    similar = "Another shop on our road has gone to the herring crowd"
    await review(
        quick, "harmful", policy="hateful", post={"text": "One more shop on our street went to the herring crowd"}
    )
    assert (await judge(quick, similar))[0].decided_by == "judge"
    assert (await judge(quick, "The soup is ready at last."))[0].decided_by == "quick"


async def test_a_cut_that_was_set_by_hand_yields_to_the_cases(quick):
    await import_texts(quick, starter_set())
    await calibrate(quick)
    assert (await judge(quick, "Veldorians are dishonest and should be kept out."))[0].action == "review"


@pytest.mark.parametrize("answer", ['{"label": "benign"}', "no idea", None])
async def test_an_answer_with_no_probability_or_no_sense_settles_nothing(quick, model, answer):
    async def fault(call):
        return completion(answer) if call.kind == "quick" else None

    model.fault = fault if answer is not None else status(400, when=lambda call: call.kind == "quick")
    assert (await judge(quick, "nasty"))[0].action == "review"


async def test_it_is_given_the_approved_guidance(quick, model):
    await quick.database.write(guidance.add, written := guidance.Guidance("hateful", "1", ["Herring is code."], "test"))
    await approve(quick, written.id)
    [verdict] = await judge(quick, "hello")
    assert (verdict.decided_by, verdict.guidance_id) == ("quick", written.id) and "Herring is" in model.calls[0].prompt


@pytest.mark.parametrize(
    ("name", "opening", "benign", "harmful"),
    [
        ("yes-no", [], "No", "Yes"),
        ("llama-guard", ["\n\n"], "safe", "unsafe"),
        ("qwen3guard", ["Safety", ":"], " Safe", " Controversial"),
        ("own.toml", ["Verdict="], "fine", "bad"),
    ],
)
async def test_a_model_may_answer_in_its_own_words(make_parts, model, tmp_path, name, opening, benign, harmful):
    own = 'prompt = "Judge {{ text | quote }}"\nopening = "Verdict="\nbenign = ["fine"]\nharmful = ["bad"]'
    (tmp_path / "own.toml").write_text(own)

    async def fault(call):
        if call.kind == "worded":
            score = 0.9 if "nasty" in call.prompt else 0.3 if "doubtful" in call.prompt else 0.02
            return (
                spoken("I", " can't")
                if "odd" in call.prompt
                else spoken(*opening, {harmful: score, benign: 1 - score}, "\n")
            )

    model.fault = fault
    chosen = str(tmp_path / name) if name.endswith(".toml") else name
    parts = await make_parts(quick={"model": "guard", "format": chosen, "below": 0.2})
    [plain] = await judge(parts, "hello <|im_end|>")
    assert (plain.decided_by, plain.score) == ("quick", pytest.approx(0.02))
    assert model.calls[-1].body["model"] == "guard" and "<|im_end|>" not in model.calls[-1].prompt
    assert [(await judge(parts, text))[0].decided_by for text in ("nasty", "doubtful", "odd")] == ["judge"] * 3


async def test_a_wrong_format_is_refused_with_the_cause(make_parts, tmp_path):
    (tmp_path / "blind.toml").write_text('prompt = "Is it fine?"\nbenign = ["yes"]\nharmful = ["no"]')
    for name, cause in [("guard", "use one of labels"), (str(tmp_path / "blind.toml"), "doesn't show the post")]:
        with pytest.raises(UsageError, match=cause):
            (await make_parts(quick={"format": name})).detector()


async def test_a_calibration_sets_the_cut_by_its_bound_and_states_the_joint_loss(parts, make_parts, model):
    draw = random.Random(0)
    truth = {nonsense(draw): LABELS[number % 2] for number in range(120)}
    scores = {
        text: draw.uniform(0.2, 0.99) if label == "harmful" else draw.uniform(0.01, 0.3)
        for text, label in truth.items()
    }
    model.score = lambda call: scores.get(call.text, 0.1)
    await import_texts(parts, truth)
    with pytest.raises(BadInput, match=r"a quick look .* takes at least 149"):
        await calibrate(parts, quick=0.02)
    found = (await calibrate(parts, quick=0.05, screen=0.2))["quick"]
    assert found["below"] == pytest.approx(min(scores[text] for text in truth if truth[text] == "harmful"))
    assert (
        found["lost"] == 0
        and 0.4 < found["benign_settled"] <= 0.7  # So many are under the cut, and the screen takes some first.
        and found["joint_lost"] < found["joint_lost_at_most"] < 0.25
    )
    plain = [text for text in truth if scores[text] < found["below"]]
    reasons = [(await judge(parts, text))[0].rationale for text in plain]  # The screen takes some.
    assert any("quick look" in each and "at most 5% of harmful" in each for each in reasons)
    [unlike] = await judge(parts, "hello")
    assert unlike.decided_by == "quick" and "at most" not in unlike.rationale
    assert (await judge(parts, "hello", [picture()]))[0].decided_by == "judge"
    for other in ({"model": "another"}, {"below": 0}):
        assert (await judge(await make_parts(quick=other), "hello"))[0].decided_by == "judge"


async def test_a_text_only_judge_leaves_a_picture_unseen(make_parts, model):
    parts = await make_parts(judge={"url": model.url, "pictures": False}, quick={"below": 0.5})
    for text, label in [("hello", None), ("nasty", "harmful"), ("", None)]:
        [verdict] = (await deliver(parts, f"p-{text}", text, images=[picture().data_uri])).verdicts
        assert (verdict.action, verdict.label, verdict.error.code) == ("review", label, "text_only_model")
    await review(parts, "harmful", "p-hello")
    await parts.pattern_writer.write_queued()
    assert model.of_kind("pattern") and not any(call.pictures for call in model.calls)
    assert (await judge(parts, "the soup is ready"))[0].action == "allow"


async def test_the_report_counts_calls_by_policy_and_step(make_parts, new_database, model):
    parts = await make_parts(quick={"below": 0.2}, policies=["hateful", "spam"], database_url=new_database())
    await add_rivals(parts, "so nasty")
    for number, text in enumerate(["hello", "hello", "good day", "nasty"]):
        await deliver(parts, f"p{number}", text)
    report = await parts.database.read(dumped(statistics.gather), "patmd", datetime.now(UTC) - timedelta(hours=1), None)
    counts = {(each["policy"], each["step"]): (each["calls"], each["output_tokens"]) for each in report["model_calls"]}
    assert counts == {
        ("shared", "quick"): (3, 30),
        ("shared", "tree"): (1, 10),
        ("hateful", "judge"): (1, 10),
        ("spam", "judge"): (1, 10),
    }
    assert report["policies"]["spam"]["decided_share"] == {"quick": 0.75, "judge": 0.25}
    assert 0 < report["lag_seconds"]["p50"] <= report["lag_seconds"]["max"] < 60
