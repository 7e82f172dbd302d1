"""Reading the words in pictures, with the real models."""

import pytest
from PIL import Image

from detector.media.pixels import encode_picture
from detector.messages import Post
from tests.support import clips

pytestmark = pytest.mark.heavy


def picture(words):
    return encode_picture(clips.card(words))


async def test_words_are_kept_apart_from_the_text_and_change_no_hash(make_loader):
    own, quoted = picture("SOUP IS READY\nBRING A SPOON"), picture("CLOSED ON MONDAY")
    post = Post(id="p", text="look", images=[own.data_uri], context=[{"images": [quoted.data_uri]}])
    plain, read = await make_loader().load(post), await make_loader(ocr=True).load(post)
    assert (read.text, read.lettering) == ("look", "SOUP IS READY\nBRING A SPOON")
    assert read.context[0].content.lettering == "CLOSED ON MONDAY"
    assert (plain.lettering, plain.hash, plain.fingerprint) == ("", read.hash, read.fingerprint)


async def test_a_line_that_several_frames_show_is_given_once(make_loader):
    frames = [picture("CHANNEL NINE\nRAIN TODAY"), picture(""), picture("CHANNEL NINE\nSUN TOMORROW")]
    assert await make_loader().read_lettering(frames) == "CHANNEL NINE\nRAIN TODAY\nSUN TOMORROW"


@pytest.mark.parametrize("size", [(1, 1), (1536, 1), (1, 8192)])
async def test_a_picture_of_any_shape_can_be_read(make_loader, size):
    assert await make_loader().read_lettering([encode_picture(Image.new("RGB", size, "white"))]) == ""
