"""Milvus behind the index: a collection for each modality, one of words and a cursor, on a server or in a folder."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from detector.content import MAX_PICTURES, digest
from detector.messages import Label
from detector.models.encoders import MODALITIES, Modality, Vector, Vectors
from detector.settings import MilvusSettings
from detector.store.cases import Among, Case
from detector.store.database import chunks

_TIMEOUT = 60
_LAYOUT = "2"
"""Part of the collections' names. After a change to what they hold, a new value has every index built again."""
WORDS = "words"
COUNTED = (*MODALITIES, WORDS)
MOST_TERMS = 5000
"""In a row or a query. At 13 bytes each, they fit Milvus's longest string."""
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


Query = Vector | frozenset[str]
"""A vector for a `Search`, or terms for a `WordSearch`."""


class Collections:
    """Its methods wait for Milvus, so call them off the event loop. They raise whatever pymilvus does."""

    def __init__(
        self, uri: str, token: str, store_id: str, encoders: str, embedded: bool, limits: MilvusSettings | None = None
    ) -> None:
        import pymilvus  # It takes over a second, and most commands never open the index.

        logging.getLogger("pymilvus").setLevel(logging.CRITICAL)  # It logs a traceback for each error that it raises.
        # Milvus Lite lacks AllocTimestamp, which the client tries and does without, and gRPC logs each try at length.
        logging.getLogger("grpc._server").setLevel(logging.CRITICAL)
        # Milvus Lite also hangs up on a client that pings an idle connection every 10 s, as pymilvus does by default.
        pings = {"grpc.keepalive_time_ms": 600_000, "grpc.keepalive_permit_without_calls": False}
        options = pings | {"grpc.use_local_subchannel_pool": 1}
        # A shared connection would outlive an outage, and with it gRPC's ever longer pauses between tries.
        self._client = pymilvus.MilvusClient(uri, token=token, timeout=10, grpc_options=options, dedicated=True)
        self._pymilvus = pymilvus
        self._embedded, self._limits = embedded, limits or MilvusSettings()
        self._family = f"patmd_{store_id[:12]}_"
        self._prefix = f"{self._family}{digest(encoders, _LAYOUT)[:8]}_"
        self._partitions: dict[str, set[str]] = {}
        self._unflushed: set[str] = set()
        self._unflushed_marks = 0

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
                terms = _hashed(entry.terms[:MOST_TERMS])
                rows[WORDS, partition].append({"id": case.revision * MAX_PICTURES, "terms": terms})
        self._unflushed |= {name for name, _ in rows}
        for (name, partition), batch in rows.items():
            self._ensure(name, len(batch[0].get("vector", ())), partition)
            self._client.upsert(self._prefix + name, batch, partition_name=partition, timeout=_TIMEOUT)
        for name in COUNTED:
            ids = [row_id for case in removed for row_id in _row_ids(case, name)]
            if ids and self._known(name):
                self._client.delete(self._prefix + name, ids=ids, timeout=_TIMEOUT)
                self._unflushed.add(name)
        self._set_mark(_CURSOR, cursor)

    def flush(self) -> None:
        """Milvus Lite searches unflushed rows ten times slower. A server flushes by itself, and rations requests to."""
        while self._unflushed:
            collection = self._prefix + self._unflushed.pop()
            if self._embedded:
                self._client.flush(collection, timeout=_TIMEOUT)
            else:  # A strong read returns once the writes show. A session on Milvus 2.3 doesn't wait for its deletes.
                self._client.get(collection, [0], output_fields=["id"], timeout=_TIMEOUT)
        if self._embedded and self._unflushed_marks >= _MARKS_PER_FLUSH:
            self._client.flush(self._prefix + "cursor", timeout=_TIMEOUT)
            self._unflushed_marks = 0

    def search(self, search: Search | WordSearch, queries: Sequence[Query]) -> list[list[tuple[int, float]]]:
        """For each query, the best states' revisions with their cosines or BM25 scores: at most `milvus.max_hits`."""
        limit = min(search.limit, self._limits.max_hits)
        parameters: dict[str, Any]
        if isinstance(search, WordSearch):
            name, wanted = WORDS, {_word_partition(search.policy, search.label, search.corrections)}
            data, parameters = [*map(_hashed, queries)], {"metric_type": "BM25"}
        else:
            name, wanted = search.modality, {_partition(search.policy, search.label, k) for k in _KINDS[search.among]}
            data, parameters = list[Any](queries), {"metric_type": "IP", "params": {"ef": max(128, limit)}}
        if not (partitions := wanted & self._known(name)):
            return [[] for _ in queries]
        batches = chunks(data, self._limits.max_queries)
        results = [hits for batch in batches for hits in self._search(name, batch, partitions, limit, parameters)]
        return [[(hit["id"] // MAX_PICTURES, hit["distance"]) for hit in hits] for hits in results]

    def count(self, name: str) -> int:
        if not self._known(name):
            return 0
        rows = self._client.query(self._prefix + name, filter="", output_fields=["count(*)"], timeout=_TIMEOUT)
        return int(rows[0]["count(*)"])

    def compact(self) -> None:
        for name in filter(self._known, COUNTED):
            self._client.compact(self._prefix + name, timeout=_TIMEOUT)

    def drop_outdated(self) -> None:
        """Drops this store's collections of other encoders or an earlier layout, which no erasure would reach."""
        for name in self._client.list_collections(timeout=_TIMEOUT):
            if name.startswith(self._family) and not name.startswith(self._prefix):
                self._client.drop_collection(name, timeout=_TIMEOUT)

    def drop(self) -> None:
        """Drops this store's collections, those of its earlier encoders too. The cursor goes first."""
        for name in sorted(self._client.list_collections(timeout=_TIMEOUT)):
            if name.startswith(self._family):
                self._client.drop_collection(name, timeout=_TIMEOUT)
        self._partitions.clear()

    def have_shrunk(self) -> bool:
        """Looks again: on a server, other workers make collections and partitions, and any may have been lost."""
        seen, self._partitions = self._partitions, {}
        return any(partitions - self._known(name) for name, partitions in seen.items())

    def close(self) -> None:
        self._client.close()

    def _search(self, name: str, data: list[Any], partitions: set[str], limit: int, parameters: dict[str, Any]) -> Any:
        return self._client.search(
            self._prefix + name,
            data,
            anns_field="vector",
            limit=limit,
            partition_names=sorted(partitions),
            search_params=parameters,
            # "Strong" waits for the server's next tick, some 0.3 s. Each worker writes every change itself, or has
            # counted the rows strongly on opening, so it need only see its own writes.
            consistency_level="Session",
            timeout=_TIMEOUT,
        )

    def _mark(self, row_id: int, consistency: str = "Strong") -> int:
        if not self._known("cursor"):
            return 0
        rows = self._client.get(
            self._prefix + "cursor",
            [row_id],
            output_fields=["revision"],
            consistency_level=consistency,
            timeout=_TIMEOUT,
        )
        return int(rows[0]["revision"]) if rows else 0

    def _set_mark(self, row_id: int, revision: int) -> None:
        self._ensure("cursor", 2, "_default")
        row = {"id": row_id, "vector": [1.0, 0.0], "revision": revision}
        self._client.upsert(self._prefix + "cursor", [row], timeout=_TIMEOUT)
        self._unflushed_marks += 1

    def _known(self, name: str) -> set[str]:
        """The collection's partitions, once it is loaded; none if it doesn't exist."""
        if name not in self._partitions:
            collection, partitions = self._prefix + name, []
            if self._client.has_collection(collection, timeout=_TIMEOUT):
                if not self._client.list_indexes(collection, timeout=_TIMEOUT):
                    index = self._client.prepare_index_params()
                    if name == WORDS:
                        index.add_index("vector", "SPARSE_INVERTED_INDEX", metric_type="BM25")
                    else:
                        index.add_index("vector", "HNSW", metric_type="IP", params={"M": 16, "efConstruction": 200})
                    with _unless_made_meanwhile():
                        self._client.create_index(collection, index, timeout=_TIMEOUT)
                self._client.load_collection(collection, timeout=_TIMEOUT)
                partitions = self._client.list_partitions(collection, timeout=_TIMEOUT)
            self._partitions[name] = set(partitions)
        return self._partitions[name]

    def _ensure(self, name: str, dimensions: int, partition: str) -> None:
        if not self._known(name):
            schema = self._schema(name, dimensions)
            with _unless_made_meanwhile():
                # A server's default lets a read miss the last seconds' writes.
                self._client.create_collection(
                    self._prefix + name, schema=schema, consistency_level="Strong", timeout=_TIMEOUT
                )
            del self._partitions[name]
        if partition not in self._known(name):
            with _unless_made_meanwhile():
                self._client.create_partition(self._prefix + name, partition, timeout=_TIMEOUT)
            self._partitions[name].add(partition)

    def _schema(self, name: str, dimensions: int) -> Any:
        types, schema = self._pymilvus.DataType, self._client.create_schema(auto_id=False)
        schema.add_field("id", types.INT64, is_primary=True)
        if name == WORDS:
            schema.add_field("terms", types.VARCHAR, max_length=65_535, enable_analyzer=True)
            schema.add_field("vector", types.SPARSE_FLOAT_VECTOR)
            bm25 = self._pymilvus.Function("bm25", self._pymilvus.FunctionType.BM25, ["terms"], ["vector"])
            schema.add_function(bm25)
        else:
            schema.add_field("vector", types.FLOAT_VECTOR, dim=dimensions)
        if name == "cursor":
            schema.add_field("revision", types.INT64)
        return schema


def ping(uri: str, token: str, store_id: str, encoders: str) -> None:
    with closing(Collections(uri, token, store_id, encoders, embedded=False)) as collections:
        collections.cursor()


@contextmanager
def _unless_made_meanwhile() -> Iterator[None]:
    """Workers that share a server all try to make what it lacks. Only the error's words tell that one was first."""
    try:
        yield
    except Exception as error:
        if "already exist" not in str(error):
            raise


def _partition(policy: str, label: Label, kind: str) -> str:
    # Hashed, so that no user's string reaches Milvus.
    return f"p{digest(policy)[:12]}_{label}_{kind}"


def _word_partition(policy: str, label: Label, corrections: bool) -> str:
    return _partition(policy, label, "corrections" if corrections else "others")


def _hashed(terms: Iterable[Any]) -> str:
    """Milvus then holds no user's words, and its analyzer has only spaces to find, whatever the script."""
    return " ".join(digest(term)[:12] for term in terms) or "none"


def _row_ids(case: Case, collection: str) -> range:
    """A row is named by the state that it came from, so it never changes, and writing it twice does no harm."""
    first = case.revision * MAX_PICTURES
    return range(first, first + (case.pictures if collection == "image" else case.has_text))
