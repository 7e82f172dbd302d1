"""Real files from the test suites of Pillow, pillow-heif and exif-orientation-examples."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

SAMPLES = Path(__file__).parents[4] / "shared/data/images"
FILES = {path.name: path for path in SAMPLES.glob("*/*") if path.suffix not in ("", ".txt")}
SEVERAL = {"iss634.apng": 4, "iss634.gif": 4, "iss634.webp": 4, "star.avifs": 2, "zPug_3.heic": 3}

pytestmark = pytest.mark.skipif(not FILES, reason="the sample images are not in ../shared/data/images")


@pytest.fixture
def see(load):
    async def see(name):
        content = await load(name, folder=FILES[name].parent)
        assert content.unseen == ()
        return [np.asarray(picture.open(), np.int16) for picture in content.pictures]

    return see


@pytest.mark.parametrize("name", sorted(FILES))
async def test_each_gives_distinct_pictures_that_are_not_blank(see, name):
    pictures = await see(name)
    assert len(pictures) == SEVERAL.get(name, 1)
    assert all(picture.std(axis=(0, 1)).max() > 15 for picture in pictures)
    assert all(one.shape != other.shape or np.abs(one - other).max() > 12 for one, other in combinations(pictures, 2))


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        *((f"Landscape_{orientation}.jpg", "Landscape_1.jpg") for orientation in (3, 5, 6)),
        *((f"hopper.{suffix}", "hopper.png") for suffix in ("avif", "gif", "jpg", "webp")),
        *((f"transparent.{suffix}", "transparent.png") for suffix in ("gif", "webp")),
        ("pil123p.png", "pil123rgba.png"),
        ("RGBA_10__128x128.heif", "RGBA_16__128x128.png"),
    ],
)
async def test_two_files_of_one_scene_look_alike(see, name, twin):
    (one,), (other,) = await see(name), await see(twin)
    assert np.abs(one - other).mean() < 10


@pytest.mark.parametrize(
    ("name", "x", "y", "colour"),
    [
        *((name, 32, 32, (128, 128, 128)) for name in ("p_trns_single.png", "rgb_trns.png", "transparency.avif")),
        *((name, 2, 2, (128, 128, 128)) for name in ("star.avifs", "transparent.png", "pil123rgba.png")),
        ("l_trns.png", 32, 32, (192, 192, 192)),
        ("L_16__128x128.png", 64, 64, (128, 128, 128)),
        ("L_16__128x128.png", 64, 127, (0, 0, 0)),
        ("pil_sample_cmyk.jpg", 3, 3, (255, 10, 15)),
        ("pil_sample_cmyk.jpg", 50, 85, (0, 0, 0)),
    ],
)
async def test_known_pixels(see, name, x, y, colour):
    assert tuple((await see(name))[0][y, x]) == pytest.approx(colour, abs=12)


async def test_rotation_in_the_container_is_applied_once(see):
    (field,), (arrow,) = await see("rot1mir0.avif"), await see("arrow.heic")
    assert (field.shape, arrow.shape) == ((427, 640, 3), (1536, 1152, 3))
    assert field[:40, :, 2].mean() > field[-40:, :, 2].mean() + 50, "the sky is at the top"
    ink_columns = [np.flatnonzero((rows.max(axis=2) < 70).any(axis=0)) for rows in np.split(arrow, 2)]
    assert np.ptp(ink_columns[0]) > 1.5 * np.ptp(ink_columns[1]), "the arrow's head is at the top"
