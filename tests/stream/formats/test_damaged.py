"""A record with a post's id gives a post. What can't be read of it is an unseen part that names the cause."""

import json

import pytest

from detector.errors import BadInput

PICTURE = "https://m.example/a.png"
CLOUD = {"ce_specversion": "1.0", "ce_type": "example.forum.post.created", "ce_subject": "p"}
ROW = {"source": {"table": "posts"}, "after": {"id": "p", "body": "Vile"}}


def commit(**record):
    change = {"collection": "app.bsky.feed.post", "rkey": "p", "operation": "create", "record": record}
    return {"kind": "commit", "did": "did:plc:a", "commit": change}


def status(**fields):
    return {"event": "update", "payload": json.dumps({"id": "p", "content": "<p>Vile</p>"} | fields)}


@pytest.mark.parametrize(
    ("format", "value", "text", "cause"),
    [
        ("native", {"id": "p"}, "", "no `text`"),
        ("native", {"id": "p", "text": 1488}, "1488", "text: "),
        ("native", {"id": "p", "text": ["Vile", {"b": "words"}]}, "Vile\nwords", "text: "),
        ("native", {"id": "p", "text": "Vile", "version": "x"}, "Vile", "version: "),
        ("native", {"id": "p", "text": "Vile", "author": {"id": 1}}, "Vile", "author: "),
        ("native", {"id": "p", "text": "Vile", "deleted": "maybe"}, "Vile", "deleted: "),
        ("native", {"id": "p", "text": "Vile", "meta": []}, "Vile", "meta: "),
        ("native", {"id": "p", "title": "Vile", "context": [{"relation": "aunt"}]}, "Vile", "context.0.relation"),
        ("native", b'{"text": "Vil\xe9", "id": "p"}', "Vil\ufffd", "not UTF-8"),
        ("native", b'{"x": ' + b"[" * 999 + b"]" * 999 + b', "id": "p", "text": "Vile"}', "Vile", "nested deeper"),
        ("native", b'{"id": "p", "text": "Vile", "images": ["ht', "Vile", "not JSON"),
        ("native", b'{"id": "p", "text": "Vile", "n": ' + b"9" * 5000 + b"}", "Vile", "not JSON"),
        ("bluesky", commit(text="Vile", embed=7), "Vile", "embed: expected"),
        ("bluesky", commit(text=7, tags=["vile"]), "#vile", "text: expected"),
        ("mastodon", status(created_at="soon"), "Vile", "created_at"),
        ("mastodon", status(poll=7, spoiler_text="Look"), "Vile\nLook", "poll: expected"),
        ("mastodon", status(in_reply_to_id=[7]), "Vile", "context.0.id"),
        ("mastodon", {"event": "update", "payload": '{"id": "p", "content": "Vile", "po'}, "Vile", "not JSON"),
        ("debezium", ROW, "Vile", "no known `op`"),
        ("debezium", ROW | {"op": "u", "before": 7}, "Vile", "before: expected"),
        ("cloudevents", {"type": CLOUD["ce_type"], "subject": "p", "data": {"text": "Vile"}}, "Vile", "specversion"),
        ("cloudevents", {"specversion": "1.0", "subject": "p", "data": {"text": "Vile"}}, "Vile", "skip_when"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_it_keeps_what_can_be_read(format, value, text, cause, decode):
    event = await decode(format, value)
    assert event.post.id.endswith("p") and (event.post.text, event.post.deleted) == (text, False)
    assert cause in event.unseen[0].message


async def test_the_good_items_of_a_list_are_kept(decode):
    post = (await decode("native", {"id": 1, "images": [7, PICTURE], "context": ["No", 7]})).post
    assert (post.images, [entry.text for entry in post.context], len(post.unseen)) == ([PICTURE], ["No"], 2)
    post = (await decode("debezium", ROW | {"op": "c"}, map={"text": "[source, after.body]"})).post
    assert (post.text, len(post.unseen)) == ("Vile", 1)


async def test_a_record_over_the_limit_is_held(decode):
    post = (await decode("native", {"id": 1, "text": "Vile", "images": ["A" * 999]}, max_record_bytes=100)).post
    assert (post.text, post.images) == ("Vile", []) and "max_record_bytes" in post.unseen[0]


async def test_an_id_in_the_key_or_a_header_is_enough(decode):
    assert "not JSON" in (await decode("cloudevents", b"<xml/>", None, CLOUD)).post.unseen[0]
    framed = await decode("mapped", b"\0\0\0\0\7", b"p", map={"id": "key", "skip_when": "no"})
    assert framed.post.id == "p" and "schema_registry" in framed.post.unseen[0]


async def test_a_wrong_field_does_not_stop_a_delete(decode):
    assert (await decode("native", {"id": 1, "deleted": True, "author": ""})).post.deleted


@pytest.mark.parametrize(
    ("format", "value"),
    [
        ("native", {"id": 1.5, "text": "Vile"}),
        ("native", b'{"text": "Vile", "id": 12'),
        ("native", b'{"text": "Vile", "id": "p\xe9"}'),
        ("native", b'{"id": 1, "deleted": true, "te'),
        ("debezium", b'{"after": {"id": 1, "body": "Vile"}, "sour'),
    ],
)
async def test_no_id_skip_or_delete_is_guessed(format, value, decode):
    with pytest.raises(BadInput):
        await decode(format, value)
