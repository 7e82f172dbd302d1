"""Replacing a policy's calibration with a better one: when a worker finds that due, or when a person asks."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from detector import telemetry
from detector.errors import BadInput, Conflict, Unavailable
from detector.evidence.calibration import Calibration
from detector.method.judge import GuidedPolicy, Judge
from detector.models import slots
from detector.policies import Policy
from detector.settings import LearningSettings
from detector.store import statistics, tasks
from detector.store.database import Connection, Database
from detector.store.refits import Refit
from kb_sync.calibration import promotion, targets
from kb_sync.calibration.promotion import Standing
from kb_sync.calibration.targets import Targets
from kb_sync.calibration.trial import Trial

if TYPE_CHECKING:  # They import scikit-learn, which takes seconds, and a worker seldom needs it.
    from kb_sync.calibration.calibrator import Calibrator
    from kb_sync.calibration.sample import Labelled

log = telemetry.logger(__name__)

MOST_ASKED = 300
"""Posts with no stored score that one fit sends to the judge, unless a person says otherwise."""


@dataclass(frozen=True)
class Refitter:
    database: Database
    policies: Sequence[Policy]
    """Those that it keeps calibrated."""
    encoders: str
    judge: Judge
    calibrator: Callable[[], "Calibrator"]
    settings: LearningSettings
    ledger: str
    """The one that its model calls are counted in."""

    async def standing(self, policy: Policy) -> Standing:
        """Raises Unavailable if the model server can't say which model it has."""
        return await self.database.read(promotion.standing, policy, self.encoders, await self.judge.name())

    async def refit_if_due(self) -> list[Refit]:
        """One worker does each, behind live posts. If it dies, another begins anew. Raises Unavailable."""
        made = []
        for policy in self.policies:
            if await self._due(policy) and (task := await tasks.claim(self.database, "refit", policy.name)):
                with slots.at(slots.Urgency.BACKGROUND):
                    made.append(await tasks.while_leased(self.database, task, self._refit(policy)))
                await self.database.write(tasks.finish, task)
        return [refit for refit in made if refit]

    async def calibrate(
        self,
        policy: Policy,
        asked: Targets,
        limit: int = MOST_ASKED,
        sample: Sequence["Labelled"] | None = None,
        dry_run: bool = False,
        force: bool = False,
    ) -> dict[str, Any]:
        """For a person. Returns the candidate's figures, how its test went, and what it changes.

        It keeps the last calibration's targets where `asked` says nothing.
        """
        now, calibrator = await self.standing(policy), self.calibrator()
        chosen, in_force = asked.over(now.targets), now.calibration
        candidate = await calibrator.fit(GuidedPolicy(policy, now.guidance), chosen, limit, sample)
        # A new choice, such as a budget, is a trade that the team wants. So only the fit beneath it is tested.
        chooses = chosen != now.targets
        contest = await calibrator.contest(candidate.following(now), now, trade_offs=bool(in_force) and not chooses)
        trial = await asyncio.to_thread(contest.trial)
        has_cause = chooses or now.is_outdated or bool(in_force and not in_force.blocks)
        holds_up = not trial.fault if in_force else trial.is_no_worse

        if not trial.doubt:
            passes, reason = True, f"it is clearly better: {trial}"
        elif has_cause and holds_up:
            passes, reason = True, f"it was asked for, and isn't shown to be worse: {trial.figures}"
        else:
            passes, reason = force, f"it was forced, although {trial}" if force else str(trial)
        fitted = candidate.fitted
        figures = await asyncio.to_thread(candidate.account.figures) | {
            "cases": len(candidate.drafted.pool.cases),
            "choices": vars(chosen),
            "replaces": in_force.id if in_force else None,
            "changes": targets.changes(in_force, fitted),
            "passes": passes,
            "reason": reason,
            "trial": vars(trial),
            "calibration_id": None,
            "revision": None,
        }
        if dry_run:
            return figures
        refit = Refit(policy.name, now.setup, False, now.reviews, reason, vars(trial))
        refit = await self.database.write(_conclude, now, refit, fitted if passes else None)
        return figures | {"calibration_id": refit.calibration_id, "revision": refit.up_to if passes else None}

    async def _due(self, policy: Policy) -> Standing | None:
        now = await self.standing(policy)
        return now if now.reviews_until_refit(self.settings) == 0 else None

    async def _refit(self, policy: Policy) -> Refit | None:
        now = await self._due(policy)  # Another worker may just have ended one.
        if not now:
            return None
        refit, fitted = Refit(policy.name, now.setup, True, now.reviews, ""), None
        with telemetry.collected() as calls:
            try:
                trial, candidate = await self._tried(now)
                fitted = None if trial.doubt else candidate
                refit = replace(
                    refit, reason=f"it is clearly better: {trial}" if fitted else str(trial), trial=vars(trial)
                )
            except Unavailable:
                raise
            except Exception as error:  # A refit is never worth a worker.
                refit = replace(refit, reason=str(error) if isinstance(error, BadInput) else type(error).__name__)
        await self.database.write(statistics.add, self.ledger, [replace(call, step="refit") for call in calls])
        try:
            refit = await self.database.write(_conclude, now, refit, fitted)
        except Conflict:
            return None
        log.info("refit", policy=policy.name, calibration_id=refit.calibration_id, reason=refit.reason)
        return refit

    async def _tried(self, now: Standing) -> tuple[Trial, Calibration]:
        calibrator = await asyncio.to_thread(self.calibrator)
        fitted = await calibrator.fit(GuidedPolicy(now.policy, now.guidance), now.targets, MOST_ASKED)
        candidate = fitted.following(now)
        # With no calibration in force, the team's shortcuts and budget aren't either, and would count against it.
        contest = await calibrator.contest(candidate, now, trade_offs=now.calibration is not None)
        return await asyncio.to_thread(contest.trial), candidate.fitted


def _conclude(connection: Connection, before: Standing, refit: Refit, fitted: Calibration | None) -> Refit:
    promotion.require_unchanged(connection, before)
    return promotion.record(connection, before.policy, refit, fitted)
