"""Debezium's change events."""

import base64
import hashlib
import uuid
from contextlib import suppress
from typing import Any

from detector import jsontext
from detector.errors import BadInput
from detector.messages import Problem
from stream.formats.draft import Skip
from stream.formats.payloads import has_connect_schema
from stream.formats.values import optional, required

_WORD = "__debezium_unavailable_value"
_BYTES = _WORD.encode()
# By column type: text and json; bytea under each `binary.handling.mode`; an item of uuid[]; integer[] and bigint[];
# hstore.
_PLACEHOLDERS = (
    _WORD,
    base64.b64encode(_BYTES).decode(),
    _BYTES.hex(),
    str(uuid.UUID(bytes=hashlib.md5(_BYTES, usedforsecurity=False).digest(), version=3)),
    list(_BYTES),
    {_WORD: _WORD},
)

# MongoDB's extended JSON wraps an ObjectId or a long integer in an object.
_DOCUMENT_ID = 'not_null(after, before)._id | not_null("$oid", "$numberLong", "$numberInt", @)'
POST_DEFAULTS = {
    "id": f"source.connector == 'mongodb' && ({_DOCUMENT_ID}) || not_null(after.id, before.id, key.id)",
    # A snapshot's row gets no version: a transaction that was open during the snapshot arrives later with a lower
    # position, and would be taken for stale.
    "version": "op != 'r' && not_null(source.lsn, source.ts_ms) || `null`",
}


def unwrap(value: Any) -> Any:
    """Takes off the wrapper that Kafka Connect's JSON converter adds when schemas are on."""
    return value["payload"] if has_connect_schema(value) else value


def read_change(value: object) -> dict[str, Any] | Skip:
    """The envelope of a change to one row."""
    payload = unwrap(value)
    if payload is None:
        return Skip("tombstone")
    change = required(payload, dict, "Debezium event")
    if _is_from_mongodb(change):
        change = _with_documents(change)
    match change.get("op"):
        case "c" | "r" | "u":
            return _restored(change)
        case "d":
            return change
        case "t":
            return Skip("truncate")
        case "m":
            return Skip("message")
        case None if change.keys() == {"ts_ms"}:
            return Skip("heartbeat")
        case None if change.get("status") in ("BEGIN", "END"):
            return Skip("transaction")
        case None if "ddl" in change or "tableChanges" in change:
            return Skip("schema_change")
    raise BadInput("not a Debezium event: it has no known `op`. For flattened rows, use the format `mapped`")


def salvage(value: dict[str, Any]) -> dict[str, Any]:
    """An envelope that `read_change` may refuse, as an update with whatever rows can be read."""
    payload = unwrap(value)
    change = dict(payload) if isinstance(payload, dict) else {}
    for name in ("before", "after"):
        row = change.get(name)
        if isinstance(row, str):
            row = jsontext.salvage(row.encode(errors="replace"))
        change[name] = row if isinstance(row, dict) else None
    if change.get("op") not in ("c", "r", "d", "t", "m"):
        change["op"] = "u"
    return change


def names_document_by_key(change: dict[str, Any]) -> bool:
    """Whether this is a change in MongoDB that has nothing but the record's key to say which document it is."""
    return _is_from_mongodb(change) and not (change.get("before") or change.get("after"))


def with_document_of(key: object, change: dict[str, Any]) -> dict[str, Any]:
    """The change with as much of its MongoDB document as the key gives, which is its `_id` as JSON in a string."""
    text = key.get("id") if isinstance(key, dict) else None
    return change | {"before": {"_id": _parsed(text, "the key's id")} if isinstance(text, str) else None}


def unavailable(setting: str) -> Problem:
    return Problem(
        code="value_unavailable",
        message=f"A column that {setting} reads wasn't in the event: PostgreSQL leaves out long values that an update "
        "didn't change. Run ALTER TABLE … REPLICA IDENTITY FULL on the table.",
    )


def remove_placeholders(value: Any, name: str) -> tuple[Any, set[str]]:
    """The value with each placeholder emptied, and the names of the fields that held one. `name` is its own."""
    lost: set[str] = set()
    return _emptied(value, name, lost, in_json=False), lost


def _emptied(value: Any, name: str, lost: set[str], *, in_json: bool) -> Any:
    # Empty rather than null, so that functions such as join() still accept it.
    if value in _PLACEHOLDERS:
        lost.add(name)
        return type(value)()
    if isinstance(value, dict):
        return {field: _emptied(item, field, lost, in_json=in_json) for field, item in value.items()}
    if isinstance(value, list):
        return [_emptied(item, name, lost, in_json=in_json) for item in value]
    # A jsonb column is JSON in a string. One level only: writing each level back would double its backslashes.
    if isinstance(value, str) and not in_json and _WORD in value:
        with suppress(BadInput):  # Prose that mentions the placeholder is judged like any other.
            lost_inside: set[str] = set()
            inner = _emptied(jsontext.loads(value), name, lost_inside, in_json=True)
            if lost_inside:
                lost.add(name)
                return jsontext.dumps(inner).decode() if inner else ""
    return value


def _is_from_mongodb(change: dict[str, Any]) -> bool:
    return isinstance(change.get("source"), dict) and change["source"].get("connector") == "mongodb"


def _with_documents(change: dict[str, Any]) -> dict[str, Any]:
    """The change with `before` and `after`, which this connector writes as JSON in strings, as objects."""
    if change.get("op") == "u" and change.get("after") is None:
        raise BadInput("the update lacks its document: set the connector's capture.mode to change_streams_update_full")
    texts = {name: change[name] for name in ("before", "after") if isinstance(change.get(name), str)}
    return change | {name: _parsed(text, name) for name, text in texts.items()}


def _parsed(text: str, name: str) -> Any:
    try:
        return jsontext.loads(text)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def _restored(change: dict[str, Any]) -> dict[str, Any]:
    """Fills the placeholders in `after` from `before`, which has the values under REPLICA IDENTITY FULL."""
    after = dict(required(change.get("after"), dict, "after"))
    before = dict(optional(change.get("before"), dict, "before"))
    for column, old in before.items():
        before[column], lost_before = remove_placeholders(old, column)
        emptied, lost_after = remove_placeholders(after.get(column), column)
        # A value that was left out is long: an empty one in `before` stands for a column that isn't logged.
        # And a column with more in it than the placeholder is new content, which the old must not replace.
        if lost_after and emptied in ("", [], [""], {}) and old and not lost_before:
            after[column] = old
    return {**change, "before": before or None, "after": after}
