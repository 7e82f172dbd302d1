"""The scenarios that need a model of known speed, or none."""

import asyncio
import time
from itertools import count

import httpx
import psutil

from benchmarks.speed.bench import through, warmed
from stream import clients
from tests.support.model_server import hang

_numbers = count()


def texts(size):
    return [
        {"id": number, "text": f"Post {number}, on the weather"}
        for number, _ in zip(_numbers, range(size), strict=False)
    ]


class Slots:
    """A server that takes so long over each call, with so many at once."""

    def __init__(self, slots, seconds):
        self._slots, self._seconds, self.ends = asyncio.Semaphore(slots), seconds, []

    async def __call__(self, call):
        async with self._slots:
            await asyncio.sleep(self._seconds)
        self.ends.append(time.time())


def with_a_pattern(platform):
    """So that each post takes both calls, and retrieval."""
    platform.run("kb", "import", platform.write("case.jsonl", [{"id": 0, "text": "a case", "label": "harmful"}]))


def model_kept_busy(bench):
    async def bare_client(url, calls):
        form = {"json_schema": {"schema": {"properties": {"ready": {}}}}}
        async with httpx.AsyncClient(timeout=None, trust_env=False, limits=httpx.Limits(max_connections=16)) as client:
            await asyncio.gather(
                *(client.post(f"{url}/chat/completions", json={"response_format": form}) for _ in range(calls))
            )

    with bench.platform() as platform:
        with_a_pattern(platform)
        warmed(platform, texts(1))
        platform.model.fault = server = Slots(16, 4)
        _, seconds = through(platform, texts(96))
        calls, started = len(server.ends), time.time()
        asyncio.run(bare_client(platform.model.url, calls))
        bare = time.time() - started
    return {"calls": calls, "ours calls/s": calls / seconds, "bare calls/s": calls / bare, "ratio": bare / seconds}


def raid(bench):
    async def copy(platform, records):
        async with clients.reader(platform.kafka) as consumer:
            consumer.assign(await clients.partitions(platform.kafka, platform.topics["posts"]))
            producer, started = await platform.producer(acks="all", max_batch_size=2**19), time.time()
            while records > 0:
                for batch in (await consumer.getmany(timeout_ms=100)).values():
                    await asyncio.gather(
                        *[await producer.send(platform.topics["dead_letters"], r.value, r.key) for r in batch]
                    )
                    records -= len(batch)
            return time.time() - started

    found, meme = {}, bench.memes(0, 2)
    for name, post in (("meme", meme[0]), ("text", {"text": "The same angry words"})):
        with bench.platform() as platform:
            with_a_pattern(platform)
            warmed(platform, meme[1:])
            platform.model.fault = server = Slots(16, 0)
            _, seconds = through(platform, [post | {"id": number} for number in range(5000)])
            copying = platform.call(copy(platform, 5000))
        found |= {f"{name} calls": len(server.ends), f"{name} posts/s": 5000 / seconds}
        found |= {f"{name} copier posts/s": 5000 / copying, f"{name} ratio": copying / seconds}
    return found


def backlog(bench):
    def megabytes(waiting):
        with bench.platform(partitions=6) as platform:
            for _ in range(waiting // 5000):
                platform.send("posts", *texts(5000))
            worker = psutil.Process(platform.worker("--role", "detect").pid)
            platform.until(lambda: len(platform.records("verdicts")) >= 500)
            platform.model.fault = hang()
            time.sleep(10)
            return worker.memory_info().rss / 2**20

    few, many, most = map(megabytes, (10_000, 100_000, 400_000))
    return {"10,000 MB": few, "100,000 MB": many, "400,000 MB": most, "ratio": many / few}


def more_workers(bench):
    rates = []
    with bench.platform(partitions=6, judge__concurrency=8) as platform:
        platform.model.fault = Slots(1000, 0.5)
        for _ in range(2):
            worker = platform.worker("--role", "detect")
            while "partitions assigned" not in worker.log():
                through(platform, texts(12))
            rates.append(960 / through(platform, texts(960))[1])
    return {"one posts/s": rates[0], "two posts/s": rates[1], "ratio": rates[1] / rates[0]}
