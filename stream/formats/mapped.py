"""Posts and reviews from the formats whose fields the operator names."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

from detector.errors import UsageError
from detector.messages import Post, Review
from stream.formats import cloudevents, debezium
from stream.formats.draft import PostDraft
from stream.formats.field_map import Event, FieldMap
from stream.formats.mapped_content import ContentReader
from stream.formats.outcomes import PostEvent, Skip
from stream.formats.payloads import PayloadReader
from stream.formats.settings import Decision, InputSettings, ReviewInputSettings
from stream.formats.values import as_flag, as_parts, as_text, as_time, as_version, as_word, unless_empty
from stream.records import Payload

T = TypeVar("T")

_POST_DEFAULTS = {"debezium": debezium.POST_DEFAULTS, "cloudevents": cloudevents.POST_DEFAULTS}
_REVIEW_DEFAULTS = {"cloudevents": cloudevents.REVIEW_DEFAULTS}


class MappedPosts:
    def __init__(self, settings: InputSettings) -> None:
        self._mapping = FieldMap("input.map", settings.format, settings.map, _POST_DEFAULTS.get(settings.format, {}))
        self._mapping.require("id")
        self._mapping.require("text", "images", "videos")
        self._content = ContentReader(settings)

    async def read(self, record: Payload, payloads: PayloadReader) -> PostEvent | Skip:
        event = await self._mapping.open(record, payloads)
        # A binary CloudEvent with no data may say "deleted", but it is no post.
        return event if isinstance(event, Skip) else self._post(event, has_value=record.value is not None)

    async def salvage(self, record: Payload, payloads: PayloadReader) -> PostEvent | Skip:
        """What can be read of a record that `read` refuses."""
        return self._post(await self._mapping.salvage(record, payloads), has_value=record.value is not None)

    def _post(self, event: Event, *, has_value: bool) -> PostEvent | Skip:
        """Raises BadInput only for want of an id. Any other expression that fails is an unseen part."""
        parts = PostDraft()

        def read(name: str, convert: Callable[[Any], T]) -> T | None:
            with parts.attempt():
                return event.read(name, convert)
            return None

        if read("skip_when", as_flag):
            return Skip("skip_when")
        deleted = event.deletes_row or read("delete_when", as_flag)
        if not has_value and not deleted:
            return Skip("tombstone")
        fields = {
            "id": event.require("id"),
            "author": read("author", unless_empty),
            "version": read("version", as_version),
        }
        if deleted:
            return PostEvent(Post.salvage({**fields, "deleted": True}))
        fields |= {"policies": read("policies", as_parts), "meta": read("meta", unless_empty)}
        self._content.read(event, parts)
        return PostEvent(Post.salvage(fields | parts.fields()), event.unseen())


class MappedReviews:
    def __init__(self, settings: ReviewInputSettings, input: InputSettings) -> None:
        defaults = _REVIEW_DEFAULTS.get(settings.format, {})
        self._mapping = FieldMap("reviews.map", settings.format, settings.map, defaults)
        self._mapping.require("post_id")
        self._mapping.require("decision")
        if bool(settings.map.reason) != bool(settings.reasons):
            raise UsageError("reviews.map.reason and reviews.reasons go together: set both or neither")
        self._decisions = settings.decisions or {word: word for word in get_args(Decision)}
        self._reasons = settings.reasons
        carries_posts = settings.map.text or settings.map.images or settings.map.videos
        self._content = ContentReader(input) if carries_posts else None

    async def read(self, record: Payload, payloads: PayloadReader) -> Review | Skip:
        event = await self._mapping.open(record, payloads)
        if isinstance(event, Skip):
            return event
        if event.read("skip_when", as_flag):
            return Skip("skip_when")
        decision = self._decision(event)
        if isinstance(decision, Skip):
            return decision
        fields = {
            "post_id": event.require("post_id"),
            **self._ground(event),
            **({"retract": True} if decision == "retract" else {"label": decision}),
            "note": event.read("note", as_text) or None,
            "reviewer": event.find("reviewer"),
            "reviewed_at": event.read("reviewed_at", as_time),
            "authority": event.find("authority"),
            "verdict_id": event.find("verdict_id"),
            "precedent": event.read("precedent", lambda found: None if found is None else as_flag(found)),
            "post": self._post(event),
        }
        return Review.parse(fields)

    def _ground(self, event: Event) -> dict[str, Any]:
        """The policy that the decision was made under or, if its reason is none of ours, that reason."""
        reason = event.read("reason", as_word)
        if reason is None:
            return {"policy": event.find("policy")}
        if reason in self._reasons:
            return {"policy": self._reasons[reason]}
        return {"reason": str(event.find("reason")).strip()}

    def _post(self, event: Event) -> dict[str, Any] | None:
        # A part of a post would be learned as if it were what the moderator saw.
        if self._content is None or event.unseen():
            return None
        parts = PostDraft()
        self._content.read(event, parts)
        return parts.fields() if parts.text or parts.images or parts.videos else None

    def _decision(self, event: Event) -> str | Skip:
        if event.read("retract_when", as_flag):
            return "retract"
        if event.deletes_row:
            # Tables of decisions get pruned, which says nothing of whether the decisions stand.
            return Skip("row_deleted")
        word = event.read("decision", as_word)
        return Skip("no_decision") if word is None else self._decisions.get(word) or Skip("unmapped_decision")
