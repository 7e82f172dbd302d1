import html
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.errors import BadInput
from stream.formats.html_text import html_to_text


def frame(**status):
    return {"event": "update", "payload": json.dumps({"id": "1", "created_at": "2026-01-31T12:00:00Z"} | status)}


async def test_a_reblog_of_an_old_state_is_older_than_the_edit(decode, samples):
    first, _, edit = samples("mastodon")[:3]
    reblog = frame(created_at="2027-01-01T00:00:00Z", reblog=json.loads(json.loads(first)["payload"]))
    old, new = (await decode("mastodon", reblog)).post, (await decode("mastodon", edit)).post
    assert (old.id, old.author) == (new.id, "113000000000000011")
    assert old.version < new.version


async def test_a_backdated_edit_is_not_stale(decode):
    backdated = await decode("mastodon", frame(edited_at="2020-01-01T00:00:00Z"))
    assert backdated.post.version == (await decode("mastodon", frame())).post.version


@pytest.mark.parametrize(
    ("attachment", "images", "unseen"),
    [
        ({"type": "image", "url": None, "remote_url": "https://r.example/a"}, ["https://r.example/a"], 0),
        ({"type": "image", "url": None}, [], 1),
        ({"type": "video", "preview_url": "https://r.example/p"}, ["https://r.example/p"], 1),
        ({"type": "audio", "url": "https://r.example/a"}, [], 1),
        ({"type": "unknown"}, [], 1),
    ],
)
async def test_attachments(attachment, images, unseen, decode):
    decoded = await decode("mastodon", frame(media_attachments=[attachment | {"description": "Alt"}]))
    assert (decoded.post.text, decoded.post.images, len(decoded.unseen)) == ("Alt", images, unseen)


async def test_a_link_card_adds_its_words(decode):
    decoded = await decode("mastodon", frame(content="<p>See</p>", card={"title": "Soup", "description": "Hot"}))
    assert decoded.post.text == "See\nSoup\nHot"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<p>a</p>\n<p>b<br>c<br/>d</p>", "a\n\nb\nc\nd"),
        ("<p>a</p><ul><li>b</li><li>c</li></ul>", "a\n\nb\nc"),
        ("fish &amp", "fish &"),
        ("a <!-- never closed", "a <!-- never closed"),
        ("<script>hidden words", "hidden words"),
    ],
)
def test_html(markup, text):
    assert html_to_text(markup) == text


@pytest.mark.timeout(10)
def test_unclosed_tags_take_linear_time():
    assert html_to_text("<a " * 50_000) == "<a " * 50_000


def test_an_endless_entity_is_a_dead_letter():
    with pytest.raises(BadInput, match="not HTML"):
        html_to_text("&#" + "9" * 5000 + ";")


@settings(derandomize=True, max_examples=100, database=None)
@given(st.text("<>&;#\"' ampltx0\0\né🙂").filter(str.strip))
def test_escaped_text_comes_back(text):
    assert html_to_text(f"<p>{html.escape(text)}</p>") == text
