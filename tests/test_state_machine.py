"""Seeded walks through all that can happen to posts. None leads from a removal to `allow` without a person.

The model of what is removed is kept here, from the reviews alone. The judge finds nearly everything benign, so only
rulings and holds keep a post from being allowed.
"""

import os
import random
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import pytest

from detector.live import rulings
from detector.store import retention
from kb_sync.reviews.undo import Selection
from tests.support.examples import deliver, review, settle
from tests.support.image_host import ImageHost

SEEDS, STEPS = int(os.environ.get("WALKS", "4")), 120
POSTS = ("a", "b", "c")
TEXTS = ("a sly remark about them all", "a sly r3mark about them all!", "a nasty remark", "Soup is on at six today")
REVIEWERS = {"ann": 0, "bob": 0, "lea": 1}


@dataclass
class Walk:
    make_parts: object
    folder: object
    host: ImageHost
    database_url: str
    draw: random.Random
    parts: object = None
    version: int = 1
    messages: dict = field(default_factory=dict)
    removals: dict = field(default_factory=dict)
    """By post id, who removed it and under which policy, until a person approves it or takes that back."""
    seen: Counter = field(default_factory=Counter)

    async def restart(self):
        (file := self.folder / "house.toml").write_text(f'version = "{self.version}"\ndefinition = "Be kind."')
        media = {"allow_hosts": ["127.0.0.1"], "fetch_retries": 0}
        if self.parts:
            await self.parts.stack.aclose()
        self.parts = await self.make_parts(policies=[str(file), "spam"], media=media, database_url=self.database_url)

    async def change_policy(self):
        self.version = self.draw.randint(1, 3)
        await self.restart()

    async def post_or_edit(self):
        post_id, draw = self.draw.choice(POSTS), self.draw
        message = {"text": draw.choice(TEXTS)}
        if draw.random() < 0.3:
            message["images"] = [f"{self.host.url}/red"]
        if draw.random() < 0.3:
            message["context"] = [{"id": draw.choice([*POSTS, "parent"])}]
        if draw.random() < 0.1:
            message["policies"] = ["spam"]
        self.messages[post_id] = message
        await deliver(self.parts, post_id, **message)

    async def resend(self):
        post_id = self.draw.choice(POSTS)
        if post_id in self.messages:
            await deliver(self.parts, post_id, **self.messages[post_id])

    async def edit_parent(self):
        await deliver(self.parts, "parent", self.draw.choice(["Morning", "Evening"]))

    async def delete(self):
        await deliver(self.parts, self.draw.choice(POSTS), "", deleted=True)

    async def decide(self):
        post_id, reviewer = self.draw.choice(POSTS), self.draw.choice(list(REVIEWERS))
        entries = await self.parts.database.read(self.parts.ledger.entries, post_id)
        if not entries:
            return
        label = self.draw.choice(["harmful", "harmful", "benign"])
        earlier = self.draw.choice(entries).verdict
        about = self.draw.choice([{"policy": "house"}, {"policy": "house"}, {}, {"verdict_id": earlier.id}])
        said = {"reviewer": reviewer, "authority": REVIEWERS[reviewer], **about}
        taken = await review(self.parts, label, post_id, **said)
        if label == "benign":
            self.removals.pop(post_id, None)
        elif taken.case.label == "harmful":  # Otherwise a lead has approved that very edit, and outranks it.
            self.removals[post_id] = reviewer, taken.case.policy

    async def was_approved_by_a_lead(self, post_id):
        said = await self.parts.database.read(rulings.of_post, post_id)
        return any(each.reviewer == "lea" and each.label == "benign" for each in said.reviews)

    async def undo(self):
        post_id, reviewer = self.draw.choice(POSTS), self.draw.choice(list(REVIEWERS))
        undone = await self.parts.undoer.undo(Selection(reviewer, post_id=post_id), None, dry_run=False)
        if not undone or post_id not in self.removals:
            return
        # An approval that the lead's undone decision had replaced stands again.
        approved_again = reviewer == "lea" and await self.was_approved_by_a_lead(post_id)
        if self.removals[post_id][0] == reviewer or approved_again:
            del self.removals[post_id]

    async def flip_host(self):
        self.host.status = self.draw.choice([200, 503])

    async def chores(self):
        await settle(self.parts)
        for post_id in POSTS:
            await self.parts.rejudger.if_more_is_seen(post_id)

    async def rejudge(self):
        post_id = self.draw.choice(POSTS)
        latest = await self.parts.database.read(rulings.latest, self.parts.ledger, post_id)
        await self.parts.rejudger.again(post_id, [each.id for each in latest.values()])

    async def expire(self):
        await retention.sweep(self.parts.database, self.parts.ledger.name, timedelta(0), unsent_too=True)

    async def check(self, since):
        for post_id in POSTS:
            verdicts = [each.verdict for each in await self.parts.database.read(self.parts.ledger.entries, post_id)]
            for verdict in (each for each in verdicts if each.judged_at >= since):
                assert not (verdict.action == "allow" and (verdict.holds or verdict.error)), verdict
                self.seen.update([verdict.action, *(hold.code for hold in verdict.holds)])
            new = {each.policy: each.action for each in verdicts if each.judged_at >= since}
            if post_id in self.removals:
                under = self.removals[post_id][1]
                assert all(action == "block" for name, action in new.items() if under in (name, "*")), (post_id, new)
                latest = {each.policy: each.action for each in verdicts}
                assert not new or "block" in latest.values(), (post_id, latest)
                self.seen["kept removed"] += len(new)


MOVES = {
    Walk.post_or_edit: 8,
    Walk.resend: 3,
    Walk.edit_parent: 1,
    Walk.delete: 1,
    Walk.decide: 4,
    Walk.undo: 2,
    Walk.flip_host: 2,
    Walk.chores: 3,
    Walk.rejudge: 1,
    Walk.expire: 0.5,
    Walk.restart: 0.3,
    Walk.change_policy: 0.7,
}


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_no_walk_leads_from_a_removal_to_allow_or_allows_with_a_hold(seed, make_parts, tmp_path, request):
    url = request.getfixturevalue("postgres").new_database() if seed % 4 == 3 else None
    with closing(ImageHost()) as host:
        walk = Walk(make_parts, tmp_path, host, url, random.Random(seed))
        await walk.restart()
        for move in walk.draw.choices(list(MOVES), list(MOVES.values()), k=STEPS):
            started = datetime.now(UTC)
            print(move.__name__)  # Shown if it fails.
            await move(walk)
            await walk.check(started)
    assert walk.seen["kept removed"] and walk.seen["allow"] and walk.seen["edited_after_removal"], walk.seen
