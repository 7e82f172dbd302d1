"""A calibration from start to end: gathering the sample, asking the judge, and storing the result."""

import asyncio
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from detector.concurrency import with_progress
from detector.content import Content
from detector.errors import BadInput
from detector.evidence.calibration import Calibration
from detector.evidence.weigher import Weigher, uncompared
from detector.holds import Hold
from detector.media.loader import MediaLoader
from detector.method.parts import PICTURE_UNSEEN
from detector.method.retrieval import LIVE, View
from detector.pipeline import Detector
from detector.policies import Policy
from detector.quick.look import QuickLook
from detector.settings import ThresholdSettings
from detector.store import calibrations, policy_versions, revisions
from detector.store.answers import Usage, current_usage
from detector.store.database import Database
from kb_sync.calibration import draft, targets
from kb_sync.calibration.account import Account
from kb_sync.calibration.rehearsal import Observed, Rehearsal
from kb_sync.calibration.sample import MOST_POSTS, Labelled, Pool
from kb_sync.calibration.targets import Targets
from kb_sync.cases.importer import CaseMaterial
from kb_sync.files.options import Reject
from kb_sync.files.posts import Row

_LOADED_AT_ONCE = 32


@dataclass(frozen=True)
class Calibrator:
    database: Database
    media: MediaLoader
    detector: Detector
    """The paper's method alone. Its judge's answers are cached, so that a calibration resumes."""
    quick: QuickLook
    at_once: int

    async def embed(self, rows: Sequence[Row], folder: Path | None) -> list[Labelled | Reject]:
        """Makes a sample of the rows."""
        if len(rows) > MOST_POSTS:
            raise BadInput(f"the sample has {len(rows)} posts, and may have at most {MOST_POSTS}: import the rest")

        async def labelled(row: Row) -> Labelled | Reject:
            assert row.label
            content = await self.media.load(row.post, folder)
            if not content.is_whole:
                return Reject(row.number, content.flaw, row.raw)
            material = await CaseMaterial.of(content, self.database, self.detector.encoders)
            return Labelled(row.post, row.label, content.fingerprint, content.words, material.vectors, content=content)

        return await with_progress("Embedding", labelled, rows, _LOADED_AT_ONCE)

    async def calibrate(
        self,
        policy: Policy,
        asked: Targets,
        limit: int,
        sample: Sequence[Labelled] | None = None,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Stores a calibration, unless `dry_run`, and returns its figures and what it changes.

        It keeps the last calibration's targets where `asked` says nothing. The judge sees at most `limit` posts.
        """
        head = await self.database.read(revisions.head)
        head.require(self.detector.encoders.name)
        last = await self.database.read(targets.last_calibration, policy, head.revision)
        chosen = asked.over(Targets.of(last))
        status = await Weigher(self.quick.nearest).chosen(policy, self.detector.judge)
        in_force = status if isinstance(status, Calibration) else None

        fitted, figures = await self.fit(policy, chosen, limit, sample)
        figures |= {
            "choices": vars(chosen),
            "replaces": in_force.id if in_force else None,
            "changes": targets.changes(in_force, fitted),
        }
        if dry_run:
            return figures | {"calibration_id": None, "revision": None}
        await self.database.write(policy_versions.remember, [policy])
        revision = await self.database.write(calibrations.put, policy.name, fitted.id, fitted.model_dump())
        return figures | {"revision": revision}

    async def fit(
        self, policy: Policy, chosen: Targets, limit: int, sample: Sequence[Labelled] | None = None, view: View = LIVE
    ) -> tuple[Calibration, dict[str, Any]]:
        """A calibration to just those targets, and its held-out figures. It stores nothing."""
        detector = self.detector
        (await self.database.read(revisions.head)).require(detector.encoders.name)
        revision = await self.database.read(view.revision_in)
        judge = await detector.judge.name()

        drafted = await draft.begin(self.database, policy, detector.encoders.name, revision, chosen, sample)
        drafted = await drafted.observing("Reading", range(len(drafted.observed)), self._read, _LOADED_AT_ONCE)
        judged = drafted.to_judge(limit)
        drafted = await drafted.observing(
            "Judging", judged, partial(self._ask, policy, view, drafted.pool), self.at_once
        )
        rater, rated = "", []
        usual_cut = await self.quick.cut_in_force(None)
        if chosen.quick:
            rater, rated = await self.quick.rater.name(), drafted.to_rate(limit)
        elif usual_cut and usual_cut.below:  # A cut that isn't the calibration's bears on its figures too.
            rated = judged
        if rated:
            rate = partial(self._rate, policy, revision)
            drafted = await drafted.observing("Taking quick looks", rated, rate, self.at_once)

        fitted = await asyncio.to_thread(drafted.fit, judge, rater)
        rehearsal = Rehearsal(
            policy=policy,
            thresholds=policy.thresholds_over(detector.thresholds or ThresholdSettings()),
            fitted=fitted,
            folds=await asyncio.to_thread(lambda: drafted.folds),
            cut=await self.quick.cut_in_force(fitted),
            observed=drafted.observed,
            evidence=await asyncio.to_thread(drafted.evidence, fitted, self.quick.nearest.retriever.top_n),
        )
        fitted, figures = await asyncio.to_thread(Account(drafted.table, chosen, rehearsal).finish, detector.audit_rate)
        guided = await detector.guided(policy, revision)
        fitted = fitted.model_copy(update={"guidance_id": guided.guidance_id})
        return fitted, figures | {"cases": len(drafted.pool.cases)}

    async def turn_off(self, policy: Policy) -> int:
        """For this version of the policy. Returns the revision from which the judge alone decides."""
        body = {"turned_off": policy.version}
        return await self.database.write(calibrations.put, policy.name, uuid.uuid4().hex, body)

    async def _read(self, _: Labelled, content: Content, known: Observed) -> Observed:
        """What of the post the cases can't be compared with, and what the judge couldn't see."""
        unseen = list(content.unseen)
        if content.all_pictures and not await self.detector.judge.sees_pictures():
            unseen.append(PICTURE_UNSEEN)
        left_out = await uncompared(content, self.detector.encoders)
        return replace(known, uncompared=left_out, holds=tuple(map(Hold.of, unseen)))

    async def _ask(
        self, policy: Policy, view: View, pool: Pool, each: Labelled, content: Content, known: Observed
    ) -> Observed:
        current_usage.set(Usage(each.post))
        [verdict] = await self.detector.verdicts(each.post, content, [policy.name], view.hiding(pool.twins(each)))
        return replace(known, asked=True, opinion=verdict.judge)

    async def _rate(self, policy: Policy, revision: int, each: Labelled, content: Content, known: Observed) -> Observed:
        """Beside the other enabled policies, as a live post is."""
        current_usage.set(Usage(each.post))
        enabled = self.detector.policies.enabled
        asked = enabled if policy in enabled else [policy]
        scores = await self.quick.scores(content, [await self.detector.guided(one, revision) for one in asked])
        return replace(known, rated=True, rating=scores[asked.index(policy)])
