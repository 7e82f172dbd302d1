"""Making a fair sample of the stored cases: which belong in it, and how many posts each stands for.

A flag or an audit stands for one over its chance of being drawn, and for the like ones that still wait in the queue.
A review that a reader's report or a moderator's own choice brought has no known chance, and is only a case.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from detector.evidence import nearest
from detector.evidence.nearest import Features
from detector.messages import Post
from detector.shares import effective_size
from detector.store import cases, draws
from detector.store.database import Connection
from detector.store.draws import AUDITS
from kb_sync.calibration import likeness
from kb_sync.calibration.sample import MOST_POSTS, Labelled, Sample

MOST_IN_A_REFIT = 2000
FEWEST_AUDITS = 10
_FEWEST_IN_A_STRATUM = 5


@dataclass(frozen=True)
class Source:
    """Where the reviewed posts were drawn."""

    ledger: str
    kept: timedelta
    """For how long that keeps an audit which no one reviews."""
    most: int = MOST_POSTS
    """Posts in the sample. The newest reviews are taken first."""


@dataclass(frozen=True)
class Stored:
    members: list[Labelled]
    """The cases for the prior."""
    drawn: dict[Labelled, float]
    """The newest first, each with the posts that it stands for."""
    uniform: list[Labelled]
    came_at: dict[str, int]
    origin: str
    """What the sample is, for a message that says that it is too small."""

    def sample(self) -> Sample:
        """It uses the CPU for long: call it off the event loop."""
        counts = dict.fromkeys(self.uniform, 1.0) | self._drawn_counts()
        came_at = {each: self.came_at[each.case.id] for each in counts if each.case}
        posts = sorted(counts, key=came_at.__getitem__)
        return Sample(posts, np.array([counts[each] for each in posts]), np.array([came_at[each] for each in posts]))

    def _drawn_counts(self) -> dict[Labelled, float]:
        """A raid says little of tomorrow's traffic, so only a few of its posts stay."""
        if not self.drawn:
            return {}
        posts = Features.of([(each.text, each.vectors) for each in self.drawn])
        stays = likeness.uncrowded(posts, np.array([each.label == "harmful" for each in self.drawn]))
        kept = [each for each, stay in zip(self.drawn, stays, strict=True) if stay]
        counts = np.array([self.drawn[each] for each in kept])
        # Beside imported labels, they weigh as much as they tell.
        return dict(zip(kept, (counts * effective_size(counts) / counts.sum()).tolist(), strict=True))


def stored(connection: Connection, policy: str, revision: int, encoders: str, source: Source) -> Stored:
    member_ids = cases.first_ids(connection, policy, revision, MOST_POSTS)
    drawn_ids = draws.newest(connection, policy, revision, source.most)
    uniform_ids = draws.uniform(connection, policy, revision, source.most - len(drawn_ids))
    found = cases.with_ids(connection, {*member_ids, *drawn_ids, *uniform_ids}, revision)
    by_id = {}
    for case, (text, vectors) in nearest.stored_posts(connection, found, encoders).items():
        post = Post(id=case.post_id, text="", author=case.author)
        by_id[case.id] = Labelled(post, case.label, str(case.fingerprint), text, vectors, case)

    def among(ids: Sequence[str]) -> list[Labelled]:
        return [by_id[each] for each in ids if each in by_id]

    since = datetime.now(UTC) - source.kept
    factors = answering_for(
        draws.reviewed(connection, policy, since), draws.waiting(connection, source.ledger, policy, since)
    )
    drawn = {
        each: factors.get(each.case.stratum or AUDITS, 1) / each.case.chance
        for each in among(drawn_ids)
        if each.case and each.case.chance
    }
    audits = {each: count for each, count in drawn.items() if each.case and each.case.stratum == AUDITS}
    origin = f"the imported cases and the reviewed flags and audits of {policy} are"
    # Flags alone say nothing of what is missed, unless next to nothing is allowed.
    flags = len(drawn) - len(audits)
    if flags and len(audits) < FEWEST_AUDITS and draws.allows_more_than(connection, source.ledger, policy, flags // 10):
        drawn = audits
        origin = f"reviewed flags count only beside {FEWEST_AUDITS} audits. The imports and audits of {policy} are"
    came_at = draws.first_revisions(connection, [*drawn_ids, *uniform_ids])
    return Stored(among(member_ids), drawn, among(uniform_ids), came_at, origin)


def answering_for(reviewed: Counter[int], waiting: Counter[int]) -> dict[int, float]:
    """By stratum, how many drawn posts each reviewed one answers for. Flags are pooled if some were hardly reached."""
    of_flags = [stratum for stratum in reviewed | waiting if stratum != AUDITS]
    pools = [[stratum] for stratum in of_flags]
    if any(waiting[stratum] and reviewed[stratum] < _FEWEST_IN_A_STRATUM for stratum in of_flags):
        pools = [of_flags]
    factors: dict[int, float] = {}
    for pool in [[AUDITS], *pools]:
        done, left = (sum(counts[stratum] for stratum in pool) for counts in (reviewed, waiting))
        factors |= dict.fromkeys(pool, (done + left) / done if done else 1.0)
    return factors
