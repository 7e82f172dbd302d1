"""CloudEvents 1.0 over Kafka. Binary mode is read into the shape of structured mode, so one mapping serves both."""

import base64
from typing import Any

from detector.bytetext import Binary
from detector.errors import BadInput
from stream.formats.draft import Skip
from stream.formats.payloads import PayloadReader
from stream.formats.values import optional, required

POST_DEFAULTS = {"id": "data.id || subject", "version": "time"}
REVIEW_DEFAULTS = {"reviewed_at": "time"}


async def read_event(
    value: bytes | None, headers: dict[str, str | None], payloads: PayloadReader
) -> dict[str, Any] | Skip:
    """The event's attributes, with its `data` decoded."""
    if attributes := _binary_attributes(headers):
        return attributes | await _read_data(value, attributes["datacontenttype"] or "", payloads)
    structured = await payloads.read_value(value)
    if structured is None:
        return Skip("tombstone")
    if isinstance(structured, list):
        raise BadInput("a batch of CloudEvents: send one event a record")
    event = required(structured, dict, "CloudEvent")
    if not event.get("specversion"):
        raise BadInput("not a CloudEvent: it has neither `specversion` nor a `ce_specversion` header")
    if event.get("data_base64") is None:
        return event
    encoded = required(event["data_base64"], str, "data_base64")
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise BadInput("data_base64: not base64") from None
    return {**event, **await _read_data(data, optional(event.get("datacontenttype"), str, "datacontenttype"), payloads)}


def salvage(value: dict[str, Any], headers: dict[str, str | None]) -> dict[str, Any]:
    """An event that `read_event` refuses, from the fields that could be read of its record's value."""
    attributes = _binary_attributes(headers)
    return attributes | {"data": value} if attributes else value


def _binary_attributes(headers: dict[str, str | None]) -> dict[str, Any]:
    """The attributes of an event in binary mode. Empty for a structured one."""
    lowered = {name.lower(): text for name, text in headers.items()}
    content_type = lowered.get("content-type") or ""
    if "ce_specversion" not in lowered or content_type.lower().startswith("application/cloudevents"):
        return {}
    attributes = {name.removeprefix("ce_"): text for name, text in lowered.items() if name.startswith("ce_")}
    return attributes | {"datacontenttype": content_type or None}


async def _read_data(data: bytes | None, content_type: str, payloads: PayloadReader) -> dict[str, Any]:
    if not data:
        return {}
    media_type = content_type.partition(";")[0].strip().lower()
    if not media_type or media_type.endswith(("/json", "+json")) or "avro" in media_type or "protobuf" in media_type:
        return {"data": await payloads.read_value(data)}
    if media_type.startswith("text/"):
        try:
            return {"data": data.decode()}
        except UnicodeDecodeError:
            raise BadInput("the event's data is text, but not UTF-8") from None
    return {"data_base64": Binary.of(data)}
