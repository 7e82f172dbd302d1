"""What real services send, beyond their usual shapes."""

import json
from contextlib import aclosing

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from detector.bytetext import Binary
from detector.errors import BadInput
from stream.formats.decoders import PostDecoder
from stream.formats.payloads.protobuf import ProtobufReader
from stream.formats.settings import InputSettings
from stream.records import Record

BY_KEY = {"format": "mapped", "map": {"id": "key", "text": "body"}}


async def test_mastodons_admin_webhooks_give_a_post_and_then_its_edit(decode):
    status = {"id": "7", "created_at": "2026-01-05T10:00:00Z", "content": "<p>Hello</p>", "account": {"id": "9"}}
    edit = status | {"content": "<p>Go away</p>", "edited_at": "2026-01-05T10:05:00Z"}
    first = (await decode("mastodon", {"event": "status.created", "object": status})).post
    second = (await decode("mastodon", {"event": "status.updated", "object": edit})).post
    assert [(each.id, each.author, each.text) for each in (first, second)] == [
        ("7", "9", "Hello"),
        ("7", "9", "Go away"),
    ]
    assert first.version < second.version
    assert (await decode("mastodon", {"event": "account.created", "object": {"id": "9"}})).reason == "not_a_post"


async def test_a_bluesky_post_keeps_its_cid_and_a_card_of_other_records_is_unseen(decode):
    async def posted(**more):
        card = {"uri": "https://blog.example/a", "title": "A", "description": "", **more}
        record = {"text": "Read this", "embed": {"$type": "app.bsky.embed.external", "external": card}}
        commit = {"collection": "app.bsky.feed.post", "rkey": "3k", "operation": "create", "cid": "bafy1"}
        return (
            await decode("bluesky", {"did": "did:plc:a", "kind": "commit", "commit": commit | {"record": record}})
        ).post

    assert ((await posted()).meta, (await posted()).unseen) == ({"cid": "bafy1"}, [])
    shown = await posted(associatedRefs=[{"uri": "at://did:plc:b/site.standard.document/1", "cid": "bafy2"}])
    assert shown.unseen == ["the records that a link's card shows"]


@pytest.mark.parametrize("number", [0, 17, 2**24 + 5, 2**40, 1_850_000_000_000_000_123, -3])
async def test_a_key_may_be_an_integer_of_8_bytes(number):
    event = await PostDecoder(InputSettings(**BY_KEY)).decode(
        Record(b'{"body": "hi"}', number.to_bytes(8, signed=True))
    )
    assert event.post.id == str(number)


async def test_a_key_of_8_letters_stays_text_and_glues_framing_is_named():
    decoder = PostDecoder(InputSettings(**BY_KEY))
    assert (await decoder.decode(Record(b'{"body": "hi"}', b"post-017"))).post.id == "post-017"
    with pytest.raises(BadInput, match="AWS Glue"):
        await decoder.decode(Record(b"\x03\x00" + bytes(16) + b"\x04hi"))


async def test_ids_and_references_are_looked_up_in_the_schema_context():
    def avro(name, kind):
        return json.dumps({"type": "record", "name": name, "fields": [{"name": "body", "type": kind}]})

    references = [{"name": "Body", "subject": "body", "version": 1}]
    known = {
        ("/schemas/ids/1", None): {"schema": avro("Other", "long")},
        ("/schemas/ids/1", ":.staging:"): {"schema": avro("Event", "Body"), "references": references},
        ("/subjects/:.staging:body/versions/1", None): {"schema": avro("Body", "string")},
    }

    async def answer(request):
        found = known.get((request.path, request.query.get("subject")))
        return web.json_response(found or {"error_code": 40401}, status=200 if found else 404)

    async with RawTestServer(answer, host="127.0.0.1") as server:
        registry = {"url": str(server.make_url("")), "context": ".staging"}
        settings = InputSettings(format="mapped", map={"id": "key", "text": "body.body"}, schema_registry=registry)
        async with aclosing(PostDecoder(settings)) as decoder:
            assert (await decoder.decode(Record(b"\0\0\0\0\x01\x04hi", b"p1"))).post.text == "hi"


def test_a_protobuf_any_is_opened_if_its_type_is_known_and_is_bytes_if_not():
    schema = """name: "e.proto" package: "e" syntax: "proto3" dependency: "google/protobuf/any.proto"
        message_type { name: "Event"
            field { name: "part" number: 1 type: TYPE_MESSAGE type_name: ".google.protobuf.Any" } }
        message_type { name: "Note" field { name: "words" number: 1 type: TYPE_STRING }
                                    field { name: "file" number: 2 type: TYPE_BYTES } }"""
    reader = ProtobufReader({"e.proto": text_format.Parse(schema, FileDescriptorProto())}, "e.proto")

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    def part(name, body):
        return reader.read(field(1, field(1, b"type.example/" + name) + field(2, body)), "e.Event")["part"]

    note = part(b"e.Note", field(1, b"hi") + field(2, b"\xff"))
    assert (note["words"], type(note["file"])) == ("hi", Binary)
    assert part(b"google.protobuf.StringValue", field(1, b"hi"))["value"] == "hi"
    assert type(part(b"elsewhere.Poll", field(1, b"hi"))["value"]) is Binary
