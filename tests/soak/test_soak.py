import json

import pytest

from tests.soak import checker
from tests.soak.run import Soak
from tests.soak.traffic import Traffic


@pytest.mark.timeout(600)
def test_a_short_soak_loses_nothing(kafka, postgres, model, tmp_path):
    troubles = ["kill", "model_errors", "database_down"]
    faults, facts = Soak(kafka, postgres, model, tmp_path).run(Traffic.draw(1, 400, 10), troubles, seed=1)
    assert not any(faults.values()), faults
    assert all(facts[trouble] == 1 for trouble in troubles)


def test_the_checker_sees_each_kind_of_fault():
    posts = [
        {"id": name, "text": text, "images": []} for name, text in zip("abc", ("kind", "refused", "x"), strict=True)
    ]
    traffic = Traffic(posts, {0: [{"post_id": "a", "label": "harmful"}]})
    said = [("1", "a", "allow"), ("1", "a", "review"), ("2", "b", "allow")]
    records = [json.dumps({"id": name, "post_id": post, "seq": 1, "action": action}) for name, post, action in said]
    assert list(checker.faults(traffic, records, [{"post_id": "a", "label": "harmful"}]).values()) == [1, 1, 1, 1]
    assert checker.growth([1, *[5] * 9]) == 1 and checker.growth(range(1, 11)) > checker.MOST_GROWTH
