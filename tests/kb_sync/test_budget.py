"""A review budget, and probabilities at the traffic's own share of harm."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit

from detector.errors import UsageError
from kb_sync.calibration.account import Budget, Limits, Traffic
from tests.support.examples import calibrate, deliver, import_texts, judge, starter_set


def fit(size, reviews, block=None, flagged=0.0, sure=0.0, unlike=0.0):
    """Harmful posts' log-odds lie three deviations above the benign ones'. The last three are shares of all posts."""
    draw = np.random.default_rng(0)
    harmful = np.arange(size) % 2 == 0
    scores = expit(draw.normal(3 * harmful) - 1.5)
    is_flagged, is_sure, is_unlike = (draw.random(size) < share for share in (flagged, sure, unlike))

    def actions(limits):
        stands = is_unlike | (is_sure & (not limits.clears_sure_flags)) | (is_flagged & (not limits.clears_flags))
        return np.select([scores >= (block or 2), stands | (scores >= limits.threshold)], ["block", "review"], "allow")

    budget = Budget(Traffic(harmful, np.ones(size), 0.01, 2_000_000), reviews, 0.01)
    limits = budget.limits(actions, scores, 0.5, block)
    return budget.account(limits, actions(limits), actions(Limits(0.5)), actions(replace(limits, threshold=1)))


@pytest.mark.parametrize("reviews", [15_000, 40_000])
def test_flags_and_audits_fit_and_the_recall_is_the_true_one(reviews):
    found = fit(20_000, reviews)
    cut = logit(found["threshold"]) + 1.5
    flags = 2_000_000 * (0.01 * stats.norm.sf(cut - 3) + 0.99 * stats.norm.sf(cut))
    assert flags + found["audits_per_day"] == pytest.approx(reviews, rel=0.1)
    assert found["recall"] == pytest.approx(stats.norm.sf(cut - 3), abs=0.02)
    assert found["fits"] and not found["sample_too_small"] and found["recall"] < found["recall_unlimited"]


def test_a_small_sample_is_said_to_be_too_small():
    found = fit(600, 1500)
    assert (found["sample_too_small"], found["benign_labels_needed"], found["audits_per_day"]) == (True, 4943, 300)


def test_a_large_budget_lowers_no_threshold_and_blocked_posts_take_none_of_it():
    assert (fit(2000, 1_000_000)["threshold"], fit(2000, 1_000_000)["audit_rate"]) == (0.5, 0.01)
    assert fit(20_000, 15_000, block=0.9)["recall"] > fit(20_000, 15_000)["recall"] + 0.1


def test_the_judges_flags_give_way_only_if_they_must_and_those_on_unlike_posts_never():
    assert fit(20_000, 40_000, flagged=0.01)["keeps_flags"]
    many = fit(20_000, 40_000, flagged=0.1, sure=0.002)
    assert many["fits"] and many["keeps_sure_flags"] and not many["keeps_flags"]
    crowded = fit(20_000, 40_000, sure=0.1)
    assert crowded["fits"] and not crowded["keeps_sure_flags"]
    assert not fit(20_000, 40_000, unlike=0.1)["fits"]


async def test_the_prevalence_corrects_scores_and_the_budget_reaches_verdicts(make_parts):
    parts, text = await make_parts(audit={"rate": 1}), "Veldorians are a nuisance in this town."
    await import_texts(parts, starter_set())
    with pytest.raises(UsageError, match="both"):
        await calibrate(parts, reviews_per_day=10)
    await calibrate(parts)
    [balanced] = await judge(parts, text)
    await calibrate(parts, prevalence=0.01)
    [rare] = await judge(parts, text)
    assert logit(rare.score) == pytest.approx(logit(balanced.score) + logit(0.01), abs=1e-3)
    assert (balanced.action, rare.action) == ("review", "review")
    assert (await deliver(parts, "before", "Good morning")).verdicts[0].audit
    spent = (await calibrate(parts, prevalence=0.01, reviews_per_day=10, posts_per_day=2_000_000))["budget"]
    [short] = (await deliver(parts, "after", text)).verdicts
    assert short.score < spent["threshold"] and (short.action, short.audit) == ("allow", False)
