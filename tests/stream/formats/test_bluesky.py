import json

import pytest


@pytest.fixture
def embedding(decode, samples):
    async def run(embed):
        event = json.loads(samples("bluesky")[0])
        event["commit"]["record"] = {"text": "Look", "embed": embed}
        return await decode("bluesky", event, image_url_template=None)

    return run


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
    assert [problem.code for problem in decoded.unseen] == ["unsupported_media"]


async def test_a_quote_is_not_an_unseen_part(embedding):
    assert (await embedding({"$type": "app.bsky.embed.record", "record": {}})).unseen == ()


async def test_an_early_blob_on_the_default_cdn(embedding):
    decoded = await embedding({"$type": "app.bsky.embed.images", "images": [{"image": {"cid": "bafy"}}]})
    assert decoded.post.images == ["https://cdn.bsky.app/img/feed_fullsize/plain/did:web:alder.example/bafy@jpeg"]


async def test_the_version_is_the_commits_whatever_the_relays_clock(decode, samples):
    post = (await decode("bluesky", json.loads(samples("bluesky")[0]) | {"time_us": 1})).post
    assert (post.author, post.version) == ("did:web:alder.example", 1769860800000000)
