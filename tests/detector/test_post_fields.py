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


ENCODED, FILE = base64.b64encode(WORDS).decode(), "https://files.example/1"


@pytest.mark.parametrize("other", [{}, {"title": "Hi"}, {"caption": "Hi"}], ids=str)
@pytest.mark.parametrize(
    "text", [ENCODED, f"data:text/plain;base64,{ENCODED}", f"b'{ENCODED}'", f"=?UTF-8?B?{ENCODED}?=", b"die die".hex()]
)
def test_encoded_text_is_unseen_whatever_joins_it(text, other, post):
    assert post(text=text, **other).unseen == ["text that seems to be bytes in base64 or hex"]


@pytest.mark.parametrize("text", ["666666666666", "233333333333", "202420252026", "data: 1, 2, 3", '"Congratulations"'])
def test_a_number_or_a_remark_is_not_taken_for_bytes(text, post):
    assert post(text=text).unseen == []


@pytest.mark.parametrize(
    "name", ["poll_options", "poll_question", "content_warning", "text_en", "social_media_post_text", "imageCaptionFr"]
)
def test_words_are_seen_wherever_the_noun_stands(name, post):
    for value in ("Vile", ["Vile"]):
        found = post(**{name: value})
        assert (found.text, found.unseen) == ("look\nVile", [])


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        *(({name: FILE}, "images") for name in ("reaction_gif", "source_image_url", "cover_url", "image_hires")),
        *(({name: FILE}, "videos") for name in ("video_mp4", "video_720p")),
        ({"type": "image", "url": FILE}, "images"),
        ({"mimeType": "video/mp4", "src": FILE, "images": [PICTURE]}, "videos"),
        ({"pdf_url": FILE}, "unseen"),
        ({"type": "audio", "url": FILE}, "unseen"),
        ({"type": "image", "path": "a-key"}, "unseen"),
        ({"assets": [{"url": FILE, "mime": "image/png"}]}, "unseen"),
        ({"parts": [{"url": FILE, "mime": "application/pdf"}]}, "unseen"),
        ({"text_translations": {"en": "so vile"}}, "unseen"),
        ({"parent": {"text": "No", "video": CLIP}}, "unseen"),
        ({"parent": {"text": {"en": "No"}}}, "unseen"),
        ({"thread": [{"image": PICTURE}]}, "unseen"),
        ({"forum_post": {"text": "Vile"}}, "unseen"),
        ({"chat": {"title": "Cooks", "message": "Vile"}}, "unseen"),
        ({"comment_background": PICTURE}, "images"),
    ],
    ids=str,
)
def test_content_that_a_name_hints_at_or_a_type_declares_is_seen_or_held(fields, kind, post):
    found = post(**fields)
    assert len(getattr(found, kind)) == 1 and bool(found.unseen) == (kind == "unseen")


@pytest.mark.parametrize(
    "fields",
    [
        *({name: {"id": 1, "title": "Soup"}} for name in ("thread", "topic", "category", "chat", "group")),
        {"parent": {"id": 1, "text": "Soup", "thread": {"id": 2, "title": "Food"}}},
        {"posted_by": {"image": PICTURE}},
        {"thumbnail": "self"},
        {"gravatar_url": PICTURE},
        {"utm_media": "email", "utm_content": "banner"},
        {"headers": {"accept-encoding": "gzip", "content-type": "text/plain", "content-language": "en"}},
        {"video_quality": "hd", "image_mime": "image/png", "cover": True, "album": "Abbey Road"},
        {"text_color": "red", "comment_url": FILE, "message_sent": "2026-01-05", "source_file": "a.csv"},
        {"social_media": {"site": FILE}, "reactions": [{"image": PICTURE}]},
        {"type": "comment", "url": FILE},
    ],
    ids=str,
)
def test_everyday_metadata_is_neither_held_nor_judged(fields, post):
    found = post(**fields)
    assert (found.text, found.images, found.videos, found.unseen) == ("look", [], [], [])


def test_the_url_of_a_post_that_carries_its_picture_is_its_page(post):
    found = post(type="image", url=FILE, image_url=PICTURE)
    assert (found.images, found.unseen) == ([PICTURE], [])


def test_a_thumbnail_does_not_stand_for_the_picture(post):
    assert post(type="image", url=FILE, thumbnail=PICTURE).images == [PICTURE, FILE]


def test_another_post_as_an_object_is_context(post):
    found = post(parent={"id": 1, "text": "No", "image": PICTURE}, thread={"id": {}, "title": "Soup"})
    assert found.context == [Context(text="No", images=[PICTURE]), Context(relation="topic", text="Soup")]


@pytest.mark.parametrize(
    "fields",
    [
        {f"f{number}": 1 for number in range(10_001)},
        {"parent_text": ["No"] * 10_001},
        {"extra": [{"a": ["b"] * 100}] * 100},
        {"context": [{f"f{number}": 1 for number in range(100)}] * 101},
    ],
    ids=["fields", "items", "nested", "context"],
)
def test_too_many_other_values_hold_the_post_unread(fields, post):
    found = post(**fields)
    assert (found.text, found.unseen, found.unknown_fields) == ("look", ["other fields with over 10,000 values"], [])


def test_bytes_and_metadata_count_as_one_value(post):
    assert post(body=list(WORDS * 400), user={"follows": ["u"] * 20_000}).unseen == []


def test_parents_past_the_limit_are_not_the_authors_words(post):
    found = post(parent_text=["No"] * 1001)
    assert (found.text, len(found.context), found.unseen) == ("look", 1000, ["context of over 1,000 entries"])
