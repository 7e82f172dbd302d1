import asyncio
import io
import json
import ssl

import fastavro
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from detector.errors import BadInput, Unavailable
from stream.formats.decoders import PostDecoder, ReviewDecoder
from stream.formats.settings import InputSettings, ReviewInputSettings
from stream.records import Record


def avro_record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": kind} for n, kind in fields.items()]}


KEY = avro_record("forum.Key", id="long")
BODY = avro_record("forum.Body", text="string")
ROW = avro_record("forum.Row", body="forum.Body")
SCHEMAS = {
    "/schemas/ids/1": {"schema": json.dumps(KEY)},
    "/schemas/ids/2": {
        "schema": json.dumps(avro_record("forum.Event", after=["null", "Row"])),
        "references": [{"name": "forum.Row", "subject": "forum/row", "version": 3}],
    },
    "/subjects/forum%2Frow/versions/3": {
        "schema": json.dumps(ROW),
        "references": [{"name": "forum.Body", "subject": "body", "version": 1}],
    },
    "/subjects/body/versions/1": {"schema": json.dumps(BODY)},
    "/schemas/ids/3": {"schema": "{}", "schemaType": "JSON"},
    "/schemas/ids/4": {"schema": "message Post {}", "schemaType": "PROTOBUF"},
}


def framed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def avro(schema, value):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return body.getvalue()


JSON_POST = Record(framed(3, b'{"id": 1, "text": "hi"}'))


class ScriptedRegistry:
    def __init__(self):
        self.server = RawTestServer(self.answer, host="127.0.0.1")
        self.requests, self.decoders, self.fault, self.delay = [], [], None, 0

    async def answer(self, request):
        self.requests.append(request)
        await asyncio.sleep(self.delay)
        if self.fault:
            return web.Response(status=self.fault, text="<html>")
        if schema := SCHEMAS.get(request.rel_url.raw_path.removeprefix("/api")):
            return web.json_response(schema)
        return web.json_response({"error_code": 40403, "message": "Schema not found"}, status=404)

    def settings(self, registry=None, **table):
        return InputSettings(schema_registry={"url": str(self.server.make_url("/api")), **(registry or {})}, **table)

    def decoder(self, registry=None, **table):
        self.decoders.append(PostDecoder(self.settings(registry, **table)))
        return self.decoders[-1]


@pytest.fixture
async def unstarted():
    registry = ScriptedRegistry()
    yield registry
    for decoder in registry.decoders:
        await decoder.aclose()
    await registry.server.close()


@pytest.fixture
async def registry(unstarted):
    await unstarted.server.start_server()
    return unstarted


async def test_avro_keys_and_values_with_references_are_fetched_once(registry):
    decoder = registry.decoder(format="mapped", map={"id": "key.id", "text": "after.body.text"})
    inline = avro_record("forum.Event", after=["null", avro_record("forum.Row", body=BODY)])
    value = framed(2, avro(inline, {"after": {"body": {"text": "Grüße"}}}))
    record = Record(value, key=framed(1, avro(KEY, {"id": 2**63 - 1})))
    decoded = await asyncio.gather(*(decoder.decode(record) for _ in range(5)))
    assert {(event.post.id, event.post.text) for event in decoded} == {(str(2**63 - 1), "Grüße")}
    assert len(registry.requests) == 4


async def test_framed_json_reviews_with_credentials(registry):
    settings = registry.settings({"username": "me", "password": "hunter2"})
    decoder = ReviewDecoder(ReviewInputSettings(), settings)
    registry.decoders.append(decoder)
    assert (await decoder.decode(Record(framed(3, b'{"post_id": 1, "label": "benign"}')))).label == "benign"
    assert registry.requests[0].headers["Authorization"] == "Basic bWU6aHVudGVyMg=="
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (framed(9, b""), "has no schema id 9"),
        (framed(4, b"\0"), "doesn't serve it compiled.*use a descriptor file"),
        (framed(1, b""), "doesn't match its schema"),
        (b"\0\0", "no schema id follows"),
        (framed(2**31, b""), "no schema id follows"),
    ],
)
async def test_the_records_faults_are_dead_letters(value, cause, registry):
    with pytest.raises(BadInput, match=cause):
        await registry.decoder().decode(Record(value))


async def test_without_a_registry_the_setting_is_named():
    with pytest.raises(BadInput, match=r"input\.schema_registry\.url"):
        await PostDecoder(InputSettings()).decode(JSON_POST)


async def test_the_registrys_faults_make_records_wait(registry):
    decoder = registry.decoder()
    for registry.fault in (401, 403, 404, 429, 500, 503, 302, 200):
        with pytest.raises(Unavailable, match=f"answered {registry.fault}"):
            await decoder.decode(JSON_POST)
    registry.fault = None
    assert (await decoder.decode(JSON_POST)).post.text == "hi"


async def test_a_slow_registry(registry):
    registry.delay = 0.3
    with pytest.raises(Unavailable, match="didn't answer"):
        await registry.decoder({"timeout_seconds": 0.05}).decode(JSON_POST)


async def test_known_schemas_outlast_the_registry(registry):
    decoder = registry.decoder()
    first = await decoder.decode(JSON_POST)
    await registry.server.close()
    assert await decoder.decode(JSON_POST) == first
    with pytest.raises(Unavailable, match="can't be reached"):
        await decoder.decode(Record(framed(1, b"\2")))


async def test_a_private_authority(unstarted, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    await unstarted.server.start_server(ssl=context)
    assert (await unstarted.decoder({"ca_file": tmp_path / "ca.pem"}).decode(JSON_POST)).post.id == "1"
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        await unstarted.decoder().decode(JSON_POST)


def test_the_documented_table_is_valid(documented):
    assert InputSettings(**documented["input", None]).schema_registry.username == "patmd"
