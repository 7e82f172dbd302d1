"""What the scenarios share: a broker, workers on fresh topics, the memes, and a store of Harm-C's cases."""

import io
import json
import logging
import random
import shutil
import tempfile
import time
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from PIL import Image

from detector.content import Picture
from tests.support.model_server import ModelServer
from tests.support.platform import Installation, Platform
from tests.support.services import Kafka

BRIEF = {"policies": "harmful", "method__answer_chars": 160, "method__max_paths": 1, "judge__timeout_seconds": 3000}


class Bench:
    def __init__(self, data, texts, work, vllm, milvus, encoders, stack):
        self.texts, self.encoders = texts, encoders
        self.data, self.work, self.vllm, self.milvus, self._stack = data, work, vllm, milvus, stack
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # It reports each try while the broker starts.
        work.mkdir(parents=True, exist_ok=True)

    def folder(self):
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir=self.work)))

    @cached_property
    def kafka(self):
        broker = Kafka(self.folder()).start()
        self._stack.callback(broker.stop)
        return broker

    @contextmanager
    def platform(self, store=None, partitions=1, **settings):
        """With a scripted model, unless `judge__url` names another. `store` is a data folder to start from."""
        model, folder = ModelServer(keep_calls=False).start(), self.folder()
        if store:
            shutil.copytree(store, folder / "patmd-data")
        with closing(Platform(self.kafka, folder, model, partitions, **settings).create_topics()) as platform:
            yield platform
        model.stop()

    def imported(self):
        """All of `train`, with no patterns. It resumes."""
        patmd = Installation(self.work, **BRIEF)
        if not (done := self.work / "imported").exists():
            patmd.run("kb", "import", self.data / "train.jsonl", "--no-patterns")
            done.touch()

    def memes(self, start, count, fresh=False):
        """Rows of `val`. `fresh` changes a pixel of each, so that no cache of the server knows it."""
        lines = (self.data / "val.jsonl").read_text().splitlines()[start : start + count]
        return [self.meme(json.loads(line), fresh) for line in lines]

    def meme(self, row, fresh):
        image, output = Image.open(self.data / row["images"][0]).convert("RGB"), io.BytesIO()
        if fresh:
            image.putpixel((random.randrange(image.width), 0), tuple(random.randbytes(3)))
        image.save(output, "JPEG", quality=92)
        images = [Picture(output.getvalue()).data_uri]
        return {"id": row["id"], "text": row["text"], "images": images, "meta": {"label": row["label"]}}


def warmed(platform, posts, *arguments, **settings):
    """A detect worker that has loaded its models, by judging those posts."""
    worker = platform.worker("--role", "detect", *arguments, **settings)
    through(platform, posts)
    return worker


def through(platform, posts):
    """Sends the posts, and returns their verdicts and the seconds from the first post to the last verdict."""
    before, started = len(platform.records("verdicts")), time.time()
    platform.send("posts", *posts)
    platform.until(lambda: len(platform.records("verdicts")) >= before + len(posts), 3000)
    records = platform.records("verdicts")[before:]
    return [json.loads(record.value) for record in records], max(r.timestamp for r in records) / 1000 - started
