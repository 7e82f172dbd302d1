"""Audits fit a team, favour likely misses, and still count misses fairly."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from detector.concurrency import together
from detector.live.audits import Auditor
from detector.messages import Verdict
from detector.settings import AuditSettings
from detector.store import statistics
from detector.store.audit_days import Day
from tests.support.examples import deliver, review

SAID = {"id": "v", "post_id": "p", "content_hash": "", "policy": "hateful", "policy_version": "1", "rationale": ""}
ALLOWED = Verdict(**SAID, action="allow", decided_by="judge", kb_revision=0)


def day_of(scores, seed=0, yesterday=None, **settings):
    auditor = Auditor(AuditSettings(**settings), dice=random.Random(seed))
    return auditor.among([ALLOWED.model_copy(update={"score": each}) for each in scores], Day(), yesterday or Day())


def test_a_large_site_gets_most_of_its_days_audits_and_no_more_from_morning_to_night():
    _, first = day_of([0.01] * 30_000, rate=0.5)
    verdicts, second = day_of([0.01] * 30_000, yesterday=first, rate=0.5)
    assert 120 < first.drawn <= 200 and 120 < second.drawn <= 200
    chances = [each.review_chance for each in verdicts]
    assert min(chances) > max(chances) / 8


def test_a_flood_stays_within_the_cap():
    assert 10 < day_of([0.4] * 5000, yesterday=Day(100, 100, 1), rate=1, per_day=20)[1].drawn <= 20
    assert day_of([0.4] * 100, rate=1, per_day=0)[1].drawn == day_of([0.4] * 100, rate=0)[1].drawn == 0


def test_likely_misses_are_drawn_more_often_and_their_count_stays_unbiased():
    draw = np.random.default_rng(0)
    scores = draw.beta(0.3, 6, 1500).clip(0, 0.49)
    harmful, estimates, found = draw.random(1500) < scores, [], []
    for seed in range(40):
        verdicts, _ = day_of(scores, seed, rate=0.1, per_day=1000)
        audits = np.array([each.audit for each in verdicts])
        weights = np.array([1 / each.review_chance for each in verdicts])[audits]
        estimates.append(weights @ harmful[audits] / weights.sum())
        found.append(harmful[audits].mean())
    assert np.mean(estimates) == pytest.approx(harmful.mean(), rel=0.12) and np.mean(found) > 1.4 * harmful.mean()


async def test_workers_share_the_cap_and_the_report_weights_by_chance(make_parts, new_database, model):
    url = new_database()
    workers = [await make_parts(database_url=url, audit={"rate": 1, "per_day": 40}) for _ in range(2)]
    model.score = lambda call: 0.45 if "risky" in call.text else 0.001
    verdicts = []
    for turn in range(10):
        posts = [(f"p{turn}-{n}", f"{'risky' if n < 4 else 'plain'} {turn} {n}") for n in range(20)]
        verdicts += [each.verdicts[0] for each in await together(deliver(workers[turn % 2], *post) for post in posts)]
    audits = [each for each in verdicts if each.audit]
    assert 20 < len(audits) <= 40
    for each in audits:
        await review(workers[0], "harmful" if each.score > 0.4 else "benign", each.post_id)
    report = await workers[0].database.read(statistics.gather, "patmd", datetime.now(UTC) - timedelta(hours=1), None)
    weights = [1 / each.review_chance for each in audits]
    share = np.average([each.score > 0.4 for each in audits], weights=weights)
    assert report.policies["hateful"].misses.estimate == pytest.approx(200 * share)
