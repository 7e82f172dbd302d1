import io
import json
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector import jsontext
from detector.errors import BadInput
from stream.formats.payloads.avro import AvroReader

DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 40}
NODE = {"type": "record", "name": "Node", "fields": [{"name": "next", "type": ["null", "Node"]}]}
FIELDS = {
    "id": "long",
    "text": ["null", "string"],
    "lists": {"type": "map", "values": {"type": "array", "items": {"type": "array", "items": "int"}}},
}
POST = {"type": "record", "name": "Post", "fields": [{"name": name, "type": kind} for name, kind in FIELDS.items()]}


def written(schema, value):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return body.getvalue()


def read(schema, body):
    return AvroReader([json.dumps(schema)]).read(body)


@pytest.mark.parametrize(
    ("schema", "value", "seen"),
    [
        ({"type": "long", "logicalType": "timestamp-micros"}, datetime(2026, 1, 2, tzinfo=UTC), "2026-01-02T00:00:00Z"),
        ({"type": "int", "logicalType": "date"}, date(2026, 1, 31), "2026-01-31"),
        ({"type": "string", "logicalType": "uuid"}, UUID(int=1), str(UUID(int=1))),
        (DECIMAL, Decimal(10**35 + 1), 10**35 + 1),
        (DECIMAL | {"scale": 2}, Decimal("-1.50"), "-1.50"),
        ("bytes", b"\xff\xd8", "/9g="),
        ("double", float("nan"), None),
    ],
)
def test_logical_types_become_json(schema, value, seen):
    assert read(schema, written(schema, value)) == seen


def test_a_block_may_give_its_size():
    assert read({"type": "array", "items": "int"}, bytes([3, 4, 2, 4, 2, 6, 0])) == [1, 2, 3]


@pytest.mark.parametrize(
    ("schema", "body", "cause"),
    [
        pytest.param({"type": "array", "items": "null"}, written("long", 2**60), "items", id="endless array"),
        pytest.param(NODE, b"\2" * 1_000_000, "nested deeper", id="endless nesting"),
        pytest.param(NODE, b"\2" * 150 + b"\0", "nested deeper", id="deep nesting"),
        pytest.param("long", b"\xff" * 1_000_000, "match", id="endless integer"),
        pytest.param("string", written("long", 2**60), "match", id="endless string"),
        pytest.param(DECIMAL, written("bytes", b"\1" * 1_000_000), "decimal", id="endless decimal"),
        pytest.param(["string", "null"], b"\1", "match", id="negative branch"),
        pytest.param("long", b"\2\2", "left over", id="too long"),
        pytest.param({"type": "Missing"}, b"", "not a valid Avro schema", id="bad schema"),
    ],
)
def test_malformed_bodies_are_refused_quickly(schema, body, cause):
    with pytest.raises(BadInput, match=cause):
        read(schema, body)


def test_two_references_may_define_the_same_type():
    one, other = ({"type": "record", "name": name, "fields": [{"name": "n", "type": NODE}]} for name in "AB")
    reader = AvroReader([json.dumps(schema) for schema in (one, other, ["A", "B"])])
    assert reader.read(b"\2\0") == {"n": {"next": None}}


POSTS = st.fixed_dictionaries(
    {
        "id": st.integers(-(2**63), 2**63 - 1),
        "text": st.none() | st.text("a\0é🙂"),
        "lists": st.dictionaries(st.text("ab"), st.lists(st.lists(st.integers(-999, 999), max_size=3), max_size=3)),
    }
)


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(POSTS, st.integers(0, 40), st.binary(max_size=4))
def test_bodies_round_trip_and_damaged_ones_raise_only_bad_input(post, at, damage):
    body = written(POST, post)
    assert read(POST, body) == post
    with suppress(BadInput):
        found = read(POST, body[:at] + damage + body[at + 1 :])
        assert jsontext.loads(jsontext.dumps(found)) == found
