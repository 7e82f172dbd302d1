import json
import re
import tomllib
from pathlib import Path

import pytest

from stream.formats.decoders import PostDecoder
from stream.formats.settings import InputSettings
from stream.records import Record

HERE = Path(__file__).parent
FOLDERS = {"bluesky": "bluesky-jetstream", "mapped": "custom-nested"}


@pytest.fixture(scope="session")
def documented():
    """The TOML examples of docs/formats.md, by table and format. Those that name no format are merged."""
    page = (HERE.parents[2] / "docs/formats.md").read_text(encoding="utf-8")
    examples = [tomllib.loads(block) for block in re.findall(r"```toml\n(.*?)```", page, re.DOTALL)]
    tables = {}
    for name, table in (item for example in examples for item in example.items()):
        merged = tables.setdefault((name, table.get("format")), {})
        merged.update(table | ({"map": merged.get("map", {}) | table["map"]} if "map" in table else {}))
    return tables


@pytest.fixture(scope="session")
def samples():
    def lines(format, file="events"):
        return (HERE / "samples" / FOLDERS.get(format, format) / f"{file}.jsonl").read_bytes().splitlines()

    return lines


@pytest.fixture(scope="session")
def record():
    def make(value, key=None, headers=None):
        data = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
        return Record(data, key, tuple((name, text and text.encode()) for name, text in (headers or {}).items()))

    return make


@pytest.fixture(scope="session")
def decode(documented, record):
    """Decodes one value by the format's documented settings, with any entries of `map` replaced."""

    async def run(format, value, key=None, headers=None, map=None, **changes):
        table = documented.get(("input", format), {})
        settings = InputSettings(**{**table, **changes, "map": table.get("map", {}) | (map or {})})
        return await PostDecoder(settings).decode(record(value, key, headers))

    return run
