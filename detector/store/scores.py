"""What a judge, or a quick look, said of each case's post. A refit asks only about those that have no such score."""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from detector.messages import Opinion
from detector.store import tables
from detector.store.database import rows_among, upsert

_row = tables.scores.c
_SAID = ("model", "label", "score", "rule")


def put(connection: sa.Connection, opinions: Mapping[str, Opinion]) -> None:
    """`opinions` is by case id. Each is kept under its `setup`, and without its analysis."""
    rows = [
        {"case_id": case_id, **each.model_dump(include={"setup", *_SAID})}
        for case_id, each in sorted(opinions.items())
        if each.setup
    ]
    insert = upsert(connection, tables.scores)
    newer = {name: insert.excluded[name] for name in _SAID}
    if rows:
        connection.execute(insert.on_conflict_do_update(index_elements=["case_id", "setup"], set_=newer), rows)


def of_cases(connection: sa.Connection, case_ids: Iterable[str], setup: str) -> dict[str, Opinion]:
    rows = rows_among(connection, sa.select(tables.scores).where(_row.setup == setup), _row.case_id, case_ids)
    return {row.case_id: Opinion.model_validate({**row._mapping, "analysis": ""}) for row in rows}
