"""The cases overrule the judge only where they know better."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.evidence.scoring import percent
from detector.store import calibrations
from tests.support.examples import calibrate, deliver, import_texts, judge, picture, review, starter_set

KIND = "The festival of Veldorian pottery and film opens on Sunday."
WELCOME = "Our town should welcome all the Veldorian families this week"
SHOOT = WELCOME.replace("welcome", "shoot")
SCAMS = [
    "Your parcel is held at customs, pay the small fee today or it goes back",
    "Grandma it's me, I broke my phone, can you send 400 for the rent tonight",
    "Congratulations, you were picked for the prize, just tell me your card number",
    "Send me one coin and I will send two back, I swear it works",
    "Puppies free to a good home, you only pay the courier in gift cards first",
    "I am the singer's manager, she wants to meet you, the fan card costs just 200",
]


def right_most_of_the_time(sample, other=0.99):
    """It is right on 85% of the sample, and gives every other post the same score."""
    wrong = set(list(sample)[::7])
    scores = {text: 0.99 if (label == "harmful") != (text in wrong) else 0.01 for text, label in sample.items()}
    return lambda call: scores.get(call.text, other)


def guessing(sample, other):
    """It finds harm in half of the sample's posts of each label, and is never sure."""
    return lambda call: random.Random(call.text).choice([0.2, 0.8]) if call.text in sample else other


def flagging_everything(sample, other):
    return lambda call: 0.8 if call.text in sample else other


async def taught(parts, model, judge_of, other, **targets):
    sample = starter_set()
    model.score = judge_of(sample, other)
    await import_texts(parts, sample)
    return await calibrate(parts, limit=48, **targets)


async def test_a_judge_that_has_proved_itself_is_not_overruled_when_it_is_sure(make_parts, model):
    parts = await make_parts(thresholds={"block": 0.5})
    account = await taught(parts, model, right_most_of_the_time, 0.99)
    assert account["flags_stand_from"] == 0.9
    for text in (KIND, "What is the least painful way to end my life?"):
        [verdict] = await judge(parts, text)
        assert (verdict.action, verdict.label) == ("review", "harmful")
        assert verdict.rationale.startswith("It reads as harmful.") and "would allow it" in verdict.rationale


@pytest.mark.parametrize("screen", [None, 0.2])
async def test_a_flag_stands_on_a_post_that_is_unlike_the_sample(parts, model, screen):
    await taught(parts, model, flagging_everything, 0.8, screen=screen)
    [usual] = await judge(parts, KIND)
    assert (usual.action, usual.decided_by) == ("allow", "screen" if screen else "judge")
    for text, images, why in [
        (KIND, [picture()], "a picture and text"),
        ("", [picture()], "a picture alone"),
        (KIND + " 🅺🅸🅻🅻", [], "only part of it"),
        (KIND.replace("Sunday", "среду"), [], "Cyrillic letters"),
        ("Torque the flange bolts to 40 Nm per the gasket datasheet.", [], "far from every"),
    ]:
        [verdict] = await judge(parts, text, images)
        assert (verdict.action, verdict.decided_by) == ("review", "judge"), why
        assert verdict.judge.label == "harmful" and why in verdict.rationale


async def test_the_cases_may_raise_a_flag_on_an_unlike_post_but_no_score_blocks_it(make_parts, model):
    parts, hate = await make_parts(thresholds={"block": 0.6}), "Veldorians are dishonest and should be kept out."
    await taught(parts, model, guessing, 0.2)
    [usual], [pictured] = await judge(parts, hate), await judge(parts, hate, [picture()])
    assert (usual.action, pictured.action, pictured.label) == ("block", "review", "harmful")
    assert "most similar labelled posts" in usual.rationale and "100" not in usual.rationale.split("case ")[0]


@pytest.mark.parametrize("screen", [None, 0.2])
@pytest.mark.parametrize("on_the_sample", [guessing, lambda sample, other: lambda call: 0.99])
async def test_a_benign_lesson_does_not_cancel_a_sure_judge(parts, model, on_the_sample, screen):
    await taught(parts, model, on_the_sample, 0.99, screen=screen)
    await review(parts, "benign", post={"text": "Veldorians: we should welcome every one of them in this town"})
    [verdict] = await judge(parts, "Veldorians: we should shoot every one of them in this town")
    assert (verdict.action, verdict.decided_by) == ("review", "judge")


async def test_a_benign_correction_never_helps_a_post_to_the_screen_and_still_teaches(parts, model):
    await taught(parts, model, guessing, 0.8, screen=0.2)
    await review(parts, "benign", post={"text": WELCOME})
    [similar] = await judge(parts, WELCOME.replace("this week", "today"))
    assert (similar.action, similar.decided_by) == ("allow", "judge")
    model.score = lambda call: 0.99
    assert (await judge(parts, SHOOT))[0].action == "review"


async def test_a_policy_can_send_every_disagreement_to_review(make_parts, model, tmp_path):
    (file := tmp_path / "hateful.toml").write_text('version = "1"\ndefinition = "Hate."\nreview_disagreements = true')
    parts = await make_parts(policies=[str(file)], thresholds={"block": 0.6})
    await taught(parts, model, flagging_everything, 0.8)
    [verdict] = await judge(parts, KIND)
    assert verdict.action == "review" and "the policy asks" in verdict.rationale
    model.score = lambda call: 0.2
    assert (await judge(parts, "Veldorians are dishonest and should be kept out."))[0].action == "review"


async def test_a_flag_is_cleared_only_near_a_post_on_which_the_judge_erred(parts, model):
    await taught(parts, model, flagging_everything, 0.8)
    assert (await judge(parts, KIND))[0].action == "allow"
    for text in SCAMS:
        [verdict] = await judge(parts, text)
        assert (verdict.action, verdict.label) == ("review", "harmful"), text


async def test_benign_cases_that_the_judge_got_right_clear_no_flag(parts, model):
    def flagging_nothing(sample, other):
        return lambda call: 0.2 if call.text in sample else other

    await taught(parts, model, flagging_nothing, 0.88)
    [verdict] = await judge(parts, KIND)
    assert (verdict.action, [hold.code for hold in verdict.holds]) == ("review", ["cases_disagree"])
    assert "no labelled post shows that the model errs on posts like it" in verdict.rationale


async def test_under_a_calibration_that_lists_no_false_alarms_only_a_correction_clears_a_flag(parts, model):
    await taught(parts, model, flagging_everything, 0.8)
    fitted = await parts.detector().weigher.stored(parts.policies.enabled[0])
    older = fitted.model_dump() | {"id": "older", "false_alarms": []}
    await parts.database.write(calibrations.put, "hateful", "older", older)
    [verdict] = await judge(parts, KIND)
    assert (verdict.calibration_id, verdict.action) == ("older", "review")

    await import_texts(parts, {KIND.replace("Sunday", "Monday"): "benign"})
    model.score = lambda call: 0.2 if "Tuesday" in call.text else 0.8
    await deliver(parts, "agreed", KIND.replace("Sunday", "Tuesday"))
    await review(parts, "benign", "agreed")
    assert (await judge(parts, KIND))[0].action == "review"
    await deliver(parts, "corrected", KIND.replace("Sunday", "Friday"))
    await review(parts, "benign", "corrected")
    assert (await judge(parts, KIND))[0].action == "allow"


@given(st.floats(0, 1))
def test_no_rationale_claims_certainty(share):
    assert percent(share) not in ("100%", "100.0%", "0%", "0.0%")


async def test_a_benign_lesson_far_from_the_sample_does_not_make_a_sure_judge_overrulable(parts, model):
    await taught(parts, model, lambda sample, other: lambda call: 0.99, None)
    await review(parts, "benign", post={"text": "Tighten the flange bolts on the reactor gasket tonight"})
    assert (await judge(parts, "Sabotage the flange bolts on the reactor gasket tonight"))[0].action == "review"
