"""The three queues of schema 0001 and export format 1, as rows of `tasks`."""

from datetime import UTC, datetime, timedelta
from typing import Any

TABLES = ("pattern_queue", "unsettled", "waiting_reviews")
_COLUMNS = ("kind", "key", "scope", "added_at", "not_before", "post_id", "body")


def as_task(table: str, row: dict[str, Any]) -> dict[str, Any]:
    values: tuple[Any, ...]
    if table == "pattern_queue":
        values = ("pattern", row["case_id"], "", row["not_before"], row["not_before"], None, None)
    elif table == "unsettled":
        values = ("copies", row["fingerprint"], row["policy"], row["changed_at"], row["not_before"], None, None)
    else:
        arrived_at = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=row["record"][-1])
        body = {"review": row["review"], "arrived_at": arrived_at.isoformat(), "record": row["record"]}
        values = ("review", row["record_id"], row["ledger"], row["since"], row["tried_at"], row["post_id"], body)
    return dict(zip(_COLUMNS, values, strict=True))
