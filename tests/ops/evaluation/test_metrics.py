import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as sk

from detector.messages import LABELS
from ops.evaluation.tally import Sample, difference, intervals, named

labels = st.sampled_from(LABELS)
rows = st.lists(st.tuples(labels, labels, st.sampled_from([0, 0.1, 0.5, 0.9, 1]) | st.floats(0, 1)), min_size=2)


@given(rows)
def test_the_figures_equal_scikit_learns(rows):
    truth, said, scores = zip(*rows, strict=True)
    assume(len(set(truth)) == 2 and "harmful" in said)
    sample = Sample.of(rows)
    assert named(sample.figures()) == pytest.approx(
        {
            "accuracy": sk.accuracy_score(truth, said),
            "macro_f1": sk.f1_score(truth, said, average="macro"),
            "auroc": sk.roc_auc_score(truth, scores),
            "precision": sk.precision_score(truth, said, pos_label="harmful"),
            "recall": sk.recall_score(truth, said, pos_label="harmful"),
        }
    )
    assert sample.confusion()[:, :2].tolist() == sk.confusion_matrix(truth, said, labels=LABELS).tolist()
    for row in sample.by_threshold()[::5]:
        flagged = ["harmful" if score >= row["threshold"] else "benign" for score in scores]
        assert row["recall"] == pytest.approx(sk.recall_score(truth, flagged, pos_label="harmful"))


def test_an_error_stays_in_the_denominator_and_counts_as_wrong():
    found = named(
        Sample.of(
            [("harmful", "harmful", 0.9), ("benign", "benign", 0.1), ("harmful", None, None), ("benign", None, None)]
        ).figures()
    )
    assert (found["accuracy"], found["recall"], found["auroc"]) == (0.5, 0.5, 0.25)


def test_intervals_have_the_textbook_width_and_pairing_narrows_them():
    right = np.random.default_rng(0).random(400) < 0.7
    first = [(LABELS[i % 2], LABELS[(i + (not ok)) % 2], None) for i, ok in enumerate(right)]
    low, high = intervals(Sample.of(first).resampled)["accuracy"]
    assert high - low == pytest.approx(2 * 1.96 * (0.7 * 0.3 / 400) ** 0.5, rel=0.1)
    second = [(truth, truth if i < 30 else said, None) for i, (truth, said, _) in enumerate(first)]
    gap = difference(Sample.of(second), Sample.of(first))["accuracy"]
    assert 0 < gap["interval"][0] < gap["difference"] < gap["interval"][1] < high - low
