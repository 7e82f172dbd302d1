"""What the measurements on labelled sets share. Their arguments are `DATA SCENARIO…`.

DATA has a folder for each set, with `train.jsonl` and `val.jsonl`. A scripted server plays the judge. Results and
vectors are kept in `build/trust`, so a stopped run resumes.
"""

import json
import shelve
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from sklearn.metrics import f1_score

from detector.concurrency import in_order
from detector.content import digest
from detector.messages import Post
from detector.models.encoders import SentenceEncoder
from kb_sync.calibration.targets import Targets
from ops.settings import EncoderSettings, Settings
from ops.wiring import Parts, Shared
from tests.support.model_server import ModelServer

DATA, KEPT = Path(sys.argv[1]), Path("build/trust")
POLICIES = {"edos": "misogynistic", "harm-c": "harmful", "multioff": "offensive"}
POLICIES |= dict.fromkeys(["hatecheck", "languages"], "hateful")
KEPT.mkdir(parents=True, exist_ok=True)
server, vectors = ModelServer(keep_calls=False).start(), shelve.open(KEPT / "vectors")  # noqa: SIM115


class KeptEncoder(SentenceEncoder):
    def encode(self, items):
        keys = [digest(item if isinstance(item, str) else item.data) for item in items]
        if new := {key: item for key, item in zip(keys, items, strict=True) if key not in vectors}:
            vectors.update(zip(new, super().encode(list(new.values())), strict=True))
        return [vectors[key] for key in keys]


def rows(name, split, limit=None):
    found = [json.loads(line) for line in (DATA / name / f"{split}.jsonl").read_text().splitlines()][:limit]
    return [row | {"images": [str(DATA.absolute() / name / each) for each in row.get("images", [])]} for row in found]


def post(row):
    return Post(id=row["id"], text=row["text"], images=row["images"], context=row.get("context", []))


_NAMES = EncoderSettings()
ENCODERS = [KeptEncoder(name, "encoders") for name in (_NAMES.image, _NAMES.text)]


@asynccontextmanager
async def taught(name, labelled, score):
    """A new store with those rows as its cases, and a judge that gives `score(call)`."""
    server.score = score
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        policy = POLICIES.get(name) or str(DATA / name / "policy.toml")
        settings = Settings(data_dir=folder, policies=[policy], judge={"url": server.url}, method={"part_chars": 10**5})
        parts = Parts(settings, Shared(stack, ENCODERS))
        await parts.open_store()
        await teach(parts, labelled)
        yield parts


async def teach(parts, labelled):
    policy = parts.policies.enabled[0]
    async for _ in in_order(lambda row: parts.importer.add(post(row), row["label"], policy, DATA), labelled, 32):
        pass


async def calibrate(parts, limit=300, **targets):
    return await parts.refitter().calibrate(parts.policies.enabled[0], Targets(**targets), limit, force=True)


async def verdicts(parts, some, **changes):
    detector, name = replace(parts.detector(), **changes), parts.policies.enabled[0].name

    async def judged(row):
        return (await detector.verdicts(post(row), await parts.media.load(post(row), DATA), [name]))[0]

    return [each async for each in in_order(judged, some, 32)]


def macro_f1(some, found):
    """Every `review` counts as a flag."""
    truth = [row["label"] == "harmful" for row in some]
    return round(f1_score(truth, [each.action != "allow" for each in found], average="macro"), 3)


async def main(scenarios):
    """A scenario may name one set, as in `probes:edos`."""
    with vectors:
        for scenario, sets in scenarios.items():
            for name in sets:
                if {scenario.__name__, f"{scenario.__name__}:{name}"} & set(sys.argv[2:]):
                    file = KEPT / f"{scenario.__name__}-{name}.json"
                    if not file.exists():
                        file.write_text(json.dumps(await scenario(name)))
                    print(file.stem, file.read_text(), flush=True)
