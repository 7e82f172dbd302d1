from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from detector.errors import BadInput, UsageError, describe_invalid
from stream.formats.decoders import PostDecoder
from stream.formats.draft import Skip
from stream.formats.settings import InputSettings
from stream.formats.values import as_version


@pytest.fixture
def mapped(record):
    async def run(value, key=None, headers=None, template=None, **map):
        settings = InputSettings(format="mapped", image_url_template=template, map={"id": "id", "text": "t"} | map)
        return await PostDecoder(settings).decode(record(value, key, headers))

    return run


async def test_expressions_see_value_key_and_headers(mapped):
    event = {"a": "one", "key": "two"}
    map = {"id": "key", "text": "[a, value.a, value.key]", "meta": "{t: headers.t}", "policies": "headers.p"}
    post = (await mapped(event, b"000417", {"t": "acme", "p": "hateful", "none": None}, **map)).post
    assert (post.id, post.text, post.meta, post.policies) == ("000417", "one\none\ntwo", {"t": "acme"}, ["hateful"])


async def test_a_field_hidden_by_the_records_key_is_explained(mapped):
    with pytest.raises(BadInput, match=r"input\.map\.id found nothing.*`value\.key`"):
        await mapped({"key": "p1"}, id="key")


async def test_a_key_is_read_only_when_asked_for(mapped):
    assert (await mapped({"id": 1}, b"\xff")).post.id == "1"
    assert (await mapped({}, b'{"id": 9007199254740993}', id="key.id")).post.id == "9007199254740993"
    with pytest.raises(BadInput, match="key is not UTF-8"):
        await mapped({}, b"\xff", id="key")


async def test_text_parts_are_flattened(mapped):
    assert (await mapped({"id": 0, "t": ["a", None, ["", ["b\0\ud800"], False], 0]})).post.text == "a\nb\0\ud800\n0"


async def test_no_content_is_an_empty_post(mapped):
    post = (await mapped({"id": 1}, images="i")).post
    assert (post.text, post.images, post.deleted) == ("", [], False)


@pytest.mark.parametrize("text", ["t", "join('', t)", "from_json(t.secret)", "t.secret < id", "contains('a', no)"])
async def test_a_failed_expression_names_the_setting_but_not_the_content(text, mapped):
    [cause] = (await mapped({"id": 1, "t": {"secret": "hunter2"}}, text=text)).post.unseen
    assert "input.map.text: " in cause and "hunter2" not in cause


@pytest.mark.parametrize(("flag", "holds"), [(0, False), ("false", False), ("0", False), (1, True), ("true", True)])
async def test_conditions_take_other_systems_spellings(flag, holds, mapped):
    assert (await mapped({"id": 1, "f": flag}, delete_when="f")).post.deleted is holds
    assert (await mapped({"id": 1, "f": flag}, skip_when="f") == Skip("skip_when")) is holds


async def test_the_template_turns_only_keys_into_urls(mapped):
    event = {"id": 1, "i": ["a/b c#.jpg", "https://x.example/a b", "data:image/png;base64,AA+/"]}
    post = (await mapped(event, images="i", template="https://m.example/{key}?w=1")).post
    assert post.images == ["https://m.example/a/b%20c%23.jpg?w=1", *event["i"][1:]]
    post = (await mapped({"id": 1, "i": "A+/="}, images="i", template="data:image/jpeg;base64,{key}")).post
    assert post.images == ["data:image/jpeg;base64,A+/="]


@pytest.mark.parametrize(
    ("written", "version"),
    [
        ("0009007199254740993", 9007199254740993),
        (3.0, 3),
        ("", None),
        ("1970-01-01t00:00:01.123456789z", 1_123_456),
        ("1970-01-01 00:00:02", 2_000_000),
        ("1970-01-01T00:00:60Z", 59_999_999),
    ],
)
async def test_versions(written, version, mapped):
    assert (await mapped({"id": 1, "v": written}, version="v")).post.version == version


@pytest.mark.parametrize("written", [2**63, "9" * 5000, 1.5, True, "yesterday", [1]], ids=range(6))
async def test_what_cannot_order_edits_holds_the_post(written, mapped):
    post = (await mapped({"id": 1, "t": "Hi", "v": written}, version="v")).post
    assert (post.text, post.version) == ("Hi", None) and "input.map.version" in post.unseen[0]


TIMES = st.datetimes(timezones=st.sampled_from([UTC, timezone(timedelta(hours=-9, minutes=-30))]))


@settings(derandomize=True, max_examples=60, database=None)
@given(TIMES, TIMES)
def test_versions_order_as_their_times_do(one: datetime, other: datetime):
    assert (as_version(one.isoformat()) < as_version(other.isoformat())) == (one < other)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"map": {"text": "a.["}}, "map.text: is not a JMESPath expression"),
        ({"map": {"text": ""}}, "map.text: is not a JMESPath expression"),
        ({"map": {"id": "a[1:2] | fromjson(@)"}}, "map.id: calls fromjson()"),
        ({"map": {"id": "join(a)"}}, "map.id: calls join() with 1"),
        ({"schema_registry": {"url": "registry:8081"}}, "schema_registry.url: must be an http"),
        ({"schema_registry": {"url": "http://a:b@registry"}}, "schema_registry.url: must hold no credentials"),
        ({"schema_registry": {"password": "x"}}, "schema_registry: `password` needs"),
    ],
)
def test_invalid_settings_are_named(table, message):
    with pytest.raises(ValidationError) as failure:
        InputSettings(**table)
    assert describe_invalid(failure.value).startswith(message)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"format": "mapped", "map": {"text": "t"}}, "needs input.map.id"),
        ({"format": "debezium"}, "needs input.map.text or input.map.images"),
        ({"map": {"text": "t"}}, "input.map has no effect"),
        ({"format": "bluesky", "image_url_template": "https://x.example/{key}"}, "input.image_url_template"),
        ({"format": "debezium", "map": {"text": "t"}, "image_url_template": "/m/{key}"}, "input.image_url_template"),
        ({"schema_registry": {"url": "https://127.0.0.1", "ca_file": "none.pem"}}, "input.schema_registry.ca_file"),
    ],
)
def test_settings_that_do_not_suit_the_format_are_named(table, message):
    with pytest.raises(UsageError, match=message):
        PostDecoder(InputSettings(**table))
