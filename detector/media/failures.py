"""Why a part of a post goes unseen. The codes appear on verdicts, so they never change."""

from collections.abc import Iterable

from detector.errors import Unjudgeable
from detector.messages import Post, Problem

LEFT_OUT = "unsupported_media"
TEXT_TOO_LONG = "text_too_long"
TOO_MANY_IMAGES = "too_many_images"
BAD_REFERENCE = "image_bad_reference"
FILE_UNREADABLE = "image_file_unreadable"
HOST_REFUSED = "image_host_refused"
GONE = "image_gone"
TIMEOUT = "image_timeout"
FETCH_FAILED = "image_fetch_failed"
TOO_MANY_BYTES = "image_too_many_bytes"
TOO_MANY_PIXELS = "image_too_many_pixels"
UNSUPPORTED = "image_unsupported"
DAMAGED = "image_damaged"
ANIMATION_TOO_LONG = "animation_too_long"
TOO_MANY_PICTURES = "too_many_pictures"
TOO_MUCH_CONTEXT = "too_much_context"
HOST_SPARED = "image_host_spared"
VIDEO_TOO_LARGE = "video_too_large"
VIDEO_TOO_LONG = "video_too_long"
VIDEO_UNSUPPORTED = "video_unsupported"
VIDEO_DAMAGED = "video_damaged"
TOO_MANY_SCENES = "video_too_many_scenes"
UNHEARD = "sound_unheard"
NO_TRANSCRIBER = "transcriber_unavailable"

TEMPORARY: frozenset[str] = frozenset({TIMEOUT, FETCH_FAILED, HOST_SPARED, NO_TRANSCRIBER})
"""A later try may succeed. Limit them: FETCH_FAILED also covers a 401, a bad certificate and a redirect loop."""


def any_temporary(problems: Iterable[Problem]) -> bool:
    return any(problem.code in TEMPORARY for problem in problems)


def left_out(post: Post) -> list[Problem]:
    """The parts that the message says it lacks."""
    return [Problem(code=LEFT_OUT, message=f"the post has {part[:200]}") for part in post.unseen[:20]]


def check_bytes(size: int, limit: int) -> None:
    if size > limit:
        raise Unjudgeable(TOO_MANY_BYTES, f"it is larger than media.max_bytes ({limit:,})")
