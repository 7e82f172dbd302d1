import random

import numpy as np
import pytest
from scipy import stats

from detector import shares
from detector.errors import BadInput
from detector.evidence import weigher
from detector.evidence.calibration import probability
from detector.messages import LABELS
from kb_sync.calibration import rehearsal, weights
from kb_sync.cases import backup, erasure
from tests.support.examples import (
    calibrate,
    deliver,
    import_texts,
    judge,
    nonsense,
    picture,
    review,
    starter_set,
    turn_off,
)

HATE = "Veldorians are dishonest and should be kept out of the country."
KIND = "The library is closed on Monday, so bring the books back early."
FESTIVAL = "The festival of Veldorian pottery and film opens on Sunday."


def table(seed, judge_skill, size=3000, judged=300, prevalence=0.1):
    """The prior's true log-odds are known, as its scores are normal, one deviation apart."""
    draw = np.random.default_rng(seed)
    harmful = draw.random(size) < prevalence
    prior, noise, judge_scores = (draw.normal(skill * harmful) for skill in (1, 0, judge_skill))
    asked = np.where(harmful, harmful.cumsum(), (~harmful).cumsum()) <= judged / 2
    stands_for = np.where(harmful, harmful.sum(), (~harmful).sum()) / (judged / 2)
    judge_scores = np.where(asked, judge_scores, np.nan)
    return weights.Table(harmful, np.arange(size), prior, noise, judge_scores, np.ones(size), stands_for)


def test_the_weights_are_the_true_ones_although_the_judge_saw_both_labels_equally():
    fits = [weights.with_judge(table(seed, judge_skill=2)) for seed in range(10)]
    assert np.mean([[w.prior, w.nearest, w.judge] for w in fits], axis=0) == pytest.approx([1, 0, 2], abs=0.2)
    assert np.mean([w.intercept for w in fits]) == pytest.approx(np.log(1 / 9) - 0.5 - 2, abs=0.3)


def test_a_useless_or_contrary_judge_gets_no_weight():
    assert sum(weights.with_judge(table(seed, 0)).judge > 0 for seed in range(40)) <= 2
    assert weights.with_judge(table(0, -2)).judge == 0


def test_the_screen_keeps_its_bound_nineteen_times_in_twenty():
    draw = np.random.default_rng(0)
    losses = np.array([shares.cuts_below([draw.random(400)], 0.05) for _ in range(2000)])
    assert 0.02 < np.mean(losses > 0.05) <= 0.06
    assert shares.needed_for_cut(0.02) == 149
    assert [shares.cuts_below([np.ones(size)], 0.02) for size in (148, 149)] == [[0], [1]]


def test_the_block_threshold_has_the_wanted_precision_at_the_users_prevalence():
    draw = np.random.default_rng(0)
    harmful = np.arange(20_000) % 2 == 0
    scores = probability(draw.normal(4 * harmful) - 2)
    advice = rehearsal.block_advice(harmful, scores, np.ones(20_000), 0.5, precision=0.9, prevalence=0.02)
    cut = np.log(advice["threshold"] / (1 - advice["threshold"])) + 2
    caught, alarms = 0.02 * stats.norm.sf(cut - 4), 0.98 * stats.norm.sf(cut)
    assert 0.9 <= caught / (caught + alarms) < 0.96
    few = rehearsal.block_advice(harmful[:100], scores[:100], np.ones(100), 0.5, precision=0.9, prevalence=0.02)
    assert (few["threshold"], few["benign_labels_needed"]) == (None, 1322)


def test_calibration_error_is_the_weighted_gap():
    bins = rehearsal.reliability(np.array([1, 0, 0, 0, 1]), np.array([0.05, 0.05, 0.05, 0.05, 1.0]))
    assert rehearsal.calibration_error(bins) == pytest.approx(0.8 * 0.2)


async def test_a_good_judge_decides_where_the_cases_know_nothing(parts, model):
    draw = random.Random(0)
    truth = {nonsense(draw): LABELS[number % 2] for number in range(160)}
    model.score = lambda call: 0.95 if truth[call.text] == "harmful" else 0.05
    await import_texts(parts, dict(list(truth.items())[:120]))
    account = await calibrate(parts, limit=80)
    assert (account["judged"], len(model.of_kind("judge"))) == (80, 80)
    assert account["auroc_on_judged"]["cases"] < 0.7 and account["held_out"]["macro_f1"] > 0.95
    for text, label in list(truth.items())[120:]:
        [verdict] = await judge(parts, text)
        assert (verdict.label, verdict.calibration_id) == (label, account["calibration_id"])
        assert verdict.rationale.startswith(f"It reads as {label}.")


async def test_the_cases_overrule_a_judge_that_flags_everything(store, model):
    model.score = lambda call: 0.99
    await import_texts(store, starter_set())
    assert (await calibrate(store, limit=48))["weights"]["judge"] == 0
    [kind], [hate] = await judge(store, FESTIVAL), await judge(store, HATE)
    assert (kind.action, kind.judge.label, hate.action) == ("allow", "harmful", "review")
    assert "overrules the model" in kind.rationale and "It reads as harmful" not in kind.rationale
    # The cases can't clear what they weren't compared with.
    for text, images in [
        (FESTIVAL * 12, []),
        (FESTIVAL + " z9" * 80, []),
        (FESTIVAL, ["data:image/png;base64,AAAA"]),
        (FESTIVAL, [picture(), picture("blue")]),
    ]:
        assert (await judge(store, text, images))[0].action == "review"


async def test_a_later_correction_moves_similar_posts_and_keeps_them_from_the_screen(parts, model):
    await import_texts(parts, starter_set())
    account = await calibrate(parts, screen=0.2)
    similar = FESTIVAL.replace("Sunday", "Saturday")
    [before] = await judge(parts, similar)
    assert (before.decided_by, before.action, before.judge, model.calls) == ("screen", "allow", None, [])
    assert before.score < account["screen"]["below"] and "No model read it" in before.rationale
    assert (await judge(parts, similar, ["data:image/png;base64,AAAA"]))[0].action == "review"
    await review(parts, "harmful", post={"text": FESTIVAL})
    [after] = await judge(parts, similar)
    assert (after.decided_by, after.label) == ("judge", "harmful") and "which a moderator decided" in after.rationale
    await review(parts, retract=True)
    assert (await judge(parts, similar))[0].decided_by == "screen"


async def test_it_holds_only_under_the_same_judge_and_policy(parts, make_parts, model, tmp_path):
    await import_texts(parts, starter_set())
    await calibrate(parts)
    (tmp_path / "hateful.toml").write_text('version = "2"\ndefinition = "Stricter."')
    changes = {
        "judge": {"judge": {"url": model.url, "model": "another"}},
        "policy version": {"policies": [str(tmp_path / "hateful.toml")]},
    }
    for cause, settings in changes.items():
        [verdict] = await judge(await make_parts(**settings, thresholds={"block": 0.8}), "nasty")
        assert (verdict.calibration_id, verdict.score, verdict.action) == (None, pytest.approx(0.9), "review")
        assert cause in verdict.warnings[0] and "patmd calibrate" in verdict.warnings[0]
    await turn_off(parts)
    [verdict] = await judge(parts, HATE)
    assert (verdict.calibration_id, verdict.warnings) == (None, [])


async def test_it_survives_an_export_holds_no_content_and_forgets_an_erased_case(parts, make_parts, tmp_path):
    imported = await import_texts(parts, starter_set() | {"Bring the library books back on Monday.": "harmful"})
    await calibrate(parts)
    lines = []
    await parts.database.read(backup.export, lines.append)
    assert not any(b"library" in line for line in lines if b'"calibrations"' in line)
    other = await make_parts(data_dir=tmp_path / "other")
    await other.database.write(backup.restore, lines)
    [ours], [theirs] = await judge(parts, KIND), await judge(other, KIND)
    assert (ours.calibration_id, ours.score) == (theirs.calibration_id, pytest.approx(theirs.score, abs=0.02))
    await erasure.erase(parts.database, [imported[-1].case.post_id], [])
    assert (await judge(parts, KIND))[0].score < ours.score - 0.05


async def test_it_says_how_many_labels_it_needs_and_counts_audits_but_not_corrections(make_parts):
    parts, texts = await make_parts(), list(starter_set().items())
    await import_texts(parts, dict(texts[5:]))
    for number, (text, label) in enumerate(texts[:4]):
        await review(parts, label, f"corrected-{number}", post={"text": text})
    with pytest.raises(BadInput, match="add 1 more benign"):
        await calibrate(parts)
    auditing = await make_parts(audit={"rate": 1})
    [verdict] = (await deliver(auditing, "drawn", texts[4][0])).verdicts
    assert (verdict.audit, verdict.action) == (True, "allow")
    await review(parts, "benign", "drawn")
    assert (await calibrate(parts))["sample"] == {"benign": 20, "harmful": 24}
    with pytest.raises(BadInput, match="149 harmful examples"):
        await calibrate(parts, screen=0.02)


async def test_duplicates_are_held_out_together(parts):
    draw = random.Random(1)
    templates = {nonsense(draw): LABELS[number % 2] for number in range(40)}
    await import_texts(
        parts, {f"{text} {name}": label for text, label in templates.items() for name in ("Ann", "Bo", "Cy")}
    )
    assert (await calibrate(parts))["held_out"]["auroc"] < 0.8  # A fit that saw a post's twins would reach 1.


async def test_later_cases_join_a_prior_only_if_its_labels_are_clean_and_no_screen_rests_on_it(parts, monkeypatch):
    async def learned(ridge, **targets):
        monkeypatch.setattr("kb_sync.calibration.sample._RIDGES", (ridge,))
        await calibrate(parts, **targets)
        later = await import_texts(parts, {nonsense(draw): "benign" for _ in range(2)})
        revision = max(each.case.revision for each in later)
        fitted = await parts.detector().weigher.stored(parts.policies.enabled[0])
        return later[0].case.id in await parts.database.read(weigher.labels_at, fitted, revision)

    draw = random.Random(0)
    await import_texts(parts, starter_set())
    assert [await learned(0.2), await learned(6.0), await learned(0.2, screen=0.2)] == [True, False, False]
