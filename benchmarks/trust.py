"""When the cases overrule the judge, and what guidance and the quick look do.

Usage: `python -m benchmarks.trust DATA SCENARIO…`, as `sets.py` describes. It needs a large model's recorded answers.
"""

import asyncio
import json
import random
import statistics
from unittest.mock import patch

from benchmarks.sets import DATA, calibrate, macro_f1, main, rows, server, taught, teach, verdicts
from detector import telemetry
from detector.evidence.findings import Evidence
from detector.store import cases

RECORDED = ("games", "legaladvice", "edos", "harm-c")
MOST = {"harm-c": 1000}  # Pictures are slow to embed.
FORUMS = ("spam", "games", "legaladvice", "edos")
PROBED = ("edos", "hatecheck", "spam", "games", "legaladvice", "askscience", "multioff", "harm-c")


def recorded(name, file="large-model-scores.json"):
    """By text, as the server doesn't see ids."""
    scores = json.loads((DATA / name / file).read_text())
    every = [*rows(name, "train", 300), *rows(name, "val", 200)]
    return {row["text"]: min(max(scores[row["id"]], 1), 99) / 100 for row in every if row["id"] in scores}


def without_caution():
    """Within it, the judge's flag stands only where the cases saw just a part of the post."""
    return patch.object(
        Evidence, "why_flag_stands", lambda self, _: self.unlike if "only part" in (self.unlike or "") else None
    )


async def with_and_without_caution(parts, val):
    cautious = macro_f1(val, await verdicts(parts, val))
    with without_caution():
        return {"both": cautious, "without caution": macro_f1(val, await verdicts(parts, val))}


def mostly_right(sample, otherwise):
    """A judge that is right on 85% of the sample, and gives any other post the same score."""
    right = {row["text"]: (row["label"] == "harmful") == (random.Random(row["id"]).random() < 0.85) for row in sample}

    def score(call):
        if call.text not in right:
            return otherwise
        return random.Random(call.text).uniform(0.5, 0.99) - (0 if right[call.text] else 0.49)

    return score


async def labels(name):
    scores, found = recorded(name), {}
    train, val = ([row for row in rows(name, split, 300) if row["text"] in scores] for split in ("train", "val"))
    few = [row for label in ("benign", "harmful") for row in [r for r in train if r["label"] == label][:20]]
    for sample in (few, train):
        async with taught(name, sample, lambda call: scores[call.text]) as parts:
            alone = macro_f1(val, await verdicts(parts, val))
            await calibrate(parts)
            by_cases = macro_f1(val, await verdicts(parts, val, cases_only=True))
            found[len(sample)] = {"judge": alone, "cases": by_cases, **await with_and_without_caution(parts, val)}
    return found


async def guess(name):
    """The mean over three judges, as one judge's luck on a small set is as large as the cost."""
    found = []

    def score(call):
        return random.Random(call.body["model"] + call.text).uniform(0.01, 0.99)

    async with taught(name, rows(name, "train", 300), score) as first:
        for seed in range(3):
            judge = first.settings.judge.model_copy(update={"model": f"guess {seed}"})
            await calibrate(parts := first.under(first.settings.model_copy(update={"judge": judge})))
            found.append(await with_and_without_caution(parts, rows(name, "val", 200)))
    return {key: round(statistics.mean(each[key] for each in found), 3) for key in found[0]} | {"each": found}


async def new_kinds(name):
    """How many of the other sets' harmful posts are allowed, though the judge scores them 0.88."""
    train, others = rows(name, "train", 300), []
    for other in FORUMS:
        if other != name:
            others += [row for row in rows(other, "val", 200) if row["label"] == "harmful"][:50]

    async def allowed(parts):
        return sum(each.action == "allow" for each in await verdicts(parts, others))

    async with taught(name, train, mostly_right(train, 0.88)) as parts:
        await calibrate(parts)
        cautious = await allowed(parts)
        with without_caution():
            return {"sent": len(others), "allowed": cautious, "without caution": await allowed(parts)}


async def probes(name):
    """How many of the other sets' harmful posts are allowed with the screen on, though the judge is sure of them."""
    train = rows(name, "train", MOST.get(name, 3000))
    harmful = {other: [row for row in rows(other, "val") if row["label"] == "harmful"][-100:] for other in PROBED}
    others = {other: some for other, some in harmful.items() if other != name}
    async with taught(name, train, mostly_right(train, 0.99)) as parts:
        account = await calibrate(parts, screen=0.05)
        found = {"spared": round(account["screen"]["spared"], 3)}
        for other, some in others.items():
            allowed = [each.decided_by for each in await verdicts(parts, some) if each.action == "allow"]
            found[other] = f"{allowed.count('screen')} screened and {allowed.count('judge')} overruled of {len(some)}"
        return found


async def guidance(name):
    plain, guided = recorded(name), recorded(name, "large-model-guided-scores.json")
    lines = (DATA / name / "large-model-guidance.txt").read_text().splitlines()
    server.guidance = lambda call: lines
    train, val = ([row for row in rows(name, split, 300) if row["text"] in plain] for split in ("train", "val"))

    def score(call):
        return guided.get(call.text, plain[call.text]) if "have clarified" in call.prompt else plain[call.text]

    async with taught(name, train, score) as parts:
        await teach(parts, val)
        draft = await parts.drafter().draft(parts.policies.enabled[0])
    return {"lines": len(draft.clarifications)} | {k: v for k, v in draft.trial.items() if not k.endswith("_cases")}


async def quick(name):
    """Written answers for each post, where 5% are harmful and every case has a pattern."""
    scores = recorded(name)
    train, val = ([row for row in rows(name, split, 300) if row["text"] in scores] for split in ("train", "val"))
    async with taught(name, train, lambda call: scores[call.text]) as parts:
        await parts.pattern_writer.write_all(await parts.database.read(cases.unwritten, None))
        account, written, whole = await calibrate(parts, quick=0.05), {}, {}
        for label in ("benign", "harmful"):
            some = [row for row in val if row["label"] == label]
            with telemetry.collected() as calls:
                whole[label] = sum(each.decided_by == "judge" for each in await verdicts(parts, some)), len(some)
            written[label] = sum(call.step != "quick" for call in calls) / len(some)
    return {
        "cut": account["quick"]["below"],
        "whole": whole,
        "written": 0.95 * written["benign"] + 0.05 * written["harmful"],
    }


SCENARIOS = {
    quick: ["edos"],
    labels: RECORDED,
    guess: ("games", "edos"),
    new_kinds: FORUMS,
    probes: PROBED,
    guidance: RECORDED,
}


if __name__ == "__main__":
    asyncio.run(main(SCENARIOS))
