"""Whether a worker improves by itself, and what a refit costs.

Usage: `python -m benchmarks.learning DATA SCENARIO…`, as `sets.py` describes. It needs a large model's recorded scores.
"""

import asyncio
import random
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx
from sklearn.metrics import f1_score

from benchmarks.sets import DATA, POLICIES, main, post, rows, server, taught
from benchmarks.trust import mostly_right, recorded
from detector.concurrency import in_order, together
from detector.messages import Review
from detector.policies import Policies
from detector.settings import AuditSettings, EncoderSettings
from ops.api import Moderator
from tests.support.encoders import EncoderServer, SharedEncoder
from tests.support.platform import Installation
from tests.support.ports import free_port

SETS = ("games", "legaladvice", "edos")
RUNS, AT_ONCE = 3, 10


async def stream(api, name, policy, scores):
    """Plays `train` to a team that reviews flags and audits, and then judges `val` with no record."""
    train, val = ([row for row in rows(name, split, 300) if row["text"] in scores] for split in ("train", "val"))

    async def judged(row, **query):
        answer = await api.post(
            "/v1/judge", json={"id": row["id"], "text": row["text"], "policies": [policy]}, params=query
        )
        return answer.raise_for_status().json()["verdicts"][0]

    async def status():
        return next(each for each in (await api.get("/v1/status")).json()["policies"] if each["policy"] == policy)

    reviews = 0
    for start in range(0, len(train), AT_ONCE):
        some = train[start : start + AT_ONCE]
        for row, verdict in zip(some, await together(map(judged, some)), strict=True):
            if verdict["action"] == "review" or verdict["audit"]:
                said = {"post_id": row["id"], "verdict_id": verdict["id"], "label": row["label"]}
                (await api.post("/v1/reviews", json=said)).raise_for_status()
                reviews += 1
        while (await status())["reviews_until_refit"] == 0:  # Real posts come far more slowly than a refit ends.
            await asyncio.sleep(1)

    flagged = [
        each["action"] != "allow" async for each in in_order(lambda row: judged(row, record=False), val, AT_ONCE)
    ]
    truth, alone = [row["label"] == "harmful" for row in val], [scores[row["text"]] >= 0.5 for row in val]
    figures = {
        key: round(f1_score(truth, said, average="macro"), 3) for key, said in (("judge", alone), ("end", flagged))
    }
    found = await status()
    return figures | {
        "reviews": reviews,
        "calibrated": bool(found["in_force"]["calibration_id"]),
        "why": found["lines"]["last refit"],
    }


async def one_run(rate, encoders, scores):
    choices = [POLICIES.get(name) or str((DATA / name / "policy.toml").absolute()) for name in SETS]
    names, port = [each.name for each in Policies(choices).enabled], free_port()
    settings = {"policies": ",".join(choices), "judge__url": server.url, "encoders__url": encoders.url}
    # A day's posts come in a minute here, so the day's cap on audits is lifted.
    settings |= {"audit__rate": rate, "audit__per_day": 10**6, "method__part_chars": 10**5, "http__port": port}
    with tempfile.TemporaryDirectory() as folder, closing(Installation(Path(folder), **settings)) as patmd:
        worker = patmd.worker("--role", "http")
        while "started" not in worker.log():
            await asyncio.sleep(0.5)
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as api:
            found = await together(stream(api, name, policy, scores) for name, policy in zip(SETS, names, strict=True))
    return dict(zip(SETS, found, strict=True))


async def by_itself(rate):
    scores = {text: score for name in SETS for text, score in recorded(name).items()}
    server.score = lambda call: scores.get(call.text, 0.5)
    encoders = EncoderServer([SharedEncoder(EncoderSettings().text)]).start()
    runs = [await one_run(float(rate), encoders, scores) for _ in range(RUNS)]
    gains = [round(statistics.mean(each["end"] - each["judge"] for each in run.values()), 4) for run in runs]
    return {"mean gains": gains, "runs": runs}


async def refit_time(name):
    """Seconds for a refit from stored scores, and milliseconds for a verdict before it and during it."""
    train, found, done = rows(name, "train", 4000), {}, 0
    async with taught(name, [], mostly_right(train, 0.1)) as first:
        parts = first.under(first.settings.model_copy(update={"audit": AuditSettings(rate=1, per_day=10**6)}))
        moderator, refitter = Moderator(parts, has_chores=True), parts.refitter(in_background=True)
        refitter.calibrator()  # So that no import is timed.

        async def reviewed(row):
            await moderator.judge(post(row))
            await moderator.review(Review(post_id=row["id"], label=row["label"]))

        async def latencies(go_on):
            took = []
            while go_on(took):
                started = time.monotonic()
                await moderator.judge(post({"id": f"live {started}", "text": f"Hello {random.random()}", "images": []}))
                took.append(1000 * (time.monotonic() - started))
                await asyncio.sleep(0.1)
            return {"median": round(statistics.median(took)), "most": round(max(took))}

        await latencies(lambda took: not took)  # It loads the encoder.
        for size in (200, 2000):
            async for _ in in_order(reviewed, train[done:size], 32):
                pass
            done, started = size, time.monotonic()
            refitting = asyncio.create_task(refitter.refit_if_due())
            during = await latencies(lambda _, refitting=refitting: not refitting.done())
            seconds, [refit] = time.monotonic() - started, refitting.result()
            after = await latencies(lambda took: len(took) < 30)
            found[size] = {"s": round(seconds, 1), "ms during": during, "ms after": after, "why": refit.reason}
    return found


if __name__ == "__main__":
    asyncio.run(main({by_itself: ("0.5", "0.1"), refit_time: ["edos"]}))
