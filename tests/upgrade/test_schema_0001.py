"""A store and an export that commit ac18d93 wrote, at schema 0001 and export format 1. Never write them anew.

They hold the demo's starter cases and one with a picture, a calibration, a correction with an edited pattern, a verdict
in the queue, an erased post, and work in each of that schema's three queues.
"""

import numpy as np
import pytest

from detector.evidence.calibration import Scope
from detector.evidence.nearest import Features, stored_posts
from detector.store import case_lists, cases, contents, tasks
from kb_sync.cases import curation
from ops.desk.queue import listing
from tests.support.examples import deliver, dumped, judge, picture, review

SCHEMA = "0001"


async def actions(parts, post_id):
    return [entry.verdict.action for entry in await parts.database.read(parts.ledger.entries, post_id)]


async def test_it_opens_whole(upgraded):
    parts, read = upgraded, upgraded.database.read

    stats = await read(dumped(case_lists.stats))
    assert [stats[name] for name in ("cases", "harmful", "patterns", "reviewed")] == [52, 27, 2, 3]
    [pictured] = await read(cases.of_posts, ["pictured"])
    assert len((await read(contents.load, pictured.content_hash)).pictures) == 1
    [alike] = await judge(parts, "Keep them behind this", [picture("blue", "rectangle")])
    assert alike.patterns[0].case_id == pictured.id

    corrected = await read(dumped(curation.show), "corrected")
    assert corrected["pattern"] == "Quoting an insult to condemn it looks like using it."
    assert (corrected["label"], len(corrected["history"]), corrected["reviews"][0]["reviewer"]) == (
        "benign",
        2,
        "mod-1",
    )
    [repost] = await judge(parts, corrected["text"].upper())
    assert (repost.action, repost.precedent_case_id) == ("allow", corrected["id"])

    # The scores are those that ac18d93 gave.
    [hate], [soup] = (
        await judge(parts, "Veldorians are a burden on us all."),
        await judge(parts, "The soup is ready at last."),
    )
    assert (hate.calibration_id, hate.action, soup.action) == ("02a6d0ff379a", "review", "allow")
    assert (hate.score, soup.score) == pytest.approx((0.9934, 0.0053), abs=0.003)

    [card] = (await read(dumped(listing), parts.ledger, ["hateful"], 10))["items"]
    assert (card["verdict"]["post_id"], card["verdict"]["meta"]) == ("queued", {"thread": 7})
    assert len(await read(parts.ledger.unpublished, 10)) == 3

    assert (await review(parts, "benign", "erased", post={"text": "back again"})).outcome == "erased"

    while await parts.settler.settle_next():
        pass
    assert await actions(parts, "raid-2") == ["review", "block"]
    assert await parts.pattern_writer.write_queued() == 1
    assert (await read(dumped(curation.show), "carried"))["pattern"]
    await deliver(parts, "late", "All nasty Veldorians are lazy.")
    await parts.inbox.retry()
    assert (await actions(parts, "late"), await read(tasks.count, "review")) == (["review", "allow"], 0)


async def test_its_calibration_gains_the_scope_of_its_cases(upgraded):
    fitted = await upgraded.detector().weigher.stored(upgraded.policies.enabled[0])
    found = await upgraded.database.read(cases.with_ids, fitted.prior.case_ids, None)
    posts = Features.of(list((await upgraded.database.read(stored_posts, found, upgraded.encoders.name)).values()))
    expected = Scope.of(posts, posts, np.eye(len(posts), dtype=bool))
    for name, value in fitted.scope:
        assert value == pytest.approx(getattr(expected, name), abs=1e-5), name
