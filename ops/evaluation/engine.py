"""Judging each post under every arm. Nothing here writes to a live store or topic."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from detector.concurrency import in_order
from detector.content import Content, Picture, digest
from detector.live.threads import Threads
from detector.media.failures import GONE
from detector.media.pixels import encode_picture
from detector.messages import Label, Post, Problem, Source, Verdict
from detector.store import contents
from detector.store.answers import Usage, current_usage
from detector.store.database import Database
from ops.evaluation.arms import Arm, Plan
from ops.evaluation.scratch import Hidden, Lesson

NOISE_SHARE = 0.1


def salt_and_pepper(content: Content) -> Content:
    """The same post always gets the same noise."""
    pictures = tuple(_speckled(picture) for picture in content.pictures)
    return replace(content, pictures=pictures, sources=tuple(digest("noise", source) for source in content.sources))


@dataclass(frozen=True)
class Example:
    post: Post
    label: Label | None
    folder: Path | None = None
    unseen: tuple[Problem, ...] = ()
    source: Source | None = None
    recorded: Verdict | None = None
    """What the running sidecar said at the time."""


@dataclass(frozen=True)
class Trial:
    verdict: Verdict
    usage: Usage
    hidden: Hidden
    lesson: Lesson


@dataclass(frozen=True)
class Result:
    example: Example
    content: Content
    expired: bool
    """Whether one of its images is gone from its address."""
    trials: dict[str, Trial]


def run(database: Database, plan: Plan, arms: Sequence[Arm], examples: AsyncIterable[Example]) -> AsyncIterator[Result]:
    """Yields in the examples' order. Raises Unavailable; the answers so far are then in the cache."""

    async def judge(example: Example) -> Result:
        loaded: dict[Threads, tuple[Content, bool]] = {}
        trials = {}
        # One arm after another, so that the server finds the post's pictures in its prefix cache.
        for arm in arms:
            if arm.threads not in loaded:
                loaded[arm.threads] = await _load(database, arm, example)
            trials[arm.name] = await _trial(arm, example, loaded[arm.threads][0], plan.noise)
        return Result(example, *next(iter(loaded.values())), trials)

    # A post must wait for the lesson of the one before it.
    width = 1 if plan.learn or plan.online else max(arm.settings.judge.posts_at_once for arm in arms)
    return in_order(judge, examples, width)


def _speckled(picture: Picture) -> Picture:
    pixels = np.array(picture.open())
    draw = np.random.default_rng(int(digest(picture.data), 16)).random(pixels.shape[:2])
    pixels[draw < NOISE_SHARE] = 0
    pixels[draw < NOISE_SHARE / 2] = 255
    return encode_picture(Image.fromarray(pixels), lossless=True)


async def _load(database: Database, arm: Arm, example: Example) -> tuple[Content, bool]:
    content = await arm.threads.load(example.post, example.folder, example.unseen)
    expired = any(problem.code == GONE for problem in content.unseen)
    if expired and example.recorded and (kept := await database.read(contents.load, example.recorded.content_hash)):
        return kept, True
    return content, expired


async def _trial(arm: Arm, example: Example, content: Content, noise: bool) -> Trial:
    post = example.post
    hidden = await arm.overlap.hidden_from(post, content)
    shown = await asyncio.to_thread(salt_and_pepper, content) if noise else content
    current_usage.set(usage := Usage(post))
    view = arm.view.hiding(hidden.same_id | hidden.same_content)
    [verdict] = await arm.detector.verdicts(post, shown, [arm.policy.name], view)
    lesson = Lesson()
    if arm.learner and example.label:
        lesson = await arm.learner.review(post, shown, verdict, example.label)
    if lesson.case:
        arm.overlap.add(replace(lesson.case, fingerprint=content.fingerprint), content.text)
    return Trial(verdict.model_copy(update={"source": example.source}), usage, hidden, lesson)
