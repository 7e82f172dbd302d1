"""Rules, thresholds and versions."""

import pytest

from detector import prompts
from detector.errors import UsageError
from detector.policies import Policies
from ops.desk.queue import listing
from tests.support.examples import (
    add_rivals,
    calibrate,
    deliver,
    dumped,
    import_texts,
    judge,
    review,
    starter_set,
    turn_off,
)

SCAMS = """
version = "1"
definition = "Tricks people."
thresholds = { review = 0.6, block = 0.95 }
categories = ["Money"]

[[rules]]
id = "phishing"
text = "Asks for passwords."
exceptions = ["Warnings about such messages."]
severity = 3

[[rules]]
id = "begging"
text = "Begs for money."
severity = 1
may_block = false
"""


@pytest.fixture
def under(make_parts, tmp_path):
    async def under(text, name="scams", **settings):
        (tmp_path / f"{name}.toml").write_text(text)
        return await make_parts(policies=[str(tmp_path / f"{name}.toml")], **settings)

    return under


@pytest.fixture
async def scams(under, model):
    model.score = lambda call: float(call.text.split()[1])
    model.rule = lambda call: call.text.split()[0]
    return await under(SCAMS, thresholds={"review": 0.1, "block": 0.2}, audit={"rate": 0})


async def test_a_harmful_verdict_names_its_rule_and_the_policys_thresholds_decide(scams, model):
    for text, expected in [
        ("phishing 0.99", ("block", "phishing", 3)),
        ("phishing 0.9", ("review", "phishing", 3)),
        ("begging 0.99", ("review", "begging", 1)),
        ("invented 0.99", ("review", None, None)),
        ("phishing 0.55", ("allow", None, None)),
    ]:
        [verdict] = await judge(scams, text, policies=["scams"], author="u1")
        assert (verdict.action, verdict.rule, verdict.severity, verdict.author) == (*expected, "u1")
    assert "- phishing: Asks for passwords. Except: Warnings about such messages.\n- begging" in model.calls[0].prompt


async def test_the_queue_takes_the_most_severe_first_and_a_moderators_verdict_keeps_the_rule(scams):
    await deliver(scams, "mild", "begging 0.99")
    await deliver(scams, "grave", "phishing 0.7", author="u1")
    await deliver(scams, "missed", "phishing 0.1")
    queue = await scams.database.read(dumped(listing), scams.ledger, ["scams"], 10)
    assert [item["verdict"]["post_id"] for item in queue["items"]] == ["grave", "mild"]
    assert (await review(scams, "harmful", "missed")).verdict.rule is None  # The judge had only guessed.
    assert (await review(scams, "harmful", "mild")).verdict.action == "block"
    [copy] = (await deliver(scams, "copy", "begging 0.99", author="u2")).verdicts
    assert (copy.decided_by, copy.rule, copy.author) == ("precedent", "begging", "u2")


async def test_a_tree_has_the_categories_of_the_posts_policies(scams, model):
    await add_rivals(scams, "phishing 0.9", "scams")
    await judge(scams, "phishing 0.8", policies=["scams"])
    await judge(scams, "phishing 0.7", policies=["scams", "hateful"])
    alone, both = (call.schema["paths"]["items"]["properties"]["category"]["enum"] for call in model.of_kind("tree"))
    assert alone == ["Money", "None"] and {"Money", "Race"} < set(both)


async def test_no_score_blocks_self_harm(make_parts):
    parts = await make_parts(thresholds={"block": 0.5})
    names = ["spam", "harassment", "threats", "sexual", "self-harm"]
    verdicts = await judge(parts, "nasty", policies=names)
    assert [verdict.action for verdict in verdicts] == ["block"] * 4 + ["review"]
    assert all(verdict.rule for verdict in verdicts) and all(parts.policies.find(name).categories for name in names)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("begging", "phishing", "two rules"), ("= 3", "= 4", "rules.0.severity"), ("0.95", "0.5", "lower than")],
)
def test_a_wrong_policy_file_is_refused_with_the_cause(tmp_path, old, new, cause):
    (tmp_path / "scams.toml").write_text(SCAMS.replace(old, new))
    with pytest.raises(UsageError, match=cause):
        Policies([str(tmp_path / "scams.toml")])


async def test_going_back_to_a_version_brings_back_its_calibration_and_its_wording(under):
    first, second = 'version = "1"\ndefinition = "Hate."', 'version = "2"\ndefinition = "Hate, and worse."'

    async def calibration_under(text):
        return (await judge(await under(text, "hateful"), "Good morning"))[0].calibration_id

    await import_texts(parts := await under(first, "hateful"), starter_set())
    one = (await calibrate(parts))["calibration_id"]
    assert await calibration_under(second) is None
    two = (await calibrate(parts := await under(second, "hateful")))["calibration_id"]
    assert [await calibration_under(text) for text in (first, second, first.replace("Hate.", "Spite."))] == [
        one,
        two,
        None,
    ]
    await turn_off(parts)
    assert [await calibration_under(text) for text in (first, second)] == [one, None]
    assert (await parts.policy_views.find("hateful", "1")).definition == "Hate."


async def test_a_change_of_our_prompts_keeps_the_calibration_and_warns(make_parts, monkeypatch):
    await import_texts(parts := await make_parts(), starter_set())
    fitted = (await calibrate(parts))["calibration_id"]
    assert (await judge(parts, "Good morning"))[0].warnings == []
    monkeypatch.setattr(prompts, "version", lambda: "a later release's")
    [verdict] = await judge(await make_parts(), "Good morning")
    assert verdict.calibration_id == fitted and "prompts have changed" in verdict.warnings[0]
