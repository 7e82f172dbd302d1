import io
import re
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from detector.media.images import decode
from detector.media.pixels import encode_picture
from detector.media.settings import MediaSettings
from tests.support.clips import footage

FORMATS = ["JPEG", "PNG", "GIF", "WEBP", "AVIF", "HEIF"]
GREY = (128, 128, 128)


def card(size=(96, 64)):
    """White, with a red top left quarter: every turn and mirror of it differs."""
    image = Image.new("RGB", size, "white")
    image.paste("red", (0, 0, size[0] // 2, size[1] // 2))
    return image


def only(content):
    assert content.unseen == ()
    (picture,) = content.pictures
    return picture.open()


def difference(one, other):
    assert one.size == other.size
    return np.abs(np.asarray(one, int) - np.asarray(other, int)).mean()


def near(colour):
    return pytest.approx(colour, abs=8)


def raw_png(depth, colour_type, row, key):
    """Bit depths that Pillow can't write: 64 × 64 pixels, each row alike, with a colour key."""
    header = struct.pack(">IIBBBBB", 64, 64, depth, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"tRNS" + key, b"IDAT" + zlib.compress((b"\0" + row) * 64), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("format", FORMATS)
async def test_each_format_is_told_by_content(load, encode, format):
    assert difference(only(await load(encode(card(), format))), card()) < 4


@pytest.mark.parametrize("format", ["TIFF", "BMP", "EPS", "PPM", "ICO"])
async def test_other_formats_are_refused(load, encode, format):
    assert (await load(encode(card(), format))).unseen[0].code == "image_unsupported"


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
async def test_every_orientation_comes_upright(load, encode, format):
    stored_as = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
    files = []
    for orientation, turn in {**stored_as, 7: "TRANSVERSE", 8: "ROTATE_270"}.items():
        exif = Image.Exif()
        exif[274] = orientation
        files.append(encode(card().transpose(Image.Transpose[turn]), format, exif=exif.tobytes()))
    assert [difference(picture.open(), card()) < 4 for picture in (await load(*files)).pictures] == [True] * 7


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
async def test_damaged_exif_keeps_the_pixels_and_warns(load, encode, format):
    content = await load(encode(card(), format, exif=b"Exif\0\0not a TIFF header"))
    assert difference(only(content), card()) < 4
    assert "EXIF data is damaged" in content.warnings[0]


@pytest.mark.parametrize("longest_side", [256, 64])
async def test_sixteen_bit_grey_is_scaled(load, encode, longest_side):
    ramp = Image.linear_gradient("L")
    seen = only(await load(encode(Image.fromarray(np.asarray(ramp, np.uint16) * 257)), longest_side=longest_side))
    assert difference(seen, ramp.convert("RGB").resize(seen.size)) < 2


@pytest.mark.parametrize("ink", [0, 128, 255])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
async def test_text_on_transparency_shows(load, encode, ink, mode):
    image = Image.new("RGBA", (200, 80), (ink, ink, ink, 0))
    ImageDraw.Draw(image).text((10, 10), "HELLO", (ink, ink, ink, 255), font_size=48)
    assert np.ptp(only(await load(encode(image.convert(mode))))) > 55


@pytest.mark.parametrize("longest_side", [256, 64])
@pytest.mark.parametrize(("mode", "format"), [("P", "PNG"), ("P", "GIF"), ("RGB", "PNG"), ("L", "PNG")])
async def test_pixels_under_a_colour_key_stay_hidden(load, encode, mode, format, longest_side):
    image = card((256, 256)).convert(mode)
    seen = only(await load(encode(image, format, transparency=image.getpixel((0, 0))), longest_side=longest_side))
    assert (seen.getpixel((5, 5)), seen.getpixel((5, seen.height - 5))) == (near(GREY), near((255, 255, 255)))


@pytest.mark.parametrize(
    ("depth", "colour_type", "keyed", "key"),
    [(2, 0, b"\x55", b"\0\1"), (4, 0, b"\x22", b"\0\2"), (16, 0, b"\x12\x34", None), (16, 2, b"\x12\x34" * 3, None)],
)
async def test_a_colour_key_at_other_bit_depths(load, depth, colour_type, keyed, key):
    half = keyed * min(32, 4 * depth)
    seen = only(await load(raw_png(depth, colour_type, half + b"\xff" * len(half), key or keyed)))
    assert (seen.getpixel((5, 5)), seen.getpixel((60, 5))) == (near(GREY), near((255, 255, 255)))


@pytest.mark.parametrize("format", FORMATS)
async def test_a_truncated_file_is_unseen(load, encode, format):
    data = encode(Image.effect_mandelbrot((128, 128), (-2, -1, 1, 1), 50).convert("RGB"), format)
    content = await load(data[: len(data) * 3 // 4])
    assert (content.pictures, content.unseen[0].code) == ((), "image_damaged")


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"optimize": True}, {"restart_marker_rows": 1}])
async def test_a_jpeg_that_lacks_only_its_end_marker_is_seen(load, encode, options):
    data = encode(Image.effect_mandelbrot((128, 128), (-2, -1, 1, 1), 50).convert("RGB"), "JPEG", **options)
    whole = await load(data)
    for missing in (1, 2):
        content = await load(data[:-missing])
        assert (content.pictures, content.unseen) == (whole.pictures, ())
    before_markers = [marker.start() for marker in re.finditer(rb"\xff[\xd0-\xd7\xda]", data)]
    for length in (*before_markers, *range(700, len(data) - 10, 199)):
        assert [problem.code for problem in (await load(data[:length])).unseen] == ["image_damaged"]


async def test_a_jpeg_with_endless_scans_is_refused(load, encode):
    data = encode(card(), "JPEG", progressive=True)
    assert difference(only(await load(data)), card()) < 4
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    assert "scans" in (await load(data[:-2] + last_scan * 200 + data[-2:])).unseen[0].message


async def test_a_heic_thumbnail_never_stands_for_the_image(load, encode, monkeypatch):
    monkeypatch.setattr("pillow_heif.HeifImageFile.draft", lambda *arguments: pytest.fail("chose a thumbnail"))
    seen = only(await load(encode(card((512, 512)), "HEIF", thumbnails=[256]), longest_side=64))
    assert difference(seen, card((64, 64))) < 4


@pytest.mark.parametrize(
    ("size", "seen"),
    [
        ((1, 1), (64, 64)),
        ((100, 70), (100, 70)),
        ((1500, 2), (1500, 64)),
        ((3, 900), (64, 900)),
        ((3200, 1600), (1536, 768)),
    ],
)
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
async def test_pictures_are_shrunk_or_padded_but_never_enlarged(load, encode, size, seen, format):
    picture = only(await load(encode(Image.new("RGB", size, "white"), format)))
    assert picture.size == seen
    assert np.asarray(picture).max() > 240


async def test_a_long_screenshot_is_cut_into_legible_parts(load, encode):
    page = Image.linear_gradient("L").resize((400, 4000))
    parts = [picture.open() for picture in (await load(encode(page))).pictures]
    assert [part.width for part in parts] == [400] * 3
    tops, bottoms = ([part.getpixel((0, row))[0] for part in parts] for row in (0, -1))
    assert tops[0] < 3 < tops[1] < bottoms[0] < tops[2] < bottoms[1] < 252 < bottoms[2]


async def test_a_very_tall_picture_is_readable_or_partly_unseen(load, sample):
    whole, cut = await load(sample("tall.png")), await load(sample("tall.png"), max_frames=4)
    assert whole.unseen == () and min(picture.open().width for picture in whole.pictures) >= 768
    assert (cut.pictures, [problem.code for problem in cut.unseen]) == (whole.pictures[:4], ["too_many_pictures"])


@pytest.mark.parametrize("size", [(200, 20_000), (20_000, 40)])
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
async def test_a_thin_strip_is_not_shrunk(load, encode, size, format):
    content = await load(encode(Image.new("RGB", size, "white"), format))
    assert content.unseen == () and sum(max(picture.open().size) for picture in content.pictures) > 20_000


def page(size, letters):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).text((size[0] * 0.6, size[1] * 0.8), "bring a spoon to the river", "black", font_size=letters)
    return image


@pytest.mark.parametrize(("size", "letters"), [((3840, 2160), 14), ((2000, 6000), 20), ((6000, 6000), 24)])
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
async def test_small_print_in_a_large_image_gets_a_close_up(load, encode, size, letters, format):
    def line_height(image):
        return np.count_nonzero((np.asarray(image.convert("L")) < 200).any(axis=1))

    content = await load(encode(image := page(size, letters), format))
    _, *close_ups = content.pictures
    assert content.unseen == () and 1 <= len(close_ups) <= 2
    assert line_height(close_ups[0].open()) >= 0.65 * line_height(image)


@pytest.mark.parametrize("ground", ["teal", "photo"])
async def test_small_print_is_found_despite_a_jpegs_ringing(load, encode, ground):
    size = (4032, 3024)
    image = Image.new("RGB", size, ground) if ground == "teal" else next(footage(1, size=size, fps=1))
    ImageDraw.Draw(image).text((99, 99), "bring a spoon to the river", "white", font_size=16)
    assert len((await load(encode(image, "JPEG", quality=60))).pictures) == 2


async def test_a_phones_screenshot_and_a_large_photo_are_one_picture_each(load, encode):
    [landscape] = footage(1, size=(4032, 3024), fps=1)
    grain = Image.effect_noise(landscape.size, 60).convert("RGB")
    images = page((1170, 2532), 36), Image.blend(landscape, grain, 0.3)
    content = await load(*(encode(image, "JPEG") for image in images))
    assert (len(content.pictures), content.unseen) == (2, ())


@pytest.mark.parametrize("format", FORMATS)
async def test_the_pixel_cap_is_exact(load, encode, format):
    data = encode(card(), format)
    assert (await load(data, max_pixels=96 * 64)).pictures
    assert (await load(data, max_pixels=96 * 64 - 1)).unseen[0].code == "image_too_many_pixels"


def test_a_lossless_picture_keeps_every_pixel():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8))
    assert difference(encode_picture(noise, lossless=True).open(), noise) == 0
    assert encode_picture(noise).data_uri.startswith("data:image/jpeg")


@pytest.mark.parametrize("lossless", [False, True])
def test_a_picture_has_no_metadata(lossless):
    image = card()
    image.info.update(comment=b"secret", icc_profile=b"secret")
    assert not {"comment", "icc_profile"} & set(
        Image.open(io.BytesIO(encode_picture(image, lossless=lossless).data)).info
    )


@pytest.fixture(scope="module")
def files(encode):
    more = {"save_all": True, "append_images": [card().rotate(180)]}
    return [encode(card(), format) for format in FORMATS] + [encode(card(), format, **more) for format in FORMATS[1:5]]


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.data())
def test_a_corrupted_file_gives_a_picture_or_a_problem(files, data):
    file = bytearray(files[data.draw(st.integers(0, len(files) - 1))])
    for place, byte in data.draw(st.lists(st.tuples(st.integers(0, len(file) - 1), st.integers(0, 255)), max_size=5)):
        file[place] = byte
    seen = decode(bytes(file[: len(file) - data.draw(st.integers(0, 30))]), MediaSettings(max_pixels=100_000), 4)
    assert seen.pictures or seen.problem


@pytest.mark.parametrize(
    ("ground", "ink", "outline"), [("royalblue", "white", 2), ("grey", "white", 1), ((0, 130, 0), "red", 0)]
)
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
async def test_outlined_or_coloured_small_print_gets_a_close_up(load, encode, ground, ink, outline, format):
    image = Image.new("RGB", (2400, 7000), ground)
    words = "bring a spoon to the river after dark"
    ImageDraw.Draw(image).text((100, 3000), words, ink, font_size=18, stroke_width=outline, stroke_fill="black")
    content = await load(encode(image, format))
    _, close_up = content.pictures
    assert content.unseen == () and np.ptp(close_up.open(), axis=(0, 1)).max() > 100


def sticker(*inks, size=(600, 400), letters=26):
    """A large disc on transparency, and a line of words in each ink: from row 250 on, 40 rows apart."""
    image = Image.new("RGBA", size)
    draw = ImageDraw.Draw(image)
    draw.ellipse((200, 20, 400, 220), "orange")
    for line, ink in enumerate(inks):
        draw.text((20, 250 + 40 * line), "bring a spoon to the river", (ink,) * 3, font_size=letters)
    return image


@pytest.mark.parametrize(("inks", "count"), [((128,), 1), ((128, 192), 1), ((64, 128, 192), 2)])
@pytest.mark.parametrize("animated", [False, True])
async def test_grey_words_beside_a_larger_drawing_show(load, encode, inks, count, animated):
    more = {"save_all": True, "append_images": [Image.new("RGBA", (600, 400))]} if animated else {}
    content = await load(encode(sticker(*inks), **more))
    assert (len(content.pictures), content.unseen) == (count, ())
    for top in range(250, 250 + 40 * len(inks), 40):
        assert max(np.ptp(picture.open().crop((0, top, 600, top + 40))) for picture in content.pictures) > 55


@pytest.mark.parametrize("animated", [False, True])
async def test_with_no_room_for_a_second_backdrop_the_image_is_partly_unseen(load, encode, animated):
    more = {"save_all": True, "append_images": [Image.new("RGBA", (600, 400))]} if animated else {}
    content = await load(encode(sticker(64, 128, 192), **more), max_frames=1)
    assert (len(content.pictures), [problem.code for problem in content.unseen]) == (1, ["too_many_pictures"])


async def test_small_grey_print_on_transparency_gets_a_close_up(load, encode):
    _, close_up = (await load(encode(sticker(128, size=(4000, 2000), letters=16)))).pictures
    assert np.ptp(close_up.open().crop((0, 180, 200, 220))) > 40
