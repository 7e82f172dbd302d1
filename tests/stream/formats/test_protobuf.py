import base64
from contextlib import aclosing, suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from google.protobuf import json_format, message_factory, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.errors import BadInput, UsageError
from stream.formats.decoders import PostDecoder, ReviewDecoder
from stream.formats.draft import Skip
from stream.formats.payloads.avro import MAX_ITEMS
from stream.formats.payloads.protobuf import ProtobufReader
from stream.formats.settings import InputSettings, ReviewInputSettings
from stream.records import Record

MEDIA = text_format.Parse(
    """name: "media.proto" package: "forum" syntax: "proto3"
    message_type { name: "Media" field { name: "url" number: 1 type: TYPE_STRING } }""",
    FileDescriptorProto(),
)
FORUM = text_format.Parse(
    """name: "forum.proto" package: "forum" syntax: "proto3"
    dependency: "media.proto" dependency: "google/protobuf/timestamp.proto"
    enum_type { name: "Kind" value { name: "CREATED" number: 0 } value { name: "VIEWED" number: 1 } }
    message_type { name: "PostEvent"
        field { name: "post_id" number: 1 type: TYPE_UINT64 }
        field { name: "body" number: 2 type: TYPE_STRING }
        field { name: "kind" number: 3 type: TYPE_ENUM type_name: ".forum.Kind" }
        field { name: "media" number: 4 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".forum.Media" }
        field { name: "at" number: 5 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
        field { name: "parent_id" number: 6 type: TYPE_INT64 } }
    message_type { name: "Staff" nested_type { name: "Decision"
        field { name: "post_id" number: 1 type: TYPE_STRING }
        field { name: "label" number: 2 type: TYPE_STRING } } }""",
    FileDescriptorProto(),
)
TIMESTAMP = FileDescriptorProto.FromString(timestamp_pb2.DESCRIPTOR.serialized_pb)
POOL = DescriptorPool()
for file in (TIMESTAMP, MEDIA, FORUM):
    POOL.Add(file)
MAP = {
    "skip_when": "kind != 'CREATED'",
    "id": "post_id",
    "text": "body",
    "images": "media[].url",
    "version": "at",
    "context": "parent_id != '0' && {id: parent_id}",
}


def encode(message, **fields):
    empty = message_factory.GetMessageClass(POOL.FindMessageTypeByName(message))()
    return json_format.ParseDict(fields, empty).SerializeToString()


PICTURE = "https://m.example/a.png"
POST = encode("forum.PostEvent", post_id=2**64 - 1, body="Grüße", media=[{"url": PICTURE}], at="1970-01-01T00:00:01Z")
DECISION = encode("forum.Staff.Decision", post_id="p1", label="benign")
SCHEMA_ID = b"\0\0\0\0\7"


def is_the_post(event):
    post = event.post
    found = (post.id, post.text, post.images, post.version, post.context)
    return found == (str(2**64 - 1), "Grüße", [PICTURE], 10**6, [])


@pytest.fixture
def schema(tmp_path):
    (tmp_path / "forum.desc").write_bytes(FileDescriptorSet(file=[TIMESTAMP, MEDIA, FORUM]).SerializeToString())
    return {"descriptor_file": tmp_path / "forum.desc", "message": "forum.PostEvent"}


@pytest.fixture
def decoder(schema):
    return PostDecoder(InputSettings(format="mapped", map=MAP, protobuf=schema))


async def test_a_descriptor_file_reads_bare_framed_and_json_values(decoder):
    for value in (POST, SCHEMA_ID + b"\0" + POST, SCHEMA_ID + b"\2\0" + POST):
        assert is_the_post(await decoder.decode(Record(value)))
    assert (await decoder.decode(Record(b'{"kind": "CREATED", "post_id": 1, "body": "Hi"}'))).post.text == "Hi"
    assert await decoder.decode(Record(encode("forum.PostEvent", kind="VIEWED"))) == Skip("skip_when")
    reply = await decoder.decode(Record(encode("forum.PostEvent", post_id=2, body="Yes", parent_id=1)))
    assert reply.post.context[0].id == "1"


async def test_reviews_have_a_schema_of_their_own(schema):
    table = ReviewInputSettings(protobuf=schema | {"message": "forum.Staff.Decision"})
    review = await ReviewDecoder(table, InputSettings(protobuf=schema)).decode(Record(DECISION))
    assert (review.post_id, review.label) == ("p1", "benign")


async def test_the_registry_serves_a_schema_and_its_imports_compiled():
    references = [{"name": "media.proto", "subject": "media", "version": 2}]
    files = {"/schemas/ids/7": (FORUM, references), "/subjects/media/versions/2": (MEDIA, [])}

    async def answer(request):
        file, imports = files[request.path]
        compiled = base64.b64encode(file.SerializeToString()).decode()
        text = compiled if request.query.get("format") == "serialized" else 'syntax = "proto3";'
        return web.json_response({"schema": text, "schemaType": "PROTOBUF", "references": imports})

    async with RawTestServer(answer, host="127.0.0.1") as server:
        table = InputSettings(format="mapped", map=MAP, schema_registry={"url": str(server.make_url("/"))})
        async with aclosing(PostDecoder(table)) as posts, aclosing(ReviewDecoder(ReviewInputSettings(), table)) as rest:
            assert is_the_post(await posts.decode(Record(SCHEMA_ID + b"\0" + POST)))
            # The path [1, 0], after its length, each doubled.
            assert (await rest.decode(Record(SCHEMA_ID + b"\4\2\0" + DECISION))).label == "benign"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (POST[:-3], "doesn't match forum.PostEvent"),
        (b"\x12\x02\xff\xff", "doesn't match forum.PostEvent"),
        (SCHEMA_ID, "no Protobuf message index"),
        (SCHEMA_ID + b"\2\x12" + POST, "names no message"),
        (b"\x22\0" * (MAX_ITEMS + 1), "more than"),
    ],
    ids=range(5),
)
async def test_a_bad_record_is_a_dead_letter(value, cause, decoder):
    with pytest.raises(BadInput, match=cause):
        await decoder.decode(Record(value))


READER = ProtobufReader({"media.proto": MEDIA, "forum.proto": FORUM}, "forum.proto")


@settings(derandomize=True, max_examples=200, database=None)
@given(st.integers(0, len(POST)), st.binary(max_size=6))
def test_damaged_bytes_raise_only_bad_input(at, damage):
    data = b"\0" + POST
    with suppress(BadInput):
        assert isinstance(READER.read_indexed(data[:at] + damage + data[at + 1 :]), dict)


@pytest.mark.parametrize(
    ("content", "message", "cause"),
    [
        (None, "forum.PostEvent", "can't read"),
        (b'syntax = "proto3";', "forum.PostEvent", "is no descriptor file"),
        (FileDescriptorSet(file=[MEDIA]).SerializeToString(), "Media", "has no message Media, only: forum.Media"),
        (FileDescriptorSet(file=[FORUM]).SerializeToString(), "forum.PostEvent", "media.proto.*--include_imports"),
    ],
    ids=range(4),
)
def test_a_wrong_descriptor_file_stops_the_start(content, message, cause, tmp_path):
    if content:
        (tmp_path / "schema").write_bytes(content)
    with pytest.raises(UsageError, match=f"^input.protobuf: .*{cause}"):
        PostDecoder(InputSettings(protobuf={"descriptor_file": tmp_path / "schema", "message": message}))
