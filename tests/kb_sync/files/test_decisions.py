"""One export of mixed decisions."""

from datetime import UTC, datetime

import pytest

from detector.errors import UsageError
from detector.policies import Policies
from detector.store import cases
from kb_sync.files.decisions import DecisionFile
from kb_sync.files.options import FileOptions
from kb_sync.files.posts import Row
from ops.api import Moderator

EXPORT = """ID;Body;Policy;Decision;Note;Reviewed by;Decided at
1;Buy now;Spam;spam;sells pills;mod-1;03/02/2026 09:30
2;Hello;self harm;0;;mod-2;25/01/2026
1;Buy now;hateful;benign;;mod-1;
2;Hello;self-harm;1;on appeal;lead-1;26/01/2026
3;Hm;nonsense;1;;;
"""


@pytest.fixture
def decisions(write):
    def read(content, choice=None, enabled=("hateful",), **options):
        return list(DecisionFile(write(content), FileOptions(**options), Policies(enabled), choice))

    return read


async def test_it_goes_in_whole_and_the_later_decision_counts(make_parts, write):
    parts = await make_parts(policies=["spam", "hateful"])
    done = await Moderator(parts).import_cases(write(EXPORT), patterns=False)
    assert (done.added, done.unchanged) == (3, 1) and "unknown policy 'nonsense'" in done.rejected[0].reason
    found = {case.policy: case for case in await parts.database.read(cases.of_posts, ["1", "2"])}
    spam, appeal = found["spam"], found["self-harm"]
    assert (spam.label, spam.imported_note, spam.imported_by) == ("harmful", "sells pills", "mod-1")
    assert spam.imported_at == datetime(2026, 2, 3, 9, 30, tzinfo=UTC)
    assert (appeal.label, appeal.imported_note, found["hateful"].label) == ("harmful", "on appeal", "benign")
    assert (await Moderator(parts).import_cases(write(EXPORT), patterns=False)).unchanged == 4
    await Moderator(parts).erase(posts=["1"])
    assert "pills" not in str(await parts.database.read(cases.select))


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-02-03",
        "2026-02-03T01:00+01:00",
        "3 Feb 2026",
        "February 3 2026",
        "03.02.2026",
        "Tue Feb 03 2026 01:00:00 GMT+0100 (Central European Standard Time)",
        "2026-02-03 00:00:00 UTC",
        "46056",
        "46055.9999999999",
        "1770076800",
        "1770076800000",
    ],
)
def test_every_spelling_of_a_time_gives_the_same(decisions, spelling):
    [row] = decisions(f"text,label,when\na,0,{spelling}", columns={"time": "when"})
    assert row.time == datetime(2026, 2, 3, tzinfo=UTC)


def test_a_time_is_never_guessed(decisions):
    unclear, word, hour = decisions("text,label,at\na,0,03/02/2026\nb,0,soon\nc,0,10:30", columns={"time": "at"})
    assert "day or the month" in unclear.reason and "isn't a date" in word.reason and "isn't a date" in hour.reason
    assert decisions("text,label,decided_at\na,0,03/02/2026\nb,0,01/25/2026")[0].time.month == 3


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [("03/02/2026", "day or the month"), ("2026-02-03 09:00 EST", "zone EST"), ("3 févr. 2026 09:00", "isn't a date")],
)
def test_a_column_of_unclear_times_is_not_ignored(decisions, spelling, cause):
    [reject] = decisions(f"text,label,decided_at\na,0,{spelling}")
    assert cause in reject.reason


def test_the_flag_covers_rows_that_name_no_known_policy(decisions):
    content = "text,label,policy\na,1,Community Guidelines\nb,1,\nc,1,spam"
    assert [row.policy for row in decisions(content, "offensive")] == ["offensive", "offensive", "spam"]
    assert [isinstance(row, Row) for row in decisions(content, enabled=["spam", "hateful"])] == [False, False, True]
    with pytest.raises(UsageError, match="--policy"):
        decisions("text,label\na,1", enabled=["spam", "hateful"])


def test_a_column_that_merely_has_such_a_name_is_ignored(decisions):
    [row] = decisions("text,label,policy,time\na,1,Rule 3,12:30")
    assert (row.policy, row.time) == ("hateful", None)


async def test_an_older_export_does_not_replace_a_newer_decision(parts, write):
    for label, time, updated in [(1, "2026-03-01", 0), (0, "2026-01-01", 0), (0, "2026-04-01", 1)]:
        file = write(f"id,text,label,time\n1,a,{label},{time}")
        assert (await Moderator(parts).import_cases(file, patterns=False)).updated == updated


def test_a_note_that_is_too_long_rejects_its_row(decisions):
    fits, long = decisions(f"text,label,note\nHi,0,{'n' * 4000}\nHo,0,{'n' * 4001}\n")
    assert len(fits.note) == 4000
    assert (long.number, long.reason) == (3, "its note has 4,001 characters, and the most is 4,000. Shorten it")


def test_a_label_on_a_post_with_an_unseen_column_teaches_nothing(decisions):
    content = "text,label,Attachments\nHi,0,https://m.example/a.pdf\n"
    [reject] = decisions(content)
    assert "'Attachments'" in reject.reason and "--map ignore=" in reject.reason
    assert decisions(content, ignored=["attachments"])[0].label == "benign"
