"""Workers refit by themselves, and only what is better goes live."""

import asyncio
import json
import random
import signal
from datetime import UTC, datetime
from itertools import chain

import pytest
import sqlalchemy as sa

from detector.errors import Conflict
from detector.messages import Post
from detector.store import cases, guidance, refits, tables
from kb_sync.calibration import promotion
from kb_sync.patterns import approval
from ops.api import Moderator
from tests.support.examples import approve, calibrate, deliver, judge, review, turn_off
from tests.support.model_server import hang
from tests.support.services import wait_for
from tests.support.traffic import Traffic, flipping, play

AUDITS = {"rate": 0.7, "per_day": 10_000}


@pytest.fixture
def traffic(model):
    made = Traffic()
    model.score = made.score
    return made


@pytest.fixture
async def team(make_parts):
    return await make_parts(audit=AUDITS)


async def refit(parts):
    return await parts.refitter(in_background=True).refit_if_due()


async def in_force(parts):
    return (await parts.refitter().standing(parts.policies.enabled[0])).calibration


async def action_at(parts, traffic, score):
    [text] = traffic.texts(1, score)
    return (await judge(parts, text))[0].action


async def test_a_lenient_judge_is_mended_from_stored_scores_and_that_can_be_rolled_back(
    make_parts, new_database, model, traffic
):
    parts = await make_parts(database_url=new_database(), audit=AUDITS)
    await play(parts, traffic.lenient(60))
    assert await refit(parts) == [] and await action_at(parts, traffic, 0.38) == "allow"
    await play(parts, traffic.lenient(130))
    model.calls.clear()
    # Two workers find it due at once.
    [made] = chain(*await asyncio.gather(refit(parts), refit(parts)))
    assert made.calibration_id and "clearly better" in made.reason and model.calls == []
    assert [await action_at(parts, traffic, score) for score in (0.05, 0.38, 0.99)] == ["allow", "review", "review"]
    assert await refit(parts) == []

    await parts.database.write(promotion.roll_back, await parts.refitter().standing(parts.policies.enabled[0]))
    assert await action_at(parts, traffic, 0.38) == "allow" and await refit(parts) == []


async def test_a_second_refit_must_beat_the_first_and_a_person_faces_the_same_test(team, traffic):
    await play(team, traffic.lenient(190))
    [first] = await refit(team)
    await play(team, traffic.lenient(190))
    [second] = await refit(team)
    assert first.calibration_id and not second.calibration_id
    assert second.trial["tested"] < 0.7 * second.reviews  # Only the reviews that came after the first.

    refused = await Moderator(team).calibrate()
    assert (refused.passes, refused.revision, (await in_force(team)).id) == (False, None, first.calibration_id)
    chosen = await Moderator(team).calibrate(prevalence=0.05)
    assert chosen.passes and (await in_force(team)).id == chosen.calibration_id
    assert "forced" in (await Moderator(team).calibrate(force=True)).reason


@pytest.mark.parametrize("seed", range(2))
async def test_a_careless_moderator_promotes_nothing_over_a_good_judge(team, traffic, seed):
    traffic.draw.seed(seed)
    await play(team, traffic.good(260), flipping(0.3, seed))
    [made] = await refit(team)
    assert made.trial["tested"] > 100 and not made.calibration_id


async def test_a_hundred_reviews_of_one_raid_count_as_a_few(make_parts, traffic):
    parts, ordinary = await make_parts(audit=AUDITS | {"rate": 1}), traffic.good(120)
    posts = [*ordinary, *traffic.raid(100, score=0.12)]
    traffic.draw.shuffle(posts)
    await play(parts, posts)
    [made] = await refit(parts)
    assert 100 < made.trial["tested"] < 130 and not made.calibration_id


async def test_corrections_alone_and_reported_posts_are_no_sample(make_parts, traffic):
    parts = await make_parts(audit={"rate": 0})
    posts = traffic.lenient(150)
    for number, (text, label) in enumerate(posts):
        await deliver(parts, f"p{number}", text)
        await Moderator(parts).report(f"p{number}")
        await review(parts, label, f"p{number}")
    found = await parts.database.read(cases.page, "hateful", None, 0)
    assert [case.chance for case in found] == [1 if traffic.scores[text] >= 0.5 else None for text, _ in posts]
    [made] = await refit(parts)
    assert not made.calibration_id and "only beside 10 audits" in made.reason


async def test_turning_it_off_lasts_through_a_new_version_until_a_person_calibrates(
    team, make_parts, traffic, tmp_path
):
    await turn_off(team)
    await play(team, traffic.lenient(190))
    (file := tmp_path / "hateful.toml").write_text('version = "2"\ndefinition = "Stricter."')
    assert await refit(team) == await refit(await make_parts(policies=[str(file)])) == []
    await Moderator(team).calibrate(limit=0)
    assert not (await team.refitter().standing(team.policies.enabled[0])).is_off


async def test_after_a_new_judge_it_keeps_the_choices_but_leaves_blocking_to_a_person(team, make_parts, model, traffic):
    await play(team, traffic.lenient(190))
    await calibrate(team, prevalence=0.4, precision=0.8)
    await team.stack.aclose()
    other = await make_parts(judge={"url": model.url, "model": "another"}, thresholds={"block": 0.6})
    assert [each.code for each in (await Moderator(other).status()).alarms] == ["calibration_lapsed"]
    model.calls.clear()
    [made] = await refit(other)
    fitted = await in_force(other)
    assert fitted.id == made.calibration_id and len(model.of_kind("judge")) == made.trial["tested"]
    assert (fitted.targets["prevalence"], fitted.targets["precision"]) == (0.4, 0.8)
    assert await action_at(other, traffic, 0.99) == "review"
    status = await Moderator(other).status()
    assert status.ok and "patmd calibrate" in status.policies[0].next_step

    assert (await Moderator(other).calibrate()).passes
    assert await action_at(other, traffic, 0.99) == "block"


async def test_blocks_must_stay_as_precise(make_parts, traffic):
    parts = await make_parts(audit=AUDITS | {"rate": 1}, thresholds={"block": 0.7})
    # The judge is never wrong from 0.7 on. A probability of 0.7 would also block the doubtful band.
    doubtful = [(text, "benign") for text in traffic.texts(6, 0.45)]
    posts = [*traffic.lenient(150), *doubtful]
    traffic.draw.shuffle(posts)
    await play(parts, posts)
    [made] = await refit(parts)
    assert not made.calibration_id and made.reason.startswith("its blocks are less precise")


async def test_guidance_goes_live_with_its_own_calibration_or_not_at_all(team, model, traffic):
    def score(call):
        plain = traffic.score(call)
        if "Be strict" in call.prompt:
            return min(plain + 0.25, 0.99)
        return random.Random(call.text).uniform(0.01, 0.99) if "Be random" in call.prompt else plain

    model.score, model.guidance = score, lambda call: ["Be strict with every post."]
    await play(team, traffic.lenient(190))
    [first] = await refit(team)
    draft = await team.drafter().draft(team.policies.enabled[0])
    assert draft.trial["calibrated"] and draft.trial["macro_f1_after"] > 0.9 and not draft.trial["recommended"]

    with pytest.raises(Conflict, match="Nothing was approved"):
        await approve(team, draft.id, "Be random about every post.")
    assert await team.database.read(guidance.in_force, "hateful", "1") is None

    approved = await approve(team, draft.id)
    [text] = traffic.texts(1, 0.12)  # Guided, that is 0.37, which the first calibration would flag.
    [verdict] = await judge(team, text)
    assert (verdict.action, verdict.guidance_id) == ("allow", draft.id)
    assert verdict.calibration_id == approved.refit.calibration_id and await refit(team) == []
    await team.database.write(approval.roll_back, team.policies.enabled[0])
    assert (await in_force(team)).id == first.calibration_id


async def test_a_worker_that_is_killed_in_mid_refit_changes_nothing_and_another_ends_it(
    team, make_parts, model, patmd, traffic
):
    await play(team, traffic.lenient(190))
    await team.database.write(lambda connection: connection.execute(sa.delete(tables.tasks)))  # The patterns.
    await team.stack.aclose()
    model.calls.clear()
    model.fault = hang(lambda call: model.fault and len(model.calls) > 40)
    worker = patmd.worker("--role", "http", judge__model="another", guidance__draft_after=0)
    try:
        await asyncio.to_thread(wait_for, lambda: len(model.calls) > 41, 120, patmd.logs)
        worker.send_signal(signal.SIGKILL)
        worker.wait()
    finally:
        patmd.close()
    model.fault = None

    other = await make_parts(judge={"url": model.url, "model": "another"})
    assert await other.database.read(refits.last, "hateful") is None and await in_force(other) is None
    assert await refit(other) == []  # Its lease still runs.
    await other.database.write(lambda c: c.execute(sa.update(tables.tasks).values(not_before=datetime.now(UTC))))
    model.calls.clear()
    [made] = await refit(other)
    assert made.calibration_id and len(model.calls) <= made.trial["tested"] - 39


async def test_verdicts_come_while_a_refit_waits_for_the_judge(team, make_parts, model, traffic):
    await play(team, traffic.lenient(190))
    await team.stack.aclose()
    other = await make_parts(judge={"url": model.url, "model": "another"})
    [text] = traffic.texts(1, 0.05)
    model.calls.clear()
    model.fault = hang(lambda call: model.fault and call.text != text)
    refitting = asyncio.create_task(refit(other))
    while not model.calls:
        await asyncio.sleep(0.01)
    [verdict] = await Moderator(other, has_chores=True).judge(Post(id="live", text=text))
    assert verdict.action == "allow" and not refitting.done()
    model.fault = None
    assert await refitting


def test_eval_online_learns_from_flags_and_audits_and_leaves_the_store_alone(patmd, traffic):
    rows = [{"id": n, "text": text, "label": label} for n, (text, label) in enumerate(traffic.lenient(200))]
    settings = {"audit__rate": 0.5, "learning__refit_after": 70, "checks__cases": 0}
    printed = patmd.run("eval", patmd.write("stream.jsonl", rows), "--online", "--out", "out", **settings).stdout
    assert "The learning curve" in printed and "online promoted a calibration" in printed
    found = json.loads((patmd.folder / "out/report.json").read_text())["variants"]
    static, online = (found[name]["curve"][-1] for name in ("static", "online"))
    assert online["accuracy"] > static["accuracy"] + 0.1
    assert static["reviews"] == 0 and 100 < online["reviews"] < 180
    assert online["model_calls"] > static["model_calls"] == 200
    assert "The learning curve. A dotted" in (patmd.folder / "out/report.html").read_text()
    assert patmd.lines("kb", "list", "--json") == []
