import json

import pytest

from detector import jsontext
from detector.messages import Verdict
from stream.formats.decoders import PostDecoder, ReviewDecoder
from stream.formats.settings import InputSettings, ReviewInputSettings

PICTURE, CLIP = "https://m.example/a.png", "https://m.example/c.mp4"


@pytest.fixture
def mapped(record):
    async def run(value, settings=None, **map):
        table = InputSettings(format="mapped", map={"id": "id", "text": "body"} | map, **(settings or {}))
        return (await PostDecoder(table).decode(record({"id": 1} | value))).post

    return run


@pytest.fixture
def item(decode):
    async def run(*attachments, **fields):
        content = {"message": {"text": "Look"}, "attachments": attachments}
        event = {
            "header": {"kind": "item.published"},
            "body": {"item": {"ref": {"id": 1}, "content": content} | fields},
        }
        return (await decode("mapped", event)).post

    return run


async def test_the_documented_mapping_loses_no_attachment(item):
    post = await item({"kind": "video", "file": {"href": CLIP}, "caption": "A kite"}, reply_to={"id": 9})
    assert (post.text, post.videos, post.unseen, post.context[0].id) == ("Look\nA kite", [CLIP], [], "9")
    for attachment in ({"kind": "audio", "file": {"href": "https://m.example/a.mp3"}}, {"kind": "video"}, {}):
        assert len((await item(attachment)).unseen) == 1
    plain = await item()
    assert (plain.context, plain.unseen) == ([], [])


async def test_the_documented_context_and_markdown(documented, mapped):
    map = documented["input", None]["map"]
    quote = {"body": "Vile", "pictures": [PICTURE], "clips": [CLIP]}
    event = {"title": "Re", "body": f"![]({PICTURE})", "thread": {"title": "Leeks"}, "parent_id": 7, "quote": quote}
    post = await mapped(event, {"notice_unmapped": False}, **map)
    assert (post.text, post.images, post.unseen) == ("Re", [PICTURE], ["a video in the post that it quotes"])
    assert [(each.relation, each.id, each.text, each.images) for each in post.context] == [
        ("topic", None, "Leeks", []),
        ("parent", "7", "", []),
        ("quoted", None, "Vile", [PICTURE]),
    ]
    assert (await mapped({"body": "Hi", "parent_id": ""}, **map)).context == []


async def test_context_may_be_the_parents_text_or_body(mapped):
    event = {"body": "Yes", "parent": f'<p>No<img src="{PICTURE}"></p>'}
    [entry] = (await mapped(event, context="from_html(parent)")).context
    assert (entry.relation, entry.text, entry.images) == ("parent", "No", [PICTURE])
    assert (await mapped(event, context="parent")).context[0].text == event["parent"]


@pytest.mark.parametrize("context", ["{body: body}", "{relation: 'sibling', text: body}", "id"])
async def test_context_of_another_shape_is_unseen(context, mapped):
    post = await mapped({"body": "Yes"}, context=f"[{context}, 'No']")
    assert (post.text, post.context[0].text) == ("Yes", "No") and "input.map.context: " in post.unseen[0]


async def test_context_past_the_limit_is_unseen(mapped):
    post = await mapped({"body": "Yes", "above": ["No"] * 200_000}, context="above")
    assert (len(post.context), post.unseen) == (1000, ["context of over 1,000 entries"])


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"title": "Vile"}, "title"),
        ({"item": {"imageUrl": "https://m.example/k1"}}, "imageUrl"),
        ({"attachments": [{"key": "k1"}]}, "attachments"),
        ({"extra": PICTURE}, "extra"),
        ({"poll": {"options": ["Yes", "No"]}}, "poll"),
    ],
)
async def test_other_content_that_the_mapping_misses_is_unseen(fields, name, mapped):
    [part] = (await mapped({"body": "Look"} | fields)).unseen
    assert f"in the field {name!r}, which input.map doesn't take" in part


async def test_metadata_and_a_second_form_of_the_body_are_no_sign(mapped):
    event = {"body": "Hi", "body_html": "<p>Hi</p>", "user": {"photo": PICTURE}, "thread": {"title": "Leeks"}}
    assert (await mapped(event | {"photo": "k1"}, images="join('/', ['https://m.example', photo])")).unseen == []


@pytest.mark.parametrize(
    ("body", "function"), [(f"Look ![]({PICTURE})", "from_markdown"), (f'Look <img src="{PICTURE}">', "from_html")]
)
async def test_an_inline_picture_is_seen_or_else_unseen(body, function, mapped):
    post = await mapped({"body": body}, text=f"{function}(body)")
    assert (post.text, post.images, post.unseen) == ("Look", [PICTURE], [])
    assert function in (await mapped({"body": body})).unseen[0]


async def test_keys_go_through_their_own_template(mapped):
    event, map = {"body": "![](up/a.png)", "clip": "c 1"}, {"text": "from_markdown(body)", "videos": "clip"}
    images = {"image_url_template": "https://m.example/{key}"}
    post = await mapped(event, images, **map)
    assert (post.images, post.videos) == (["https://m.example/up/a.png"], ["https://m.example/c%201"])
    post = await mapped(event, images | {"video_url_template": "https://v.example/{key}"}, **map)
    assert post.videos == ["https://v.example/c%201"]


async def test_unseen_parts(mapped):
    assert (await mapped({"poll": {"a": 1}}, unseen="poll && 'a poll'")).unseen == ["a poll"]
    assert (await mapped({}, unseen="poll && 'a poll'", unseen_when="more")).unseen == []
    assert "unseen_when" in (await mapped({"more": 1}, unseen_when="more")).unseen[0]
    assert (await mapped({"v": "https://m.example/a.m3u8?t=1"}, videos="v")).unseen == ["a video stream"]


@pytest.mark.parametrize(
    "fields",
    [
        {"files": [{"href": f"{CLIP}?sig=1"}]},
        {"files": [{"content_type": "video/quicktime", "key": "k1"}]},
        {"files": json.dumps([{"kind": "video"}])},
        {"videoUrl": "https://m.example/k1"},
        {"video": {"id": 4}},
    ],
)
async def test_a_video_that_the_mapping_misses_is_unseen(fields, mapped):
    assert (await mapped(fields)).unseen == ["a video that input.map.videos doesn't take"]
    assert (await mapped(fields, {"notice_unmapped": False})).unseen == []


@pytest.mark.parametrize(
    "fields", [{"has_video": False, "video": None, "videos": []}, {"body": "I saved it as kite.mp4"}, {"body": "video"}]
)
async def test_the_mere_word_is_no_video(fields, mapped):
    assert (await mapped(fields)).unseen == []


async def test_a_cloudevent_whose_data_is_elsewhere_is_unseen(decode):
    event = {"specversion": "1.0", "id": "e", "source": "s", "type": "example.forum.post.created", "subject": "p"}
    assert "dataref" in (await decode("cloudevents", event | {"dataref": "https://m.example/1"})).post.unseen[0]


def nest(levels):
    return {"a": nest(levels - 1)} if levels else "core"


@pytest.mark.parametrize("meta", ["@.m", "{m: m}", "{a: {b: [from_json(s)]}}"])
async def test_a_deep_meta_leaves_a_verdict_that_can_be_read_back(meta, mapped):
    post = await mapped({"body": "Hi", "m": nest(99), "s": json.dumps(nest(100))}, meta=meta)
    fields = dict.fromkeys(
        ("id", "post_id", "content_hash", "policy", "policy_version", "decided_by", "rationale"), "x"
    )
    verdict = Verdict(**fields, action="allow", kb_revision=0, meta=post.meta)
    page = jsontext.loads(b'{"items": [{"verdicts": [%s]}]}' % verdict.to_json())
    assert page["items"][0]["verdicts"][0]["meta"] == post.meta
    assert "cut: nested deeper" in str(post.meta)


async def test_a_meta_within_the_limit_is_whole(mapped):
    assert (await mapped({"m": nest(90)}, meta="m")).meta == nest(90)


async def test_a_review_carries_the_whole_post(record):
    map = {"post_id": "id", "decision": "d", "text": "from_html(body)", "videos": "clip", "context": "parent"}
    decoder = ReviewDecoder(ReviewInputSettings(format="mapped", map=map), InputSettings())
    event = {"id": 1, "d": "benign", "body": f'Yes<img src="{PICTURE}">', "clip": CLIP, "parent": "No"}
    post = (await decoder.decode(record(event))).post
    assert (post.text, post.images, post.videos, post.context[0].text) == ("Yes", [PICTURE], [CLIP], "No")


@pytest.mark.parametrize(
    "fields",
    [
        {"cover_url": "https://m.example/1"},
        {"parts": [{"mime": "image/png", "url": "https://m.example/1"}]},
        {"comment_background": PICTURE},
        {"rows": [{"n": 1}] * 5001},
    ],
    ids=["hint", "type", "address", "too many"],
)
async def test_a_file_under_a_looser_name_or_too_much_to_check_is_unseen(fields, mapped):
    assert len((await mapped({"body": "Look"} | fields)).unseen) == 1


async def test_a_chats_title_a_translation_and_a_mapped_key_are_no_sign(mapped):
    event = {"body": "Hi", "body_fr": "Salut", "chat": {"id": 1, "title": "Cooks"}, "type": "image", "path": "k1"}
    assert (await mapped(event, {"image_url_template": "https://m.example/{key}"}, images="path")).unseen == []
