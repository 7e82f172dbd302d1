"""Every combination of ruling, score and hold, with its action."""

import re
from itertools import product

import pytest

from detector.decision import decide
from detector.evidence.authority import Ruling
from detector.evidence.scoring import Score
from detector.holds import Hold
from tests.support.platform import ROOT

RULINGS = {
    "none": None,
    "harmful, on this post": Ruling("harmful", "post"),
    "benign, on this post": Ruling("benign", "post"),
    "harmful, on the same content": Ruling("harmful", "content"),
    "benign, on the same content": Ruling("benign", "content"),
}
SCORES = {
    "none": None,
    "benign": Score("benign", 0.1, block_from=0.9),
    "harmful": Score("harmful", 0.89, block_from=0.9),
    "blocks": Score("harmful", 0.9, block_from=0.9),
}
UNSEEN, OF_RULING, OF_SCORE = Hold("a", ""), Hold("b", "", doubts="ruling"), Hold("c", "", doubts="score")
HOLDS = {
    "none": [],
    "plain": [UNSEEN],
    "ruling": [OF_RULING],
    "score": [OF_SCORE],
    "all": [UNSEEN, OF_RULING, OF_SCORE],
}

# The ruling, the holds, then the action for each score: none, benign, harmful, blocks.
TABLE = """
none                         | none   | review allow  review block
none                         | plain  | review review review block
none                         | ruling | review review review block
none                         | score  | review review review review
none                         | all    | review review review review
harmful, on this post        | none   | block  block  block  block
harmful, on this post        | plain  | block  block  block  block
harmful, on this post        | ruling | block  block  block  block
harmful, on this post        | score  | block  block  block  block
harmful, on this post        | all    | block  block  block  block
benign, on this post         | none   | allow  allow  allow  allow
benign, on this post         | plain  | review review review block
benign, on this post         | ruling | review review review block
benign, on this post         | score  | review review review review
benign, on this post         | all    | review review review review
harmful, on the same content | none   | block  block  block  block
harmful, on the same content | plain  | block  block  block  block
harmful, on the same content | ruling | review review review review
harmful, on the same content | score  | block  block  block  block
harmful, on the same content | all    | review review review review
benign, on the same content  | none   | allow  allow  allow  allow
benign, on the same content  | plain  | review review review block
benign, on the same content  | ruling | review review review block
benign, on the same content  | score  | review review review review
benign, on the same content  | all    | review review review review
"""
EXPECTED = {
    (ruling.strip(), holds.strip(), score): action
    for ruling, holds, actions in (line.split("|") for line in TABLE.strip().splitlines())
    for score, action in zip(SCORES, actions.split(), strict=True)
}


def by_the_manual(ruling, holds, score):
    page = (ROOT / "docs/decisions.md").read_text()
    said = {"any", *(["none"] if not HOLDS[holds] else []), *(f"one doubts the {hold.doubts}" for hold in HOLDS[holds])}
    for row in re.findall(r"^\| (.+) \| (.+) \| (.+) \| `(allow|review|block)` \|$", page, re.MULTILINE):
        if row[0] in ("any", ruling) and row[1] in said and row[2] in ("any", score):
            return row[3]


def test_every_combination_has_its_action():
    found = {(r, h, s): decide(RULINGS[r], SCORES[s], HOLDS[h]) for r, h, s in product(RULINGS, HOLDS, SCORES)}
    assert found == EXPECTED


def test_the_manual_shows_the_same_table():
    assert {combination: by_the_manual(*combination) for combination in EXPECTED} == EXPECTED


@pytest.mark.parametrize(
    ("score", "action"),
    [
        (Score("harmful", None, block_from=0.0), "review"),
        (Score("harmful", 1.0, block_from=None), "review"),
        (Score("benign", None, block_from=0.9), "allow"),
        (Score("benign", 0.95, block_from=0.9), "allow"),
    ],
)
def test_only_a_harmful_number_at_a_threshold_blocks(score, action):
    assert decide(None, score, []) == action
