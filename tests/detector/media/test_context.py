import base64

import pytest
from PIL import Image

from detector.content import MAX_PICTURES, Related, digest
from detector.media.loader import split
from detector.media.settings import MediaSettings
from detector.messages import Context, Post


def uri(data):
    return f"data:;base64,{base64.b64encode(data).decode()}"


@pytest.fixture
def reply(make_loader):
    async def reply(*context, images=(), **settings):
        post = {"id": "p", "text": "Do it.", "images": list(images), "context": list(context)}
        return await make_loader(**settings).load(Post.parse(post))

    return reply


async def test_an_entry_is_loaded_as_its_own_post_would_be(reply, load, png):
    parent = await load(png, text="My first marathon")
    content = await reply({"relation": "quoted", "id": 7, "text": "My first marathon", "images": [uri(png)]})
    assert content.context == (Related("quoted", parent.fingerprint, parent, "7"),)
    assert (content.pictures, content.all_pictures, content.is_whole) == ((), parent.pictures, True)


async def test_the_same_words_under_another_post_are_another_post(reply):
    contexts = [[], [{"text": "a"}], [{"text": "b"}], [{"text": "a", "relation": "quoted"}], [{"id": "a"}]]
    assert len({(await reply(*context)).fingerprint for context in contexts}) == len(contexts)


async def test_an_id_alone_is_kept_and_an_empty_entry_is_dropped(reply):
    content = await reply({}, {"text": " "}, {"id": "q", "text": " "}, max_context=1)
    assert (content.context, content.unseen) == ((Related("parent", digest("post", "q"), None, "q"),), ())


async def test_what_is_unseen_in_the_context_is_unseen_in_the_post(reply):
    entries = {"text": "abcd"}, {"relation": "quoted", "images": ["nowhere"]}, {"text": "third"}
    content = await reply(*entries, max_context=2, max_context_chars=3)
    assert [each.text for each in content.context] == ["abc", ""]
    assert [(problem.code, problem.message.split(":")[0]) for problem in content.unseen] == [
        ("too_much_context", "the context has 3 entries; media.max_context kept the first 2"),
        ("text_too_long", "context 1 (parent)"),
        ("image_bad_reference", "context 2 (quoted)"),
    ]


async def test_the_authors_images_come_first_under_the_limit(reply, png):
    two = [uri(png)] * 2
    content = await reply({"images": two}, {"images": two}, images=two, max_images=3)
    assert [len(content.pictures), *(len(each.pictures) for each in content.context)] == [2, 1, 0]
    assert [problem.code for problem in content.unseen] == ["too_many_images"] * 2


async def test_a_post_and_its_context_share_the_most_pictures(reply, encode):
    first, *rest = (Image.linear_gradient("L").resize((64, 64)).rotate(angle) for angle in range(0, 360, 60))
    gifs = [uri(encode(first, "GIF", save_all=True, append_images=rest, duration=500))] * 16
    content = await reply({"images": gifs}, images=gifs)
    assert len(content.all_pictures) == MAX_PICTURES
    assert content.unseen[-1].message.startswith("context 1 (parent): image 16")


def test_entries_past_the_limit_are_not_looked_at(monkeypatch):
    looked_at = []
    monkeypatch.setattr("detector.media.loader._has_content", lambda entry: looked_at.append(entry) or True)
    post = Post(id="p", text="Do it.").model_copy(update={"context": [Context(text="a")] * 200_000})
    _, others, [problem] = split(post, MediaSettings())
    assert (len(others), len(looked_at), problem.code) == (8, 9, "too_much_context")
