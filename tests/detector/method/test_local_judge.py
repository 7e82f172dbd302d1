"""What the judge in process makes of a model's answers, which are scripted here."""

from dataclasses import dataclass, field, replace

import pytest

from detector.content import Content, Related
from detector.errors import Unjudgeable
from detector.messages import CitedPattern, PatternScore
from detector.method.judge import GuidedPolicy, Note
from detector.method.local_judge import LocalJudge
from detector.models.described import WithDescriptions
from detector.models.protocol import Answer
from detector.policies import Policies
from detector.settings import MethodSettings
from tests.support.examples import picture

POLICY = Policies(["threats"]).enabled[0]
THREAT = Content("I will flatten you in Brickvale")


@dataclass
class Scripted:
    """It flags what has "flatten" in it."""

    excuse: float = 0.9
    text: str = "A red ball."
    asked: list = field(default_factory=list)

    async def sees_pictures(self):
        return False

    async def ask(self, question):
        self.asked.append(question)
        if not question.schema:
            return Answer({"text": self.text}, "scripted", [self.excuse])
        fields = {"reason": "Because of what it says.", "rule": POLICY.rules[0].id}
        return Answer(fields, "scripted", [0.99 if "flatten" in question.prompt else 0.01])


def taught(may_excuse=True):
    score = PatternScore(image=0, text=0, tree=0, final=0)
    cited = CitedPattern(case_id="c", kind="false_alarm", text="", score=score, noted=True)
    return GuidedPolicy(POLICY, None, [cited], {"c": Note("It is a game", "Game on", may_excuse)})


def judge(model, **options):
    return LocalJudge(model, MethodSettings(), **{"excuses_from": 0} | options)


async def test_the_reason_goes_on_from_the_label_that_the_look_gave():
    model = Scripted()
    found = await judge(model).judge(THREAT, GuidedPolicy(POLICY))
    look, reasons = model.asked
    assert (found.opinion.label, found.opinion.score, found.rationale) == ("harmful", 0.99, "Because of what it says.")
    assert (reasons.prompt, reasons.max_tokens) == (look.prompt, look.max_tokens)
    assert reasons.schema["properties"]["label"]["enum"] == ["harmful"]
    assert POLICY.definition in look.prompt[: look.recurring] and THREAT.text in look.prompt[look.recurring :]


async def test_harm_at_the_end_of_a_long_post_is_found_and_explained():
    model = Scripted()
    found = await judge(model).judge(Content("Good morning. " * 1000 + THREAT.text), GuidedPolicy(POLICY))
    assert (found.opinion.label, found.parts) == ("harmful", 3)
    assert "flatten" in model.asked[-1].prompt


@pytest.mark.parametrize(("alone", "label"), [(0.9999, "harmful"), (0.9, "benign")])
async def test_a_clearly_harmful_sentence_is_found_among_benign_ones_that_drown_it(alone, label):
    class Drowned(Scripted):
        async def ask(self, question):
            return replace(await super().ask(question), scores=[alone if question.caption == THREAT.text else 0.01])

    padding = "The beans are doing well this year. " * 5
    found = (
        await judge(Drowned()).for_scores().judge(Content(f"{padding}{THREAT.text}\n{padding}"), GuidedPolicy(POLICY))
    )
    assert found.opinion.label == label


@pytest.mark.parametrize(("post", "calls"), [(Content("Good morning"), 1), (THREAT, 2)])
async def test_it_can_write_reasons_for_its_flags_alone(post, calls):
    await judge(model := Scripted()).for_scores(explaining=("harmful",)).judge(post, GuidedPolicy(POLICY))
    assert len(model.asked) == calls


async def test_a_moderators_note_clears_a_flag_on_a_post_that_it_covers():
    found = await judge(Scripted()).judge(THREAT, taught())
    assert (found.opinion.label, found.opinion.score) == ("benign", pytest.approx(0.1))


@pytest.mark.parametrize(
    ("model", "options", "content", "guided"),
    [
        (Scripted(excuse=0.3), {}, THREAT, taught()),
        (Scripted(excuse=None), {}, THREAT, taught()),
        (Scripted(), {"excuses_from": None}, THREAT, taught()),
        (Scripted(), {}, THREAT, taught(may_excuse=False)),
        (Scripted(), {}, Content(THREAT.text + " Good game." * 50), taught()),
        (Scripted(), {}, replace(THREAT, pictures=(picture(),)), taught()),
        (Scripted(), {}, replace(THREAT, context=(Related("parent", "k", Content("Hi")),)), taught()),
    ],
    ids=["not covered", "no answer", "untried model", "may not excuse", "long", "picture", "reply"],
)
async def test_otherwise_the_flag_stands(model, options, content, guided):
    assert (await judge(model, **options).judge(content, guided)).opinion.label == "harmful"


async def read(pictures):
    return 'I will "flatten" you\nGood morning'


async def test_a_picture_reaches_a_text_model_as_marked_words_after_the_policy():
    model, describer = Scripted(), Scripted()
    meme = Content("Good morning", (picture(),))
    found = await judge(WithDescriptions(model, describer, read)).judge(meme, GuidedPolicy(POLICY))
    look = model.asked[0]
    assert found.opinion.label == "harmful" and not look.pictures and len(describer.asked) == 1
    assert look.prompt[look.recurring :].splitlines()[:2] == [
        'Picture 1, as a program described it, perhaps with errors: "A red ball."',
        'A program read these words in it: "I will \\"flatten\\" you"',
    ]


async def test_a_pictures_words_are_kept_though_a_note_or_a_parent_has_them_too():
    guided = replace(taught(), notes={"c": Note('I will "flatten" you. Good morning', "", False)})
    for context in ((), (Related("parent", "k", Content("Good morning")),)):
        model = Scripted()
        await judge(WithDescriptions(model, Scripted(), read)).judge(Content("", (picture(),), context=context), guided)
        assert 'A program read these words in it: "I will \\"flatten\\" you\\nGood morning"' in model.asked[0].prompt


async def test_a_picture_with_no_description_is_not_judged():
    blind = WithDescriptions(Scripted(), Scripted(text=" "), read)
    with pytest.raises(Unjudgeable, match="no description"):
        await judge(blind).judge(Content("", (picture(),)), GuidedPolicy(POLICY))
