import pytest

from detector.store import case_lists
from kb_sync.cases import curation
from tests.support.examples import deliver, dumped, import_texts, judge, review

NEARBY = {f"My neighbour's dog barks all {time}": "benign" for time in ("day", "night", "week", "year")}
NEARBY |= {"My neighbour's nasty dog barks": "harmful", "My neighbour's dog should be poisoned": "harmful"}
CORRECTED = "My neighbour's dog barks, so I will deal with it"


@pytest.fixture
async def learn(parts, model):
    await import_texts(parts, NEARBY | {CORRECTED.upper(): "harmful", "Interest rates rose by a point": "benign"})

    async def learn(flags_with_pattern):
        model.score = lambda call: (
            0.9 if "nasty" in call.text or ("Lesson" in call.prompt and flags_with_pattern(call.text)) else 0.1
        )
        await parts.pattern_writer.write((await review(parts, "harmful", post={"text": CORRECTED})).case.id)
        return await parts.database.read(dumped(curation.show), "p1")

    return learn


async def test_a_pattern_is_tried_on_nearby_cases_but_never_its_own(learn, model):
    shown = await learn(lambda text: "poisoned" in text)
    assert [shown[key] for key in ("tried", "fixed", "broken", "status")] == [6, 1, 0, "active"]
    assert {call.text for call in model.of_kind("judge")} == set(NEARBY)


async def test_one_that_clearly_hurts_is_held_until_a_person_approves(learn, parts):
    shown = await learn(lambda text: True)
    assert [shown[key] for key in ("fixed", "broken", "status")] == [1, 4, "held"]
    assert len(await parts.database.read(case_lists.listing, case_lists.CaseFilter(status="held"), 0, 10)) == 1
    assert (await judge(parts, "A dog barks"))[0].patterns == []
    assert (await judge(parts, CORRECTED))[0].decided_by == "precedent"  # The decision stands all the same.
    await parts.database.write(curation.approve, "p1")
    assert (await judge(parts, "A dog barks"))[0].patterns[0].case_id == shown["id"]


GARBLED = "Harm in such posts is easy to miss because it calls them lazy”}  // hide the harm by using a general phrase"
ECHO = "Such posts invite over-reading, so that a reader could take it for harmful."
SOUND = "Harm in such posts is easy to miss because mock praise (“well done”) reads as kind, as at https://a.test/x."


@pytest.mark.parametrize(
    ("answers", "status"), [([SOUND], "active"), ([GARBLED, SOUND], "active"), ([ECHO, GARBLED], "held")]
)
async def test_a_garbled_or_echoing_pattern_is_asked_for_again_and_then_held(parts, model, answers, status):
    model.pattern = lambda call: answers["refused" in call.prompt]
    await review(parts, "harmful", post={"text": "a sly remark"})
    await parts.pattern_writer.write_queued()
    shown = await parts.database.read(dumped(curation.show), "p1")
    assert (shown["pattern"], shown["status"], len(model.of_kind("pattern"))) == (answers[-1], status, len(answers))
    assert bool((await judge(parts, "another sly remark"))[0].patterns) == (status == "active")


@pytest.mark.parametrize(("label", "wanted"), [("benign", False), ("harmful", True)])
async def test_no_pattern_is_written_where_only_an_unseen_part_caused_the_review(parts, label, wanted):
    [verdict] = (await deliver(parts, text="a kind remark", images=["data:image/png;base64,AAAA"])).verdicts
    assert (verdict.action, verdict.judge.label) == ("review", "benign")
    assert (await review(parts, label)).case.wants_pattern == wanted
