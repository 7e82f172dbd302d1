"""Calibration: a prior from the cases, then weights, then thresholds, each on posts that the step before didn't see."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logit

from detector import shares
from detector.concurrency import with_progress
from detector.content import Content
from detector.errors import BadInput
from detector.evidence import calibration
from detector.evidence.calibration import Calibration, PriorRecipe, QuickCut, Screen
from detector.evidence.findings import Comparison, Evidence, gather
from detector.evidence.nearest import Array, Corrections, is_near_harmful_correction
from detector.messages import Opinion
from detector.policies import Policy
from detector.store import contents
from detector.store.database import Database
from kb_sync.calibration import sample, weighting, weights
from kb_sync.calibration.rehearsal import Observed
from kb_sync.calibration.sample import HeldOut, Labelled, Pool, Recipe, Sample
from kb_sync.calibration.targets import Targets
from kb_sync.calibration.weighting import Source

_MOST_RATED = 1000
_MOST_TRIED = 800  # Cases in each try of a recipe, where the sample is capped to keep a fit short.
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
    sample: Sample
    held: HeldOut
    observed: Sequence[Observed]
    """For each post of the sample. A row is a place in it."""

    @cached_property
    def table(self) -> weights.Table:
        judge = [calibration.judge_log_odds(each.opinion) if each.opinion else np.nan for each in self.observed]
        harmful, groups = self.pool.rows.harmful[self.pool.sample], self.pool.rows.groups[self.pool.sample]
        evidence = (self.held.prior, self.held.nearest, np.array(judge))
        return weights.Table(harmful, groups, *evidence, self.sample.counts, self._stands_for(harmful))

    @property
    def case_rows(self) -> dict[str, int]:
        """By the id of each case in the sample."""
        return {each.case.id: row for row, each in enumerate(self.sample.posts) if each.case}

    def knowing(self, opinions: Mapping[str, Opinion]) -> "Draft":
        """With those stored answers of the judge, by case id, in place of any that it had."""
        said = {row: opinions.get(case_id) for case_id, row in self.case_rows.items()}
        observed = [
            replace(each, asked=bool(said.get(row)), was_stored=bool(said.get(row)), opinion=said.get(row))
            for row, each in enumerate(self.observed)
        ]
        return replace(self, observed=observed)

    def rated(self, ratings: Mapping[str, Opinion]) -> "Draft":
        """With those stored answers of the quick look, by case id, in place of any that it had."""
        said = {row: ratings[case_id].score for case_id, row in self.case_rows.items() if case_id in ratings}
        observed = [replace(each, rated=row in said, rating=said.get(row)) for row, each in enumerate(self.observed)]
        return replace(self, observed=observed)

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
        """Rows that have no answer of the judge yet."""
        return self._in_turns(np.flatnonzero([not each.asked for each in self.observed]))[:limit]

    def to_rate(self) -> list[int]:
        """The judged rows and more. The bound of a cut rests on the harmful posts, so it takes many of those."""
        harmful, order = self.table.harmful, self._in_turns(np.arange(len(self.observed)))
        judged = [row for row in order if self.observed[row].asked]
        harmful_rows = [row for row in order if harmful[row]][:_MOST_RATED]
        benign_rows = [row for row in order if not harmful[row]][:_FEWEST_BENIGN_RATED]
        return sorted({*judged, *harmful_rows, *benign_rows})

    def fit(self, judge: str | None, guidance_id: str | None = None, rater: str = "") -> Calibration:
        """All but a review budget. Uses the CPU for long: call it off the event loop."""
        table, recipe = self.table, self.held.recipe
        share_of_harm = table.share_of_harm
        return Calibration(
            id=uuid.uuid4().hex[:12],
            policy=self.policy.name,
            fitted_under=calibration.conditions(self.policy, self.encoders, judge, guidance_id),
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
            guidance_id=guidance_id,
            targets=vars(self.targets),
        )

    def evidence(self, fitted: Calibration, top_n: int) -> dict[int, Evidence]:
        """For its own fit, on each row, as if neither it nor its duplicates were cases. Call it off the event loop."""
        return self._evidence(fitted, top_n, np.arange(len(self.observed)), self.held.prior, fitted.prior.case_ids)

    def evidence_under(
        self, earlier: Calibration, case_ids: Collection[str], top_n: int, rows: Array
    ) -> dict[int, Evidence]:
        """The same on some rows, for a calibration whose prior now has those cases."""
        pool, said = self.pool, earlier.prior
        places = np.flatnonzero([case.id in case_ids for case in pool.cases_at(pool.cases)])
        recipe = Recipe(places, said.words, said.centre, said.ridge)
        prior = sample.prior_by(recipe, pool.rows.take(pool.cases), pool.rows.take(pool.sample[rows]))
        return self._evidence(earlier, top_n, rows, prior, case_ids)

    def _evidence(
        self, fitted: Calibration, top_n: int, rows: Array, priors: Array, in_prior: Collection[str]
    ) -> dict[int, Evidence]:
        pool = self.pool
        stored = pool.cases_at(pool.cases)
        has_harmful_corrections = any(case.review_id and case.label == "harmful" for case in stored)
        later_ids = {case.id for case in stored if case.revision > fitted.fitted_at_revision}.difference(in_prior)
        posts = pool.rows.take(pool.sample[rows])
        nearest = sample.neighbours(pool.rows.take(pool.cases), stored, posts, fitted.floors, top_n)
        found = {}
        for place, (row, neighbours) in enumerate(zip(rows.tolist(), nearest, strict=True)):
            near = has_harmful_corrections and is_near_harmful_correction(neighbours, top_n)
            compared = Comparison(
                post=posts.posts.take(np.array([place])),
                fingerprint=self._labelled(row).fingerprint,
                prior=float(priors[place]),
                neighbours=neighbours,
                later_ids=later_ids,
                uncompared=self.observed[row].uncompared,
                corrections=Corrections(near),  # Shared words would only make a live post more cautious.
                top_n=top_n,
            )
            # Only a rationale needs the neighbours, and thousands of posts' would take much memory.
            found[row] = replace(gather(fitted, self.revision, compared), neighbours=[])
        return found

    def _in_turns(self, rows: Array) -> list[int]:
        """Shuffled, with as many of one label as of the other while both last."""
        order = np.random.default_rng(0).permutation(rows)
        harmful = self.table.harmful[order]
        turns = np.where(harmful, harmful.cumsum(), (~harmful).cumsum())
        return list(order[np.argsort(turns, kind="stable")].tolist())

    def _stands_for(self, harmful: Array) -> Array:
        """The rows that the judge was asked about also stand for the others of their label that had no stored score."""
        asked, stored = (np.array([getattr(each, name) for each in self.observed]) for name in ("asked", "was_stored"))
        counts = self.sample.counts
        found = np.where(asked, counts, 0.0)
        for some in (harmful & ~stored, ~harmful & ~stored, harmful, ~harmful):
            if found[some].any():
                found[some] *= counts[some].sum() / found[some].sum()
        return found

    def _screen(self) -> Screen | None:
        most_lost, table = self.targets.screen, self.table
        if not most_lost:
            return None
        scores = weights.cross_fitted(table, self.folds, judged=False)
        [below] = shares.cuts_below([scores[table.harmful]], most_lost, table.counts[table.harmful])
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
        rows = np.flatnonzero(self.table.harmful & [each.rated for each in self.observed])
        # A post with no score is under no cut.
        ratings = np.array([1 if each.rating is None else each.rating for each in self.observed])[rows]
        [below] = shares.cuts_below([ratings], most_lost, self.table.counts[rows])
        return QuickCut(most_lost=most_lost, below=min(below, 0.5), rater=rater)  # From a half on, it says harmful.

    def _false_alarms(self) -> list[str]:
        """A post of a file counts only through a case with its content, as a calibration keeps no content.

        A label from another version of the policy doesn't count, as the judge may be right under this one.
        """
        flagged = [row for row, each in enumerate(self.observed) if each.opinion and each.opinion.label == "harmful"]
        fingerprints = {self._labelled(row).fingerprint for row in flagged if not self.table.harmful[row]}
        benign = [each for each in self.pool.everything if each.label == "benign" and each.fingerprint in fingerprints]
        return [each.case.id for each in benign if each.case and each.case.policy_version == self.policy.version]

    def _labelled(self, row: int) -> Labelled:
        return self.pool.everything[int(self.pool.sample[row])]


async def begin(
    database: Database,
    policy: Policy,
    encoders: str,
    revision: int,
    targets: Targets,
    source: Source,
    given: Sequence[Labelled] | None = None,
) -> Draft:
    """With no sample given, the stored cases make one. Raises BadInput if there are too few labels."""
    stored = await database.read(weighting.stored, policy.name, revision, encoders, source)

    def drafted() -> Draft:
        chosen = stored.sample() if given is None else Sample.of_file(given)
        pool = sample.pool(stored.members, chosen.posts, stored.origin if given is None else "the file has")
        rows = pool.rows.take(pool.sample)
        _require_harmful(targets, shares.size_for_cut(chosen.counts[rows.harmful]))
        most_tried = _MOST_TRIED if source.most < sample.MOST_POSTS else sample.MOST_POSTS
        held = sample.hold_out(pool.rows.take(pool.cases), rows, chosen.counts, most_tried)
        return Draft(database, policy, encoders, revision, targets, pool, chosen, held, [Observed()] * len(pool.sample))

    return await asyncio.to_thread(drafted)


def _require_harmful(targets: Targets, harmful: int) -> None:
    for step, flag, most_lost in (("a screen", "--screen", targets.screen), ("a quick look", "--quick", targets.quick)):
        needed = shares.needed_for_cut(most_lost) if most_lost else 0
        if needed > harmful:
            raise BadInput(
                f"{step} that loses at most {most_lost:.1%} takes at least {needed} harmful examples to prove, "
                f"and there are {harmful}: add {needed - harmful} more, or give {flag} a larger loss, or 0 for none"
            )
