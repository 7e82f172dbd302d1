"""The cases in Milvus: a partition for each policy, label and kind of case, and a cursor."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from detector.content import MAX_PICTURES, digest
from detector.index.client import COUNTED, MOST_TERMS, TIMEOUT, WORDS, Client, Query, hashed
from detector.messages import Label
from detector.models.encoders import MODALITIES, Modality, Vectors
from detector.store.cases import Among, Case

_KINDS: dict[Among, list[str]] = {
    "patterns": ["guides"],
    "lessons": ["guides", "noted"],
    "all": ["guides", "noted", "bare"],
}
_CURSOR, _BEGAN = 0, 1
_MARKS_PER_FLUSH = 100
"""Milvus Lite keeps 4 KB for each write until a flush, and by itself would flush such small rows after millions."""


@dataclass(frozen=True)
class Search:
    modality: Modality
    policy: str
    label: Label
    limit: int
    among: Among = "patterns"

    def covers(self, case: Case) -> bool:
        return case.label == self.label and case.is_among(self.among)


@dataclass(frozen=True)
class WordSearch:
    """Corrections are searched apart from imported cases, which would crowd them out: Milvus Lite takes a word's rarity
    from each segment alone, so in a new correction's small segment no word is rare."""

    policy: str
    label: Label
    corrections: bool
    limit: int


@dataclass(frozen=True)
class Entry:
    """What the index holds of a case."""

    case: Case
    vectors: Vectors
    terms: Sequence[str] = ()
    """The most telling first."""


class Collections(Client):
    _unflushed: frozenset[str] = frozenset()
    _unflushed_marks = 0

    def cursor(self, at_once: bool = False) -> int:
        """The revision up to which the rows are complete. `at_once`, it may miss other workers' last moments."""
        return self._mark(_CURSOR, "Session" if at_once else "Strong")

    def begin(self, revision: int) -> None:
        self._set_mark(_BEGAN, revision)

    def began(self) -> int:
        """The revision that it was first built for, or 0 if that isn't known. What was erased by then never got in."""
        return self._mark(_BEGAN)

    def apply(self, added: Iterable[Entry], removed: Sequence[Case], cursor: int) -> None:
        rows: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
        for entry in added:
            case = entry.case
            kind = "guides" if case.guides else "noted" if case.teaches else "bare"
            for modality in MODALITIES:
                for row_id, vector in zip(_row_ids(case, modality), entry.vectors.of(modality), strict=False):
                    rows[modality, _partition(case.policy, case.label, kind)].append({"id": row_id, "vector": vector})
            if case.is_found_by_words:
                partition = _word_partition(case.policy, case.label, case.is_correction)
                terms = hashed(entry.terms[:MOST_TERMS])
                rows[WORDS, partition].append({"id": case.revision * MAX_PICTURES, "terms": terms})
        self._unflushed |= {name for name, _ in rows}
        for (name, partition), batch in rows.items():
            self._upsert(name, partition, batch)
        for name in COUNTED:
            ids = [row_id for case in removed for row_id in _row_ids(case, name)]
            if ids and self._known(name):
                self._client.delete(self._prefix + name, ids=ids, timeout=TIMEOUT)
                self._unflushed |= {name}
        self._set_mark(_CURSOR, cursor)

    def flush(self) -> None:
        """Milvus Lite searches unflushed rows ten times slower. A server flushes by itself, and rations requests to."""
        unflushed, self._unflushed = self._unflushed, frozenset()
        for collection in (self._prefix + name for name in unflushed):
            if self._embedded:
                self._client.flush(collection, timeout=TIMEOUT)
            else:  # A strong read returns once the writes show. A session on Milvus 2.3 doesn't wait for its deletes.
                self._client.get(collection, [0], output_fields=["id"], timeout=TIMEOUT)
        if self._embedded and self._unflushed_marks >= _MARKS_PER_FLUSH:
            self._client.flush(self._prefix + "cursor", timeout=TIMEOUT)
            self._unflushed_marks = 0

    def search(self, search: Search | WordSearch, queries: Sequence[Query]) -> list[list[tuple[int, float]]]:
        """For each query, the best states' revisions with their cosines or BM25 scores: at most `milvus.max_hits`."""
        if isinstance(search, WordSearch):
            name, wanted = WORDS, {_word_partition(search.policy, search.label, search.corrections)}
        else:
            name, wanted = search.modality, {_partition(search.policy, search.label, k) for k in _KINDS[search.among]}
        partitions = wanted & self._known(name)
        return self._best(name, queries, partitions, search.limit) if partitions else [[] for _ in queries]

    def count(self, name: str) -> int:
        if not self._known(name):
            return 0
        rows = self._client.query(self._prefix + name, filter="", output_fields=["count(*)"], timeout=TIMEOUT)
        return int(rows[0]["count(*)"])

    def compact(self) -> None:
        for name in filter(self._known, COUNTED):
            self._client.compact(self._prefix + name, timeout=TIMEOUT)

    def drop(self) -> None:
        """Drops this store's collections, those of its earlier encoders too. The cursor goes first."""
        for name in sorted(self._client.list_collections(timeout=TIMEOUT)):
            if name.startswith(self._family):
                self._client.drop_collection(name, timeout=TIMEOUT)
        self._partitions.clear()

    def have_shrunk(self) -> bool:
        """Looks again: on a server, other workers make collections and partitions, and any may have been lost."""
        seen, self._partitions = self._partitions, {}
        return any(partitions - self._known(name) for name, partitions in seen.items())

    def _mark(self, row_id: int, consistency: str = "Strong") -> int:
        if not self._known("cursor"):
            return 0
        rows = self._client.get(
            self._prefix + "cursor",
            [row_id],
            output_fields=["revision"],
            consistency_level=consistency,
            timeout=TIMEOUT,
        )
        return int(rows[0]["revision"]) if rows else 0

    def _set_mark(self, row_id: int, revision: int) -> None:
        self._ensure("cursor", 2, "_default")
        row = {"id": row_id, "vector": [1.0, 0.0], "revision": revision}
        self._client.upsert(self._prefix + "cursor", [row], timeout=TIMEOUT)
        self._unflushed_marks += 1


def ping(uri: str, token: str, store_id: str, encoders: str) -> None:
    with closing(Collections(uri, token, store_id, encoders, embedded=False)) as collections:
        collections.cursor()


def _partition(policy: str, label: Label, kind: str) -> str:
    # Hashed, so that no user's string reaches Milvus.
    return f"p{digest(policy)[:12]}_{label}_{kind}"


def _word_partition(policy: str, label: Label, corrections: bool) -> str:
    return _partition(policy, label, "corrections" if corrections else "others")


def _row_ids(case: Case, collection: str) -> range:
    """A row is named by the state that it came from, so it never changes, and writing it twice does no harm."""
    first = case.revision * MAX_PICTURES
    return range(first, first + (case.pictures if collection == "image" else case.has_text))
