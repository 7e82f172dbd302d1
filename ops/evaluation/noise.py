"""The paper's robustness test (Table 4): black and white pixels scattered over each picture."""

from dataclasses import replace

import numpy as np
from PIL import Image

from detector.content import Content, Picture, digest
from detector.media import encode_picture

SHARE = 0.1


def salt_and_pepper(content: Content) -> Content:
    """The same post always gets the same noise."""
    pictures = tuple(_speckled(picture) for picture in content.pictures)
    return replace(content, pictures=pictures, sources=tuple(digest("noise", source) for source in content.sources))


def _speckled(picture: Picture) -> Picture:
    pixels = np.array(picture.open())
    draw = np.random.default_rng(int(digest(picture.data), 16)).random(pixels.shape[:2])
    pixels[draw < SHARE] = 0
    pixels[draw < SHARE / 2] = 255
    return encode_picture(Image.fromarray(pixels), lossless=True)
