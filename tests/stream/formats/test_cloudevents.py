import json

import pytest

from detector.errors import BadInput
from stream.formats.draft import Skip

BINARY = {"ce_specversion": "1.0", "ce_type": "example.forum.post.created", "ce_subject": "p1"}


async def test_a_repeat_is_older_than_the_edit(decode, samples):
    edit, repeat = [(await decode("cloudevents", line)).post for line in samples("cloudevents")[2:4]]
    assert repeat.version < edit.version


@pytest.mark.parametrize("line", [0, 1, 2, 5, 6, 7])
async def test_binary_mode_maps_as_structured_mode_does(line, decode, samples):
    event = json.loads(samples("cloudevents")[line])
    headers = {f"ce_{name}": value for name, value in event.items() if not name.startswith("data")}
    headers["Content-Type"] = event.get("datacontenttype")
    assert await decode("cloudevents", event.get("data"), None, headers) == await decode("cloudevents", event)


async def test_the_content_type_decides_the_mode(decode, samples):
    headers = BINARY | {"content-type": "application/cloudevents+json; charset=UTF-8"}
    assert (await decode("cloudevents", samples("cloudevents")[0], None, headers)).post.id == "p-101"


async def test_data_that_is_not_json(decode):
    map = {"text": "data", "images": "data_base64"}
    post = (await decode("cloudevents", "{é".encode(), None, BINARY | {"content-type": "text/plain"}, map)).post
    assert (post.id, post.text) == ("p1", "{é")
    post = (await decode("cloudevents", b"\xff\xd8", None, BINARY | {"content-type": "image/jpeg"}, map)).post
    assert post.images == ["/9g="]


async def test_a_tombstone_with_headers_is_no_post(decode):
    assert await decode("cloudevents", None, None, BINARY) == Skip("tombstone")


@pytest.mark.parametrize(("event", "cause"), [([{}], "batch"), ({"specversion": "1.0", "data_base64": "é"}, "base64")])
async def test_refusals(event, cause, decode):
    with pytest.raises(BadInput, match=cause):
        await decode("cloudevents", event)
