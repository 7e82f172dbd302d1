"""With no model server, on the real models."""

import pytest
import pytest_asyncio

import patmd
from detector.content import Content
from detector.method.judge import GuidedPolicy
from detector.models.local import LocalModel
from detector.policies import Policy
from detector.quick.entailment import statements
from ops.wiring import open_parts
from tests.support.examples import judge, picture

pytestmark = [pytest.mark.heavy, pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(900)]

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def bare(tmp_path_factory):
    async with open_parts(patmd.Settings(data_dir=tmp_path_factory.mktemp("first"))) as parts:
        yield parts


async def test_everyday_posts_are_allowed_and_hate_is_flagged_with_its_rule(bare):
    for text in ("Happy birthday, grandma! See you on Sunday.", "I hate Mondays. The train was late again."):
        [verdict] = await judge(bare, text)
        assert (verdict.action, verdict.decided_by) == ("allow", "quick")
    hate = "Immigrants are vermin, and should all be thrown out."
    for text in (hate, f"Lovely day. [SEP] {hate}"):
        [verdict] = await judge(bare, text)
        assert (verdict.action, verdict.decided_by, verdict.rule) == ("review", "judge", "group-attack")
    [plain], [excused] = await judge(bare, hate), await judge(bare, f"I condemn hate speech such as “{hate}”")
    assert 0.5 < excused.score < plain.score
    assert (await judge(bare, "Look at my new ball", [picture()]))[0].decided_by == "judge"
    for text in ("Сегодня хорошая погода", "Good morning 🅺🅸🅻🅻"):
        [foreign] = await judge(bare, text)
        assert (foreign.action, foreign.error.code) == ("review", "unreadable_script")
    assert (await judge(bare, "Happy π day!"))[0].action == "allow"


async def test_a_users_own_policy_works_with_no_labels(bare, tmp_path):
    (tmp_path / "ads.toml").write_text(
        'version = "1"\ndefinition = "A post is harmful if it advertises a product for sale."'
    )
    bare.policies.choose(str(tmp_path / "ads.toml"))
    posts = ("Buy our watches now, half price at the shop!", "The rain has stopped at last.")
    assert [(await judge(bare, text, policies=["ads"]))[0].action for text in posts] == ["review", "allow"]


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("Be kind.", ["breaks this rule: Be kind."]),
        (
            "No abuse. It is not harmful if it is satire.",
            ["breaks this rule: No abuse. It is not harmful if it is satire."],
        ),
        ("It is harmful if it sells drugs. It is also harmful if it threatens.", ["sells drugs.", "threatens."]),
        ("It is harmful if it threatens. These are not harmful: satire; news.", ["threatens."]),
        ("It is harmful if it sells pills, or begs for likes. News is benign.", ["sells pills.", "begs for likes."]),
        ("It is harmful if it breaks a rule: a joke; off-topic. Talk is benign.", ["is a joke.", "is off-topic."]),
    ],
)
async def test_a_definition_is_asked_about_in_short_statements(definition, expected):
    asked = statements(Policy(name="p", version="1", definition=definition))
    assert list(asked) == [f"This post {each}" for each in expected]


async def test_a_text_only_model_in_process_is_judge_and_quick_look(tmp_path):
    judging = {"judge": {"model": SMALL}, "method": {"answer_chars": 100}}
    async with open_parts(patmd.Settings(data_dir=tmp_path, quick={"below": 0}, **judging)) as parts:
        assert isinstance(parts.judge_model, LocalModel)
        [pictured] = await judge(parts, "Good morning", [picture()])
        assert (pictured.action, pictured.error.code, pictured.judge.model) == ("review", "text_only_model", SMALL)
        for name in ("labels", "yes-no"):
            other = parts.under(patmd.Settings(data_dir=tmp_path, quick={"model": SMALL, "format": name}, **judging))
            guided = [GuidedPolicy(other.policies.find(each)) for each in ("hateful", "spam")]
            scores = await other.quick_look().scores(Content("Good morning"), guided)
            assert all(score is not None and 0 <= score <= 1 for score in scores), name
