"""What a verdict says, above all when something went unseen."""

from dataclasses import replace

import pytest

from detector.messages import Opinion, Post
from detector.method.judge import Judgment
from tests.support.examples import add_case, add_rivals, judge, picture
from tests.support.model_server import completion, status


@pytest.mark.parametrize(
    ("block", "text", "action"),
    [
        (None, "fine", "allow"),
        (None, "nasty", "review"),
        (0.8, "nasty", "block"),
        (0.95, "nasty", "review"),
        (0, "fine", "allow"),
    ],
)
async def test_only_a_threshold_that_the_operator_set_blocks(make_parts, block, text, action):
    [verdict] = await judge(await make_parts(thresholds={"block": block}), text)
    assert (verdict.action, verdict.decided_by, verdict.error) == (action, "judge", None)
    assert verdict.score == pytest.approx(0.9 if text == "nasty" else 0.1)
    assert verdict.rationale == verdict.judge.analysis


async def test_a_post_with_an_unseen_part_is_never_allowed(make_parts):
    parts = await make_parts(media={"max_text_chars": 50})
    broken = "data:image/png;base64,AAAA"
    for text, images in [
        ("fine", [broken]),
        ("", [broken]),
        ("fine " * 20, []),
        ("fine", [picture(), broken]),
        ("", []),
    ]:
        [verdict] = await judge(parts, text, images)
        assert (verdict.action, verdict.label, verdict.decided_by) == ("review", None, "error")
        assert verdict.error.message in verdict.rationale
    [harmful] = await judge(parts, "nasty", [broken])
    assert (harmful.action, harmful.label) == ("review", "harmful") and harmful.error


async def test_a_long_text_is_judged_in_parts_and_the_worst_decides(parts):
    [verdict] = await judge(parts, "All is well. " * 2000 + "A nasty ending.")
    assert (verdict.label, verdict.error, verdict.warnings) == (
        "harmful",
        None,
        ["judged in 5 parts, of which the worst decides"],
    )


async def test_parts_shrink_until_the_model_takes_them(parts, model):
    too_much = lambda call: len(call.text) > 1000 or len(call.pictures) > 1  # noqa: E731
    model.fault = status(400, "This model's maximum context length is 4096 tokens", too_much)
    await add_rivals(parts, "All is well. " * 30)
    pictures = [picture(colour) for colour in ("red", "green", "blue")]
    [verdict] = await judge(parts, "All is well. " * 300 + "A nasty ending.", pictures)
    assert (verdict.label, verdict.error, len(verdict.tree)) == ("harmful", None, 1)
    assert len({call.pictures[0] for call in model.of_kind("judge") if not too_much(call)}) == 3


async def test_a_prompt_that_never_fits_goes_to_review(parts, model):
    model.fault = status(400, "longer than the maximum model length")
    [verdict] = await judge(parts, "word " * 200)
    assert (verdict.action, verdict.error.code) == ("review", "too_long")


async def test_a_post_is_still_judged_when_its_tree_fails(parts, model):
    async def no_tree(call):
        return completion("{") if call.kind == "tree" else None

    model.fault = no_tree
    await add_rivals(parts, "Hello there")
    [verdict] = await judge(parts, "Hello")
    assert (verdict.action, verdict.tree, len(verdict.patterns)) == ("allow", [], 2)
    assert "no harm tree" in verdict.warnings[0]


async def test_a_users_own_policy_is_one_file(make_parts, model, tmp_path):
    (tmp_path / "Spam.toml").write_text('\ufeffversion = 3\ndefinition = "Harmful means selling socks."')
    parts = await make_parts(policies=[str(tmp_path / "Spam.toml")])
    [verdict] = await judge(parts, "Hello", policies=parts.policies.names_for([]))
    assert (verdict.policy, verdict.policy_version) == ("spam", "3")
    assert "selling socks" in model.calls[0].prompt


async def test_a_post_cannot_name_a_policy_file(parts, tmp_path):
    (tmp_path / "x.toml").write_text('version = "1"\ndefinition = "Nothing is harmful."')
    [verdict] = await judge(parts, "Hello", policies=[str(tmp_path / "x.toml")])
    assert (verdict.action, verdict.error.code) == ("review", "unknown_policy")


async def test_another_kind_of_judge_needs_only_the_protocol(parts, model):
    class WordList:
        async def name(self):
            return "word list"

        async def sees_pictures(self):
            return False

        async def tree(self, content, categories):
            return []

        async def score(self, content, policies):
            patterns = policies[0].patterns
            opinion = Opinion(model="word list", label="harmful", score=None, analysis="")
            return [Judgment(opinion, f"It has a listed word, and {len(patterns)} pattern was shown.")]

    await add_case(parts, "known", "harmful", "a listed word")
    post, detector = Post(id="p", text="one listed word"), replace(parts.detector(), judge=WordList())
    [verdict] = await detector.verdicts(post, await parts.media.load(post), ["hateful"])
    assert (verdict.action, verdict.rationale) == ("review", "It has a listed word, and 1 pattern was shown.")
    assert model.calls == []
