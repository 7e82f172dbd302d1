import asyncio
import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector import jsontext
from detector.errors import BadInput
from stream.formats.decoders import PostDecoder
from stream.formats.draft import Skip, outcome
from stream.formats.settings import InputSettings

FORMATS = ["bluesky", "mastodon", "debezium", "cloudevents", "mapped"]
ODD = [None, True, 0, -1.5, 2**70, "", "\0\ud800", "{", "<![x", [], [None], [[{}]], {}, {"a": []}]
GONE = object()


@pytest.mark.parametrize("format", FORMATS)
async def test_the_documented_settings_map_the_samples(format, decode, samples):
    found = [outcome(await decode(format, line)) for line in samples(format)]
    assert found == [json.loads(line) for line in samples(format, "expected")]


@pytest.mark.parametrize("format", FORMATS)
async def test_an_edit_has_a_higher_version(format, decode, samples):
    first, edit = [(await decode(format, samples(format)[line])).post for line in (0, 2)]
    if format == "debezium":  # The first line is a snapshot's, which has none.
        assert first.version is None
        first = (await decode(format, samples(format)[0].replace(b'"op":"r"', b'"op":"c"'))).post
    assert (first.id, first.author) == (edit.id, edit.author)
    assert first.version < edit.version


@pytest.mark.parametrize("format", ["native", *FORMATS])
@pytest.mark.parametrize("value", [None, b"null\r\n"])
async def test_tombstones_are_skipped(format, value, decode):
    assert await decode(format, value) == Skip("tombstone")


async def test_a_native_post_keeps_what_was_written(decode):
    decoded = await decode("native", {"id": 2**70, "text": "a\0\ud800", "author": 9, "version": 2})
    assert outcome(decoded, details=True) == {
        "outcome": "post",
        "id": str(2**70),
        "text": "a\0\ud800",
        "images": [],
        "author": "9",
        "version": 2,
        "unseen": [],
    }


def test_details_give_the_reason_for_a_skip():
    assert outcome(Skip("heartbeat"), details=True) == {"outcome": "skip", "reason": "heartbeat"}


async def test_the_size_cap_counts_key_and_headers(decode):
    value = b'{"id":1,"text":""}'
    assert (await decode("native", value, max_record_bytes=len(value))).post.id == "1"
    over = await decode("native", value, b"k", {"h": "v"}, max_record_bytes=len(value) + 1)
    assert "input.max_record_bytes" in over.post.unseen[0]


@pytest.mark.parametrize("format", ["native", "bluesky", "mastodon", "debezium", "cloudevents"])
async def test_an_event_of_another_format_is_not_silently_skipped(format, decode, samples):
    with pytest.raises(BadInput):
        await decode(format, samples("mapped")[0])


def mutations(value):
    """The value with each part in turn removed or replaced, inside JSON strings too."""
    yield from [*ODD, GONE]
    if isinstance(value, dict):
        for name in value:
            for changed in mutations(value[name]):
                yield {k: v for k, v in {**value, name: changed}.items() if v is not GONE}
    elif isinstance(value, list) and value:
        yield from (value[1:] if changed is GONE else [changed, *value[1:]] for changed in mutations(value[0]))
    elif isinstance(value, str) and value.startswith(("{", "[{")):
        yield from (json.dumps(changed) for changed in mutations(json.loads(value)) if changed is not GONE)


@pytest.mark.parametrize("format", FORMATS)
async def test_any_misshapen_event_is_decoded_or_a_dead_letter(format, documented, samples, record):
    decoder, results = PostDecoder(InputSettings(**documented["input", format])), set()
    for line in samples(format)[1:6]:
        event = json.loads(line)
        for changed in mutations(event["payload"] if event and "schema" in event else event):
            try:
                found = outcome(await decoder.decode(record(None if changed is GONE else changed)), details=True)
                results.add(jsontext.loads(jsontext.dumps(found))["outcome"])
            except BadInput:
                results.add("dead letter")
    assert results >= {"post", "skip", "dead letter"}


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.sampled_from(FORMATS), st.integers(0, 7), st.integers(0, 3000), st.binary(max_size=4), st.binary(max_size=6))
def test_damaged_bytes_raise_only_bad_input(decode, samples, format, line, at, damage, key):
    value = samples(format)[line]
    at %= len(value)
    with suppress(BadInput):
        decoded = asyncio.run(decode(format, value[:at] + damage + value[at + 1 :], key))
        assert outcome(decoded)["outcome"] in ("post", "delete", "skip")


def test_importing_the_package_loads_nothing_heavy():
    heavy = "{'httpx', 'fastavro', 'PIL', 'aiokafka', 'numpy'}"
    code = f"import sys, stream.formats; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
