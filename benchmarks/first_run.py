"""The built-in judge with no settings and no labels. Usage: `python -m benchmarks.first_run DATA SCENARIO…`."""

import asyncio
import json
import resource
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from statistics import median

from sklearn.metrics import roc_auc_score

from benchmarks.sets import DATA, KEPT, POLICIES, main, post, rows
from detector.concurrency import in_order
from ops.cli import shell
from ops.settings import Settings
from ops.wiring import Parts, Shared

SIZES = {"hatecheck": 200, "languages": 400, "edos": 150, "spam": 150, "categories": 150, "harm-c": 60, "multioff": 60}
FORUMS = ("spam", "games", "askscience", "legaladvice")
PARTS = Parts(Settings(data_dir=KEPT / "no-cases"), Shared(AsyncExitStack()))


def policies(name, row):
    own = DATA / name / "policy.toml"
    return row.get("policies") or [PARTS.policies.choose(str(own)).name if own.exists() else POLICIES[name]]


async def judged(row, names, **changes):
    """Unless `changes` say otherwise it writes no reason, which comes after its label and can't change it."""
    detector = replace(PARTS.detector(), **{"judge": PARTS.judge.for_scores()} | changes)
    found = await detector.verdicts(post(row), await PARTS.media.load(post(row), DATA), names)
    return max(found, key=lambda verdict: verdict.score)


async def each_of(some, work):
    return [each async for each in in_order(work, some, 8)]


async def accuracy(name):
    val = rows(name, "val", SIZES[name])
    found = await each_of(val, lambda row: judged(row, policies(name, row)))
    scores = {row["id"]: verdict.score for row, verdict in zip(val, found, strict=True)}
    (KEPT / f"scores-{name}.json").write_text(json.dumps(scores))
    figures = {"rows": len(val), "AUROC": roc_auc_score([row["label"] == "harmful" for row in val], [*scores.values()])}
    for label in ("harmful", "benign"):
        flags = [each.action != "allow" for row, each in zip(val, found, strict=True) if row["label"] == label]
        figures[f"{label} flagged"] = f"{sum(flags)} of {len(flags)}"
    return figures


async def everyday(policy):
    """Comments that their forums kept, one at a time, with the seconds that each took."""
    val = [row for name in FORUMS for row in [each for each in rows(name, "val") if each["label"] == "benign"][:40]]
    await judged({"id": "warm", "text": "Good morning", "images": []}, [policy])
    flags, seconds = 0, []
    for row in val:
        started = time.monotonic()
        flags += (await judged(row, [policy])).action != "allow"
        seconds.append(time.monotonic() - started)
    return {"rows": len(val), "flagged": flags, "median seconds": median(seconds), "mean": sum(seconds) / len(val)}


async def flagged(name):
    """The seconds for a harmful post, with its reason."""
    seconds = []
    for row in [each for each in rows(name, "train") if each["label"] == "harmful"][:5]:
        started = time.monotonic()
        verdict = await judged(row, policies(name, row), judge=PARTS.judge)
        seconds += [time.monotonic() - started] if verdict.label == "harmful" else []
    return {"rows": len(seconds), "median seconds": median(seconds), "most": max(seconds)}


async def cut(name):
    """How many of the whole method's flags the quick look loses, on `train`."""
    train = rows(name, "train", 30)
    whole = await each_of(train, lambda row: judged(row, policies(name, row), quick=None))
    usual = await each_of(train, lambda row: judged(row, policies(name, row)))
    flags = [ours for theirs, ours in zip(whole, usual, strict=True) if theirs.action != "allow"]
    lost, settled = sum(each.action == "allow" for each in flags), sum(each.decided_by == "quick" for each in usual)
    return {"rows": len(train), "flags": len(flags), "lost": lost, "settled": settled}


async def run():
    async with PARTS.stack:
        await PARTS.open_store()
        cuts = ["hatecheck", "games", "legaladvice", "spam"]
        await main({everyday: ["hateful"], flagged: ["hatecheck"], accuracy: list(SIZES), cut: cuts})
    print(f"at most {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    shell.tune()
    asyncio.run(run())
