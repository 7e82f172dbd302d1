"""Text that arrives as bytes."""

import base64
import io
import json

import fastavro
import pytest
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from detector.messages import Post
from stream.formats.payloads.avro import AvroReader
from stream.formats.payloads.protobuf import ProtobufReader
from stream.formats.values import as_text

WORDS = "a nasty remark about the neighbours"


def spelled(data):
    return base64.b64encode(data).decode()


@pytest.fixture
def row(decode):
    """The post of a Debezium row whose columns are all bytes."""

    async def run(body, text="after.body", *, with_schema=True, **map):
        columns = [{"type": "bytes", "field": name} for name in ("id", "body")]
        schema = {"type": "struct", "fields": [{"type": "struct", "field": "after", "fields": columns}]}
        after = {"id": spelled(b"p1"), "body": spelled(body) if isinstance(body, bytes) else body}
        change = {"op": "c", "source": {"table": "posts"}, "after": after}
        event = {"schema": schema, "payload": change} if with_schema else change
        return (await decode("debezium", event, map={"text": text} | map)).post

    return run


@pytest.mark.parametrize(
    "text",
    [
        "after.body",
        "join('', [after.body])",
        "from_html(after.body)",
        "from_base64(after.body)",
        "not_null(after.body)",
    ],
)
async def test_a_bytes_column_is_its_text(text, row):
    post = await row(WORDS.encode(), text)
    assert (post.text, post.unseen) == (WORDS, [])


async def test_bytes_stay_base64_as_an_id(row):
    post = await row(b"Hi", id="join('/', [after.id])", context="{id: after.id, text: after.body}")
    assert (post.id, post.context[0].id, post.context[0].text) == ("cDE=", "cDE=", "Hi")


@pytest.mark.parametrize("body", ["Vilé".encode("latin-1"), "Vile".encode("utf-16-le")])
async def test_bytes_that_are_not_utf8_are_unseen(body, row):
    assert "aren't UTF-8" in (await row(body)).unseen[0]


async def test_with_no_schema_base64_is_unseen_until_it_is_mapped(row):
    [part] = (await row(WORDS.encode(), "['Title', after.body]", with_schema=False)).unseen
    assert "from_base64()" in part
    post = await row(WORDS.encode(), "from_base64(after.body)", with_schema=False)
    assert (post.text, post.unseen) == (WORDS, [])


async def test_a_list_of_byte_values_is_its_text(row):
    assert (await row([72, -61, -87], with_schema=False)).text == "Hé"


def test_avro_bytes_in_a_native_post():
    schema = {"type": "record", "name": "Post", "fields": [{"name": name, "type": "bytes"} for name in ("id", "text")]}
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, {"id": b"p1", "text": "Vilé".encode()})
    post = Post.salvage(AvroReader([json.dumps(schema)]).read(body.getvalue()))
    assert (post.id, post.text, post.unseen) == ("cDE=", "Vilé", [])


def test_protobuf_bytes_at_any_depth():
    file = """name: "a.proto" syntax: "proto3" dependency: "google/protobuf/wrappers.proto"
        message_type { name: "A"
            field { name: "lines" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
            field { name: "inner" number: 2 type: TYPE_MESSAGE type_name: ".A" }
            field { name: "boxed" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.BytesValue" }
            field { name: "named" number: 4 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".A.NamedEntry" }
            nested_type { name: "NamedEntry" options { map_entry: true }
                field { name: "key" number: 1 type: TYPE_STRING }
                field { name: "value" number: 2 type: TYPE_BYTES } } }"""
    reader = ProtobufReader({"a.proto": text_format.Parse(file, FileDescriptorProto())}, "a.proto")
    value = reader.read(b"\x12\x03\x0a\x01a" + b"\x1a\x03\x0a\x01b" + b"\x22\x06\x0a\x01k\x12\x01c", "A")
    assert as_text([value["inner"]["lines"], value["boxed"], value["named"]["k"]]) == "a\nb\nc"


async def test_a_cloudevents_binary_data(decode):
    headers = {"ce_specversion": "1.0", "ce_type": "example.forum.post.created", "ce_subject": "p1"}
    headers["content-type"] = "application/octet-stream"
    assert (await decode("cloudevents", b"Vile", None, headers, {"text": "data_base64"})).post.text == "Vile"
