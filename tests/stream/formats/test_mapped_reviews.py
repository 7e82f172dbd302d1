from contextlib import suppress
from datetime import UTC, datetime

import pytest

from detector.errors import BadInput, UsageError
from stream.formats.decoders import ReviewDecoder
from stream.formats.draft import Skip, outcome
from stream.formats.settings import InputSettings, ReviewInputSettings

EVENT = {
    "type": "moderation.decided",
    "target": {"id": 9007199254740993},
    "action": "REMOVE",
    "rule": "hate_speech",
    "comment": "a slur",
    "moderator": {"id": 7},
    "decided_at": "2026-01-31T13:05:00+01:00",
    "appeal": True,
}
NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)


@pytest.fixture
def review(documented, record):
    async def run(value, table=None):
        settings = ReviewInputSettings(**(documented["reviews", "mapped"] if table is None else table))
        return await ReviewDecoder(settings, InputSettings()).decode(record(value))

    return run


async def test_the_documented_mapping(review):
    assert outcome(await review(EVENT)) == {
        "outcome": "review",
        "post_id": "9007199254740993",
        "policy": "hateful",
        "label": "harmful",
        "note": "a slur",
        "reviewer": "7",
        "reviewed_at": "2026-01-31T12:05:00Z",
        "authority": 1,
    }


@pytest.mark.parametrize(("rule", "reason"), [(" Spam ", "Spam"), (17, "17"), (None, None), ("", None)])
async def test_a_reason_that_is_no_policy_gives_a_review_with_none(rule, reason, review):
    found = await review(EVENT | {"rule": rule})
    assert (found.label, found.policy, found.reason) == ("harmful", None, reason)


async def test_an_unmapped_reason_does_not_fall_back_on_the_mapped_policy(documented, review):
    table = documented["reviews", "mapped"]
    table = table | {"map": table["map"] | {"policy": "'hateful'"}}
    assert (await review(EVENT | {"rule": "spam"}, table)).policy is None
    assert (await review(EVENT | {"rule": None}, table)).policy == "hateful"


async def test_a_retraction_without_a_reason(review):
    found = await review(EVENT | {"action": "undo", "rule": None, "appeal": False})
    assert (found.retract, found.label, found.policy, found.authority) == (True, None, None, 0)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"action": "escalate"}, "unmapped_decision"),
        ({"action": None}, "no_decision"),
        ({"type": "report.filed"}, "skip_when"),
    ],
)
async def test_skips(change, reason, review):
    assert await review(EVENT | change) == Skip(reason)


@pytest.mark.parametrize("time", [1769860800, 1769860800.0, "1769860800000", 1769860800 * 10**6, 1769860800 * 10**9])
async def test_unix_times_in_any_unit(time, review):
    assert (await review(EVENT | {"decided_at": time})).reviewed_at == NOON


@pytest.mark.parametrize("odd", [None, True, -1, 1e300, 2**70, "", "\0\ud800", "0001-01-01T00:00:00+23:00", [[]], {}])
async def test_misshapen_reviews_raise_only_bad_input(odd, review):
    for event in [odd, *(EVENT | {name: odd} for name in EVENT), EVENT | {"target": {"id": odd}}]:
        with suppress(BadInput):
            assert outcome(await review(event), details=True)["outcome"] in ("review", "skip")


async def test_native(review):
    assert (await review({"post_id": 1, "label": "benign"}, {})).label == "benign"
    assert await review(None, {}) == Skip("tombstone")
    with pytest.raises(BadInput, match="not a review"):
        await review(EVENT, {})


async def test_a_table_of_decisions_through_debezium(review):
    map = {"post_id": "after.post", "decision": "after.removed", "text": "after.body", "policy": "'hateful'"}
    table = {"format": "debezium", "map": map, "decisions": {"true": "harmful", "0": "benign"}}
    found = await review({"op": "c", "after": {"post": 1, "removed": True, "body": "hi"}}, table)
    assert (found.label, found.policy, found.post.text) == ("harmful", "hateful", "hi")
    found = await review({"op": "u", "after": {"post": 1, "removed": 0, "body": "__debezium_unavailable_value"}}, table)
    assert (found.label, found.post) == ("benign", None)
    deleted = {"op": "d", "before": {"post": 1}}
    assert await review(deleted, table) == Skip("row_deleted")
    assert (await review(deleted, table | {"map": map | {"retract_when": "op == 'd'"}})).retract


async def test_a_cloudevent_gives_its_time(review):
    event = {"specversion": "1.0", "time": "2026-01-31T12:00:00Z", "subject": "p1", "data": {"label": "benign"}}
    found = await review(event, {"format": "cloudevents", "map": {"post_id": "subject", "decision": "data.label"}})
    assert (found.post_id, found.label, found.reviewed_at) == ("p1", "benign", NOON)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"format": "mapped", "map": {"decision": "d"}}, "needs reviews.map.post_id"),
        ({"format": "mapped", "map": {"post_id": "p"}}, "needs reviews.map.decision"),
        ({"format": "mapped", "map": {"post_id": "p", "decision": "d", "reason": "r"}}, "reviews.reasons"),
        ({"decisions": {"remove": "harmful"}}, "reviews.decisions has no effect"),
    ],
)
async def test_incomplete_settings_are_named(table, message, review):
    with pytest.raises(UsageError, match=message):
        await review(EVENT, table)


def test_a_word_cannot_mean_two_things():
    with pytest.raises(ValueError, match="listed twice"):
        ReviewInputSettings(decisions={"Keep": "benign", "keep": "harmful"})


@pytest.mark.parametrize(
    ("found", "precedent"), [(None, True), (True, True), (False, False), ("false", False), (0, False)]
)
async def test_precedent(found, precedent, review):
    table = {"format": "mapped", "map": {"post_id": "id", "decision": "d", "precedent": "p"}}
    assert (await review({"id": 1, "d": "benign", "p": found}, table)).precedent is precedent


async def test_the_documented_precedent(review):
    assert not (await review(EVENT | {"scope": "this_post_only"})).precedent
