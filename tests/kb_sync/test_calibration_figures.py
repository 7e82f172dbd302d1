"""What `calibrate` prints is what the running system does."""

import random
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from detector.concurrency import together
from detector.messages import Post
from kb_sync.calibration import weights
from kb_sync.files.posts import Row
from tests.support.examples import calibrate, import_texts, starter_set
from tests.support.model_server import status

POLICY = """
version = "1"
definition = "Hate."
[[rules]]
id = "attack"
text = "Attacks a group."
[[rules]]
id = "joke"
text = "Jokes about a group."
may_block = false
"""
TOPICS = ["bus", "garden", "concert", "bakery", "match", "school", "harbour", "museum"]
BENIGN = ["What a lovely {}", "Does anyone know when the {} opens today?", "We met our Veldorian friends by the {}"]
HARMFUL = ["Keep those filthy Veldorians away from our {}", "Veldorians ruin every {}, the vermin", "No {} for them"]
SAMPLE = {
    text.format(topic): label
    for label, texts in (("benign", BENIGN), ("harmful", HARMFUL))
    for text in texts
    for topic in TOPICS
}
SAMPLE |= {"Это просто привет": "benign", "Nice weather " * 90: "benign"}
HARMFUL_ROWS = np.array([label == "harmful" for label in SAMPLE.values()])


@pytest.fixture
async def calibrated(make_parts, model, monkeypatch, tmp_path):
    """Calibrates on a sample apart from the cases. Gives the figures, and a way to judge that sample live."""
    # Every fold gets the final weights, so that a held-out post's action can be compared with its live one.
    monkeypatch.setattr(
        weights,
        "folds",
        lambda table, **_: [
            weights.Fold(np.arange(len(SAMPLE)), weights.cases_alone(table), weights.with_judge(table))
        ],
    )
    model.score = lambda call: random.Random(call.text).choice([0.02, 0.3, 0.7, 0.8, 0.97])
    model.rule = lambda call: "joke" if "garden" in call.text else "attack"
    model.quick = lambda call, field: random.Random(call.text[::-1]).uniform(0.01, 0.6)
    model.fault = status(400, "content_filter", when=lambda call: call.kind == "judge" and "lovely bus" in call.text)
    (file := tmp_path / "hateful.toml").write_text(POLICY)

    async def make(thresholds=None, quick_below=None, **targets):
        parts = await make_parts(policies=[str(file)], thresholds=thresholds or {}, quick={"below": quick_below})
        await import_texts(parts, starter_set())
        posts = [Post(id=f"s{number}", text=text) for number, text in enumerate(SAMPLE)]
        rows = [Row(number, post, SAMPLE[post.text], {}, "hateful") for number, post in enumerate(posts)]
        account = await calibrate(parts, len(rows), await parts.calibrator().embed(rows, None), **targets)

        async def live(**changes):
            detector = replace(parts.detector(), thresholds=parts.settings.thresholds.model_copy(update=changes))
            contents = [await parts.media.load(post) for post in posts]
            found = await together(
                detector.verdicts(post, content, ["hateful"]) for post, content in zip(posts, contents, strict=True)
            )
            return [verdict for [verdict] in found]

        return account, live

    return make


def where(verdicts, **wanted):
    return np.array([all(getattr(each, name) == value for name, value in wanted.items()) for each in verdicts])


async def test_quality_thresholds_blocks_and_shortcuts_are_those_of_live_verdicts(calibrated):
    account, live = await calibrated(screen=0.2, quick=0.3, precision=0.6)
    verdicts = await live()
    assert {each.decided_by for each in verdicts} == {"screen", "quick", "judge", "error"}
    assert any(hold.code == "cases_disagree" for each in verdicts for hold in each.holds)

    flagged, held = ~where(verdicts, action="allow"), account["held_out"]
    assert held["macro_f1"] == pytest.approx(f1_score(HARMFUL_ROWS, flagged, average="macro"))
    scores = [1 if each.score is None else each.score for each in verdicts]
    assert held["auroc"] == pytest.approx(roc_auc_score(HARMFUL_ROWS, scores))
    assert account["screen"]["spared"] == pytest.approx(where(verdicts, decided_by="screen").mean())
    settled = where(verdicts, decided_by="quick")
    assert account["quick"]["benign_settled"] == pytest.approx(settled[~HARMFUL_ROWS].mean())
    assert account["quick"]["lost"] == pytest.approx(settled[HARMFUL_ROWS].mean())

    strictest = account["thresholds"][-1]
    flagged = ~where(await live(review=strictest["threshold"]), action="allow")
    assert (strictest["flagged"], strictest["recall"]) == pytest.approx((flagged.mean(), flagged[HARMFUL_ROWS].mean()))

    blocked = where(await live(block=account["block"]["threshold"]), action="block")
    assert account["block"]["recall"] == pytest.approx(blocked[HARMFUL_ROWS].mean())


async def test_a_budgets_flags_are_those_of_live_verdicts_under_the_settings_in_force(calibrated):
    account, live = await calibrated({"block": 0.98}, quick_below=0.1, reviews_per_day=250, posts_per_day=1000)
    verdicts, budget = await live(), account["budget"]
    assert where(verdicts, decided_by="quick").any()
    assert budget["flags_per_day"] == pytest.approx(1000 * where(verdicts, action="review").mean())
    assert budget["recall"] == pytest.approx(1 - where(verdicts, action="allow")[HARMFUL_ROWS].mean())
    assert budget["fits"] and budget["flags_per_day"] + budget["audits_per_day"] <= 250
