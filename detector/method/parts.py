"""Cutting a post that is too large for one prompt into parts that together show all of it."""

import asyncio
import re
import textwrap
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Generic, TypeVar

from detector.concurrency import together
from detector.content import Content, Picture, Related
from detector.errors import Unjudgeable
from detector.messages import Problem
from detector.models.protocol import Answer, Model, Question, TooLong
from detector.settings import MethodSettings

T = TypeVar("T")

_SHORTEST = 200
_SMALLEST_SIDE = 384  # Below it a meme's caption can't be read, and the post would be allowed unseen.
_PIXELS_A_TOKEN = 28 * 28  # As in Qwen2.5-VL, which spends the most.
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？\n])")
_LONGEST_SENTENCE = 200
PICTURE_UNSEEN = Problem(code="text_only_model", message="the post has a picture, and the model reads text only")


@dataclass(frozen=True)
class Reading(Generic[T]):
    worst: T
    parts: list[Content]
    """As the model was shown them."""
    scaled: bool
    """Whether a picture had to be made smaller."""
    unread: Problem | None
    """What that made unreadable. Whoever gives a score must pass it on, so that the post is held."""


async def read(
    content: Content, chars: int, pictures: int, ask: Callable[[Content], Awaitable[T]], harm: Callable[[T], Any] | None
) -> Reading[T]:
    """Asks about each part, and cuts one that proves too long again. The answer with the highest `harm` decides.

    With no `harm` to go by, only the opening is read. Raises TooLong if a part can't be made to fit.
    """

    async def of_parts(parts: list[Content]) -> list[tuple[T, Content]]:
        found = await together(map(of_part, parts if harm else parts[:1]))
        return list(chain(*found))

    async def of_part(part: Content) -> list[tuple[T, Content]]:
        try:
            return [(await ask(part), part)]
        except TooLong:
            smaller = await refitted(part)
            if not smaller:
                raise
            return await of_parts(smaller)

    answers, shown = zip(*await of_parts(split(content, chars, pictures)), strict=True)
    seen = {picture for part in shown for picture in part.all_pictures}
    scaled = not seen <= set(content.all_pictures)
    unread = await asyncio.to_thread(_lost_in_scaling, content, seen) if scaled and harm else None
    return Reading(max(answers, key=harm) if harm else answers[0], list(shown), scaled, unread)


async def ask_about_opening(
    model: Model, content: Content, settings: MethodSettings, question: Callable[[Content], Question]
) -> Answer:
    """Asks about as much of the post's beginning as fits the model. For descriptions, never for a judgment."""
    if content.all_pictures and not await model.sees_pictures():
        content = content.without_pictures()
        if content.is_empty:
            raise Unjudgeable(PICTURE_UNSEEN.code, PICTURE_UNSEEN.message)
    opening = await read(
        content, settings.part_chars, settings.part_pictures, lambda part: model.ask(question(part)), None
    )
    return opening.worst


def split(content: Content, chars: int, pictures: int) -> list[Content]:
    """Each part has at most so many characters of each kind of text, and so many pictures. Its other fields stay."""
    most_own = max(1, pictures // 2) if any(each.pictures for each in content.context) else pictures
    most_in_context = max(1, pictures - min(most_own, len(content.pictures)))
    kinds: dict[str, Sequence[Any]] = {
        "text": _passages(content.text, chars),
        "speech": _passages(content.speech, chars),
        "lettering": _passages(content.lettering, chars),
        "pictures": [content.pictures[i : i + most_own] for i in range(0, len(content.pictures), most_own)] or [()],
        "context": _contexts(content.context, chars, most_in_context),
    }
    # Whichever runs out first starts again, as a caption and its picture give each other their meaning.
    count = max(map(len, kinds.values()))
    return [replace(content, **{kind: pieces[i % len(pieces)] for kind, pieces in kinds.items()}) for i in range(count)]


async def refitted(part: Content) -> list[Content]:
    """What replaces a part that was too long: smaller parts, or itself with smaller pictures, or nothing."""
    chars, pictures = max(_SHORTEST, _longest_text(part) * 3 // 5), max(1, (len(part.all_pictures) + 1) // 2)
    pieces = split(part, chars, pictures)
    if len(pieces) == 1:  # It is already as small as makes sense.
        pieces = []
    if not part.all_pictures or (pieces and len(pieces[0].all_pictures) < len(part.all_pictures)):
        return pieces
    return await asyncio.to_thread(_scaled_or, pieces, part)


def _lost_in_scaling(content: Content, shown: Collection[Picture]) -> Problem | None:
    """What the model couldn't read, given the pictures that it was shown. Call it off the event loop."""
    from detector.media.pixels import loses_print  # Pillow and numpy are slow to import.

    side = min(max(picture.open().size) for picture in shown if picture not in content.all_pictures)
    if not any(loses_print(picture, side) for picture in content.all_pictures if picture not in shown):
        return None
    message = f"a picture has small print, and had to be scaled down to {side} pixels to fit the model"
    return Problem(code="picture_scaled_down", message=message)


def _passages(text: str, chars: int) -> list[str]:
    """Neighbours overlap, so a phrase at a cut is read whole in one of them."""
    overlap = min(200, chars // 5)
    return [text[start : start + chars] for start in range(0, max(len(text) - overlap, 1), chars - overlap)]


def _contexts(context: tuple[Related, ...], chars: int, pictures: int) -> list[tuple[Related, ...]]:
    """All of the context at once if it fits, and otherwise a piece at a time."""
    if sum(len(each.text) for each in context) <= chars and sum(len(each.pictures) for each in context) <= pictures:
        return [context]
    return [
        (replace(each, content=piece),)
        for each in context
        if each.content
        for piece in split(replace(each.content, text=each.text, speech="", lettering="", context=()), chars, pictures)
    ]


def _scaled_or(pieces: list[Content], part: Content) -> list[Content]:
    """Cutting text loses less than scaling does, so it goes first while the text could be the larger share."""
    sizes = [picture.open().size for picture in part.all_pictures]
    side = max(map(max, sizes))
    picture_tokens = sum(width * height for width, height in sizes) // _PIXELS_A_TOKEN
    if side <= _SMALLEST_SIDE or (pieces and _longest_text(part) > picture_tokens):
        return pieces
    return [_scaled(part, max(_SMALLEST_SIDE, side * 3 // 4))]


def _scaled(content: Content, side: int) -> Content:
    context = (replace(each, content=each.content and _scaled(each.content, side)) for each in content.context)
    pictures = (_within(picture, side) for picture in content.pictures)
    return replace(content, pictures=tuple(pictures), context=tuple(context))


def _within(picture: Picture, side: int) -> Picture:
    from detector.media.pixels import encode_picture  # Pillow and numpy are slow to import.

    image = picture.open()
    if max(image.size) <= side:
        return picture
    image.thumbnail((side, side))
    return encode_picture(image)


def _longest_text(part: Content) -> int:
    return max(len(part.text), len(part.speech), len(part.lettering), sum(len(each.text) for each in part.context))


def sentences(text: str) -> list[str]:
    """Those that have a letter, each once. A long sentence comes in pieces."""
    pieces = (piece for each in _SENTENCE_END.split(text) for piece in textwrap.wrap(each, _LONGEST_SENTENCE))
    return [piece for piece in dict.fromkeys(pieces) if any(map(str.isalpha, piece))]
