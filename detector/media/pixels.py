"""From decoded pixels in any mode to the opaque, moderately sized RGB that a model takes."""

import io
import math

import numpy as np
from PIL import Image

from detector.content import Picture

MID_GREY = 128
MIN_SIDE = 64
"""Some models' processors fail on tiny images and on aspect ratios above 200 (vllm#15080)."""

_STRIP_PIXELS = 2_000_000
_BACKDROPS = (MID_GREY, 192, 64)


def encode_picture(image: Image.Image, *, lossless: bool = False) -> Picture:
    """The image as models get it: opaque RGB, padded if tiny or thin, with no metadata. JPEG, or PNG if lossless."""
    still = _pad(opaque(image))
    buffer = io.BytesIO()
    if lossless:
        still.save(buffer, "PNG", compress_level=3)
    else:
        # Subsampled chroma smears small coloured text.
        still.save(buffer, "JPEG", quality=90, subsampling=0)
    return Picture(buffer.getvalue())


def shrink(image: Image.Image, longest_side: int) -> Image.Image:
    """A copy in RGB or RGBA, never larger than the original.

    `Image.thumbnail` won't do: for HEIC it decodes the embedded thumbnail, which may show something else.
    """
    scale = longest_side / max(image.size)
    if scale >= 1:
        return _eight_bit(image)
    factor = max(image.size) // longest_side
    reduced = _reduce(image, factor) if factor > 1 else _eight_bit(image)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return reduced.resize(size, Image.Resampling.LANCZOS)


def flatten(image: Image.Image) -> Image.Image:
    """RGB as it is, and RGBA on a grey against which both black and white show."""
    if image.mode == "RGB":
        return image
    flat = Image.new("RGB", image.size, (_backdrop(image),) * 3)
    flat.paste(image, mask=image)
    return flat


def opaque(image: Image.Image) -> Image.Image:
    """A copy in RGB, at full size."""
    return flatten(_eight_bit(image))


def grey(image: Image.Image) -> Image.Image:
    is_ready = image.mode == "L" and not image.has_transparency_data
    return image if is_ready else opaque(image).convert("L")


def _eight_bit(image: Image.Image) -> Image.Image:
    if not image.mode.startswith("I"):
        return image.convert("RGBA" if image.has_transparency_data else "RGB")
    # `convert` clips 16-bit grey at 255, which leaves it white.
    samples = np.asarray(image)
    scaled = Image.fromarray((samples >> 8).astype(np.uint8)).convert("RGB")
    if "transparency" in image.info:
        scaled.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return scaled


def _reduce(image: Image.Image, factor: int) -> Image.Image:
    # In strips, since converting a 70-megapixel image whole takes two more copies of 280 MB.
    size = math.ceil(image.width / factor), math.ceil(image.height / factor)
    reduced = Image.new("RGBA" if image.has_transparency_data else "RGB", size)
    rows = factor * max(1, _STRIP_PIXELS // (image.width * factor))
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        reduced.paste(_eight_bit(strip).reduce(factor), (0, top // factor))
    return reduced


def _backdrop(image: Image.Image) -> int:
    """Mid-grey, unless much of what is drawn is itself mid-grey and would vanish."""
    step = 1 + max(image.size) // 256
    size = math.ceil(image.width / step), math.ceil(image.height / step)
    sample = np.asarray(image.resize(size, Image.Resampling.NEAREST))
    red, green, blue, alpha = np.moveaxis(sample, 2, 0)
    darkest, lightest = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)
    hidden = {tone: int(alpha[(darkest >= tone - 24) & (lightest <= tone + 24)].sum()) for tone in _BACKDROPS}
    return MID_GREY if hidden[MID_GREY] <= int(alpha.sum()) / 4 else min(hidden, key=hidden.__getitem__)


def _pad(image: Image.Image) -> Image.Image:
    # Always a new canvas, which leaves behind the comments and profiles that Pillow would save with the original.
    canvas = Image.new("RGB", (max(image.width, MIN_SIDE), max(image.height, MIN_SIDE)), (MID_GREY,) * 3)
    canvas.paste(image, ((canvas.width - image.width) // 2, (canvas.height - image.height) // 2))
    return canvas
