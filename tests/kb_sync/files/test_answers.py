"""Annotation tools' `answer`, and a column of rules."""

import json

import pytest

from detector.policies import Policies
from kb_sync.files.decisions import DecisionFile
from kb_sync.files.labels import read_labels
from kb_sync.files.options import FileOptions, Reject

ANSWERED = [("HARMFUL", "accept"), ("HARMFUL", "Reject"), ("HARMFUL", "ignore"), ("BENIGN", "reject")]


def rows_of(path, policy="hateful"):
    return list(DecisionFile(path, FileOptions(), Policies([policy]), None))


@pytest.mark.parametrize("name", ["export.jsonl", "export.csv"])
def test_a_rejected_label_is_the_other_and_an_ignored_row_is_skipped(tmp_path, name):
    rows = [{"id": f"p{n}", "text": f"post {n}", "label": a, "answer": b} for n, (a, b) in enumerate(ANSWERED)]
    table = ["ID;Text;Label;Answer", *(";".join(row.values()) for row in rows)]
    (path := tmp_path / name).write_text("\n".join(table if name.endswith("csv") else map(json.dumps, rows)))
    wanted = [("p0", "harmful"), ("p1", "benign"), ("p3", "harmful")]
    assert [(row.post.id, row.label) for row in rows_of(path)] == wanted
    assert list(read_labels(path, FileOptions())) == wanted


def test_a_column_of_rules_is_read_if_it_names_the_policys(tmp_path):
    path = tmp_path / "decisions.csv"
    path.write_text("text,label,Rule\na,harmful,Minors\nb,benign,minors\nc,harmful,\nd,harmful,rule 7\n")
    *read, wrong = rows_of(path, "sexual")
    assert [row.rule for row in read] == ["minors", None, None]
    assert isinstance(wrong, Reject) and "has no rule 'rule 7'" in wrong.reason
    path.write_text("text,label,rule\na,harmful,rule 7\n")
    assert [row.rule for row in rows_of(path, "sexual")] == [None]
