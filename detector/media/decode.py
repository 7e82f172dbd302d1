"""From an image's bytes to the pictures that a person would see in it."""

import math
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile

from detector.content import Picture
from detector.errors import Unjudgeable
from detector.media import failures, formats, pixels
from detector.media.scenes import SKETCH_SIDE, SURE_SECONDS, Frame, FrameChooser
from detector.media.settings import MediaSettings
from detector.messages import Problem

_SHORTEST_MS, _DEFAULT_MS = 10, 100
"""Browsers show a frame for the second of these if it asks for no more than the first."""


@dataclass
class Seen:
    """What one file gave. It may have both pictures and a problem."""

    pictures: list[Picture] = field(default_factory=list)
    problem: Problem | None = None
    warnings: list[str] = field(default_factory=list)
    speech: str = ""


def decode(data: bytes, settings: MediaSettings, most: int) -> Seen:
    """Gives at most `most` pictures, and never raises for a bad image. Call it off the event loop."""
    seen = _decode(data, settings, most)
    if seen.problem and seen.problem.code == failures.DAMAGED and formats.is_jpeg_with_every_scan(data):
        # A JPEG lacks only its end marker if no pixel depends on what is put before that marker.
        ended, padded = (_decode(each, settings, most) for each in formats.jpeg_endings(data))
        if ended == padded and not ended.problem:
            return ended
    return seen


def _decode(data: bytes, settings: MediaSettings, most: int) -> Seen:
    seen = Seen()
    try:
        with formats.open_image(data, settings.max_pixels) as image:
            if getattr(image, "is_animated", False):
                _see_animation(image, settings, most, seen)
            else:
                _see_still(data, image, settings, most, seen)
    except Exception as error:  # On damaged files the parsers raise anything from SyntaxError to struct.error.
        seen.problem = _problem(error)
    return seen


def _see_still(data: bytes, image: ImageFile, settings: MediaSettings, most: int, seen: Seen) -> None:
    side = settings.longest_side
    if image.format == "JPEG" and _can_be_decoded_small(data, settings):
        scale = side / max(image.size)
        image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        image.load()
        seen.pictures = [pixels.encode_picture(_upright(pixels.shrink(image, side), _turn(image, seen)))]
        return
    image.load()
    still = _upright(image, _turn(image, seen))
    boxes = pixels.views(still, side)
    seen.pictures = pixels.draw(still, boxes[:most], side)
    if len(boxes) > most:
        seen.problem = _too_many_pictures(f"it takes {len(boxes)} pictures to be readable", most)


def _can_be_decoded_small(jpeg: bytes, settings: MediaSettings) -> bool:
    """Whether it is large and needs only one view. A grey copy tells, which takes a quarter of the memory."""
    with formats.open_image(jpeg, settings.max_pixels) as image:
        if not pixels.may_need_close_ups(image.size, settings.longest_side):
            return False
        image.draft("L", None)
        return len(pixels.views(image, settings.longest_side)) == 1


def _see_animation(image: ImageFile, settings: MediaSettings, most: int, seen: Seen) -> None:
    chooser = FrameChooser(most, settings.longest_side)
    turn = _turn(image, seen)
    showing: Frame | None = None
    scanned_pixels = 0
    for index in count():
        try:
            if not _seek(image, index):
                break
            formats.check_size(image.size, settings.max_pixels)
            scanned_pixels += image.width * image.height
            _check_budget(index, scanned_pixels, settings)
            image.load()
        except Exception as error:  # The frames before it are still worth judging.
            problem = _problem(error)
            seen.problem = Problem(code=problem.code, message=f"from frame {index + 1:,} on, {problem.message}")
            break
        if showing:
            chooser.add(showing)
        showing = _frame(_upright(pixels.opaque(image), turn), _seconds(image))
    if showing:
        chooser.add(replace(showing, seconds=SURE_SECONDS))
    seen.pictures = chooser.pictures
    if chooser.overflowed and not seen.problem:
        seen.problem = _too_many_pictures("some of its frames were left out", most)


def _frame(still: Image.Image, seconds: float) -> Frame:
    small = still.resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BOX).convert("YCbCr")
    return Frame(np.array(small.split(), np.int16), seconds, lambda: still)


def _seconds(image: ImageFile) -> float:
    if image.format == "HEIF":  # Its images are an album, and each can be looked at for any time.
        return SURE_SECONDS
    milliseconds: float = image.info.get("duration") or 0
    return (milliseconds if milliseconds > _SHORTEST_MS else _DEFAULT_MS) / 1000


def _too_many_pictures(cause: str, most: int) -> Problem:
    message = f"{cause}, and media.max_frames and the post's other files leave it room for {most}"
    return Problem(code=failures.TOO_MANY_PICTURES, message=message)


def _seek(image: ImageFile, index: int) -> bool:
    try:
        image.seek(index)
    except EOFError:
        # A GIF just ends. The other formats declare how many frames they have.
        if image.format != "GIF" and index < getattr(image, "n_frames", 0):
            raise
        return False
    return True


def _check_budget(index: int, scanned_pixels: int, settings: MediaSettings) -> None:
    if index >= settings.max_scanned_frames:
        limit = f"media.max_scanned_frames ({settings.max_scanned_frames:,})"
    elif index > 0 and scanned_pixels > settings.max_scanned_pixels:
        limit = f"media.max_scanned_pixels ({settings.max_scanned_pixels:,})"
    else:
        return
    raise Unjudgeable(failures.ANIMATION_TOO_LONG, f"the animation is past {limit}")


def _turn(image: ImageFile, seen: Seen) -> Image.Transpose | None:
    try:
        return formats.upright_turn(image)
    except Exception:  # Whatever is wrong with the metadata, every pixel is still shown.
        seen.warnings.append("its EXIF data is damaged, so it is taken as stored and may not be upright")
        return None


def _upright(image: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    return image if turn is None else image.transpose(turn)


def _problem(error: Exception) -> Problem:
    if isinstance(error, Unjudgeable):
        return Problem.of(error)
    if isinstance(error, Image.DecompressionBombError):
        return Problem(code=failures.TOO_MANY_PIXELS, message="it has more pixels than media.max_pixels")
    cause = " ".join(str(error).split())[:200] or type(error).__name__
    return Problem(code=failures.DAMAGED, message=f"it is damaged or cut short ({cause})")
