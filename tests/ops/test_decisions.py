"""The rule that a review names, `patmd decisions`, and the counts of a transparency report."""

import asyncio
import csv
import io

import pytest

from detector.errors import BadInput
from detector.messages import Post
from kb_sync.cases.importer import Decision
from ops.api import Moderator
from tests.support.examples import deliver, review


async def cited(parts, post_id):
    [ground] = (await Moderator(parts).statement(post_id)).grounds
    return next((rule.id for rule in parts.policies.enabled[0].rules if rule.text == ground.rule), None)


async def test_a_statement_cites_only_a_rule_that_a_person_chose_or_the_judge_named_for_harm(make_parts, model):
    parts = await make_parts(policies=["sexual"])
    other = next(rule.id for rule in parts.policies.enabled[0].rules if rule.id != "minors")
    model.rule = lambda call: "minors"
    for post_id, text in {"missed": "some sly words", "flagged": "some nasty words"}.items():
        await deliver(parts, post_id, text)
        await review(parts, "harmful", post_id, reviewer="ann")
    await deliver(parts, "copy", "some sly words")
    assert [await cited(parts, each) for each in ("missed", "copy", "flagged")] == [None, None, "minors"]

    chosen = await review(parts, "harmful", "missed", rule=other.upper(), reviewer="bob")
    assert (chosen.verdict.rule, await cited(parts, "missed"), await cited(parts, "copy")) == (other,) * 3
    await review(parts, None, "missed", retract=True, reviewer="bob")
    assert await cited(parts, "missed") is None
    with pytest.raises(BadInput, match="has no rule 'rudeness': use one of"):
        await review(parts, "harmful", "missed", rule="rudeness")

    known, policy = Post(id="old", text="words from a file"), parts.policies.enabled[0]
    await parts.importer.add(known, "harmful", policy, None, precedent=True, decision=Decision(rule=other))
    assert (await deliver(parts, "repost", known.text)).verdicts[0].rule == other


async def test_every_action_is_listed_with_who_decided_and_any_overturn(make_parts, new_database, patmd):
    url = new_database()
    parts = await make_parts(database_url=url, thresholds={"block": 0.8}, shadow=["spam"])
    await deliver(parts, "=1+1", "a nasty remark", author="@ada")
    await deliver(parts, "missed", "a sly remark")
    await Moderator(parts).report("missed", reporter="u1")
    await review(parts, "benign", "=1+1", reviewer="lea")
    await review(parts, "harmful", "missed", reviewer="ann")

    rows = await asyncio.to_thread(patmd.lines, "decisions", "--since", "1h", database_url=url)
    named = ("post_id", "action", "rule", "decided_by", "reviewer", "overturned_to", "overturned_by")
    assert [tuple(map(row.get, named)) for row in rows] == [
        ("=1+1", "block", "group-attack", "judge", None, "allow", "lea"),
        ("missed", "allow", None, "judge", None, "block", "ann"),
        ("=1+1", "allow", None, "moderator", "lea", None, None),
        ("missed", "block", None, "moderator", "ann", None, None),
    ]
    printed = (await asyncio.to_thread(patmd.run, "decisions", "--csv", database_url=url)).stdout
    first, *others = csv.DictReader(io.StringIO(printed.removeprefix("\ufeff")))
    assert (first["post_id"], first["author"], first["reviewer"], len(others)) == ("'=1+1", "'@ada", "", 3)
    assert first["decided_at"] == rows[0]["decided_at"]

    [report] = await asyncio.to_thread(patmd.lines, "report", "--json", database_url=url)
    counts = report["policies"]["hateful"]["transparency"]
    assert counts.pop("median_hours_to_block") < 1
    assert counts == {
        "blocked": 2,
        "by_rule": {"group-attack": 1, "none": 1},
        "flagged_automatically": 1,
        "decided_automatically": 1,
        "restored": 1,
        "reports": 1,
    }
