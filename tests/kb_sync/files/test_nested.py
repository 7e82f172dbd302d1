"""Expressions in `--map`, and Label Studio's JSON."""

import json

import pytest

from detector.errors import BadInput
from kb_sync.files.labels import read_labels
from kb_sync.files.options import FileOptions


def annotation(*choices, **fields):
    result = [{"type": "textarea", "value": {"text": ["Hm"]}}, {"type": "choices", "value": {"choices": choices}}]
    return {"was_cancelled": False, "result": result if choices else []} | fields


def tasks(*annotations, data=None):
    data, guess = data or {"text": "Soup"}, [annotation("harmful")]
    made = [{"id": n, "data": data, "annotations": each, "predictions": guess} for n, each in enumerate(annotations, 1)]
    return json.dumps(made)


HARMFUL, BENIGN = annotation("Harmful"), annotation("benign")


def test_label_studio_needs_no_flags(brief):
    skipped = annotation("harmful", was_cancelled=True)
    export = tasks([HARMFUL], [BENIGN, skipped, annotation()], [BENIGN, HARMFUL, HARMFUL], [BENIGN, HARMFUL], [])
    assert brief(export) == [("1", "Soup", "harmful"), ("2", "Soup", "benign"), ("3", "Soup", "harmful"), 4, 5]


def test_a_tasks_data_is_read_by_the_usual_names(read):
    data = {"post_id": "p9", "Post text": "Soup", "image": "https://m.example/a.png", "parent_text": "Lunch?"}
    post = read(tasks([BENIGN], data=data))[0].post
    assert (post.id, post.text, post.images, post.context[0].text) == ("p9", "Soup", [data["image"]], "Lunch?")


def test_one_persons_several_choices_are_no_vote(brief):
    labels = {"spam": "benign", "ad": "benign"}
    assert brief(tasks([annotation("spam", "ad", "harmful")]), labels=labels) == [1]
    assert brief('{"text": "Soup", "labels": ["spam", "ad", "harmful"]}\n', labels=labels) == [1]


def test_map_takes_expressions(brief, write):
    columns = {"text": "data.text", "label": "annotations[0].result[1].value.choices[0]"}
    export = tasks([HARMFUL, BENIGN, BENIGN], [BENIGN])
    assert brief(export, columns=columns) == [("1", "Soup", "harmful"), ("2", "Soup", "benign")]
    assert list(read_labels(write(export), FileOptions(columns=columns))) == [("1", "harmful"), ("2", "benign")]


def test_lists_of_texts_and_votes(brief):
    row = {"id": 1, "post": {"title": "Soup", "body": "Hot"}, "votes": [{"label": 0}, {"label": 1}, {"label": 1}]}
    columns = {"text": "post.[title, lead, body]", "label": "votes[].label"}
    assert brief(json.dumps(row) + "\n", columns=columns) == [("1", "Soup\nHot", "harmful")]


def test_a_field_with_a_dot_in_its_name_comes_first(brief):
    row = {"id": 1, "a.b": "Flat", "a": {"b": "Nested"}, "label": 0}
    assert brief(json.dumps(row) + "\n", columns={"text": "a.b"}) == [("1", "Flat", "benign")]


@pytest.mark.parametrize("expression", ["data.body", "data.text["])
def test_an_expression_that_finds_nothing_stops_the_command(expression, brief):
    with pytest.raises(BadInput, match=r"has no column 'data.*JMESPath"):
        brief(tasks([BENIGN]), columns={"text": expression})
