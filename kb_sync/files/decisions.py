"""An export of moderators' decisions: labelled posts, each perhaps with its own policy, note, reviewer and time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from detector.errors import BadInput
from detector.messages import MAX_NOTE_CHARS
from detector.policies import Policies, Policy
from kb_sync.files.cells import TimeColumn
from kb_sync.files.labels import label_meanings, majority
from kb_sync.files.options import FileOptions, Reject
from kb_sync.files.posts import PostFile, Row

_MAX_LINES_NAMED = 10

_FIELDS = ("policy", "rule", "note", "reviewer", "time")


class DecisionFile(PostFile):
    """`choice` is the policy for rows that name none. Without it, that is the only enabled one."""

    def __init__(self, path: Path, options: FileOptions, policies: Policies, choice: str | None) -> None:
        self._policies, self._chosen = policies, bool(choice)
        self._default = policies.one(choice).name if choice or policies.only else None
        options = replace(options, policy=self._default)
        super().__init__(path, options, labelled=True)
        records = self._records
        self.columns |= {field: name for field in _FIELDS if (name := records.columns.find(field))}
        self._times = TimeColumn(self._cell(raw, "time") or "" for raw in records.at_hand())
        # A column that merely has such a name, and holds nothing of the kind, isn't ours.
        for field, fits in (("policy", self._known), ("rule", self._is_a_rule), ("time", self._times.fits)):
            cells = filter(None, (self._cell(raw, field) for raw in records.at_hand()))
            if field not in options.columns and not any(map(fits, cells)):
                self.columns.pop(field, None)
        self._consumed |= set(self.columns.values())
        if "policy" not in self.columns:
            policies.one(choice)  # Raises if several are enabled.

    def __iter__(self) -> Iterator[Row | Reject]:
        """Reads the whole file first, as a later row may outvote an earlier one."""
        return settle(super().__iter__())

    def _row(self, number: int, raw: dict[str, Any]) -> Row:
        named, rule, note, reviewer, time = (self._cell(raw, field) for field in _FIELDS)
        if note and len(note) > MAX_NOTE_CHARS:
            raise BadInput(f"its note has {len(note):,} characters, and the most is {MAX_NOTE_CHARS:,}. Shorten it")
        known = self._known(named or "")
        if named and not known and ("policy" in self._options.columns or not self._chosen):
            raise BadInput(self._policies.describe_unknown(named))
        policy = known.name if known else self._default
        if not policy:
            raise BadInput("it names no policy. Fill it in, or give one for such rows with --policy")
        self._meanings = label_meanings(replace(self._options, policy=policy), self._layout.policy)
        decided_at = self._times.read(time) if time else None
        row = super()._row(number, raw)
        # The import would refuse these. Refused here, they show in a dry run too.
        if row.post.unseen:
            part = row.post.unseen[0][:200]
            advice = ". If that is no part of it, add --map ignore=COLUMN" if " in the field " in part else ""
            raise BadInput(f"the post has {part}, which the label may be about{advice}")
        if not (row.post.text.strip() or row.post.images or row.post.videos):
            raise BadInput("it has no text and no image")
        rule = self._policies.choose(policy).require_rule(rule) if rule and row.label == "harmful" else None
        return replace(row, policy=policy, rule=rule, note=note, reviewer=reviewer, time=decided_at)

    def _is_a_rule(self, cell: str) -> bool:
        return any(self._policies.choose(name).has_rule(cell) for name in self._policies.names)

    def _known(self, name: str) -> Policy | None:
        return self._policies.find(name.replace(" ", "-"))

    def _cell(self, raw: dict[str, Any], field: str) -> str | None:
        value = self._records.columns.value(raw, self.columns.get(field))
        return None if value is None else str(value).strip() or None


def settle(items: Iterable[Row | Reject]) -> Iterator[Row | Reject]:
    """One item for each that came in, with the rows of a post brought together at the place of its first."""
    groups: dict[object, list[Any]] = defaultdict(list)
    for place, item in enumerate(items):
        groups[place if isinstance(item, Reject) else _subject(item)].append(item)
    for group in groups.values():
        yield from group if isinstance(group[0], Reject) else _decide(group)


def _subject(row: Row) -> tuple[object, ...]:
    post = row.post
    context = tuple(entry.to_json() for entry in post.context)
    return row.policy, post.id, post.text, tuple(post.images), tuple(post.videos), context


def _decide(rows: list[Row]) -> Iterator[Row | Reject]:
    """A row that a later one replaces has no vote. Of the rest, the majority counts."""
    latest = max((row.time for row in rows if row.time), default=None)
    voters = [row for row in rows if row.time in (None, latest)]
    label = majority(row.label for row in voters)
    if label is None:
        lines = ", ".join(str(row.number) for row in voters[:_MAX_LINES_NAMED])
        reason = f"lines {lines} have the same post, and as many say harmful as benign. Add or remove a row"
        yield from (Reject(row.number, reason, row.raw) for row in rows)
        return
    winner = next(row for row in voters if row.label == label)
    yield winner
    yield from (replace(winner, number=row.number, raw=row.raw, is_repeat=True) for row in rows if row is not winner)
