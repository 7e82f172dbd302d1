"""The review queue as it grows: listing it with its totals, and taking the next card, over HTTP."""

import asyncio
import random
import statistics
import time
from contextlib import closing

import httpx

from detector.content import Content
from detector.decision import VerdictBuilder
from detector.messages import Post
from detector.store import contents
from detector.store.database import chunks
from detector.store.ledger import Arrival, PostState
from ops.settings import Settings
from ops.wiring import open_parts
from stream.broker import free_port
from tests.support.model_server import ModelServer
from tests.support.platform import Installation
from tests.support.services import Postgres, wait_for

SIZES, TIMES = (3_000, 30_000), 40
POLICIES = ["hateful", "spam"]


def add_waiting(connection, parts, numbers):
    """Through the ledger. A tenth are copies in raids of fifty, a fifth have two policies, a twentieth are audits."""
    draw = random.Random(numbers[0])
    posts = [
        Post(id=f"p{n}", text=f"raid {n // 500}" if n % 10 == 0 else f"post {n}", author=f"a{n % 100}") for n in numbers
    ]
    parts.ledger.lock(connection, *(post.id for post in posts))
    parts.ledger.note(connection, {post.id: PostState(post.author) for post in posts})
    entries = []
    for n, post in zip(numbers, posts, strict=True):
        contents.save(connection, content := Content(post.text))
        for name in POLICIES if n % 5 == 1 else POLICIES[:1]:
            verdict = VerdictBuilder(post, content, parts.policies.find(name)).by_error(None, 0)
            said = {"decided_by": "judge", "error": None, "label": "harmful", "score": draw.uniform(0.5, 1)}
            said |= {"action": "allow", "label": "benign", "audit": True} if n % 20 == 2 else {}
            entries.append((verdict.model_copy(update=said), Arrival.now()))
    parts.ledger.append(connection, *entries)


async def fill(settings, numbers):
    async with open_parts(settings) as parts:
        for some in chunks(numbers, 500):
            await parts.database.write(add_waiting, parts, some)


def milliseconds(client, method, path):
    """The median."""
    taken = []
    for _ in range(TIMES):
        started = time.perf_counter()
        client.request(method, path).raise_for_status()
        taken.append(1000 * (time.perf_counter() - started))
    return statistics.median(taken)


def measure(folder, urls, model):
    """`urls` has a database for each size. Both are served at once, so that both are timed under the same load."""
    # With no seat named, each claim is a new moderator's, and so takes another card.
    requests = {"queue": ("GET", "/v1/queue"), "claim": ("POST", "/v1/queue/claim")}
    clients, found = {}, {}
    with closing(Installation(folder, judge__url=model.url, policies=",".join(POLICIES))) as patmd:
        for size, url in zip(SIZES, urls, strict=True):
            asyncio.run(fill(Settings(data_dir=folder, database_url=url, policies=POLICIES), range(size)))
            port = free_port()
            worker = patmd.worker("--role", "http", http__port=port, database_url=url, data_dir=folder / str(size))
            wait_for(lambda worker=worker: "started" in worker.log(), 120, patmd.logs)
            clients[size] = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        for name, request in requests.items():
            rounds = [[milliseconds(clients[size], *request) for size in SIZES] for _ in range(3)]
            small, large = map(min, zip(*rounds, strict=True))
            found |= {f"{name} {SIZES[0]:,} ms": small, f"{name} {SIZES[1]:,} ms": large}
            found[f"{name} ratio"] = large / small
    return found


def growth(bench):
    model, postgres, found = ModelServer(keep_calls=False).start(), Postgres().start(), {}
    try:
        stores = {"SQLite": lambda: f"sqlite:///{bench.folder()}/patmd.db", "PostgreSQL": postgres.new_database}
        for kind, new in stores.items():
            figures = measure(bench.folder(), [new() for _ in SIZES], model)
            found |= {f"{kind} {name}": figure for name, figure in figures.items()}
    finally:
        postgres.remove()
        model.stop()
    return found
