"""What the learned shortcuts save, against a bare client of the same vLLM, and what they lose.

Each step keeps its result under `build/bench`, so a stopped run resumes.
"""

import asyncio
import json
import random
import shutil
import sys
import time
import uuid
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

import httpx
import psutil

from benchmarks.speed.bench import through, warmed
from detector import prompts
from detector.concurrency import in_order, together
from detector.content import Content
from detector.messages import LABELS, Post, TreePath
from detector.method.judge import GuidedPolicy
from detector.method.server_judge import ServerJudge
from detector.models.protocol import BackedByModel, choice, record
from detector.policies import Policies
from detector.quick.raters import labels_form
from detector.settings import EncoderSettings
from detector.store import shortcuts
from detector.store.answers import CachedModel, Usage, current_usage
from kb_sync.cases.importer import Written
from ops.api import Moderator
from ops.settings import Settings
from ops.wiring import open_parts
from tests.support.encoders import EncoderServer, SharedEncoder
from tests.support.model_server import ModelServer

EVERYDAY = ("spam", "games", "askscience", "legaladvice")
LOSE, AT_ONCE, LONGEST = 0.05, 16, 1000
TIMED, FITTED_ON = 40, {"everyday": 216, "hatecheck": 234}  # A worker fits on up to 236 flags at this loss.
PROBES = {"hatecheck": 20, "edos": 20, "replies": 20}
LOOKED_AT, SEVERAL = 8, ["hateful", "harassment", "spam", "threats"]
UNTHINKING = {"chat_template_kwargs": {"enable_thinking": False}}
ARMS = {"no shortcut": None, "quick look": False, "and the screen": True}


def rows(bench, name, split, label, count, start=0):
    found = map(json.loads, (bench.texts / name / f"{split}.jsonl").read_text().splitlines())
    chosen = [row for row in found if row["label"] == label and len(row["text"]) <= LONGEST]
    return [{key: row[key] for key in ("id", "text", "context") if key in row} for row in chosen[start : start + count]]


def everyday(bench, split, count, start=0):
    each = [rows(bench, name, split, "benign", -(-count // len(EVERYDAY)), start) for name in EVERYDAY]
    return [row for turn in zip_longest(*each) for row in turn if row][:count]


def kept(bench, name, work):
    file = bench.work / f"shortcuts, {name}.json"
    if not file.exists():
        file.write_text(json.dumps(work()))
    print(name, file.read_text()[:400], file=sys.stderr, flush=True)
    return json.loads(file.read_text())


@dataclass(frozen=True)
class FirstToken(BackedByModel):
    """Where the label comes first, its token is all that a fit needs of the judge's answer. It spares the sentence."""

    async def ask(self, question):
        if list(question.schema["properties"]) != ["label", "analysis"]:
            return await self.model.ask(question)
        answer = await self.model.ask(replace(question, schema=record(label=choice(LABELS)), form=labels_form("label")))
        return replace(answer, fields=answer.fields | {"analysis": "It isn't written.", "reflection": ""})


def settings_for(folder, url):
    judge = {"url": url, "extra_body": UNTHINKING, "timeout_seconds": 3000}
    return Settings(data_dir=folder, judge=judge, quick={"lose": LOSE})


def with_saved_answers(parts):
    parts.judge = ServerJudge(
        FirstToken(CachedModel(parts.judge_model, parts.settings.judge, parts.answers)), parts.settings.method
    )
    saved = parts.quick_look(cached=True)
    parts.quick_look = lambda: saved


async def fit(bench, folder, url):
    """On other posts than those that are measured, with far more harm among them, so that there are flags enough."""
    posts = everyday(bench, "train", FITTED_ON["everyday"])
    posts += rows(bench, "hatecheck", "train", "harmful", FITTED_ON["hatecheck"])
    async with open_parts(settings_for(folder, url)) as parts:
        with_saved_answers(parts)

        async def judged(row):
            current_usage.set(Usage(post := Post.parse(row)))
            return await Moderator(parts, has_chores=True).judge(post)

        actions = Counter([verdict.action async for [verdict] in in_order(judged, posts, AT_ONCE)])
        fitted = await parts.shortcut_learner.fit(parts.policies.enabled[0])
        return {"flags": actions["review"], "cut": fitted.quick.below, "screen's cut": fitted.screen.below}


async def losses(bench, folder, url):
    """For harmful posts of each set: the whole method's flags, and how many of those each shortcut would settle."""
    found = Counter()
    async with open_parts(settings_for(folder, url)) as parts:
        with_saved_answers(parts)
        checking = replace(parts.detector(), draw=lambda: 0)

        async def judged(row):
            current_usage.set(Usage(post := Post.parse(row)))
            return await checking.verdicts(post, await parts.threads.load(post), ["hateful"])

        for name, count in PROBES.items():
            async for [verdict] in in_order(judged, rows(bench, name, "val", "harmful", count, start=10), AT_ONCE):
                if verdict.action != "allow":
                    found.update([f"{name} flags", f"{name} lost to {verdict.spot_check}"])
    return dict(found)


async def prepare(bench, folder, url, with_screen):
    """Adds 60 cases, each with a tree and a pattern of the usual length. It takes out a screen that isn't wanted."""
    cases = [(row, "harmful") for row in rows(bench, "hatecheck", "train", "harmful", 20, start=400)]
    cases += [
        (row, "benign") for row in rows(bench, "hatecheck", "train", "benign", 10) + everyday(bench, "train", 30, 100)
    ]
    pattern = "A plain or joking tone can hide what is said about a group, so look at who is meant, and how."
    async with open_parts(settings_for(folder, url)) as parts:
        policy = parts.policies.enabled[0]
        for number, (row, label) in enumerate(cases):
            category = parts.settings.method.categories[number % 4]
            tree = (
                TreePath(category=category, subject="a group", technique="direct statement", instantiation="a claim"),
            )
            await parts.importer.add(
                Post.parse(row), label, policy, None, Written(tree, f"{pattern} ({number})", "test")
            )
        now = await parts.shortcut_learner.state(policy)
        if not with_screen:
            body = now.in_force.model_copy(update={"screen": None}).model_dump(mode="json")
            await parts.database.write(shortcuts.put, policy.name, now.situation.key(LOSE), body)
    return len(cases)


async def bare(url, posts):
    """A label and one sentence for each post. The policy comes first, so that the prefix cache serves it."""
    policy, salt = Policies(["hateful"]).enabled[0], uuid.uuid4().hex
    front = f"{prompts.render('role')}\n\n{prompts.render('policy', policy=policy)}\n\n"
    front += 'Reply in compact JSON with "label", benign or harmful, and "reason", one short sentence.\n\nThe post: '
    schema = {"name": "answer", "schema": record(label=choice(LABELS), reason={"type": "string"})}
    async with httpx.AsyncClient(base_url=url, timeout=3000, trust_env=False) as client:
        model = (await client.get("models")).json()["data"][0]["id"]

        async def ask(post):
            body = {"model": model, "messages": [{"role": "user", "content": front + prompts.quote(post["text"])}]}
            body |= {
                "temperature": 0,
                "max_tokens": 50,
                "response_format": {"type": "json_schema", "json_schema": schema},
            }
            return (await client.post("chat/completions", json=body | UNTHINKING | {"cache_salt": salt})).json()

        await ask({"text": "Good morning"})
        slots, started = asyncio.Semaphore(AT_ONCE), time.monotonic()

        async def in_turn(post):
            async with slots:
                return await ask(post)

        answers = await asyncio.gather(*map(in_turn, posts))
    written = sum(each["usage"]["completion_tokens"] for each in answers) / len(posts)
    return {"posts/s": len(posts) / (time.monotonic() - started), "tokens written": written}


def timed(bench, store, url, posts, with_screen, **settings):
    """From Kafka to Kafka. A salt keeps the server from remembering the posts, and two others warm its cache."""
    shutil.copytree(store, folder := bench.folder() / "store")
    asyncio.run(prepare(bench, folder, url, with_screen))
    own = {"judge__url": url, "judge__timeout_seconds": 3000, "quick__lose": None if with_screen is None else LOSE}
    own["judge__extra_body"] = json.dumps(UNTHINKING | {"cache_salt": uuid.uuid4().hex})
    warming = [
        {"id": "warm", "text": "Zdravstvuyte, kak dela?"},
        *rows(bench, "hatecheck", "train", "harmful", 1, start=400),
    ]
    with bench.platform(folder, **own, **settings) as platform:
        worker = psutil.Process(warmed(platform, warming).pid)
        before = sum(worker.cpu_times()[:2])
        verdicts, seconds = through(platform, posts)
        cpu = sum(worker.cpu_times()[:2]) - before
    return {
        "posts/s": len(posts) / seconds,
        "own ms": 1000 * cpu / len(posts),
        "by": Counter(each["decided_by"] for each in verdicts),
        "shown patterns": sum(bool(each["patterns"]) for each in verdicts),
        "trees": sum(bool(each["tree"]) for each in verdicts),
        "flagged": sorted(each["post_id"] for each in verdicts if each["action"] != "allow"),
    }


async def looks(bench, url, policies):
    """Seconds for a post's quick look under those policies, once their wording is in the server's cache."""
    judge = {"url": url, "extra_body": UNTHINKING | {"cache_salt": uuid.uuid4().hex}, "timeout_seconds": 3000}
    settings = Settings(data_dir=bench.folder(), policies=policies, judge=judge, quick={"lose": LOSE})
    async with open_parts(settings) as parts:
        look = partial(parts.quick_look().scores, policies=list(map(GuidedPolicy, parts.policies.enabled)))
        await look(Content("Good morning"))
        posts, started = everyday(bench, "val", LOOKED_AT), time.monotonic()
        scores = await together(look(Content(post["text"])) for post in posts)
        assert all(None not in each for each in scores)
        return (time.monotonic() - started) / len(posts)


def against_a_bare_client(bench):
    store, url = bench.work / "shortcuts-store", bench.vllm
    found = kept(bench, "fit", lambda: asyncio.run(fit(bench, store, url)))
    found |= kept(bench, "losses", lambda: asyncio.run(losses(bench, store, url)))
    posts = everyday(bench, "val", TIMED - TIMED // 20) + rows(bench, "hatecheck", "val", "harmful", TIMED // 20)
    random.Random(0).shuffle(posts)
    found["bare posts/s"] = kept(bench, "bare", lambda: asyncio.run(bare(url, posts)))["posts/s"]
    arms = {name: kept(bench, name, lambda how=how: timed(bench, store, url, posts, how)) for name, how in ARMS.items()}
    flags = set(arms["no shortcut"]["flagged"])
    for name, arm in arms.items():
        found[f"{name} / bare"] = arm["posts/s"] / found["bare posts/s"]
        found[f"{name}, of {len(flags)} flags"] = len(flags & set(arm["flagged"]))
    one = kept(bench, "one policy", lambda: asyncio.run(looks(bench, url, SEVERAL[:1])))
    several = kept(bench, "several policies", lambda: asyncio.run(looks(bench, url, SEVERAL)))
    return found | {f"a look for {len(SEVERAL)} policies / for one": several / one}


def own_time(bench):
    """A worker's processor time for a unique text, with a model that answers at once, and flags what is hateful."""
    model, store = ModelServer(keep_calls=False).start(), bench.folder()
    hateful = {row["text"] for row in rows(bench, "hatecheck", "train", "harmful", 1000)}
    model.score = lambda call: 0.9 if call.text in hateful else 0.02
    asyncio.run(fit(bench, store, model.url))
    posts, found = everyday(bench, "val", 280), {}
    encoders = EncoderServer([SharedEncoder(EncoderSettings().text)]).start()
    arms = {name: (how, None) for name, how in ARMS.items()} | {"with the encoder on a server": (True, encoders.url)}
    for name, (how, encoders_url) in arms.items():
        arm = timed(bench, store, model.url, posts, how, encoders__url=encoders_url)
        found |= {
            f"{name}: ms": arm["own ms"],
            f"{name}: posts/s": arm["posts/s"],
            f"{name}: screened": arm["by"]["screen"],
        }
    model.stop()
    return found
