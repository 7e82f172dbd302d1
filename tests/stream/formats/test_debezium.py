import base64
import json

import pytest

from detector.errors import BadInput
from stream.formats.draft import Skip

WORD = "__debezium_unavailable_value"
MEDIA = '[{"url": "https://m.example/a.jpg", "alt": "A boat"}]'


def update(before=None, **columns):
    after = {"id": 1, "body": "Hello", "media": MEDIA} | columns
    return {"op": "u", "before": before, "after": after, "source": {"table": "posts", "lsn": 5}}


@pytest.mark.parametrize(
    "placeholder",
    [
        *(WORD, base64.b64encode(WORD.encode()).decode(), WORD.encode().hex(), [WORD], list(WORD.encode())),
        *({WORD: WORD}, json.dumps({WORD: WORD}), json.dumps(WORD)),
    ],
)
async def test_a_placeholder_is_unseen_and_never_text(placeholder, decode):
    decoded = await decode("debezium", update(body=placeholder))
    assert (decoded.post.text, decoded.post.images) == ("A boat", ["https://m.example/a.jpg"])
    [problem] = decoded.unseen
    assert problem.code == "value_unavailable"
    assert "REPLICA IDENTITY FULL" in problem.message


@pytest.mark.parametrize("media", [WORD, json.dumps([{"url": WORD}]), [{"url": WORD}]])
async def test_a_placeholder_in_a_jsonb_column_is_never_an_image(media, decode):
    decoded = await decode("debezium", update(media=media))
    assert (decoded.post.text, decoded.post.images) == ("Hello", [])
    assert {problem.code for problem in decoded.unseen} == {"value_unavailable"}


@pytest.mark.parametrize("text", ["join('', [after.body])", "after.*", "values(after)"])
async def test_a_placeholder_is_noticed_through_functions_and_wildcards(text, decode):
    decoded = await decode("debezium", update(body=WORD), map={"text": text})
    assert WORD not in decoded.post.text
    assert decoded.unseen


@pytest.mark.parametrize(("old", "text"), [("Long", "Long"), (None, ""), ("", ""), (WORD, "")])
async def test_before_fills_in_only_a_real_value(old, text, decode):
    decoded = await decode("debezium", update({"id": 1, "body": old}, body=WORD, media=None))
    assert (decoded.post.text, bool(decoded.unseen)) == (text, not text)


async def test_new_content_beside_a_placeholder_is_not_replaced_by_the_old(decode):
    decoded = await decode("debezium", update({"body": "Old"}, body=json.dumps([WORD, "New"])))
    assert "New" in decoded.post.text


@pytest.mark.parametrize("event", [update(search=WORD), update({"body": WORD}), update(body=f"What is {WORD}?")])
async def test_placeholders_that_hide_nothing_are_ignored(event, decode):
    decoded = await decode("debezium", event)
    assert (decoded.post.text, decoded.unseen) == (event["after"]["body"] + "\nA boat", ())


async def test_json_nested_in_strings_does_not_grow(decode):
    body = json.dumps([WORD, "x"])
    for _ in range(20):
        body = '"' + body.replace("\\", "\\u005c").replace('"', "\\u0022") + '"'
    assert len((await decode("debezium", update(body=body, media=None))).post.text) == len(body)


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        ({"op": "t"}, "truncate"),
        ({"op": "m", "message": {}}, "message"),
        ({"schema": {}, "payload": {"ts_ms": 1}}, "heartbeat"),
        ({"status": "END", "id": "5:7"}, "transaction"),
        ({"ddl": "ALTER TABLE posts"}, "schema_change"),
        ({"schema": None, "payload": None}, "tombstone"),
    ],
)
async def test_events_about_no_row_are_skipped(event, reason, decode):
    assert await decode("debezium", event) == Skip(reason)


async def test_a_delete_finds_its_id(decode):
    event = {"op": "d", "before": None, "after": None, "source": {"table": "posts", "ts_ms": 9}}
    post = (await decode("debezium", event, b'{"schema": {}, "payload": {"id": 0}}')).post
    assert (post.id, post.deleted, post.version) == ("0", True, 9)
    for id in ("after.uid", "value.after.uid"):
        assert (await decode("debezium", event | {"before": {"uid": "u"}}, map={"id": id})).post.id == "u"


def mongo(op, document=None):
    after = document and json.dumps(document)
    return {"op": op, "before": None, "after": after, "source": {"connector": "mongodb", "ts_ms": 5}}


@pytest.mark.parametrize(
    ("written", "post_id"),
    [
        ({"$oid": "ab" * 12}, "ab" * 12),
        ({"$numberLong": "9007199254740993"}, "9007199254740993"),
        ("p1", "p1"),
        (7, "7"),
    ],
)
async def test_a_mongodb_document_and_its_delete_have_one_id(written, post_id, decode):
    map = {"skip_when": "`false`"}
    post = (await decode("debezium", mongo("c", {"_id": written, "body": "Hello"}), map=map)).post
    key = json.dumps({"id": json.dumps(written)}).encode()
    deleted = (await decode("debezium", mongo("d"), key, map=map)).post
    assert (post.id, post.text, deleted.id, deleted.deleted) == (post_id, "Hello", post_id, True)


async def test_a_mongodb_mapping_may_parse_the_document_itself(decode):
    map = {"skip_when": "`false`", "id": 'from_json(after)._id."$oid"', "text": "from_json(after).body"}
    post = (await decode("debezium", mongo("u", {"_id": {"$oid": "ab"}, "body": "Hello"}), map=map)).post
    assert (post.id, post.text) == ("ab", "Hello")
    assert (await decode("debezium", mongo("d"), b'{"id": "{\\"$oid\\": \\"ab\\"}"}', map=map)).post.id == "ab"


async def test_a_mongodb_update_without_its_document_names_the_cure(decode):
    with pytest.raises(BadInput, match=r"capture\.mode"):
        await decode("debezium", mongo("u"), map={"skip_when": "`false`"})
    post = (await decode("debezium", mongo("u"), b'{"id": "7"}', map={"skip_when": "`false`"})).post
    assert (post.id, post.deleted) == ("7", False) and "capture.mode" in post.unseen[0]
