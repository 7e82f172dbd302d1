import csv
import json

import pytest

from detector.errors import UsageError
from kb_sync.files.options import Reject, write_rejects

REJECTS = [Reject(2, "why", {"id": 2**70, "text": "\ud800"}), Reject(3, "-why", " =SUM(A1),é")]


def test_json_lines_keep_the_original(tmp_path):
    write_rejects(path := tmp_path / "new/rejects.jsonl", REJECTS)
    assert [Reject(*json.loads(line).values()) for line in path.read_bytes().splitlines()] == REJECTS


def test_no_csv_cell_is_a_formula(tmp_path):
    write_rejects(path := tmp_path / "rejects.CSV", REJECTS)
    header, first, second = csv.reader(path.read_text("utf-8-sig").splitlines())
    assert header == ["row", "reason", "original"]
    assert json.loads(first[2]) == REJECTS[0].raw
    assert second == ["3", "'-why", "' =SUM(A1),é"]


def test_a_path_that_cannot_be_written(tmp_path):
    with pytest.raises(UsageError, match="--rejects"):
        write_rejects(tmp_path, REJECTS)
