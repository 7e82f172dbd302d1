"""A calibration's choices last until they are changed, and `calibrate` says what it changes and advises."""

import re
import shlex

import pytest

from detector.errors import UsageError
from detector.store import revisions
from kb_sync.calibration.targets import Targets
from ops.api import Moderator
from tests.support.examples import import_texts, judge, starter_set, turn_off

CHOICES = {
    "screen": 0.2,
    "quick": 0.2,
    "precision": 0.9,
    "prevalence": 0.1,
    "reviews_per_day": 100,
    "posts_per_day": 1000,
}
NONE = dict.fromkeys(CHOICES) | {"precision": 0.95}
HATE = "Veldorians are dishonest and should be kept out of the country."


@pytest.mark.parametrize(
    ("asked", "changed"),
    [
        ({}, {}),
        ({"screen": 0, "prevalence": 0}, {"screen": None, "prevalence": None}),
        ({"quick": 0.1, "precision": 0}, {"quick": 0.1, "precision": 0.95}),
        ({"reviews_per_day": 50}, {"reviews_per_day": 50}),
        ({"reviews_per_day": 0}, {"reviews_per_day": None, "posts_per_day": None}),
    ],
)
def test_a_choice_is_kept_changed_or_turned_off(asked, changed):
    assert vars(Targets(**asked).over(Targets(**CHOICES))) == CHOICES | changed


@pytest.mark.parametrize("asked", [{"screen": -0.1}, {"quick": 1}, {"posts_per_day": -5}, {"prevalence": float("nan")}])
def test_a_senseless_choice_is_refused(asked):
    with pytest.raises(UsageError):
        Targets(**asked)


async def test_choices_outlive_a_refit_and_a_new_version_but_not_turning_off(parts, make_parts, tmp_path):
    await import_texts(parts, starter_set())
    moderator = Moderator(parts)
    first = await moderator.calibrate(limit=0, force=True, **CHOICES)
    again = await moderator.calibrate(limit=0, force=True)
    assert (again.choices, again.changes, again.replaces) == (CHOICES, [], first.calibration_id)
    assert (again.budget, again.screen, again.quick) == (first.budget, first.screen, first.quick)

    (file := tmp_path / "hateful.toml").write_text('version = "2"\ndefinition = "Stricter."')
    newer = await Moderator(await make_parts(policies=[str(file)])).calibrate(limit=0, force=True, dry_run=True)
    assert (newer.choices, newer.replaces) == (CHOICES, None)

    unbudgeted = await moderator.calibrate(limit=0, force=True, reviews_per_day=0)
    assert unbudgeted.budget is None and {"name": "reviews_per_day", "before": 100, "after": None} in unbudgeted.changes
    await turn_off(parts)
    assert (await moderator.calibrate(limit=0, force=True)).choices == NONE


async def test_a_dry_run_stores_nothing(parts):
    await import_texts(parts, starter_set())
    moderator = Moderator(parts)
    first = await moderator.calibrate(limit=0, force=True)
    tried = await moderator.calibrate(limit=0, force=True, reviews_per_day=10, posts_per_day=1000, dry_run=True)
    assert (tried.revision, tried.calibration_id) == (None, None)
    assert {"threshold", "reviews_per_day", "audit_rate"} <= {each["name"] for each in tried.changes}
    assert (await parts.database.read(revisions.head)).revision == first.revision
    assert (await judge(parts, HATE))[0].calibration_id == first.calibration_id
    assert (await moderator.calibrate(limit=0, force=True)).choices == NONE


async def test_following_the_block_advice_keeps_the_calibration_and_blocks_under_that_policy_alone(
    parts, make_parts, model, patmd, tmp_path
):
    sample = starter_set()
    model.score = lambda call: 0.01 if sample.get(call.text) == "benign" else 0.99
    await import_texts(parts, sample)
    await parts.stack.aclose()
    printed = patmd.run("calibrate", "--precision", "0.8", "--force").stdout
    assert "would_turn_off" in patmd.lines("calibrate", "--off", "--dry-run", "--json")[0]

    command, name = re.search(r"^ +patmd (.*) > (\S+)$", printed, re.MULTILINE).groups()
    key = re.search(r"^ +\[thresholds\]\n +block = .*$", printed, re.MULTILINE)[0]
    (tmp_path / name).write_text(patmd.run(*shlex.split(command)).stdout + key)
    advised = await make_parts(policies=[str(tmp_path / name), "spam"])
    hateful, spam = await judge(advised, HATE, policies=["hateful", "spam"])
    assert (hateful.action, hateful.warnings, spam.action) == ("block", [], "review")
    assert hateful.calibration_id in printed
