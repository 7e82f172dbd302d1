import json
import os
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from detector.errors import BadInput, UsageError
from kb_sync.files.options import FileOptions, Reject
from kb_sync.files.posts import read_posts
from kb_sync.files.records import read_objects

OBJECTS = [{"id": 1, "text": "café", "label": "benign"}, {"id": "b", "text": "x\u2028y", "label": 1}]
POSTS = [("1", "café", "benign"), ("b", "x\u2028y", "harmful")]
LINES = [json.dumps(item, ensure_ascii=False) for item in OBJECTS]
SPELLINGS = {
    "lines": "\n".join(LINES),
    "CRLF and blank lines": "\r\n" + "\r\n  \r\n".join(LINES),
    "CR": "\r".join(LINES),
    "joined with their BOMs": "".join(f"\ufeff{line}\n" for line in LINES),
    "UTF-16": "\n".join(LINES).encode("utf-16"),
    "UTF-16 with no BOM": "\n".join(LINES).encode("utf-16-be"),
    "array": json.dumps(OBJECTS),
    "indented array": json.dumps(OBJECTS, indent=2),
    "an item a line": "[\n" + ",\n".join(LINES) + "\n]",
    "indented objects": "\n".join(json.dumps(item, indent=2) for item in OBJECTS),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_result(brief, write, spelling):
    assert brief(SPELLINGS[spelling]) == POSTS
    assert [fields for _, fields in read_objects(write(SPELLINGS[spelling]))] == OBJECTS


@pytest.mark.parametrize(
    "line",
    [b"id,text", b"[", b"[1]", b'{"id": 1,', b"{}", b'{"body": 1, "content": 2}', b"\0\1\2" * 9, b"7"],
)
def test_a_bad_first_line_spoils_no_other(brief, line):
    assert brief(line + b"\n" + "\n".join(LINES).encode()) == [1, *POSTS]


@settings(
    derandomize=True, max_examples=100, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.lists(st.text(st.sampled_from('a"\\[]{},\n\0\u2028\ud800é'), max_size=8), min_size=1, max_size=4), st.data())
def test_text_is_kept_as_it_is(brief, texts, data):
    items = [{"id": str(number), "text": text} for number, text in enumerate(texts)]
    content = data.draw(st.sampled_from(["\n".join(map(json.dumps, items)), json.dumps(items, indent=1)]))
    assert brief(content, labelled=False) == [(item["id"], item["text"], None) for item in items]


def test_a_broken_array_stops_the_reading_at_its_line(read):
    with pytest.raises(BadInput, match="line 5"):
        read(json.dumps(OBJECTS, indent=2).replace('"benign"', "benign"))


@pytest.mark.parametrize("spelling", ["array", "indented array", "an item a line"])
def test_an_array_cut_anywhere_says_so(read, spelling):
    whole = SPELLINGS[spelling]
    for size in range(1, len(whole)):
        with pytest.raises(BadInput, match=r"cut short.*line \d"):
            read(whole[:size])


def test_an_item_is_numbered_by_its_line_or_else_its_position(read):
    found = [[row.number for row in read(SPELLINGS[name])] for name in ("indented array", "array")]
    assert found == [[2, 7], [1, 2]]


def test_a_line_outside_the_given_encoding_is_rejected_alone(write):
    path = write(b'{"text": "caf\xe9"}\n' + LINES[0].encode())
    reject, record = read_objects(path, "utf-8")
    assert (reject.number, record) == (1, (2, OBJECTS[0]))
    assert "utf-8" in reject.reason
    assert "--encoding" in reject.reason


def test_an_unknown_encoding_is_a_usage_error(write):
    with pytest.raises(UsageError, match="--encoding klingon"):
        FileOptions.from_flags([], [], encoding="klingon")
    with pytest.raises(UsageError, match="--encoding klingon"):
        read_objects(write(LINES[0]), "klingon")


def test_a_character_split_between_two_writes_to_a_pipe(monkeypatch):
    first, second = b'{"id": 1, "text": "tea"}\n{"id": 2, "text": "caf\xc3', b'\xa9"}\n'
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        pipe.write(first)
        file = read_posts(Path("-"), FileOptions(), labelled=False)
        pipe.write(second)
        pipe.close()
        assert [row.post.text for row in file] == ["tea", "café"]


def test_native_fields_and_unknown_ones_stay_on_the_post(read):
    post = {
        "id": "a",
        "text": "t",
        "author": "u",
        "version": 2,
        "policies": ["hateful"],
        "meta": {"k": 1},
        "lang": "en",
    }
    content = (
        json.dumps({**post, "label": "anything"}) + '\n{"id": "a", "deleted": true}\n{"id": "b", "image": "1.png"}'
    )
    first, second, third = read(content, labelled=False)
    assert first.post.model_dump(exclude_defaults=True) == post
    assert (first.label, second.post.deleted, third.post.images) == (None, True, ["1.png"])


def test_a_row_needs_an_id_only_where_others_have_one(read):
    assert "no id" in read('{"text": "a"}\n{"id": 2, "text": "b"}', labelled=False)[0].reason
    assert len({row.post.id for row in read('{"text": "a"}\n{"text": "b"}', labelled=False)}) == 2


def test_standard_input_is_read_as_it_arrives(monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        pipe.write(b'oops\n{"id": 1, "images": ["a.png"]}\n')
        rows = iter(read_posts(Path("-"), FileOptions(), labelled=False))
        assert isinstance(next(rows), Reject)
        assert next(rows).post.id == "1"
        pipe.write('{"id": 2, "text": "café"}\n'.encode())
        assert next(rows).post.text == "café"
        pipe.close()
        assert list(rows) == []


def test_a_table_on_standard_input(monkeypatch, write):
    with write(("id,text\n" + "1,plain\n" * 9000 + "2,café\n").encode("cp1252")).open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        rows = list(read_posts(Path("-"), FileOptions(), labelled=False))
    assert (len(rows), rows[-1].post.text) == (9001, "café")


def test_json_lines_are_not_held_in_memory_and_can_be_read_again(write):
    path = write((json.dumps({"id": 1, "text": "x" * 10_000}) + "\n") * 3000)
    tracemalloc.start()
    try:
        file = read_posts(path, FileOptions(), labelled=False)
        counts = [sum(1 for _ in file) for _ in range(2)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert counts == [3000, 3000]
    assert peak < path.stat().st_size / 4


def test_what_is_not_a_file_of_objects(tmp_path, write):
    for path, message in [(tmp_path / "none", "No such file"), (tmp_path, "directory"), (write("a,b\n1,2"), "neither")]:
        with pytest.raises(BadInput, match=message):
            read_objects(path)


def test_a_row_keeps_content_that_the_usual_rows_lack(read):
    usual = '{"id": 1, "caption": "a", "image": "1.png"}\n' * 2
    *_, row = read(
        usual + '{"id": 2, "caption": "a", "text": "b", "image": "1.png", "images": ["2.png"]}', labelled=False
    )
    assert (row.post.text, row.post.images) == ("b\na", ["1.png", "2.png"])


def test_a_first_line_with_no_label_spoils_no_other_on_standard_input(monkeypatch, write):
    with write('{"id": 0, "text": "a"}\n' + LINES[0]).open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        reject, row = read_posts(Path("-"), FileOptions(), labelled=True)
    assert (reject.number, row.label) == (1, "benign")
