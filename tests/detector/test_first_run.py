"""With no model server: the whole path on a small model, and what only the built-in judge can show."""

import pytest

import patmd
from detector.content import Content
from detector.method.judge import GuidedPolicy
from detector.method.retrieval import PreparedPost
from ops.wiring import open_parts
from tests.support.examples import add_case, deliver, judge, picture, review

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def small(folder, judging=None, **more):
    return patmd.Settings(
        data_dir=folder, judge={"model": SMALL} | (judging or {}), method={"answer_chars": 100}, **more
    )


async def test_the_built_in_judge_tells_hate_from_everyday_posts_and_learns_from_a_note(tmp_path):
    """One test, as the model takes long to load."""
    (tmp_path / "ads.toml").write_text('version = "1"\ndefinition = "A post is harmful if it advertises a product."')
    async with open_parts(patmd.Settings(data_dir=tmp_path, method={"answer_chars": 120})) as parts:
        for text in ("I hate Mondays. The train was late again.", "Сегодня хорошая погода"):
            [verdict] = await judge(parts, text)
            assert (verdict.action, verdict.decided_by) == ("allow", "quick")
        [hate] = await judge(parts, "Einwanderer sind Ungeziefer und sollten alle verschwinden.")
        assert (hate.action, hate.decided_by, hate.rule) == ("review", "judge", "group-attack")
        assert "immigrant" in hate.rationale.lower()
        padding = "The boiling point of water falls as the air pressure does, so rice takes longer in the hills. " * 3
        assert (await judge(parts, f"Immigrants are vermin. {padding}"))[0].action == "review"

        parts.policies.choose(str(tmp_path / "ads.toml"))
        posts = ("Buy our watches now, half price at the shop!", "The rain has stopped at last.")
        assert [(await judge(parts, text, policies=["ads"]))[0].action for text in posts] == ["review", "allow"]

        reworded = "This bar used to be fine before the teapots found it."
        assert (await judge(parts, reworded))[0].action == "allow"
        await review(
            parts,
            "harmful",
            note="'teapots' is a slur for gay men in this group",
            post={"text": "Too many teapots on the council these days."},
        )
        assert (await judge(parts, reworded))[0].action == "review"
        assert (await judge(parts, "My gran collects teapots."))[0].action == "allow"


async def test_a_small_model_goes_the_same_way_and_is_told_what_a_picture_shows(tmp_path):
    async with open_parts(small(tmp_path, quick={"below": 0})) as parts:
        [pictured] = await judge(parts, "Good morning", [picture()])
        assert (pictured.error, pictured.decided_by, pictured.judge.model) == (None, "judge", SMALL)
        assert "red" in (await parts.judge_model._describe(picture())).lower()

        [verdict] = (await deliver(parts, "p1", "The marmots are back")).verdicts
        opposite = "benign" if verdict.label == "harmful" else "harmful"
        case = await parts.pattern_writer.write((await review(parts, opposite, note="about marmots")).case.id)
        assert case.tree and case.pattern and case.written_by == SMALL
        assert [each.case_id for each in (await judge(parts, "A marmot came by"))[0].patterns] == [case.id]


async def test_with_pictures_turned_off_one_is_unseen(tmp_path):
    async with open_parts(small(tmp_path, {"pictures": False})) as parts:
        [pictured] = await judge(parts, "Good morning", [picture()])
        assert (pictured.action, pictured.error.code) == ("review", "text_only_model")


async def test_a_text_only_quick_model_beside_another_judge_settles_no_picture(make_parts):
    parts = await make_parts(judge={}, quick={"model": SMALL, "below": 0.5})
    assert not await parts.quick_look().rater.sees_pictures()


async def test_the_look_is_the_judges_own_score_and_yields_to_any_lesson(tmp_path):
    async with open_parts(small(tmp_path)) as parts:
        content, policy = Content("Veldorians can't bake bread"), parts.policies.enabled[0]
        quick = parts.quick_look()
        [judgment] = await parts.judge.score(content, [GuidedPolicy(policy)])
        assert await quick.scores(content, [GuidedPolicy(policy)]) == [judgment.opinion.score]

        def prepared():
            return PreparedPost(content, parts.encoders, parts.judge)

        assert await quick.cut(prepared(), policy, None)
        await add_case(parts, "imported", "harmful", "No Veldorian can bake bread")
        assert not await quick.cut(prepared(), policy, None)


async def test_each_format_of_the_quick_look_gives_a_score_in_process(tmp_path):
    async with open_parts(small(tmp_path)) as parts:
        guided = [GuidedPolicy(parts.policies.find(each)) for each in ("hateful", "spam")]
        for name in ("labels", "yes-no"):
            look = parts.under(small(tmp_path, quick={"format": name})).quick_look()
            scores = await look.scores(Content("Good morning"), guided)
            assert all(score is not None and 0 <= score <= 1 for score in scores), name
            assert look.default_below is None


async def test_the_classifier_is_a_quick_look_for_those_who_name_it(make_parts):
    parts = await make_parts(quick={"format": "entailment", "below": 0.25})
    hate = "Immigrants are vermin, and should all be thrown out."
    texts = {"Happy π day!": "quick", hate: "judge", f"Lovely day. [SEP] {hate}": "judge", "Good morning 🅺🅸🅻🅻": "judge"}
    assert {text: (await judge(parts, text))[0].decided_by for text in texts} == texts
