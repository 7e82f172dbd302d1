"""Fitting a candidate calibration, and setting it against what is in force. It puts nothing in force."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from detector.concurrency import with_progress
from detector.errors import BadInput
from detector.evidence.calibration import Calibration
from detector.evidence.nearest import Array
from detector.evidence.weigher import Lapsed, labels_at
from detector.media.loader import MediaLoader
from detector.method.judge import GuidedPolicy
from detector.method.retrieval import LIVE, View
from detector.settings import AuditSettings, ThresholdSettings
from detector.store import revisions
from detector.store.database import Database
from kb_sync.calibration import draft, rehearsal
from kb_sync.calibration.account import Account
from kb_sync.calibration.draft import Draft
from kb_sync.calibration.observer import Observer
from kb_sync.calibration.promotion import Standing
from kb_sync.calibration.rehearsal import Rehearsal
from kb_sync.calibration.sample import MOST_POSTS, Labelled
from kb_sync.calibration.targets import Targets
from kb_sync.calibration.trial import FEWEST_TESTED, Contest
from kb_sync.calibration.weighting import Source
from kb_sync.cases.importer import CaseMaterial
from kb_sync.files.options import Reject
from kb_sync.files.posts import Row

_MOST_TESTED = 1000


@dataclass(frozen=True)
class Candidate:
    guided: GuidedPolicy
    drafted: Draft
    account: Account

    @property
    def fitted(self) -> Calibration:
        return self.account.rehearsal.fitted

    def following(self, now: Standing) -> "Candidate":
        """Where no score can block now, none can under this one."""
        could_block = self.account.rehearsal.thresholds.block is not None
        is_barred = isinstance(now.status, Lapsed) or (now.calibration and not now.calibration.blocks)
        if not (could_block and is_barred):
            return self
        barred = self.account.rehearsal.with_calibration(blocks=False)
        return replace(self, account=replace(self.account, rehearsal=barred))


@dataclass(frozen=True)
class Calibrator:
    database: Database
    media: MediaLoader
    observer: Observer
    source: Source
    audits: AuditSettings

    async def embed(self, rows: Sequence[Row], folder: Path | None) -> list[Labelled | Reject]:
        """Makes a sample of the rows."""
        if len(rows) > MOST_POSTS:
            raise BadInput(f"the sample has {len(rows)} posts, and may have at most {MOST_POSTS}: import the rest")

        async def labelled(row: Row) -> Labelled | Reject:
            assert row.label
            content = await self.media.load(row.post, folder)
            if not content.is_whole:
                return Reject(row.number, content.flaw, row.raw)
            material = await CaseMaterial.of(content, self.database, self.observer.detector.encoders)
            return Labelled(row.post, row.label, content.fingerprint, content.words, material.vectors, content=content)

        return await with_progress("Embedding", labelled, rows, self.observer.at_once)

    async def fit(
        self,
        guided: GuidedPolicy,
        chosen: Targets,
        limit: int,
        sample: Sequence[Labelled] | None = None,
        view: View = LIVE,
    ) -> Candidate:
        """To just those targets. The judge is asked about at most `limit` of the posts that have no stored score."""
        observer, policy = self.observer, guided.policy
        encoders, quick = observer.detector.encoders.name, observer.quick
        (await self.database.read(revisions.head)).require(encoders)
        revision = await self.database.read(view.revision_in)
        judge = await observer.detector.judge.name()

        drafted = await draft.begin(self.database, policy, encoders, revision, chosen, self.source, sample)
        drafted = await observer.recalled(await observer.read(drafted), guided)
        drafted = await observer.judged(drafted, guided, drafted.to_judge(limit), view)
        rater = await quick.rater.name() if chosen.quick else ""
        if chosen.quick or quick.below:  # The operator's cut bears on the figures too.
            drafted = await observer.rated(drafted, guided, drafted.to_rate())

        fitted = await asyncio.to_thread(drafted.fit, judge, guided.guidance_id, rater)
        rehearsed = Rehearsal(
            policy=policy,
            thresholds=self.observer.detector.thresholds_of(policy),
            fitted=fitted,
            folds=await asyncio.to_thread(lambda: drafted.folds),
            cut=await quick.cut_in_force(fitted),
            observed=drafted.observed,
            evidence=await asyncio.to_thread(drafted.evidence, fitted, quick.nearest.retriever.top_n),
        )
        account = await asyncio.to_thread(Account(drafted.table, chosen, rehearsed).finished, self.audits)
        return Candidate(guided, drafted, account)

    async def contest(
        self, candidate: Candidate, now: Standing, trade_offs: bool = True, among: Collection[str] | None = None
    ) -> Contest:
        """On the newest posts of the sample, or on those of the cases `among`. No post is known to its own fit.

        Without `trade_offs`, neither side has shortcuts or a budget.
        """
        drafted, theirs = candidate.drafted, candidate.account.rehearsal
        rows = _tested(drafted, now.calibration, among)
        in_force, ours = GuidedPolicy(now.policy, now.guidance), drafted
        if in_force.guidance_id != candidate.guided.guidance_id:
            ours = await self.observer.recalled(drafted, in_force)
            ours = await self.observer.judged(ours, in_force, [row for row in rows if not ours.observed[row].asked])
            if any(each.rated for each in drafted.observed):
                ours = await self.observer.rated(ours, in_force, rows.tolist())
        before = await self._actions(ours, now, rows, trade_offs)
        after = await asyncio.to_thread((theirs if trade_offs else theirs.without_trade_offs()).run, rows)
        table, posts = drafted.table.take(rows), [drafted.sample.posts[row] for row in rows]
        names = [each.case.id if each.case else each.post.id for each in posts]
        return Contest(names, table.harmful, before, after.actions, table.stands_for, table.groups)

    async def _actions(self, drafted: Draft, now: Standing, rows: Array, trade_offs: bool) -> Array:
        """Under what is in force."""
        policy, fitted, quick = now.policy, now.calibration, self.observer.quick
        cut = await quick.cut_in_force(fitted) if trade_offs else None
        if not fitted:
            thresholds = ThresholdSettings() if now.status else self.observer.detector.thresholds_of(policy)
            alone = partial(rehearsal.uncalibrated, policy, thresholds, cut)
            return np.array([alone(drafted.observed[row]) for row in rows])
        members = await self.database.read(labels_at, fitted, drafted.revision)
        evidence = await asyncio.to_thread(drafted.evidence_under, fitted, members, quick.nearest.retriever.top_n, rows)
        ours = Rehearsal(
            policy, self.observer.detector.thresholds_of(policy), fitted, (), cut, drafted.observed, evidence
        )
        return (await asyncio.to_thread((ours if trade_offs else ours.without_trade_offs()).run, rows)).actions


def _tested(drafted: Draft, in_force: Calibration | None, among: Collection[str] | None) -> Array:
    """With too few that the calibration in force hasn't seen, it takes the others too, which favours that one."""
    asked = np.flatnonzero([each.asked for each in drafted.observed])
    if among is not None:
        return np.intersect1d(asked, [row for case_id, row in drafted.case_rows.items() if case_id in among]).astype(
            int
        )
    unseen = asked[drafted.sample.came_at[asked] > (in_force.fitted_at_revision if in_force else 0)]
    return (unseen if len(unseen) >= FEWEST_TESTED else asked)[-_MOST_TESTED:]
