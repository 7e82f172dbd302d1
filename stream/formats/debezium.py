"""Debezium's change events."""

from typing import Any

from detector.errors import BadInput
from stream.formats.outcomes import Skip
from stream.formats.placeholders import remove_placeholders
from stream.formats.values import optional, required

POST_DEFAULTS = {
    "id": "not_null(after.id, before.id, key.id)",
    # A snapshot's row gets no version: a transaction that was open during the snapshot arrives later with a lower
    # position, and would be taken for stale.
    "version": "op != 'r' && not_null(source.lsn, source.ts_ms) || `null`",
}


def unwrap(value: Any) -> Any:
    """Takes off the wrapper that Kafka Connect's JSON converter adds when schemas are on."""
    return value["payload"] if isinstance(value, dict) and "schema" in value and "payload" in value else value


def read_change(value: object) -> dict[str, Any] | Skip:
    """The envelope of a change to one row."""
    payload = unwrap(value)
    if payload is None:
        return Skip("tombstone")
    change = required(payload, dict, "Debezium event")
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
