"""Context and videos in a file's rows."""

import csv
import io
import json

import pytest

from kb_sync.files.options import Reject

ENTRIES = [{"relation": "quoted", "text": "It's vile", "images": ["https://m.example/q.png"]}, {"text": "No"}]


def table(**cells):
    out = io.StringIO()
    csv.writer(out).writerows([["text", "label", *cells], ["Yes", "benign", *cells.values()]])
    return out.getvalue()


def line(**fields):
    return json.dumps({"text": "Yes", "label": "benign"} | fields) + "\n"


@pytest.mark.parametrize(
    "content", [line(context=ENTRIES), table(context=json.dumps(ENTRIES)), table(context=repr(ENTRIES))]
)
def test_a_list_of_entries(content, read):
    [row] = read(content)
    assert [entry.model_dump(exclude_defaults=True) for entry in row.post.context] == ENTRIES
    assert row.post.unknown_fields == []


@pytest.mark.parametrize("parent", ["No", "[deleted]", '{"so" he said}', "[1, 2]"])
@pytest.mark.parametrize("write_as", [line, table])
def test_a_parents_text(parent, write_as, read):
    for column, options in (("context", {}), ("Parent text", {}), ("above", {"columns": {"context": "above"}})):
        [row] = read(write_as(**{column: parent}), **options)
        assert [(entry.relation, entry.text) for entry in row.post.context] == [("parent", parent)]


@pytest.mark.parametrize("content", [table(context=""), table(context="[]"), line(context=None), table(parent="17")])
def test_no_context(content, read):
    assert read(content)[0].post.context == []


@pytest.mark.parametrize("context", [{"body": "No"}, 7, [{"relation": "sibling", "text": "No"}]])
def test_context_of_another_shape_is_rejected(context, read):
    [item] = read(line(context=context))
    assert isinstance(item, Reject) and "context" in item.reason


def test_the_same_words_under_two_parents_get_two_ids(read):
    first, second = read(line(context="One") + line(context="Two"))
    assert first.post.id != second.post.id


@pytest.mark.parametrize(
    ("content", "videos"),
    [
        (line(videos=["a.mp4", "b.mov"]), ["a.mp4", "b.mov"]),
        (line(video_url="https://m.example/a"), ["https://m.example/a"]),
        (table(video="a.mp4; b.webm"), ["a.mp4", "b.webm"]),
        (table(video="FALSE"), []),
        ("video,label\na.mp4,benign\n", ["a.mp4"]),
    ],
)
def test_videos(content, videos, read):
    assert read(content)[0].post.videos == videos


def test_paths_in_context_and_videos_are_found_as_those_of_images_are(read, write):
    folder = write("", "media/q.png").parent
    write("", "media/a.mp4")
    [row] = read(line(videos=["old/a.mp4"], context={"images": "old/q.png"}), images=folder)
    assert (row.post.videos, row.post.context[0].images) == (["a.mp4"], ["q.png"])
