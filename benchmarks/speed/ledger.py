"""The ledger as it grows: reading the outbox, erasing a much-cited case, exporting and restoring."""

import asyncio
import statistics
import time

from detector.content import Content
from detector.decision import VerdictBuilder
from detector.messages import CitedPattern, Post
from detector.store import cases, contents
from detector.store.database import chunks
from kb_sync.cases import backup
from kb_sync.cases.erasure import erase
from ops.settings import Settings
from ops.wiring import open_parts

SIZES, ROUNDS = (3_000, 30_000), 7


def add_case(connection, policy):
    contents.save(connection, content := Content("cited"))
    return cases.put(connection, cases.Case.of(policy, "cited", None, content, "harmful"))


def add_citing(connection, parts, case, numbers):
    """Each waits in the outbox."""
    score = {"image": 0, "text": 0.5, "tree": 0.1, "final": 0.6}
    pattern = CitedPattern(case_id=case.id, kind="miss", text="A pattern of ordinary length. " * 5, score=score)
    parts.ledger.lock(connection, *(f"p{n}" for n in numbers))
    entries = []
    for n in numbers:
        contents.save(connection, content := Content(f"post {n}"))
        verdict = VerdictBuilder(Post(id=f"p{n}", text=content.text), content, parts.policies.enabled[0]).by_error(
            None, 0
        )
        entries.append((verdict.model_copy(update={"patterns": [pattern]}), None))
    parts.ledger.append(connection, *entries)


async def seconds(work):
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def longest_wait(parts, work):
    """How long the work takes, and the longest that another writer waits meanwhile."""
    running, waits = asyncio.create_task(seconds(work)), []
    while not running.done():
        waits.append(await seconds(parts.database.write(parts.ledger.lock, "other")))
        await asyncio.sleep(0.01)
    return running.result(), max(waits)


async def export_and_restore(parts, empty_folder):
    lines = []
    async with open_parts(Settings(data_dir=empty_folder)) as other:
        export = await seconds(parts.database.read(backup.export, lines.append))
        restore = await seconds(other.database.write(backup.restore, lines))
    return {"export s": export, "restore s": restore, "restore / export": restore / export}


async def measure(bench):
    found = {}
    async with open_parts(Settings(data_dir=bench.folder())) as parts:
        case = await parts.database.write(add_case, parts.policies.enabled[0])
        for start, size in zip((0, *SIZES), SIZES, strict=False):
            for some in chunks(range(start, size)):
                await parts.database.write(add_citing, parts, case, some)
            reads = [await seconds(parts.database.read(parts.ledger.unpublished, 100)) for _ in range(40)]
            found[f"outbox {size:,} ms"] = 1000 * statistics.median(reads)
        rounds = [await export_and_restore(parts, bench.folder()) for _ in range(ROUNDS)]
        found |= {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
        found["erase s"], found["longest wait s"] = await longest_wait(parts, erase(parts.database, ["cited"], []))
    small, large = (found[f"outbox {size:,} ms"] for size in SIZES)
    return found | {"outbox ratio": large / small}


def growth(bench):
    return asyncio.run(measure(bench))
