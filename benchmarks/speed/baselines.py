"""The baselines, each run as a process of its own: python -m benchmarks.speed.baselines plain|bare POSTS_FILE

The first post only loads the models. It prints the time for the others, and what it said of each.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

from detector.concurrency import together
from detector.messages import Post
from detector.method.judge import GuidedPolicy, ModelJudge
from detector.method.retrieval import PreparedPost
from ops import settings
from ops.monitoring import logs
from ops.wiring import open_parts


async def plain(parts, posts):
    """The paper's Algorithm 1 in float32, a post at a time and a step at a time, with every candidate reranked."""
    method, policy = parts.settings.method, parts.policies.enabled[0]
    guide = parts.under(
        parts.settings.model_copy(update={"method": method.model_copy(update={"top_k": 10**6})})
    ).guide()
    judge, said = ModelJudge(parts.judge_model, method), []
    for post in posts:
        content = await parts.media.load(post)
        reading = PreparedPost(content, parts.encoders, judge)
        pool = await guide.retriever.pool(reading, policy, await guide.retriever.catch_up(reading.view))
        patterns = (await guide.ranker.best(reading, await reading.tree(), pool))[: method.top_k]
        judgment = await judge.judge(content, GuidedPolicy(policy, patterns=patterns))
        said.append({"label": judgment.opinion.label, "cases": [pattern.case_id for pattern in patterns]})
    return said


async def bare(parts, posts):
    """One judge call a post, with no retrieval, at our concurrency."""
    judge = ModelJudge(parts.judge_model, parts.settings.method)

    async def ask(post):
        return {
            "label": (
                await judge.judge(await parts.media.load(post), GuidedPolicy(parts.policies.enabled[0]))
            ).opinion.label
        }

    return await together(map(ask, posts))


async def main(name, file):
    loaded = settings.load(None, ["encoders.full_precision=true"])
    logs.configure(loaded.log)
    first, *posts = (Post.parse(json.loads(line)) for line in Path(file).read_text().splitlines())
    baseline = {"plain": plain, "bare": bare}[name]
    async with open_parts(loaded) as parts:
        await baseline(parts, [first])
        wall, cpu = time.perf_counter(), time.process_time()
        said = await baseline(parts, posts)
        print(json.dumps({"seconds": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "said": said}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
