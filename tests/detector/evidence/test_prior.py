import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.evidence.calibration import taught
from detector.evidence.nearest import Features
from detector.evidence.prior import Kernel, Prior
from detector.models.encoders import Vectors

shares = st.floats(0, 1)


def posts(draw, count):
    def unit():
        vector = draw.normal(size=8).astype(np.float32)
        return (vector / np.linalg.norm(vector),)

    return Features.of([(f"word{i % 5} text", Vectors(unit() if i % 3 else (), unit())) for i in range(count)])


@given(st.integers(0, 99), st.sets(st.integers(0, 29), max_size=8))
def test_leaving_cases_out_equals_a_fit_that_never_saw_them(seed, left_out):
    draw = np.random.default_rng(seed)
    cases, harmful = posts(draw, 30), draw.random(30) < 0.5
    kernel = Kernel(cases, words=True)
    among, [row] = kernel.rows(cases), kernel.rows(posts(draw, 1))
    kept = np.array([place for place in range(30) if place not in left_out])
    weights = np.linalg.solve(among[np.ix_(kept, kept)] + 0.2 * np.eye(len(kept)), (harmful - harmful.mean())[kept])
    assert Prior(among, harmful, harmful.mean(), 0.2).score(row, sorted(left_out)) == pytest.approx(
        row[kept] @ weights, abs=1e-4
    )


def test_closeness_runs_from_the_floor_to_one_and_a_missing_modality_counts_as_far():
    x, y = np.eye(2, dtype=np.float32)
    between = np.float32([0.75, (1 - 0.75**2) ** 0.5])
    others = Features.of([("", v) for v in (Vectors((x,), (x,)), Vectors((), (x,)), Vectors((between,), (y,)))])
    [found] = Features.of([("", Vectors((x,), (x,)))]).closeness(others, {"image": 0.5, "text": 0.5})
    assert found == pytest.approx([1, 0.5, 0.25])


@given(shares, shares, shares)
def test_a_lesson_moves_the_score_its_own_way_and_a_copy_decides(before, harmful, benign):
    assert taught(before, 0, 0) == before
    assert (
        taught(before, 0, benign) - 1e-12
        <= taught(before, harmful, benign)
        <= taught(before, harmful, 0) + 1e-12
        <= 1.01
    )
    assert taught(before, 1, 0) > 0.99 and taught(before, 0, 1) < 0.01
