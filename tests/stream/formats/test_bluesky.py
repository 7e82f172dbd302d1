import json

import pytest

from stream.formats.draft import Skip, outcome


@pytest.fixture
def embedding(decode, samples):
    async def run(embed):
        event = json.loads(samples("bluesky")[0])
        event["commit"]["record"] = {"text": "Look", "embed": embed}
        return await decode("bluesky", event, image_url_template=None)

    return run


@pytest.fixture
def posting(decode, samples):
    async def run(settings=None, **record):
        event = json.loads(samples("bluesky")[0])
        event["commit"]["record"] = {"text": "Look"} | record
        return (await decode("bluesky", event, **(settings or {}))).post

    return run


def card(uri, **fields):
    return {"$type": "app.bsky.embed.external", "external": {"uri": uri, "title": "Soup", "description": ""} | fields}


def facet(**feature):
    return {"index": {"byteStart": 0, "byteEnd": 4}, "features": [feature]}


def v2(kind="commit", **fields):
    commit = {"did": "did:web:elm.example", "collection": "app.bsky.feed.post", "rkey": "r1", "rev": "3mdprjkblc22b"}
    payload = {"$type": f"network.bsky.jetstream.subscribeEvents#{kind}", "seq": 4, **commit, **fields}
    return {"$type": "message", "payload": payload}


BLOBS = "https://cdn.example/did:web:alder.example/"
VIDEO = {"$type": "app.bsky.embed.video", "alt": "A cat", "video": {"ref": {"$link": "bafy"}}}


@pytest.mark.parametrize(
    ("embed", "text"),
    [
        (VIDEO, "Look\nA cat"),
        ({"$type": "app.bsky.embed.recordWithMedia", "media": VIDEO}, "Look\nA cat"),
        ({"$type": "app.bsky.embed.gallery", "items": [VIDEO]}, "Look\nA cat"),
        ({"$type": "app.bsky.embed.hologram"}, "Look"),
    ],
)
async def test_what_cannot_be_shown_is_unseen(embed, text, embedding):
    decoded = await embedding(embed)
    assert (decoded.post.text, decoded.post.images) == (text, [])
    assert [problem["code"] for problem in outcome(decoded, details=True)["unseen"]] == ["unsupported_media"]


async def test_an_early_blob_on_the_default_cdn(embedding):
    decoded = await embedding({"$type": "app.bsky.embed.images", "images": [{"image": {"cid": "bafy"}}]})
    assert decoded.post.images == ["https://cdn.bsky.app/img/feed_fullsize/plain/did:web:alder.example/bafy@jpeg"]


async def test_the_version_is_the_commits_whatever_the_relays_clock(decode, samples):
    post = (await decode("bluesky", json.loads(samples("bluesky")[0]) | {"time_us": 1})).post
    assert (post.author, post.version) == ("did:web:alder.example", 1769860800000000)


async def test_a_video_is_fetched_where_its_server_is_known(posting):
    settings = {"video_url_template": "https://pds.example/blob?did={did}&cid={cid}"}
    post = await posting(settings, embed=VIDEO)
    assert (post.videos, post.unseen) == (["https://pds.example/blob?did=did:web:alder.example&cid=bafy"], [])
    assert (await posting(settings, embed=VIDEO | {"captions": [{"lang": "en"}]})).unseen == ["a video's subtitles"]


async def test_a_gif_is_shown_itself_and_not_only_by_its_still(posting):
    post = await posting(embed=card("https://gifs.example/a/nod.GIF?hh=1", thumb={"ref": {"$link": "still"}}))
    assert post.images == ["https://gifs.example/a/nod.GIF?hh=1", BLOBS + "still"]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"facets": [facet(uri="https://odd.example/in")]}, "Look\nhttps://odd.example/in"),
        ({"entities": [{"type": "link", "value": "https://odd.example/in"}]}, "Look\nhttps://odd.example/in"),
        ({"embed": card("https://odd.example/in")}, "Look\nSoup\nhttps://odd.example/in"),
        ({"text": "odd.example/i...", "facets": [facet(uri="https://odd.example/in")]}, "odd.example/i...\nhttps://odd.example/in"),
        ({"text": "At odd.example/in.", "facets": [facet(uri="https://odd.example/in")]}, "At odd.example/in."),
        ({"facets": [facet(tag="pots"), facet(did="did:web:elm.example")], "tags": ["pans"]}, "Look\n#pots\n#pans"),
        ({"text": "#Pots", "facets": [facet(tag="pots")]}, "#Pots"),
        ({"labels": {"values": [{"val": "graphic-media"}]}}, "Look\nContent warning: graphic-media"),
    ],
)  # fmt: skip
async def test_links_tags_and_labels_are_in_the_text_once(fields, text, posting):
    assert (await posting(**fields)).text == text


async def test_a_parent_is_named_by_the_id_that_it_has_as_a_post(decode, posting):
    parent = (await decode("bluesky", v2(operation="create", record={"text": "First"}))).post
    uri, root = "at://did:web:elm.example/app.bsky.feed.post/r1", "at://did:web:elm.example/app.bsky.feed.post/r0"
    direct = await posting(reply={"root": {"uri": uri}, "parent": {"uri": uri}})
    assert [(each.relation, each.id, each.text) for each in direct.context] == [("parent", parent.id, "")]
    deeper = await posting(reply={"root": {"uri": root}, "parent": {"uri": uri}})
    assert [(each.relation, each.id) for each in deeper.context] == [("topic", root), ("parent", uri)]


async def test_a_quoted_post_is_context_and_another_record_is_unseen(posting):
    uri = "at://did:web:elm.example/app.bsky.feed.post/r1"
    post = await posting(embed={"$type": "app.bsky.embed.record", "record": {"uri": uri}})
    assert ([(each.relation, each.id) for each in post.context], post.unseen) == ([("quoted", uri)], [])
    post = await posting(embed={"$type": "app.bsky.embed.record", "record": {"uri": uri.replace("post", "generator")}})
    assert (post.context, post.unseen) == ([], ["the card of a feed, list or other record"])


async def test_v2_frames_give_what_v1_events_do(decode):
    frame = v2(operation="create", record={"text": "Hello", "embed": VIDEO})
    old = {"did": "did:web:elm.example", "kind": "commit", "commit": frame["payload"]}
    found = await decode("bluesky", frame)
    assert found.post.text == "Hello\nA cat"
    assert found == await decode("bluesky", old) == await decode("bluesky", frame["payload"])
    deleted = (await decode("bluesky", v2(operation="delete"))).post
    assert (deleted.id, deleted.deleted) == (found.post.id, True)
    for other in (v2("account"), v2(collection="app.bsky.feed.like"), {"$type": "error", "error": "ConsumerTooSlow"}):
        assert await decode("bluesky", other) == Skip("not_a_post")
