"""Shortcuts fit themselves on the judge's own verdicts, and check themselves."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from detector import shares
from detector.concurrency import together
from detector.evidence.calibration import QuickCut
from detector.messages import Post
from detector.quick.learned import Shortcuts
from kb_sync.shortcuts.learner import passes_bound
from ops.api import Moderator
from tests.support.examples import deliver, picture, review
from tests.support.traffic import Forum

LOSE = 0.05  # One cut then takes 59 flags, and two take 93.


@pytest.fixture
def forum(model):
    made = Forum()
    model.score = lambda call: 0.9 if made.is_harmful(call.text) else 0.02
    return made


async def send(parts, texts):
    outcomes = await together(deliver(parts, f"{text} {len(texts)}", text) for text in texts)
    return [each.verdicts[0] for each in outcomes]


async def fit(parts):
    return await parts.shortcut_learner.fit(parts.policies.enabled[0])


async def unchecked(parts, text, images=()):
    post = Post(id="post", text=text, images=images)
    detector = replace(parts.detector(), draw=lambda: 1)
    return (await detector.verdicts(post, await parts.media.load(post), ["hateful"]))[0]


async def said_of_shortcuts(parts):
    return (await Moderator(parts).status()).policies[0].lines["shortcuts"]


def test_two_cuts_together_keep_the_bound_nineteen_times_in_twenty():
    draw = np.random.default_rng(0)
    cuts = np.array([shares.cuts_below(draw.random((2, 400)), 0.05) for _ in range(2000)])
    losses = 1 - (1 - cuts).prod(axis=1)
    assert 0.02 < np.mean(losses > 0.05) <= 0.06 and (cuts > 0).all()
    assert [shares.most_cuts(size, 0.02) for size in (148, 149, 235, 236)] == [0, 1, 1, 2]


def test_a_loss_within_the_bound_is_seldom_taken_for_more_and_a_large_one_is_found():
    fitted = Shortcuts(id="", quick=QuickCut(most_lost=0.02, below=0, rater=""), screen=None, flags=0, checked=0.03)
    draw = np.random.default_rng(0)

    def withdrawn(loss):
        lost = draw.binomial(3000, loss * 0.03, 500)
        return np.mean([passes_bound(each, each + round(3000 * (1 - loss)), fitted) for each in lost])

    assert withdrawn(0.02) < 0.12 and withdrawn(0.1) > 0.95


async def test_without_the_setting_the_judge_reads_every_post_and_status_says_what_it_would_save(parts, model, forum):
    await send(parts, forum.benign(30) + forum.harmful(10))
    assert parts.shortcut_learner is None and Counter(call.kind for call in model.calls) == {"judge": 40}
    assert "quick.lose = 0.02 would spare about 75%" in await said_of_shortcuts(parts)


async def test_they_settle_nothing_until_the_bound_can_be_shown_and_then_only_what_is_familiar(
    make_parts, new_database, model, forum
):
    parts = await make_parts(database_url=new_database(), quick={"lose": LOSE})
    await send(parts, forum.benign(210) + forum.harmful(58))
    assert await fit(parts) is None and "take 59 of the judge's flags, and there are 58" in await said_of_shortcuts(
        parts
    )
    assert {call.kind for call in model.calls} == {"judge"}

    await send(parts, forum.harmful(40))
    assert (await fit(parts)).screen and await fit(parts) is None
    model.calls.clear()
    found = [await unchecked(parts, text) for text in forum.benign(20)]
    deciders = Counter(each.decided_by for each in found)
    assert deciders["screen"] >= 8 and len(model.calls) == deciders["quick"] == 20 - deciders["screen"]
    assert {(await unchecked(parts, text)).action for text in forum.harmful(20)} == {"review"}

    screened = next(text for text, each in zip(forum.made[-40:-20], found, strict=True) if each.decided_by == "screen")
    hidden = f"{screened} {forum.harmful(1)[0]} {screened}"
    assert (await unchecked(parts, hidden)).action == "review"
    for text in ("Wire me 500 dollars or I publish your photos", "Это просто привет"):
        assert (await unchecked(parts, text)).decided_by != "screen"
    assert (await unchecked(parts, screened, [picture().data_uri])).decided_by == "quick"
    assert (await unchecked(parts, screened, ["data:image/png;base64,AAAA"])).action == "review"
    await review(parts, "harmful", "corrected", post={"text": screened + " Truly."})
    assert (await unchecked(parts, screened)).decided_by == "judge"


async def test_with_flags_for_one_cut_only_the_quick_look_settles_and_another_judge_lapses_it(make_parts, model, forum):
    parts = await make_parts(quick={"lose": LOSE})
    model.quick = lambda call, field: 0.3 if forum.is_harmful(call.text) else 0.02
    await send(parts, forum.harmful(60))
    fitted = await fit(parts)
    assert (fitted.quick.below, fitted.screen) == (pytest.approx(0.3), None)
    verdict = await unchecked(parts, "Good morning")
    assert (verdict.decided_by, verdict.shortcuts_id) == (
        "quick",
        fitted.id,
    ) and "whole method's flags" in verdict.rationale
    await parts.stack.aclose()
    for other in ({"judge": {"url": model.url, "model": "another"}}, {"thresholds": {"review": 0.01}}):
        changed = await make_parts(quick={"lose": LOSE}, **other)
        assert (await unchecked(changed, "Good morning")).decided_by == "judge"
        await changed.stack.aclose()


async def test_a_raid_alone_teaches_no_screen(make_parts, forum):
    parts = await make_parts(quick={"lose": LOSE})
    await send(parts, forum.benign(210) + [f"Those vermin should all be thrown out of town {n}" for n in range(100)])
    assert (await fit(parts)).screen is None


async def test_a_loss_past_the_bound_withdraws_them_with_an_alarm(make_parts, new_database, model, forum):
    parts = await make_parts(database_url=new_database(), quick={"lose": LOSE})
    object.__setattr__(parts.detector(), "draw", random.Random(0).random)
    await send(parts, forum.harmful(60))
    await fit(parts)
    await send(parts, forum.benign(30) + forum.harmful(20))
    await parts.shortcut_learner.check()
    assert (await unchecked(parts, "Good morning")).decided_by == "quick"

    model.quick = lambda call, field: 0.01  # Harm of a kind that only the whole method sees.
    verdicts = await send(parts, forum.harmful(40))
    assert {(each.spot_check, each.action) for each in verdicts} == {(None, "allow"), ("quick", "review")}
    await parts.shortcut_learner.check()
    assert (await unchecked(parts, forum.harmful(1)[0])).action == "review"
    assert "shortcuts_withdrawn" in [each.code for each in (await Moderator(parts).status()).alarms]
    assert await fit(parts) is None  # The flags from before say nothing now.
