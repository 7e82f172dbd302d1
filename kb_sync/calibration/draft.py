"""Calibration: a prior from the cases, then weights, then thresholds, each on posts that the step before didn't see."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logit

from detector.concurrency import with_progress
from detector.content import Content
from detector.errors import BadInput
from detector.evidence import calibration
from detector.evidence.calibration import Calibration, PriorRecipe, QuickCut, Screen
from detector.evidence.findings import Comparison, Evidence, gather
from detector.evidence.nearest import Corrections, is_near_harmful_correction
from detector.policies import Policy
from detector.store import contents
from detector.store.database import Database
from kb_sync.calibration import rehearsal, sample, weights
from kb_sync.calibration.rehearsal import Observed
from kb_sync.calibration.sample import Labelled, Pool
from kb_sync.calibration.targets import Targets

_MOST_RATED = 1000
_FEWEST_BENIGN_RATED = 20

Observe = Callable[[Labelled, Content, Observed], Awaitable[Observed]]
"""Given a post of the sample, its content and what is known of it, it finds out more."""


@dataclass(frozen=True, eq=False)
class Draft:
    """A calibration in the making: the cases' evidence is known, and the judge may yet be asked."""

    database: Database
    policy: Policy
    encoders: str
    revision: int
    targets: Targets
    pool: Pool
    held: sample.HeldOut
    observed: Sequence[Observed]
    """For each post of the sample. A row is a place in it."""

    @cached_property
    def table(self) -> weights.Table:
        judge = [calibration.judge_log_odds(each.opinion) if each.opinion else np.nan for each in self.observed]
        harmful, groups = self.pool.rows.harmful[self.pool.sample], self.pool.rows.groups[self.pool.sample]
        return weights.Table(harmful, groups, self.held.prior, self.held.nearest, np.array(judge))

    @cached_property
    def folds(self) -> list[weights.Fold]:
        return weights.folds(self.table, weighs_judge=bool(weights.with_judge(self.table).judge))

    async def observing(self, heading: str, rows: Sequence[int], observe: Observe, at_once: int) -> "Draft":
        """With what `observe` adds to each of those rows. A case that was erased meanwhile is passed over."""

        async def of_row(row: int) -> Observed:
            each, known = self._labelled(row), self.observed[row]
            content = each.content
            if each.case and not content:
                content = await self.database.read(contents.load, each.case.content_hash)
            return await observe(each, content, known) if content else known

        found = dict(zip(rows, await with_progress(heading, of_row, rows, at_once), strict=True))
        return replace(self, observed=[found.get(row, each) for row, each in enumerate(self.observed)])

    def to_judge(self, limit: int) -> list[int]:
        """Rows, as many of one label as of the other while both last."""
        order = np.random.default_rng(0).permutation(len(self.table.harmful))
        harmful = self.table.harmful[order]
        turns = np.where(harmful, harmful.cumsum(), (~harmful).cumsum())
        return list(order[np.argsort(turns, kind="stable")][:limit].tolist())

    def to_rate(self, limit: int) -> list[int]:
        """The judged rows and more. The bound of a cut rests on the harmful posts, so it takes many of those."""
        harmful, order = self.table.harmful, self.to_judge(len(self.observed))
        harmful_rows = [row for row in order if harmful[row]][:_MOST_RATED]
        benign_rows = [row for row in order if not harmful[row]][:_FEWEST_BENIGN_RATED]
        return sorted({*order[:limit], *harmful_rows, *benign_rows})

    def fit(self, judge: str | None, rater: str = "") -> Calibration:
        """All but a review budget. Uses the CPU for long: call it off the event loop."""
        table, recipe = self.table, self.held.recipe
        share_of_harm = table.harmful.mean()
        return Calibration(
            id=uuid.uuid4().hex[:12],
            policy=self.policy.name,
            fitted_under=calibration.conditions(self.policy, self.encoders, judge),
            fitted_at_revision=self.revision,
            prior=PriorRecipe(
                case_ids=[case.id for case in self.pool.cases_at(self.pool.cases[recipe.cases])],
                words=recipe.words,
                centre=recipe.centre,
                ridge=recipe.ridge,
                grows=recipe.labels_are_clean and not self.targets.screen,
            ),
            floors=self.held.floors,
            cases_alone=weights.cases_alone(table),
            with_judge=weights.with_judge(table),
            screen=self._screen(),
            quick=self._quick_cut(rater),
            scope=self.held.scope,
            flags_stand_from=weights.flags_stand_from(table),
            false_alarms=self._false_alarms(),
            shift=float(logit(self.targets.prevalence or share_of_harm) - logit(share_of_harm)),
            targets=vars(self.targets),
        )

    def evidence(self, fitted: Calibration, top_n: int) -> list[Evidence]:
        """On each post, as if neither it nor its duplicates were cases. Call it off the event loop."""
        pool = self.pool
        stored = pool.cases_at(pool.cases)
        has_harmful_corrections = any(case.review_id and case.label == "harmful" for case in stored)
        posts = pool.rows.take(pool.sample)
        nearest = sample.neighbours(pool.rows.take(pool.cases), stored, posts, fitted.floors, top_n)
        found = []
        for row, neighbours in enumerate(nearest):
            near = has_harmful_corrections and is_near_harmful_correction(neighbours, top_n)
            compared = Comparison(
                post=posts.posts.take(np.array([row])),
                fingerprint=self._labelled(row).fingerprint,
                prior=float(self.held.prior[row]),
                neighbours=neighbours,
                later_ids=set(),
                uncompared=self.observed[row].uncompared,
                corrections=Corrections(near),  # Shared words would only make a live post more cautious.
                top_n=top_n,
            )
            # Only a rationale needs the neighbours, and thousands of posts' would take much memory.
            found.append(replace(gather(fitted, self.revision, compared), neighbours=[]))
        return found

    def _screen(self) -> Screen | None:
        most_lost, table = self.targets.screen, self.table
        if not most_lost:
            return None
        scores = weights.cross_fitted(table, self.folds, judged=False)
        below = rehearsal.screen_below(scores[table.harmful], most_lost)
        return Screen(most_lost=most_lost, below=min(below, weights.cases_alone(table).threshold))

    def _quick_cut(self, rater: str) -> QuickCut | None:
        most_lost = self.targets.quick
        if not most_lost:
            return None
        if all(each.rating is None for each in self.observed):
            raise BadInput(
                "the quick look scored no post: it needs a model that reads such posts, and gives real logprobs. "
                "To do without it, add --quick 0"
            )
        harmful = [each for each, is_harmful in zip(self.observed, self.table.harmful, strict=True) if is_harmful]
        # A post with no score is under no cut.
        ratings = np.array([np.inf if each.rating is None else each.rating for each in harmful if each.rated])
        # From a half on, the model itself says harmful.
        return QuickCut(most_lost=most_lost, below=min(rehearsal.screen_below(ratings, most_lost), 0.5), rater=rater)

    def _false_alarms(self) -> list[str]:
        """A post of a file counts only through a case with its content, as a calibration keeps no content."""
        flagged = [row for row, each in enumerate(self.observed) if each.opinion and each.opinion.label == "harmful"]
        fingerprints = {self._labelled(row).fingerprint for row in flagged if not self.table.harmful[row]}
        benign = (each for each in self.pool.everything if each.label == "benign")
        return [each.case.id for each in benign if each.case and each.fingerprint in fingerprints]

    def _labelled(self, row: int) -> Labelled:
        return self.pool.everything[int(self.pool.sample[row])]


async def begin(
    database: Database,
    policy: Policy,
    encoders: str,
    revision: int,
    targets: Targets,
    given: Sequence[Labelled] | None = None,
) -> Draft:
    """With no sample given, imported and audited cases are held out. Raises BadInput if there are too few labels."""
    members, random = await database.read(sample.stored, policy.name, revision, encoders)
    origin = f"the imported and audited cases of {policy.name} are" if given is None else "the file has"
    pool = await asyncio.to_thread(sample.pool, members, random if given is None else given, origin)
    rows = pool.rows.take(pool.sample)
    harmful = int(rows.harmful.sum())
    for step, flag, most_lost in (("a screen", "--screen", targets.screen), ("a quick look", "--quick", targets.quick)):
        needed = rehearsal.needed_for_screen(most_lost) if most_lost else 0
        if needed > harmful:
            raise BadInput(
                f"{step} that loses at most {most_lost:.1%} takes at least {needed} harmful examples to prove, "
                f"and there are {harmful}: add {needed - harmful} more, or give {flag} a larger loss, or 0 for none"
            )
    held = await asyncio.to_thread(sample.hold_out, pool.rows.take(pool.cases), rows)
    return Draft(database, policy, encoders, revision, targets, pool, held, [Observed()] * len(pool.sample))
