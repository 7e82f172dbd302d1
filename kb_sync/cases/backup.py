"""The whole store as JSON Lines: a header, a line for each row, and a count that shows the file to be whole."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from detector import jsontext, standing
from detector.errors import BadInput
from detector.evidence import authority
from detector.live import rulings
from detector.store import cards, contents, recent, snapshot, tasks
from detector.store.database import Connection, allow_pauses, expect_bulk
from detector.store.ledger import Arrival, Ledger
from detector.store.revisions import Head
from kb_sync.reviews import settling
from kb_sync.reviews.settling import put_case

FORMAT, VERSION = "patmd-store", 7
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
    merged = snapshot.merge(connection, head, _rows(entries), version)
    _reconcile(connection, merged)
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


def _reconcile(connection: Connection, merged: snapshot.Merged) -> None:
    for timeline, renumbered in merged.timelines.items():
        _put_newest_on_top(connection, timeline, renumbered)
    for post_id in sorted(merged.shared_posts):
        _follow_reviews(connection, post_id)
    if +merged.added and not merged.was_empty:
        for fingerprint, policy in snapshot.precedents_with_copies(connection):
            tasks.add(connection, "copies", fingerprint, policy)
    cards.refresh_all(connection)
    recent.add_from_ledger(connection)


def _put_newest_on_top(connection: Connection, timeline: snapshot.Timeline, renumbered: bool) -> None:
    """Consumers keep the highest `seq`, so the last word on the newest edit is given again unless it has that."""
    post_id, name, policy = timeline
    ledger = Ledger(name)
    entries = [entry for entry in ledger.entries(connection, post_id) if entry.verdict.policy == policy]
    if not entries:  # It was erased.
        return
    never = datetime.min.replace(tzinfo=UTC)
    edit = max(entries, key=lambda entry: (entry.posted_at or never, entry.verdict.judged_at))
    on_it = (entry.verdict for entry in entries if entry.verdict.content_hash == edit.verdict.content_hash)
    newest = max(on_it, key=lambda verdict: verdict.judged_at)
    deleted = ledger.lock(connection, post_id)[post_id].deleted
    top = ledger.entries(connection, post_id)[-1].verdict
    is_behind = top.post_action not in (None, standing.strictest(ledger.last_verdicts(connection, [post_id]), None))
    if (renumbered or is_behind or newest.id != entries[-1].verdict.id) and (newest.action == "block" or not deleted):
        arrival = replace(Arrival.now(), time=edit.posted_at or edit.verdict.judged_at)
        [again] = ledger.append(connection, (newest.again(), arrival))
        ledger.publish_later(connection, again)


def _follow_reviews(connection: Connection, post_id: str) -> None:
    said = rulings.of_post(connection, post_id)
    for case in said.cases:
        own = said.of_case(case.id)
        if not (own and (content := contents.load(connection, case.content_hash))):
            continue
        winner = authority.among_reviews(own)
        if (winner and winner.id) != case.review_id:
            decided = authority.with_review(case, winner)
            case = put_case(connection, case, replace(decided, precedent=decided.precedent and content.is_whole))
        for ledger in settling.lock(connection, post_id):
            settling.follow(connection, ledger, case)
