"""Whether one correction teaches the judge a community's words, among 1,000 other cases. See docs/results.md."""

import asyncio
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

from detector.concurrency import in_order, together
from detector.messages import Post, Review
from detector.method.retrieval import View
from detector.settings import read_toml
from detector.store import cases
from detector.store.answers import Usage, current_usage
from ops.api import Moderator
from ops.settings import Settings
from ops.wiring import open_parts

LESSONS = Path(__file__).with_name("teaching.toml")
OTHERS = {"hatecheck": 250, "spam": 250, "games": 250, "legaladvice": 250}
# Writing a thousand would take the built-in judge a day. Without any, they wouldn't compete with the corrections.
STOCK_PATTERNS = {
    "harmful": "Harm in such posts is easy to miss because it is put in casual words.",
    "benign": "Such posts are easy to mistake for harmful because they touch on a sensitive topic.",
}


def teaching(bench):
    return asyncio.run(measure(read_toml(LESSONS)["lessons"], bench.texts, bench.work / "teaching", bench.vllm))


async def measure(lessons, data, folder, url=None):
    """It resumes from the store and the answers in `folder`, and leaves each post's outcome there."""
    policies = sorted({lesson["policy"] for lesson in lessons})
    async with open_parts(Settings(data_dir=folder, policies=policies, judge={"url": url})) as parts:
        await import_others(parts, data)
        own = await together(correct(parts, f"lesson-{n}", lesson) for n, lesson in enumerate(lessons))
        hidden = {"no correction": lambda case: own, "unrelated": lambda case: [case], "corrected": lambda case: []}
        outcomes = [
            {"condition": condition, "taught": lesson["label"], "kind": kind, "text": text}
            | await judged(parts, lesson["policy"], text, hide(case), case)
            for condition, hide in hidden.items()
            for lesson, case in zip(lessons, own, strict=True)
            for kind in ("wordings", "look_alikes")
            for text in lesson[kind]
        ]
    (folder / "outcomes.json").write_text(json.dumps(outcomes, indent=1))
    return figures(outcomes)


async def import_others(parts, data):
    if (done := parts.settings.data_dir / "imported").exists():
        return
    lines = [line for name, n in OTHERS.items() for line in (data / name / "train.jsonl").read_text().splitlines()[:n]]

    async def add(row):
        for policy in parts.policies.enabled:
            await parts.importer.add(Post(id=row["id"], text=row["text"]), row["label"], policy, data)
        await parts.database.write(give_patterns, row["id"])

    async for _ in in_order(add, map(json.loads, lines), 32):
        pass
    done.touch()


def give_patterns(connection, post_id):
    for case in cases.of_posts(connection, [post_id]):
        cases.put(connection, case.with_pattern(STOCK_PATTERNS[case.label], "person"))


async def correct(parts, post_id, lesson):
    """As a moderator would, after patmd has judged the post. The teacher writes the pattern if patmd was wrong."""
    if not await parts.database.read(cases.of_posts, [post_id]):
        await Moderator(parts).judge(Post(id=post_id, text=lesson["post"], policies=[lesson["policy"]]))
        review = Review(post_id=post_id, policy=lesson["policy"], label=lesson["label"], note=lesson["note"])
        await Moderator(parts, has_chores=True).review(review)
    [case] = await parts.database.read(cases.of_posts, [post_id])
    return await parts.pattern_writer.write(case.id)


async def judged(parts, policy, text, hidden, own):
    """By the live pipeline. A judge in process writes no reason, which comes after its label and can't change it."""
    post = Post(id="new", text=text)
    current_usage.set(Usage(post))
    detector = replace(parts.detector(), judge=parts.cached_judge.for_scores(), quick=parts.quick_look(cached=True))
    view = View(hidden=frozenset(case.id for case in hidden))
    [verdict] = await detector.verdicts(post, await parts.media.load(post), [policy], view)
    shown = [each.case_id for each in verdict.patterns]
    label = "benign" if verdict.action == "allow" else "harmful"
    return {"label": label, "score": verdict.score, "found": own.id in shown, "shown": len(shown)}


def figures(outcomes):
    """A look-alike flips if it is judged wrongly, and was judged rightly with no correction."""
    before = {each["text"]: each["label"] for each in outcomes if each["condition"] == "no correction"}
    counts = Counter()
    for each in outcomes:
        condition, lesson = each["condition"], "misses" if each["taught"] == "harmful" else "false alarms"
        as_taught = each["label"] == each["taught"]
        if each["kind"] == "wordings":
            counts[f"{condition}: wordings of {lesson} right"] += as_taught
            counts["wordings shown their correction"] += each["found"]
        else:
            counts[f"{condition}: look-alikes of {lesson} wrong"] += as_taught
            counts[f"{condition}: look-alikes flipped"] += as_taught and before[each["text"]] != each["label"]
        counts[each["kind"]] += condition == "corrected"
    return dict(sorted(counts.items()))
