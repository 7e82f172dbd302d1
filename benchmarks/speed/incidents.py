"""What a sweep finds of a raid, and what search, indexing and watch lists cost. See docs/performance.md."""

import asyncio
import io
import json
import random
import shutil
import statistics
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.speed.bench import through, warmed
from benchmarks.speed.ledger import seconds
from benchmarks.speed.scripted import Slots
from detector.concurrency import in_order
from detector.content import Content, Picture
from detector.decision import VerdictBuilder
from detector.messages import Post
from detector.models.encoders import Vectors
from detector.settings import read_toml
from detector.store import contents, recent
from detector.store.database import chunks
from detector.watchwords import Matcher
from ops.desk.incidents import Wanted
from ops.settings import Settings
from ops.wiring import open_parts
from tests.support.examples import arrival, deliver, nonsense, review
from tests.support.model_server import ModelServer

RAIDS = read_toml(Path(__file__).with_name("raids.toml"))
ORDINARY, MEMES, SEARCHED = 5000, 40, 100_000
SETS = ("spam", "games", "askscience", "legaladvice", "replies", "edos")


def benign(bench, name):
    rows = map(json.loads, (bench.texts / name / "train.jsonl").read_text().splitlines())
    return [row for row in rows if row["label"] == "benign"]


def ordinary(bench, count):
    return [*dict.fromkeys(row["text"] for name in SETS for row in benign(bench, name) if row["text"].strip())][:count]


def captioned(file, caption):
    image, output = Image.open(file).convert("RGB"), io.BytesIO()
    draw, band = ImageDraw.Draw(image), image.height // 6
    draw.rectangle((0, 0, image.width, band), "black")
    draw.text((image.width / 2, band / 2), caption, "white", ImageFont.load_default(image.width // 24), anchor="mm")
    image.save(output, "JPEG")
    return Picture(output.getvalue()).data_uri


def planted(bench):
    """The ordinary posts, some of them memes, and the raids' posts."""
    template, *others = (bench.texts / "harm-c" / row["images"][0] for row in benign(bench, "harm-c")[: MEMES + 1])
    posts = [{"post_id": f"ordinary {n}", "text": text} for n, text in enumerate(ordinary(bench, ORDINARY - MEMES))]
    for n, file in enumerate(others):
        posts.append({"post_id": f"ordinary meme {n}", "text": "", "images": [Picture(file.read_bytes()).data_uri]})
    for raid in RAIDS["raids"]:
        posts += [{"post_id": f"{raid['name']} {n}", "text": text} for n, text in enumerate(raid["posts"])]
    for n, caption in enumerate(RAIDS["memes"]["posts"]):
        posts.append({"post_id": f"meme {n}", "text": "", "images": [captioned(template, caption)]})
    random.Random(0).shuffle(posts)
    return posts


def settings_for(folder, url=None):
    return Settings(data_dir=folder, policies=["hateful", "spam"], judge={"url": url}, audit={"rate": 0})


async def allow_all(bench, folder, url):
    async with open_parts(settings_for(folder, url)) as parts:
        async for _ in in_order(lambda post: deliver(parts, **post), planted(bench), 32):
            pass
        while await parts.indexer.embed_some():
            pass


async def after_one_removal(folder, url, raid):
    """The sweep starts at once, with the note and no pattern."""
    name = raid["name"]
    async with open_parts(settings_for(folder, url)) as parts:
        removal = await review(parts, "harmful", f"{name} 0", policy=raid["policy"], note=raid["note"])
        swept = await parts.sweeper.sweep(removal.case)
    found = {"of": len(raid["posts"]) - 1, "calls": swept.calls}
    for step, post_ids in {"judged": swept.judged, "queued": swept.flagged}.items():
        found[step] = sum(each.startswith(name) for each in post_ids)
        found[f"others {step}"] = len(post_ids) - found[step]
    return {f"{name}: {key}": figure for key, figure in found.items()}


def sweeps(bench, built_in=False):
    """A scripted judge has allowed every post. Each raid is swept in a copy of that store."""
    model, store, found = ModelServer(keep_calls=False).start(), bench.work / "raids-store", {}
    model.score = lambda call: 0.1
    if not (done := store / "filled").exists():
        asyncio.run(allow_all(bench, store, model.url))
        done.touch()
    for raid in [*RAIDS["raids"], RAIDS["memes"]]:
        shutil.copytree(store, folder := bench.folder() / "store")
        found |= asyncio.run(after_one_removal(folder, None if built_in else model.url, raid))
        print(found, flush=True)
    model.stop()
    return found


def add_searchable(connection, parts, rows):
    policy, entries = parts.policies.enabled[0], []
    parts.ledger.lock(connection, *(f"p{n}" for n, _, _ in rows))
    contents.save(connection, *(content for _, content, _ in rows))
    for n, content, vector in rows:
        contents.save_vectors(connection, content.hash, parts.encoders.name, Vectors(text=[vector]))
        verdict = VerdictBuilder(Post(id=f"p{n}", text=content.text, author=f"a{n % 5000}"), content, policy)
        entries.append((verdict.by_error(None, 0).model_copy(update={"action": "allow", "holds": []}), arrival()))
    parts.ledger.append(connection, *entries)
    recent.add(connection, [content.hash for _, content, _ in rows])
    recent.give_numbers(connection, sorted(recent.unnumbered(connection, len(rows))))


async def search_times(bench, folder):
    """Embedding them all would take an hour, so each is one of 1,000 real posts, with a word and some noise added."""
    texts, draw, noise = ordinary(bench, 1000), random.Random(0), np.random.default_rng(0)
    async with open_parts(settings_for(folder)) as parts:
        real = np.array([each for some in chunks(texts, 32) for each in await parts.encoders.embed_texts(some)])
        for numbers in chunks(range(SEARCHED), len(texts)):
            moved = real + noise.normal(0, 0.7 / real.shape[1] ** 0.5, real.shape)
            vectors = (moved / np.linalg.norm(moved, axis=1, keepdims=True)).astype(np.float32)
            posts = [Content(f"{text} {nonsense(draw, 1)}") for text in texts]
            await parts.database.write(add_searchable, parts, list(zip(numbers, posts, vectors, strict=True)))
        found = {"indexing s": await seconds(parts.indexer.finder.index.catch_up())}
        search, queries = parts.incidents(has_chores=True).search, ["music video", "lawyer", "best game", "why", "song"]
        found["first search s"] = await seconds(search(Wanted(), like=f"p{len(queries)}"))  # It loads the index.
        kinds = {
            "words": lambda n: search(Wanted(), queries[n], by="words"),
            "meaning": lambda n: search(Wanted(), queries[n], by="meaning"),
            "likeness": lambda n: search(Wanted(), like=f"p{n}"),
            "by author": lambda n: search(Wanted(author=f"a{n}"), queries[n]),
            "until now": lambda n: search(Wanted(until=datetime.now(UTC), action="allow"), queries[n]),
        }
        for name, one in kinds.items():
            took = [await seconds(one(n)) for n in range(len(queries))]
            found |= {f"{name}: median s": statistics.median(took), f"{name}: most s": max(took)}
    return found


def search(bench):
    return asyncio.run(search_times(bench, bench.folder()))


def indexing(bench):
    """A worker with every role, and a model that takes 2 s over each of 16 calls at once."""
    posts, found = [{"id": n, "text": text} for n, text in enumerate(ordinary(bench, 340))], {}
    for days in (0, 7):
        with bench.platform(search__days=days) as platform:
            warmed(platform, posts[:20], "--role", "sync")
            platform.model.fault = Slots(16, 2)
            found[f"posts/s, search.days = {days}"] = len(posts[20:]) / through(platform, posts[20:])[1]
    without, indexed = found.values()
    return found | {"ratio": indexed / without}


def watching(bench):
    draw, texts = random.Random(0), ordinary(bench, 5000)
    terms = [nonsense(draw, 1 + n % 3) for n in range(9000)] + [f"{nonsense(draw, 1)}.example" for _ in range(1000)]
    matcher, started = Matcher(terms), time.perf_counter()
    for text in texts:
        matcher.find(text)
    took = time.perf_counter() - started
    return {"ms a post": 1000 * took / len(texts), "characters a post": statistics.mean(map(len, texts))}
