"""A worker's health, and what it needs for judging posts, each with a check that is cheap enough to repeat."""

import asyncio
import shutil
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from cachetools import TTLCache
from pydantic import SecretStr

from detector import telemetry
from detector.concurrency import SharedWork, together
from detector.errors import Unavailable
from detector.models.endpoint import Endpoint
from detector.models.local import Classifier
from detector.store import revisions
from ops.wiring import Parts
from stream import clients
from stream.lifetime import LONGEST_PAUSE, Retrier
from stream.settings import KafkaSettings

Check = Callable[[], Awaitable[object]]
LAG_SECONDS = 15
_CHECK_SECONDS = 5
_LEAST_FREE_BYTES = 32 * 2**20  # Room for one post with its pictures.


class Health:
    def __init__(self, checks: Mapping[str, Check], kafka: KafkaSettings) -> None:
        """`checks` names each dependency, with a call that raises Unavailable while it is down."""
        self._checks, self._kafka = checks, kafka
        self.loading = False
        """Whether models are still being loaded."""
        self._workers: list[Retrier] = []
        self._problems = SharedWork[dict[str, str]](TTLCache(1, ttl=1))
        self.lag: deque[dict[str, Any]] = deque(maxlen=6 * 3600 // LAG_SECONDS)

    def retrier(self) -> Retrier:
        """For work whose outages should show in `problems`."""
        self._workers.append(retrier := Retrier())
        return retrier

    async def problems(self) -> dict[str, str]:
        """By dependency; none when the worker is ready. It asks the model for no tokens."""
        return await self._problems.run(None, self._check)

    async def measure_lag(self) -> None:
        kafka = self._kafka
        groups = {"posts": (kafka.group, kafka.topics.posts), "reviews": (kafka.sync_group, kafka.topics.reviews)}
        with suppress(Unavailable):  # An outage leaves a gap, and is reported elsewhere.
            lags = {name: sum((await clients.lag(kafka, *place)).values()) for name, place in groups.items()}
            for name, (_, topic) in groups.items():
                telemetry.LAG.labels(topic).set(lags[name])
            self.lag.append({"time": datetime.now(UTC), **lags})

    async def _check(self) -> dict[str, str]:
        causes = dict(zip(self._checks, await together(map(_cause, self._checks.values())), strict=True))
        # A model can list itself and still fail every request. Work that is being retried shows that.
        failing = (each.cause for each in self._workers if time.monotonic() - each.last_outage < LONGEST_PAUSE + 2)
        causes["work"] = None if any(causes.values()) else next(failing, None)
        causes["models"] = "they are being loaded, unless worker.preload is false" if self.loading else None
        return {name: cause for name, cause in causes.items() if cause}


def checks(parts: Parts, uses_kafka: bool) -> dict[str, Check]:
    """The teacher isn't among them, as its outage only delays patterns."""
    kafka = parts.settings.kafka
    found: dict[str, Check] = {
        "store": partial(_store, parts),
        "disk": partial(disk, parts),
        "index": parts.index().check,
        "model": parts.judge_model.reach,
    }
    if parts.settings.quick.url and not isinstance(parts.quick_model, Classifier):
        found["quick"] = parts.quick_model.reach
    if uses_kafka:
        found["kafka"] = partial(clients.partitions, kafka, kafka.topics.posts)
    return found | _servers(parts)


async def disk(parts: Parts) -> str:
    """Raises Unavailable if the disk under SQLite's file or Milvus Lite's folder is full."""
    milvus = parts.settings.milvus.uri or ""
    places = [Path(parts.database.url.database or "")] if parts.database.is_sqlite else []
    if "://" not in milvus:
        places.append(Path(milvus).expanduser() if milvus else parts.settings.data_dir)
    if not places:
        return "the store and the index are on servers"
    free, place = min([(await asyncio.to_thread(_free_bytes, place), place) for place in places])
    if free < _LEAST_FREE_BYTES:
        raise Unavailable(f"the disk of {place} has {free // 2**20} MB left: free some, or lower ledger.retention_days")
    return f"{free / 2**30:.1f} GB free"


async def _cause(check: Check) -> str | None:
    try:
        async with asyncio.timeout(_CHECK_SECONDS):
            await check()
    except Unavailable as error:
        return str(error)
    except TimeoutError:
        return f"no answer in {_CHECK_SECONDS} s"
    return None


def _free_bytes(place: Path) -> int:
    """The place may not have been made yet."""
    place = place.absolute()
    try:
        return shutil.disk_usage(next(each for each in (place, *place.parents) if each.exists())).free
    except OSError as error:
        raise Unavailable(f"can't use {place} ({error.strerror}): check data_dir") from None


async def _store(parts: Parts) -> None:
    await parts.database.read(revisions.head)
    parts.database.require_writable()


def _servers(parts: Parts) -> dict[str, Check]:
    encoders, rerank = parts.settings.encoders, parts.settings.rerank
    servers: dict[str, tuple[str | None, SecretStr | None, str, str]] = {
        "encoders": (encoders.url, encoders.api_key, "encoders", "url"),
        "image encoder": (encoders.image_url, encoders.api_key, "encoders", "image_url"),
        "image reranker": (rerank.image.url, rerank.image.api_key, "rerank.image", "url"),
        "text reranker": (rerank.text.url, rerank.text.api_key, "rerank.text", "url"),
    }
    return {
        name: parts.own(Endpoint(url, key, 10, table, url_key)).models
        for name, (url, key, table, url_key) in servers.items()
        if url
    }
