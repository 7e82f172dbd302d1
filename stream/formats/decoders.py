"""From a record to a post or a review, by the configured format.

A new format is a module beside `mastodon`, a name in `settings.PostFormat` and a case in `_reader_of`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from detector.errors import BadInput, UsageError
from detector.media import failures
from detector.messages import Post, Review, unreadable
from stream.formats import bluesky, mastodon
from stream.formats.draft import PostEvent, Skip
from stream.formats.mapped import MappedPosts, MappedReviews
from stream.formats.payloads import PayloadReader
from stream.formats.settings import InputSettings, ReviewInputSettings
from stream.records import Payload

NATIVE_REVIEW = ("content-type", b"application/vnd.patmd.review+json")
"""The header of a review that is in our own shape, whatever the mapping."""
_MAPPED = ("mapped", "debezium", "cloudevents")


class PostDecoder:
    """Raises UsageError if the settings don't suit the format."""

    def __init__(self, settings: InputSettings) -> None:
        self._format = _reader_of(settings)
        self._payloads = PayloadReader(settings, settings.protobuf, "input")

    async def decode(self, record: Payload) -> PostEvent | Skip:
        """A record with a post's id gives a post, with whatever can't be read as an unseen part.

        Raises BadInput for a dead letter, or Unavailable while the schema registry can't be asked.
        """
        try:
            event = await self._read(record)
        except BadInput as fault:
            event = await self._salvage(record, fault)
        if isinstance(event, PostEvent) and event.post.unseen:
            return PostEvent(event.post, (*event.unseen, *failures.left_out(event.post)))
        return event

    async def aclose(self) -> None:
        await self._payloads.aclose()

    async def _read(self, record: Payload) -> PostEvent | Skip:
        self._payloads.check_size(record)
        if isinstance(self._format, MappedPosts):
            return self._format.read(await self._format.mapping.open(record, self._payloads))
        value = await self._payloads.read_value(record.value)
        return Skip("tombstone") if value is None else self._format(value)

    async def _salvage(self, record: Payload, fault: BadInput) -> PostEvent:
        """The post that can be made out in a damaged record. Raises `fault` if there is none."""
        try:
            if isinstance(self._format, MappedPosts):
                event = self._format.read(await self._format.mapping.salvage(record, self._payloads))
            else:
                event = self._format(await self._payloads.salvage(record.value or b""))
        except BadInput:
            raise fault from None
        # A condition may be true only because of what is missing, so a skip or a delete can't be trusted.
        # Nor can an id in which a byte was replaced.
        if isinstance(event, Skip) or event.post.deleted or "\ufffd" in event.post.id:
            raise fault
        unseen = [unreadable(fault), *event.post.unseen]
        return replace(event, post=event.post.model_copy(update={"unseen": unseen}))


class ReviewDecoder:
    """Raises UsageError if the settings don't suit the format. `input` gives the registry and the size cap."""

    def __init__(self, settings: ReviewInputSettings, input: InputSettings) -> None:
        self._mapped = MappedReviews(settings, input) if settings.format in _MAPPED else None
        if not self._mapped and (unused := settings.model_dump(exclude_defaults=True, exclude={"protobuf"})):
            raise _unused(f"reviews.{next(iter(unused))}", "reviews", settings.format)
        self._payloads = PayloadReader(input, settings.protobuf, "reviews")

    async def decode(self, record: Payload) -> Review | Skip:
        """Raises BadInput for a dead letter, or Unavailable while the schema registry can't be asked."""
        self._payloads.check_size(record)
        if self._mapped and NATIVE_REVIEW not in record.headers:
            return self._mapped.read(await self._mapped.mapping.open(record, self._payloads))
        value = await self._payloads.read_value(record.value)
        return Skip("tombstone") if value is None else Review.parse(value)

    async def aclose(self) -> None:
        await self._payloads.aclose()


def _reader_of(settings: InputSettings) -> MappedPosts | Callable[[object], PostEvent | Skip]:
    """A format with a fixed shape is a function of the record's value."""
    if settings.format not in _MAPPED and settings.map.model_dump(exclude_none=True):
        raise _unused("input.map", "input", settings.format)
    match settings.format:
        case "native":
            return lambda value: PostEvent(Post.salvage(value))
        case "bluesky":
            return partial(bluesky.read_event, urls=bluesky.BlobUrls(settings))
        case "mastodon":
            return mastodon.read_frame
        case "mapped" | "debezium" | "cloudevents":
            return MappedPosts(settings)


def _unused(setting: str, table: str, format: str) -> UsageError:
    advice = f"remove it, or set {table}.format to one of {', '.join(_MAPPED)}"
    return UsageError(f"{setting} has no effect on the format `{format}`: {advice}")
