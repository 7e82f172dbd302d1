"""One soak: it feeds the topics, and breaks something at seeded points in the traffic."""

import asyncio
import json
import random
import statistics
import time
from collections import Counter

import psutil
from aiohttp import web

from tests.soak import checker
from tests.support.examples import picture
from tests.support.model_server import status
from tests.support.platform import Platform

BATCH, BACKLOG, PATIENCE_SECONDS = 50, 600, 150


async def usual_model(call):
    if call.kind == "judge" and "refused" in call.text:
        return web.Response(status=400, text="refused")
    await asyncio.sleep(4 if "slow" in call.text else 0.01)


def megabytes_by_fifth(samples):
    fifths = (samples[len(samples) * n // 5 : len(samples) * (n + 1) // 5] for n in range(5))
    return [round(statistics.median(each) / 1e6) for each in fifths]


class Soak:
    def __init__(self, kafka, postgres, model, host, folder, sabotage=None, **settings):
        self._kafka, self._postgres, self._model, self._sabotage = kafka, postgres, model, sabotage
        settings |= {"database_url": postgres.new_database(), "worker__in_flight": 32, "checks__cases": 1}
        settings["media__allow_hosts"], self._host, self._host_back_at = '["127.0.0.1"]', host, 0
        self._platform = Platform(kafka, folder, model, partitions=6, **settings).create_topics()
        self._workers, self._memory, self.done = [], [], Counter()
        model.fault = usual_model

    def run(self, traffic, troubles, seed, warm_up=False):
        """`troubles` name methods below. The first worker is never killed, so that its memory can be watched."""
        platform, draw = self._platform, random.Random(seed)
        batches = range(0, len(traffic.posts), BATCH)
        plan = dict(zip(draw.sample(batches[2:], len(troubles)), troubles, strict=True))
        try:
            self._workers = [self._start(0)]
            if warm_up:
                self._warm_up()
            self._workers += [self._start(1), self._start(2)]
            platform.until(lambda: all('"started"' in worker.log() for worker in self._workers), 240)
            for start in batches:
                platform.send("posts", *traffic.posts[start : start + BATCH])
                platform.send("reviews", *(r for n in range(start, start + BATCH) for r in traffic.reviews.get(n, ())))
                self._wait_for(max(start - BACKLOG, start // 2))
                self._host.status = 200 if time.monotonic() > self._host_back_at else 503
                self._memory.append(psutil.Process(self._workers[0].pid).memory_info())
                if trouble := plan.get(start):
                    getattr(self, trouble)(draw)
                    self.done[trouble] += 1
            self._host.status = 200
            platform.until(lambda: platform.lag() + platform.lag("reviews") == 0, 600)
            return self._outcome(traffic)
        finally:
            platform.close()

    def _warm_up(self):
        """Encoders load on first use, and the image encoder alone adds half to a worker's memory. So that this isn't
        taken for a leak, the watched worker makes a case of a picture with text while it has every partition."""
        platform = self._platform
        platform.send("posts", {"id": "warm-up", "text": "kind post", "images": [picture("black").data_uri]})
        platform.verdict("warm-up")
        platform.send("reviews", {"post_id": "warm-up", "label": "harmful"})
        platform.verdict("warm-up", seq=2)

    def _wait_for(self, verdicts):
        self._platform.until(lambda: len(self._platform.records("verdicts")) >= verdicts, 600)

    def _outcome(self, traffic):
        """A review that overtook its post is taken after the lag is gone, perhaps by a worker still loading."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            records = [record.value for record in self._platform.records("verdicts")]
            found = checker.faults(traffic, records, self._platform.lines("kb", "list", "--json"))
            if not (found["lost reviews"] or found["held for good"]) or time.monotonic() > deadline:
                break
            time.sleep(5)
        found["workers that died unasked"] = sum(worker.poll() is not None for worker in self._workers)
        by_post = Counter(json.loads(record)["post_id"] for record in set(records))
        # Pages of model files and libraries count in `rss` once they are read, but the system can take them back.
        own = [each.rss - getattr(each, "shared", 0) for each in self._memory]
        return found, {
            "verdicts": len(records),
            "judged again": sum(by_post[post_id] > 1 for post_id in traffic.held_by_an_outage),
            "MB by fifth": megabytes_by_fifth([each.rss for each in self._memory]),
            "MB by fifth, without mapped files": megabytes_by_fifth(own),
            "memory growth": round(checker.growth(own), 3),
            **self.done,
        }

    def _start(self, number):
        return self._platform.worker(sabotage=self._sabotage, data_dir=f"worker-{number}")

    def kill(self, draw):
        self._replace(draw.choice([1, 2]), "kill")

    def terminate(self, draw):
        self._replace(draw.choice([1, 2]), "terminate")

    def _replace(self, number, how):
        self._platform.until(lambda: "partitions assigned" in self._workers[number].log(), 240)
        getattr(self._workers[number], how)()
        self._workers[number].wait(PATIENCE_SECONDS)
        self._workers[number] = self._start(number)

    def model_errors(self, draw):
        self._model.fault = status(draw.choice([401, 429, 500, 503]))
        time.sleep(draw.uniform(2, 5))
        self._model.fault = usual_model

    def model_down(self, draw):
        self._restart(self._model, draw)

    def image_host_down(self, draw):
        """For a minute, while the traffic goes on."""
        self._host.status, self._host_back_at = 503, time.monotonic() + 60

    def database_down(self, draw):
        self._restart(self._postgres, draw)

    def broker_down(self, draw):
        self._restart(self._kafka, draw)

    def _restart(self, service, draw):
        service.stop()
        time.sleep(draw.uniform(2, 5))
        service.start()
