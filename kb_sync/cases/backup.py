"""The whole store as JSON Lines: a header, a line for each row, and a count that shows the file to be whole."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from detector import jsontext
from detector.errors import BadInput
from detector.store import merge, snapshot
from detector.store.database import Connection, allow_pauses, expect_bulk
from detector.store.revisions import Head
from kb_sync.cases.reconcile import reconcile

FORMAT, VERSION = "patmd-store", 5
_HEAD_FIELDS = ("revision", "encoders", "seq_floor")


def export(connection: Connection, write: Callable[[bytes], object], ledger: bool = True) -> dict[str, int]:
    """Writes one snapshot, and returns each table's count of rows."""
    head, counts = snapshot.head(connection, ledger), Counter[str]()
    header = {"format": FORMAT, "version": VERSION} | {name: getattr(head, name) for name in _HEAD_FIELDS}
    write(jsontext.dumps(header) + b"\n")
    for table, row in snapshot.rows(connection, ledger):
        write(jsontext.dumps({"table": table, "row": row}) + b"\n")
        counts[table] += 1
    write(jsontext.dumps({"rows": counts.total()}) + b"\n")
    return dict(counts)


def restore(connection: Connection, lines: Iterable[bytes]) -> dict[str, int]:
    """Adds what the store lacks, all or nothing, and returns each table's count of new rows.

    A case that the store has keeps its state, unless the file has a review that outranks it. Whatever the store or the
    file records as erased stays erased.
    """
    allow_pauses(connection)
    expect_bulk(connection)
    entries = _entries(lines)
    head, version = _header(entries)
    merged = merge.merge(connection, head, _rows(entries), version)
    reconcile(connection, merged)
    return dict(+merged.added)


def _entries(lines: Iterable[bytes]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield number, jsontext.loads(line)
        except BadInput as error:
            raise BadInput(f"line {number} of the export is {error}; nothing was restored") from None


def _header(entries: Iterator[tuple[int, Any]]) -> tuple[Head, int]:
    _, header = next(entries, (0, None))
    needed = {"format", "version", *_HEAD_FIELDS}
    if not (isinstance(header, dict) and needed <= header.keys() and header["format"] == FORMAT):
        raise BadInput("this is not a file from `patmd kb export`: for labelled posts, use `patmd kb import`")
    if header["version"] not in range(1, VERSION + 1):
        raise BadInput(f"the export has format version {header['version']}, which a later patmd wrote: upgrade")
    return Head(store_id="", **{name: header[name] for name in _HEAD_FIELDS}), header["version"]


def _rows(entries: Iterator[tuple[int, Any]]) -> Iterator[snapshot.Row]:
    for count, (number, entry) in enumerate(entries):
        if entry == {"rows": count} and next(entries, None) is None:
            return
        try:
            row = snapshot.parse(entry["table"], entry["row"])
        except (LookupError, TypeError, ValueError) as error:
            raise BadInput(
                f"the export is damaged at or before line {number} ({error!r}); nothing was restored"
            ) from None
        yield row
    raise BadInput("the export is cut short, as its last line is missing; nothing was restored")
