"""What pictures and videos cost: processor time for large files, and the delay that a hanging host causes."""

import asyncio
import json
import os
import time
from contextlib import closing
from statistics import median

from detector.messages import Post
from ops.settings import Settings
from ops.wiring import open_parts
from tests.support import clips, large_files
from tests.support.image_host import ImageHost, posts_on_two_hosts


def processor_seconds():
    """Of this process, and of the video decoders that have ended."""
    return sum(os.times()[:4])


async def costs(bench, field, files):
    """`files` has, by name, a file's bytes and the number of posts that carry it in that field."""
    folder, found = bench.folder(), {}
    async with open_parts(Settings(data_dir=folder)) as parts:
        for name, (data, copies) in files.items():
            (folder / name).write_bytes(data)
            post = Post(id="p", **{field: [name]})
            started = processor_seconds()
            await asyncio.gather(*(parts.media.load(post, folder) for _ in range(copies)))
            found[f"{name} s"] = processor_seconds() - started
    return found


def images(bench):
    files = {
        "refused PNG": (large_files.black_png(12_000, channels=1), 64),
        "48-megapixel JPEG": (large_files.large_jpeg(), 4),
        "70-megapixel PNG": (large_files.black_png(8_360, channels=4), 1),
    }
    return asyncio.run(costs(bench, "images", files))


def videos(bench):
    files = {
        "loading Whisper": (clips.clip([clips.card("FIRST")], clips.speech("Good morning.")), 1),
        "minute": (large_files.minute_of_video(), 1),
        "too long": (large_files.too_long_video(), 1),
        "too large": (large_files.too_large_video(), 1),
    }
    return asyncio.run(costs(bench, "videos", files))


def seconds_for_the_others(platform, name, good, bad):
    """Until the last verdict on a post whose host is the good one."""
    posts, others = posts_on_two_hosts(name, good, bad)
    started = time.time()
    platform.send("posts", *posts)
    platform.until(lambda: platform.judged() >= others)
    verdicts = [each for each in platform.records("verdicts") if json.loads(each.value)["post_id"] in others]
    bad.open.set()
    platform.settle()
    return max(each.timestamp for each in verdicts) / 1000 - started


def slow_host(bench):
    healthy, hanging = [], []
    with (
        closing(ImageHost()) as good,
        closing(ImageHost()) as bad,
        bench.platform(media__allow_hosts=json.dumps([good.address, bad.address])) as platform,
    ):
        platform.worker("--role", "detect")
        seconds_for_the_others(platform, "warm", good, bad)
        for turn in range(3):
            healthy.append(seconds_for_the_others(platform, f"healthy-{turn}", good, bad))
            bad.open.clear()
            hanging.append(seconds_for_the_others(platform, f"hanging-{turn}", good, bad))
    return {"healthy s": median(healthy), "hanging s": median(hanging), "ratio": median(hanging) / median(healthy)}
