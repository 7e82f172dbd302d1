"""The arithmetic of fair samples and of a candidate's test."""

from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import f1_score

from detector import shares
from detector.shares import Share
from kb_sync.calibration import weights
from kb_sync.calibration.trial import Contest
from kb_sync.calibration.weighting import answering_for


def trial(harmful, before, after, counts=None, groups=None):
    before, after = (np.where(each, "review", "allow") if each.dtype == bool else each for each in (before, after))
    counts = np.ones(len(harmful)) if counts is None else counts
    return Contest([], harmful, before, after, counts, np.arange(len(harmful)) if groups is None else groups).trial()


def erring(draw, harmful, share):
    return harmful ^ (draw.random(len(harmful)) < share)


def test_of_two_equal_systems_one_is_seldom_called_better_and_a_far_better_one_nearly_always():
    draw, passed = np.random.default_rng(0), Counter()
    for _ in range(150):
        harmful = draw.random(200) < 0.3
        for errors in (0.2, 0.05):
            passed[errors] += not trial(harmful, erring(draw, harmful, 0.2), erring(draw, harmful, errors)).doubt
    assert passed[0.2] <= 15 and passed[0.05] >= 145


def test_careless_labels_dont_make_more_false_alarms_look_good():
    draw = np.random.default_rng(0)
    harmful = draw.random(5000) < 0.05
    found = trial(erring(draw, harmful, 0.3), harmful, harmful | (draw.random(5000) < 0.2))
    assert found.macro_f1_after > found.macro_f1_before and found.doubt


def test_fewer_false_alarms_dont_pay_for_clearly_more_misses():
    harmful, rows = np.arange(400) % 4 == 0, np.arange(400)
    found = trial(harmful, harmful | (rows % 2 == 1), harmful & (rows % 40 != 0))
    assert found.macro_f1_after > found.macro_f1_before + 0.3 and "misses more harm" in found.fault


def test_duplicates_are_one_piece_of_evidence_and_a_gain_must_last():
    rows = np.arange(200)
    harmful, missed = rows % 2 == 0, rows % 10 == 0
    assert not trial(harmful, harmful & ~missed, harmful).doubt
    assert "chance" in trial(harmful, harmful & ~missed, harmful, groups=np.where(missed, 0, rows)).doubt
    newly_wrong = (rows > 190) & ~harmful
    assert "half" in trial(harmful, harmful & ~(rows < 80), harmful | newly_wrong).doubt


def test_reviews_that_are_all_corrections_promote_nothing():
    harmful = np.arange(100) % 2 == 0
    assert "corrections alone" in trial(harmful, ~harmful, harmful).doubt


def test_it_never_begins_to_block():
    harmful = np.arange(100) % 2 == 0
    assert (
        "would block" in trial(harmful, harmful & (np.arange(100) % 4 == 0), np.where(harmful, "block", "allow")).fault
    )


def test_its_figures_are_weighted():
    draw = np.random.default_rng(0)
    harmful, counts = draw.random(300) < 0.3, draw.choice([1.0, 20.0], 300)
    before, after = erring(draw, harmful, 0.2), erring(draw, harmful, 0.1)
    found = trial(harmful, before, after, counts)
    expected = [f1_score(harmful, each, average="macro", sample_weight=counts) for each in (before, after)]
    assert [found.macro_f1_before, found.macro_f1_after] == pytest.approx(expected)


def test_weighted_flags_and_audits_give_the_fit_of_all_the_traffic():
    draw = np.random.default_rng(0)
    harmful = draw.random(100_000) < 0.05
    judge, prior = draw.normal(2 * harmful), draw.normal(1 * harmful)
    chance = np.where(judge > 2, 1, 0.05)
    rows = np.flatnonzero(draw.random(len(chance)) < chance)
    counts = 1 / chance[rows]
    table = weights.Table(harmful[rows], rows, prior[rows], np.zeros(len(rows)), judge[rows], counts, counts)
    fitted = weights.with_judge(table)
    assert table.share_of_harm == pytest.approx(0.05, abs=0.005) and harmful[rows].mean() > 0.2
    assert [fitted.intercept, fitted.prior, fitted.judge] == pytest.approx([np.log(1 / 19) - 2.5, 1, 2], abs=0.25)
    assert weights.cases_alone(table).intercept == pytest.approx(np.log(1 / 19) - 0.5, abs=0.2)


def test_a_reviewed_card_answers_for_the_like_ones_that_wait():
    assert answering_for(Counter({0: 10, 1: 20, 3: 50}), Counter({0: 90, 1: 20})) == {0: 10, 1: 2, 3: 1}
    assert answering_for(Counter({0: 10, 3: 50}), Counter({1: 50})) == {0: 1, 1: 2, 3: 2}


def test_a_weighted_cut_keeps_its_bound():
    draw, losses = np.random.default_rng(0), []
    for _ in range(500):
        scores = draw.random(3000)
        chance = np.where(scores > 0.3, 1, 0.1)
        kept = draw.random(3000) < chance
        losses.append(*shares.cuts_below([scores[kept]], 0.1, 1 / chance[kept]))
    assert np.mean(np.array(losses) > 0.1) < 0.06 and np.mean(losses) > 0.06


def test_an_interval_is_the_exact_one_at_equal_weights():
    assert Share.of(np.arange(4) < 1).interval() == pytest.approx([0.0063, 0.8059], abs=1e-4)
    assert Share.of(np.ones(10, bool)).at_most() == 1 and Share.of(np.zeros(10, bool)).at_least() == 0
