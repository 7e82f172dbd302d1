"""A connection to Milvus, on a server or in a folder, with a collection for each modality and one of words."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from detector.content import MAX_PICTURES, digest
from detector.models.encoders import MODALITIES, Vector
from detector.settings import MilvusSettings
from detector.store.database import chunks

TIMEOUT = 60
_LAYOUT = "2"
"""Part of the collections' names. After a change to what they hold, a new value has every index built again."""
WORDS = "words"
COUNTED = (*MODALITIES, WORDS)
MOST_TERMS = 5000
"""In a row or a query. At 13 bytes each, they fit Milvus's longest string."""
Query = Vector | frozenset[str]
"""A vector, or terms for the collection of words."""


class Client:
    """Its methods wait for Milvus, so call them off the event loop. They raise whatever pymilvus does."""

    FAMILY = "patmd"
    """How its collections' names begin."""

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
        self._family = f"{self.FAMILY}_{store_id[:12]}_"
        self._prefix = f"{self._family}{digest(encoders, _LAYOUT)[:8]}_"
        self._partitions: dict[str, set[str]] = {}

    def drop_outdated(self) -> None:
        """Drops this store's collections of other encoders or an earlier layout, which no erasure would reach."""
        for name in self._client.list_collections(timeout=TIMEOUT):
            if name.startswith(self._family) and not name.startswith(self._prefix):
                self._client.drop_collection(name, timeout=TIMEOUT)

    def close(self) -> None:
        self._client.close()

    def _upsert(self, name: str, partition: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            self._ensure(name, len(rows[0].get("vector", ())), partition)
            self._client.upsert(self._prefix + name, rows, partition_name=partition, timeout=TIMEOUT)

    def _best(
        self, name: str, queries: Sequence[Query], partitions: set[str], limit: int, only: str = ""
    ) -> list[list[tuple[int, float]]]:
        """For each query, at most `milvus.max_hits` rows, each as the number that it is of and its score."""
        limit = min(limit, self._limits.max_hits)
        parameters: dict[str, Any] = {"metric_type": "IP", "params": {"ef": max(128, limit)}}
        data = list[Any](queries)
        if name == WORDS:
            data, parameters = [*map(hashed, queries)], {"metric_type": "BM25"}
        results = []
        for batch in chunks(data, self._limits.max_queries):
            results += self._client.search(
                self._prefix + name,
                batch,
                filter=only,
                anns_field="vector",
                limit=limit,
                partition_names=sorted(partitions),
                search_params=parameters,
                # "Strong" waits for the server's next tick, some 0.3 s. Each worker writes every change itself, or has
                # counted the rows strongly on opening, so it need only see its own writes.
                consistency_level="Session",
                timeout=TIMEOUT,
            )
        return [[(hit["id"] // MAX_PICTURES, hit["distance"]) for hit in hits] for hits in results]

    def _known(self, name: str) -> set[str]:
        """The collection's partitions, once it is loaded; none if it doesn't exist."""
        if name not in self._partitions:
            collection, partitions = self._prefix + name, []
            if self._client.has_collection(collection, timeout=TIMEOUT):
                if not self._client.list_indexes(collection, timeout=TIMEOUT):
                    index = self._client.prepare_index_params()
                    if name == WORDS:
                        index.add_index("vector", "SPARSE_INVERTED_INDEX", metric_type="BM25")
                    else:
                        index.add_index("vector", "HNSW", metric_type="IP", params={"M": 16, "efConstruction": 200})
                    with _unless_made_meanwhile():
                        self._client.create_index(collection, index, timeout=TIMEOUT)
                self._client.load_collection(collection, timeout=TIMEOUT)
                partitions = self._client.list_partitions(collection, timeout=TIMEOUT)
            self._partitions[name] = set(partitions)
        return self._partitions[name]

    def _ensure(self, name: str, dimensions: int, partition: str) -> None:
        if not self._known(name):
            schema = self._schema(name, dimensions)
            with _unless_made_meanwhile():
                # A server's default lets a read miss the last seconds' writes.
                self._client.create_collection(
                    self._prefix + name, schema=schema, consistency_level="Strong", timeout=TIMEOUT
                )
            del self._partitions[name]
        if partition not in self._known(name):
            with _unless_made_meanwhile():
                self._client.create_partition(self._prefix + name, partition, timeout=TIMEOUT)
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


@contextmanager
def _unless_made_meanwhile() -> Iterator[None]:
    """Workers that share a server all try to make what it lacks. Only the error's words tell that one was first."""
    try:
        yield
    except Exception as error:
        if "already exist" not in str(error):
            raise


def hashed(terms: Iterable[Any]) -> str:
    """Milvus then holds no user's words, and its analyzer has only spaces to find, whatever the script."""
    return " ".join(digest(term)[:12] for term in terms) or "none"
