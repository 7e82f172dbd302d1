"""Several rows on one post."""

import json
import random

from detector.policies import Policies
from detector.store import cases
from kb_sync.files.decisions import DecisionFile
from kb_sync.files.options import FileOptions, Reject
from ops.api import Moderator
from ops.cli import inputs

VOTES = """annotation_id,annotator,id,label,text
1,a,1,benign,Soup
2,a,2,benign,Stew
3,a,3,harmful,Pie
4,b,1,harmful,Soup
5,b,2,harmful,Stew
6,c,1,harmful,Soup
7,a,4,harmful,
"""


def opened(path):
    return DecisionFile(path, FileOptions(), Policies(["hateful"]), None)


async def test_the_majority_is_stored_and_a_dry_run_says_the_same(make_parts, write, capsys):
    parts, path = await make_parts(policies=["hateful"]), write(VOTES)
    done = await Moderator(parts).import_cases(path, patterns=False)
    stored = await parts.database.read(cases.of_posts, ["1", "2", "3", "4"])
    assert {case.post_id: (case.label, case.imported_by) for case in stored} == {
        "1": ("harmful", "b"),
        "3": ("harmful", "a"),
    }
    assert "lines 3, 6 have the same post" in done.rejected[0].reason
    capsys.readouterr()
    with inputs.RejectLog(path, None) as log:
        inputs.dry_run(opened(path), log, as_json=True)
    dry = json.loads(capsys.readouterr().out)
    assert (
        (dry["rows"], dry["repeats"], dry["rejected"]) == (done.added, done.unchanged, len(done.rejected)) == (2, 2, 3)
    )


def test_the_order_of_the_rows_does_not_matter(write):
    header, *rows = VOTES.splitlines()
    for seed in range(10):
        random.Random(seed).shuffle(rows)
        items = list(opened(write("\n".join([header, *rows]))))
        assert len(items) == len(rows)
        assert {(row.post.id, row.label) for row in items if not isinstance(row, Reject)} == {
            ("1", "harmful"),
            ("3", "harmful"),
        }


def test_a_later_decision_outranks_any_number_of_earlier_ones(write):
    export = "id,text,label,time\n1,Soup,1,2026-01-01\n1,Soup,0,2026-01-03\n1,Soup,1,2026-01-02\n"
    assert [row.label for row in opened(write(export))] == ["benign"] * 3
