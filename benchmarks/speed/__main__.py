"""Usage: python -m benchmarks.speed [--harm-c FOLDER] [--texts FOLDER] [--vllm URL] [--milvus URL] [SCENARIO...]"""

import argparse
import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.speed import (
    command,
    growth,
    incidents,
    ledger,
    light,
    markup,
    media,
    memes,
    queue,
    scripted,
    shortcuts,
    teaching,
)
from benchmarks.speed.bench import Bench
from ops.cli import shell

SCENARIOS = {
    "throughput": memes.throughput,
    "shortcuts": shortcuts.against_a_bare_client,
    "own-time": shortcuts.own_time,
    "light": light.worker,
    "cpu": memes.own_cpu,
    "cpu-one-tree": memes.own_cpu_with_one_tree,
    "busy": scripted.model_kept_busy,
    "raid": scripted.raid,
    "growth": growth.growth,
    "growth-server": growth.growth_on_a_server,
    "ledger": ledger.growth,
    "queue": queue.growth,
    "backlog": scripted.backlog,
    "workers": scripted.more_workers,
    "images": media.images,
    "videos": media.videos,
    "slow-host": media.slow_host,
    "html": markup.unclosed_tags,
    "help": command.show_help,
    "teaching": teaching.teaching,
    "sweeps": incidents.sweeps,
    "sweeps-built-in": partial(incidents.sweeps, built_in=True),
    "search": incidents.search,
    "indexing": incidents.indexing,
    "watching": incidents.watching,
}
NEEDS = {
    "--harm-c": {"throughput", "light", "cpu", "cpu-one-tree", "raid", "growth", "growth-server"},
    "--texts": {"teaching", "shortcuts", "own-time", "sweeps", "sweeps-built-in", "search", "indexing", "watching"},
    "--vllm": {"throughput", "shortcuts"},
    "--encoders": {"light"},
    "--milvus": {"growth-server"},
}

shell.tune()
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--harm-c", type=Path, help="a folder with Harm-C's train.jsonl and val.jsonl")
parser.add_argument("--texts", type=Path, help="a folder with one for each public set of texts")
parser.add_argument("scenarios", nargs="*", help=f"some of {', '.join(SCENARIOS)}; default: those with no result yet")
parser.add_argument("--vllm", help="a real server, for `throughput` and `shortcuts`")
parser.add_argument(
    "--milvus", help="a Milvus server to spare, for `growth-server`, which leaves its collections there"
)
parser.add_argument("--encoders", nargs=2, metavar=("TEXT", "IMAGE"), help="servers of embeddings, for `light`")
parser.add_argument("--work", type=Path, default=Path("build/bench"), help="keeps the imported cases and the results")
options = parser.parse_intermixed_args()

with ExitStack() as stack:
    data = options.harm_c and options.harm_c.absolute()
    bench = Bench(data, options.texts, options.work.absolute(), options.vllm, options.milvus, options.encoders, stack)
    given = {"--harm-c": data, "--vllm": options.vllm, "--encoders": options.encoders, "--milvus": options.milvus}
    given["--texts"] = options.texts
    for name in options.scenarios or SCENARIOS:
        result = options.work / f"{name}.json"
        lacking = [option for option, scenarios in NEEDS.items() if name in scenarios and not given[option]]
        if lacking:
            print(f"{name}: skipped, as it needs {' and '.join(lacking)}")
            continue
        if options.scenarios or not result.exists():
            result.write_text(json.dumps(SCENARIOS[name](bench)))
        shown = {key: round(value, 3) for key, value in json.loads(result.read_text()).items()}
        print(f"{name}: {shown}", flush=True)
