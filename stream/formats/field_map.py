"""The operator's expressions, and the event that they are run on: a Kafka record with its envelope opened."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from detector.errors import BadInput, UsageError
from detector.messages import Problem
from stream.formats import cloudevents, debezium
from stream.formats.draft import Skip
from stream.formats.expressions import Expression
from stream.formats.payloads import PayloadReader
from stream.formats.settings import ContentMap, PostMap, ReviewMap
from stream.formats.values import unless_empty
from stream.records import Payload

T = TypeVar("T")

_WORDS = ("text", "context", "note")
_DEFAULTS = {
    ("input.map", "debezium"): debezium.POST_DEFAULTS,
    ("input.map", "cloudevents"): cloudevents.POST_DEFAULTS,
    ("reviews.map", "cloudevents"): cloudevents.REVIEW_DEFAULTS,
}


class FieldMap:
    """The expressions of `input.map` or `reviews.map` (the `table`), over the format's own defaults."""

    def __init__(self, table: str, format: str, settings: PostMap | ReviewMap) -> None:
        self.table = table
        self.format = format
        sources = _DEFAULTS.get((table, format), {}) | settings.model_dump(exclude_none=True)
        self.expressions = {name: Expression(source, reads_words=name in _WORDS) for name, source in sources.items()}
        self._reads_key = self.names("key")

    def names(self, field: str) -> bool:
        return any(expression.names(field) for expression in self.expressions.values())

    def require(self, *any_of: str) -> None:
        if not any(name in self.expressions for name in any_of):
            names = " or ".join(f"{self.table}.{name}" for name in any_of)
            raise UsageError(f"the format `{self.format}` needs {names}: set it to a JMESPath expression")

    async def open(self, record: Payload, payloads: PayloadReader) -> "Event | Skip":
        """The record's event, unless the format says to skip it."""
        if self.format == "cloudevents":
            value: Any = await cloudevents.read_event(record.value, _headers(record), payloads)
        else:
            value = await payloads.read_value(record.value)
        if self.format == "debezium":
            value = debezium.read_change(value)
        if value is None or isinstance(value, Skip):
            return value or Skip("tombstone")
        return self._event(record, value, await self._key(record, value, payloads))

    async def salvage(self, record: Payload, payloads: PayloadReader) -> "Event":
        """As much as can be read of a record that `open` refuses."""
        value = await payloads.salvage(record.value or b"")
        if self.format == "cloudevents":
            value = cloudevents.salvage(value, _headers(record))
        if self.format == "debezium":
            value = debezium.salvage(value)
        key = None
        with suppress(BadInput):
            key = await self._key(record, value, payloads)
        return self._event(record, value, key)

    async def _key(self, record: Payload, value: Any, payloads: PayloadReader) -> Any:
        """Keys come in any encoding. One that no expression asks for must not be a fault."""
        is_needed = self._reads_key or (self.format == "debezium" and debezium.names_document_by_key(value))
        return await payloads.read_key(record.key) if is_needed else None

    def _event(self, record: Payload, value: Any, key: Any) -> "Event":
        if self.format == "debezium":
            key = debezium.unwrap(key)
            if debezium.names_document_by_key(value):
                value = debezium.with_document_of(key, value)
        # In every format, as Debezium's rows also arrive flattened or inside CloudEvents.
        value, lost = debezium.remove_placeholders(value, "value")
        root = {**(value if isinstance(value, dict) else {}), "value": value, "key": key, "headers": _headers(record)}
        return Event(self, root, lost, is_tombstone=record.value is None)


@dataclass(frozen=True)
class Event:
    mapping: FieldMap
    root: dict[str, Any]
    lost: set[str]
    """The fields that held Debezium's placeholder."""
    is_tombstone: bool
    """A binary CloudEvent with no data may say "deleted", but it is no post."""

    @property
    def deletes_row(self) -> bool:
        return self.mapping.format == "debezium" and self.root["op"] == "d"

    def find(self, name: str) -> Any:
        """What an expression finds. None if it is unset, or finds only an empty string."""
        return self.read(name, unless_empty)

    def read(self, name: str, convert: Callable[[Any], T]) -> T:
        expression = self.mapping.expressions.get(name)
        try:
            return convert(expression.search(self.root) if expression else None)
        except BadInput as error:
            raise BadInput(f"{self.mapping.table}.{name}: {error}") from None

    def require(self, name: str) -> Any:
        if (found := self.find(name)) is not None:
            return found
        if self.mapping.format == "debezium" and self.root.get("after") is None and self.root.get("before"):
            # `after.id` is what people write, and a delete has no `after`.
            row = {"after": self.root["before"]}
            return replace(self, root=self.root | row | {"value": self.root["value"] | row}).require(name)
        table, value = self.mapping.table, self.root["value"]
        advice = f"Correct it, or leave such events out with {table}.skip_when"
        for part in ("value", "key", "headers"):
            if isinstance(value, dict) and part in value and self.mapping.expressions[name].names(part):
                advice = f"`{part}` means the Kafka record's; the event's own field is `value.{part}`"
        raise BadInput(f"{table}.{name} found nothing. {advice}")

    def unseen(self) -> tuple[Problem, ...]:
        """A problem for each expression of the content that reads a value that the event left out."""
        expressions = self.mapping.expressions
        return tuple(
            debezium.unavailable(f"{self.mapping.table}.{name}")
            for name in ContentMap.model_fields
            if name in expressions and any(expressions[name].may_read(field) for field in self.lost)
        )


def _headers(record: Payload) -> dict[str, str | None]:
    return {name: None if data is None else data.decode(errors="replace") for name, data in record.headers}
