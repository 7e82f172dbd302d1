"""Milvus behind the index: a collection for each modality and one for the cursor, on a server or in a folder."""

import logging
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from detector.content import MAX_PICTURES, digest
from detector.messages import Label
from detector.models.encoders import MODALITIES, Modality, Vector, Vectors
from detector.settings import MilvusSettings
from detector.store.cases import Case
from detector.store.database import chunks

_TIMEOUT = 60
_CURSOR, _BEGAN = 0, 1
_MARKS_PER_FLUSH = 100
"""Milvus Lite keeps 4 KB for each write until a flush, and by itself would flush such small rows after millions."""


class LiteFolder:
    """Holds the shared folder if it is free, otherwise a private one that is removed on release."""

    def __init__(self, shared: Path, private: bool = False) -> None:
        shared.parent.mkdir(parents=True, exist_ok=True)
        for stray in shared.parent.glob(f"{shared.name}-private-*.lock"):  # Left by processes that were killed.
            if lock := _try_lock(stray):
                _remove(stray.with_suffix(""), lock)
        self.path = shared
        lock = None if private else _try_lock(Path(f"{shared}.lock"))
        self.is_private = lock is None
        while lock is None:
            self.path = Path(f"{shared}-private-{uuid.uuid4().hex[:12]}")
            lock = _try_lock(Path(f"{self.path}.lock"))
        self._lock = lock

    @property
    def _database(self) -> Path:
        return self.path / "cases.db"

    @property
    def exists(self) -> bool:
        return self._database.is_dir()

    def start(self) -> str:
        """Starts Milvus Lite in this process, on loopback, and returns its address."""
        from milvus_lite.server_manager import server_manager_instance

        self.path.mkdir(parents=True, exist_ok=True)
        if uri := server_manager_instance.start_and_get_uri(str(self._database)):
            return str(uri)
        raise OSError(f"Milvus Lite can't open {self._database}")

    def wipe(self) -> None:
        self._stop()
        shutil.rmtree(self._database, ignore_errors=True)

    def release(self) -> None:
        self._stop()
        if self.is_private:
            _remove(self.path, self._lock)
        else:
            self._lock.release()

    def _stop(self) -> None:
        from milvus_lite.server_manager import server_manager_instance

        server_manager_instance.release_server(str(self._database))


@dataclass(frozen=True)
class Search:
    modality: Modality
    policy: str
    label: Label
    limit: int
    guiding_only: bool = True

    def covers(self, case: Case) -> bool:
        return case.label == self.label and (case.guides or not self.guiding_only)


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
        self._types = pymilvus.DataType
        self._embedded, self._limits = embedded, limits or MilvusSettings()
        self._family = f"patmd_{store_id[:12]}_"
        self._prefix = f"{self._family}{digest(encoders)[:8]}_"
        self._partitions: dict[str, set[str]] = {}
        self._unflushed: set[Modality] = set()
        self._unflushed_marks = 0

    def cursor(self, at_once: bool = False) -> int:
        """The revision up to which the rows are complete. `at_once`, it may miss other workers' last moments."""
        return self._mark(_CURSOR, "Session" if at_once else "Strong")

    def begin(self, revision: int) -> None:
        self._set_mark(_BEGAN, revision)

    def began(self) -> int:
        """The revision that it was first built for, or 0 if that isn't known. What was erased by then never got in."""
        return self._mark(_BEGAN)

    def apply(self, added: Iterable[tuple[Case, Vectors]], removed: Sequence[Case], cursor: int) -> None:
        rows: dict[tuple[Modality, str], list[dict[str, Any]]] = defaultdict(list)
        for case, vectors in added:
            for modality in MODALITIES:
                for row_id, vector in zip(_row_ids(case, modality), vectors.of(modality), strict=False):
                    partition = _partition(case.policy, case.label, case.guides)
                    rows[modality, partition].append({"id": row_id, "vector": vector})
        self._unflushed |= {modality for modality, _ in rows}
        for (modality, partition), batch in rows.items():
            self._ensure(modality, len(batch[0]["vector"]), partition)
            self._client.upsert(self._prefix + modality, batch, partition_name=partition, timeout=_TIMEOUT)
        for modality in MODALITIES:
            ids = [row_id for case in removed for row_id in _row_ids(case, modality)]
            if ids and self._known(modality):
                self._client.delete(self._prefix + modality, ids=ids, timeout=_TIMEOUT)
                self._unflushed.add(modality)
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

    def search(self, search: Search, vectors: Sequence[Vector]) -> list[list[tuple[int, float]]]:
        """For each vector, the nearest states' revisions with their cosines: at most `milvus.max_hits`."""
        wanted = {_partition(search.policy, search.label, guides) for guides in (True, search.guiding_only)}
        if not (partitions := wanted & self._known(search.modality)):
            return [[] for _ in vectors]
        batches = chunks(vectors, self._limits.max_queries)
        results = [hits for batch in batches for hits in self._search(search, batch, partitions)]
        return [[(hit["id"] // MAX_PICTURES, hit["distance"]) for hit in hits] for hits in results]

    def count(self, modality: Modality) -> int:
        if not self._known(modality):
            return 0
        rows = self._client.query(self._prefix + modality, filter="", output_fields=["count(*)"], timeout=_TIMEOUT)
        return int(rows[0]["count(*)"])

    def compact(self) -> None:
        for modality in filter(self._known, MODALITIES):
            self._client.compact(self._prefix + modality, timeout=_TIMEOUT)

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

    def _search(self, search: Search, vectors: list[Vector], partitions: set[str]) -> Any:
        limit = min(search.limit, self._limits.max_hits)
        return self._client.search(
            self._prefix + search.modality,
            vectors,
            limit=limit,
            partition_names=sorted(partitions),
            search_params={"metric_type": "IP", "params": {"ef": max(128, limit)}},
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
                    index.add_index("vector", "HNSW", metric_type="IP", params={"M": 16, "efConstruction": 200})
                    self._client.create_index(collection, index, timeout=_TIMEOUT)
                self._client.load_collection(collection, timeout=_TIMEOUT)
                partitions = self._client.list_partitions(collection, timeout=_TIMEOUT)
            self._partitions[name] = set(partitions)
        return self._partitions[name]

    def _ensure(self, name: str, dimensions: int, partition: str) -> None:
        """If another worker gets there first this raises, and the caller's next try finds the work done."""
        if not self._known(name):
            schema = self._client.create_schema(auto_id=False)
            schema.add_field("id", self._types.INT64, is_primary=True)
            schema.add_field("vector", self._types.FLOAT_VECTOR, dim=dimensions)
            if name == "cursor":
                schema.add_field("revision", self._types.INT64)
            # A server's default lets a read miss the last seconds' writes.
            self._client.create_collection(
                self._prefix + name, schema=schema, consistency_level="Strong", timeout=_TIMEOUT
            )
            del self._partitions[name]
        if partition not in self._known(name):
            self._client.create_partition(self._prefix + name, partition, timeout=_TIMEOUT)
            self._partitions[name].add(partition)


def ping(uri: str, token: str, store_id: str, encoders: str) -> None:
    with closing(Collections(uri, token, store_id, encoders, embedded=False)) as collections:
        collections.cursor()


def _try_lock(path: Path) -> FileLock | None:
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def _remove(folder: Path, lock: FileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    Path(lock.lock_file).unlink(missing_ok=True)
    lock.release()


def _partition(policy: str, label: Label, guides: bool) -> str:
    # Hashed, so that no user's string reaches Milvus.
    return f"p{digest(policy)[:12]}_{label}{'' if guides else '_bare'}"


def _row_ids(case: Case, modality: Modality) -> range:
    """A row is named by the state that it came from, so it never changes, and writing it twice does no harm."""
    first = case.revision * MAX_PICTURES
    return range(first, first + (case.pictures if modality == "image" else case.has_text))
