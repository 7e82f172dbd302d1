"""Content under other names than ours is seen or listed as unseen, however the post comes in."""

import base64
import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector import jsontext
from detector.messages import Context, Post, Review
from ops.http import moderations

PICTURE, CLIP = "https://files.example/meme.png", "https://files.example/clip.mp4"
WORDS = b"a nasty remark about the neighbours"

WAYS_IN = {
    "python": lambda fields: Post(**fields),
    "http": Post.parse,
    "kafka": Post.salvage,
    "review": lambda fields: Review.parse({"post_id": "p", "label": "benign", "post": fields}).post,
}


@pytest.fixture(params=WAYS_IN)
def post(request):
    def make(**fields):
        made = WAYS_IN[request.param]({"id": "p", "text": "look"} | fields)
        assert Post.parse(jsontext.loads(made.to_json())) == made
        return made

    return make


@pytest.mark.parametrize(
    "name", ["image_url", "imageURL", "ImageUrls", "IMAGEURL", "Images", "photo", "img_src", "picture-2", "attachments"]
)
def test_an_image_under_another_name_is_seen(name, post):
    for value in (PICTURE, [PICTURE]):
        found = post(**{name: value})
        assert (found.images, found.unseen, found.unknown_fields) == ([PICTURE], [], [])


@pytest.mark.parametrize("name", ["video", "videoUrl", "Videos", "clip", "media", "files", "image_url"])
def test_a_video_under_another_name_is_seen(name, post):
    assert post(**{name: CLIP}).videos == [CLIP]


def test_a_file_is_not_taken_for_seen_because_the_text_spells_its_address(post):
    assert post(text=CLIP, video=CLIP).videos == [CLIP]
    assert post(text=CLIP, media=[{"url": CLIP}]).unseen == ["an attachment in the field 'media'"]


def test_words_under_other_names_join_the_text_or_the_context(post):
    found = post(Caption="so vile", title="A headline", body="look", parent_text="No")
    assert (found.text, found.context, found.unseen) == ("A headline\nlook\nso vile", [Context(text="No")], [])


def test_a_title_that_repeats_the_parent_is_the_authors_own(post):
    assert post(title="Vile", context=[{"text": "Vile"}]).text == "Vile\nlook"


@pytest.mark.parametrize(
    "fields",
    [
        {"attachments": ["https://files.example/a.pdf"]},
        {"attachments": [{"url": PICTURE}]},
        {"audio_url": "https://files.example/1"},
        {"poll": {"options": ["Yes", "No"]}},
        {"photo": "a-storage-key"},
        {"image_base64": "iVBORw0KGgo="},
        {"has_video": True},
        {"media_ids": [17]},
        {"title": {"en": "Vile"}},
        {"extra": {"more": {"caption": "Vile"}}},
        {"url": PICTURE},
        {"content_url": "https://files.example/1"},
        {"body_html": f'<img src="{PICTURE}">'},
        {"text_b64": "ZmFn"},
        {"encoding": "base64"},
        {"quoted_image": PICTURE},
    ],
    ids=str,
)
def test_what_cannot_be_read_is_unseen(fields, post):
    [part] = post(**fields).unseen
    assert repr(next(iter(fields))) in part


def test_metadata_holds_nothing(post):
    metadata = {
        "created_at": "2026-01-05T10:00:00Z",
        "lang": "en",
        "like_count": 3,
        "comment_count": 2,
        "comments": 2,
        "permalink": "https://site.example/p/1",
        "url": "https://site.example/p/1",
        "content_type": "text/plain",
        "avatar": PICTURE,
        "authorAvatarUrl": PICTURE,
        "profile_image_url": PICTURE,
        "user_photo": PICTURE,
        "user": {"name": "Ann", "description": "Gardener", "image": PICTURE},
        "message_id": "m1",
        "topic": "leeks",
        "has_video": False,
        "is_video": "false",
        "image_width": 640,
        "media": {"photos": []},
        "allow_media": True,
    }
    found = post(**metadata, attachments=[], video="", title="", meta={"image_url": PICTURE})
    assert (found.text, found.images, found.videos, found.unseen) == ("look", [], [], [])
    assert found.unknown_fields == list(metadata)
    assert post(images=[PICTURE], has_image=True, image_id=7).unseen == []


def test_context_keeps_its_words_and_pictures_and_lists_the_rest(post):
    entry = {"relation": "quoted", "title": "Watch", "image_url": PICTURE, "videos": [CLIP], "unseen": "a poll", "n": 1}
    found = post(context=[entry])
    assert found.context == [Context(relation="quoted", text="Watch", images=[PICTURE])]
    assert found.unseen == ["a video in the post that it quotes", "a poll in the post that it quotes"]


def test_pythons_own_types_lose_nothing():
    found = Post(id="p", text=WORDS, images=(PICTURE,), video=CLIP, context=(Context(text=b"No", video=CLIP),))
    assert (found.text, found.images, found.videos) == (WORDS.decode(), [PICTURE], [CLIP])
    assert (found.context, found.unseen) == ([Context(text="No")], ["a video in the post that it answers"])
    assert Post(id="p", text="Grüße".encode("latin-1")).unseen == ["bytes that aren't UTF-8 text in the field 'text'"]


def test_context_past_the_limit_is_unseen(post):
    found = post(context=[{"id": 1}] * 200_000, parent_text="No")
    assert (len(found.context), found.unseen) == (1000, ["context of over 1,000 entries"])


@pytest.mark.parametrize(
    "text",
    [
        base64.b64encode(WORDS).decode(),
        base64.b64encode(b"die").decode() + "IQ==",
        base64.urlsafe_b64encode(WORDS + b"???").decode().rstrip("="),
        base64.encodebytes(WORDS * 4).decode(),
        base64.b64encode(WORDS.decode().encode("utf-16")).decode(),
        base64.b64encode(gzip.compress(WORDS, mtime=0)).decode(),
        WORDS.hex(),
        "\\x" + WORDS.hex(),
    ],
)
def test_text_that_is_encoded_bytes_is_unseen(text, post):
    assert post(text=text).unseen == ["text that seems to be bytes in base64 or hex"]


@pytest.mark.parametrize(
    "text", ["ok", "Congratulations", "THANKYOUSOMUCH", "hahahahahahahaha", "A" * 400, "4915123456789", "x=", "a1" * 20]
)
def test_a_single_word_is_not_taken_for_bytes(text, post):
    assert post(text=text).unseen == []


def test_a_moderation_request_drops_no_content():
    [found] = moderations.Asked.parse({"input": [{"type": "text", "text": "", "image_url": PICTURE}]}).posts("m")
    assert found.unseen == ["an image in the field 'image_url'"] and not moderations.is_empty(found)
    assert moderations.Asked.parse({"input": "Hi", "user": "u1"}).posts("m")[0].unseen == []


NAMES = st.sampled_from([*list(Post.model_fields)[1:], "image", "title", "video", "media", "has_image", "quote", "x"])
LEAVES = st.sampled_from([None, True, 0, 7, "", "a", "a\nb", "\ud800", PICTURE, CLIP, "parent", "YSBuYXN0eQ=="])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3))


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(st.dictionaries(NAMES, VALUES, max_size=5))
def test_any_object_with_an_id_is_a_post_that_can_be_stored_and_read_back(fields):
    found = Post.salvage(fields | {"id": "p"})
    assert Post.parse(jsontext.loads(found.to_json())) == found
