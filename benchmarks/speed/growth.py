"""Retrieval as the knowledge base grows. The cases are blends of real memes' vectors, with noise."""

import asyncio
import time
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import psutil
import sqlalchemy as sa

from benchmarks.speed.bench import BRIEF, through, warmed
from detector.concurrency import together
from detector.content import Content, Picture
from detector.messages import LABELS
from detector.method.retrieval import PreparedPost
from detector.models.encoders import MODALITIES, Vectors
from detector.store import cases, clauses, contents, revisions, tables
from detector.store.cases import Case
from detector.store.database import Database, chunks
from ops.monitoring import logs
from ops.settings import Settings
from ops.wiring import open_parts

SIZES, QUERIES, AT_ONCE = (10_000, 100_000), 256, 32


def blends(real, size, draw):
    mixed = {}
    for modality in MODALITIES:
        rows = np.array([vectors.of(modality)[0] for vectors in real if vectors.of(modality)])
        made = 0.7 * rows[draw.integers(len(rows), size=size)] + 0.3 * rows[draw.integers(len(rows), size=size)]
        made += draw.standard_normal(made.shape, np.float32) * np.float32(0.2 / np.sqrt(rows.shape[1]))
        mixed[modality] = made / np.linalg.norm(made, axis=1, keepdims=True)
    return mixed


def add_cases(connection, policy, encoders, made, numbers):
    """Straight into the tables: a case's number is its revision less one."""
    now = datetime.now(UTC)
    for some in chunks(numbers, 5000):
        rows = {tables.contents: [], tables.vectors: [], tables.cases: []}
        for n in some:
            content = Content(f"case {n}")
            case = replace(Case.of(policy, str(n), None, content, LABELS[n % 2]), pictures=1, pattern="A pattern.")
            keys = {"hash": content.hash, "fingerprint": content.fingerprint, "wording": content.wording}
            rows[tables.contents].append({**keys, "text": content.text, "sources": [], "unseen": [], "used_at": now})
            stored = {"text": made["text"][n].tobytes(), "images": made["image"][n].tobytes(), "pictures": 1}
            rows[tables.vectors].append({"content_hash": content.hash, "encoders": encoders, **stored})
            rows[tables.cases].append({**vars(case), "tree": [], "revision": n + 1, "changed_at": now})
        for table, new in rows.items():
            connection.execute(sa.insert(table), new)
    connection.execute(sa.update(tables.head).values(revision=numbers.stop, encoders=encoders))


class Given:
    """In place of the encoders, whose time isn't retrieval's."""

    def __init__(self, queries):
        self._queries = queries

    async def embed(self, content):
        return Vectors(*((self._queries[modality][int(content.text)],) for modality in MODALITIES))


async def indexed():
    """Milvus builds its graphs in the background, which isn't retrieval's time."""
    while await asyncio.to_thread(psutil.cpu_percent, 15) * psutil.cpu_count() > 25:
        pass


async def retrieve(parts, made, queries, size):
    """Milliseconds for a post, with AT_ONCE in flight and alone, and the share of exact search's pool found."""
    clock = time.perf_counter if parts.settings.milvus.uri else time.process_time  # A server's CPU isn't ours.
    policy, retriever = parts.policies.enabled[0], parts.guide().retriever
    revision = await retriever.index(None).catch_up()
    await indexed()

    def pool(number):
        content = Content(str(number), (Picture(b""),))
        return retriever.pool(PreparedPost(content, Given(queries), None), policy, revision)

    async def timed(count, at_once):
        started = clock()
        pools = [each for some in chunks(range(count), at_once) for each in await together(map(pool, some))]
        return 1000 * (clock() - started) / count, pools

    await pool(0)
    (alone, _), (milliseconds, pools), recalls = await timed(32, 1), await timed(QUERIES, AT_ONCE), []
    cosines = [queries[modality] @ made[modality][:size].T for modality in MODALITIES]
    for number, found in enumerate(pools):
        exact = {
            2 * n + label for each in cosines for label in (0, 1) for n in np.argsort(-each[number, label::2])[:10]
        }
        recalls.append(len(exact & {int(case.post_id) for case in found}) / len(exact))
    return {"ms": milliseconds, "ms alone": alone, "recall": float(np.mean(recalls))}


async def measure(source, folder, uri):
    def real_vectors(connection):
        hashes = {case.content_hash for case in cases.select(connection, clauses.as_of(None))}
        return [
            v for _, v in sorted(contents.load_vectors(connection, hashes, revisions.head(connection).encoders).items())
        ]

    real, draw, found = await Database(source).read(real_vectors), np.random.default_rng(0), {}
    made, queries = blends(real[QUERIES:], SIZES[-1], draw), blends(real[:QUERIES], QUERIES, draw)
    logs.configure((settings := Settings(data_dir=folder, policies=["harmful"], milvus={"uri": uri})).log)
    async with open_parts(settings) as parts:
        for start, size in zip((0, *SIZES), SIZES, strict=False):
            await parts.database.write(
                add_cases, parts.policies.enabled[0], parts.encoders.name, made, range(start, size)
            )
            found |= {f"{size:,} {name}": each for name, each in (await retrieve(parts, made, queries, size)).items()}
    small, large = (f"{size:,} ms" for size in SIZES)
    return found | {f"ratio{how}": found[large + how] / found[small + how] for how in ("", " alone")}


def growth(bench, uri=None):
    bench.imported()
    with bench.platform(**BRIEF, **({"milvus__uri": uri} if uri else {})) as platform:
        found = asyncio.run(measure(bench.work / "patmd-data/patmd.db", platform.folder / "patmd-data", uri))
        worker = psutil.Process(warmed(platform, bench.memes(0, 1)).pid)
        through(platform, bench.memes(1, 32))
        return found | {"worker GB": worker.memory_info().rss / 1e9}


def growth_on_a_server(bench):
    return growth(bench, bench.milvus)
