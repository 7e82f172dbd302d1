"""A person approves guidance, as drafted or edited, or takes it back.

`by` is who does it. With `seen`, the id of the guidance that they saw in force or "" for none, it raises Conflict if
that has changed since.
"""

import asyncio
import re
from dataclasses import dataclass

from detector.errors import BadInput, Conflict, NotFound
from detector.evidence.calibration import Calibration, setup_of
from detector.method.judge import GuidedPolicy
from detector.policies import Policies, Policy
from detector.store import cases, guidance, revisions
from detector.store.database import Connection
from detector.store.guidance import Guidance
from detector.store.refits import Refit
from kb_sync.calibration import promotion
from kb_sync.calibration.promotion import Standing
from kb_sync.calibration.refitter import MOST_ASKED, Refitter
from kb_sync.calibration.trial import Contest
from kb_sync.patterns.writer import BY_PERSON

TESTED_SHARE, MOST_TESTED = 0.4, 200
"""Of the decisions, the newest are kept from the teacher, so that guidance can be tested on them."""
MOST, LONGEST = 10, 400
"""Clarifications in one guidance, and characters in each. Every judgment pays for them."""


def clarifications_in(text: str) -> list[str]:
    """One for each line, without its number or bullet."""
    lines = (re.sub(r"^\s*(\d+[.)]|[-*•])\s+", "", line).strip() for line in text.splitlines())
    return list(dict.fromkeys(line for line in lines if line))


def as_text(written: Guidance) -> str:
    return "\n".join(f"{number}. {each}" for number, each in enumerate(written.clarifications, 1))


def find(connection: Connection, guidance_id: str) -> Guidance:
    found = guidance.get(connection, guidance_id) if guidance_id.isalnum() else None
    if not found:
        raise NotFound(f"no guidance has the id {guidance_id[:100]!r}: see `patmd policy show`")
    return found


@dataclass(frozen=True)
class Following:
    """The calibration that would follow some guidance, and how the two do against what is in force."""

    before: Standing
    fitted: Calibration
    contest: Contest


async def following(refitter: Refitter, now: Standing, given: Guidance, tested: set[str]) -> Following | None:
    """On the cases with those ids. None if no calibration is in force, or too few stored labels can refit it."""
    if not now.calibration:
        return None
    calibrator = await asyncio.to_thread(refitter.calibrator)
    try:
        fitted = await calibrator.fit(GuidedPolicy(now.policy, given), now.targets, MOST_ASKED)
    except BadInput:
        return None
    candidate = fitted.following(now)
    return Following(now, candidate.fitted, await calibrator.contest(candidate, now, among=tested))


@dataclass(frozen=True)
class Approved:
    guidance: Guidance
    revision: int
    refit: Refit | None = None
    """Of the calibration that went live with it."""
    lapses: bool = False
    """Whether a calibration was in force, and none could follow."""


async def approve(
    refitter: Refitter,
    policies: Policies,
    guidance_id: str,
    edited: str | None = None,
    by: str | None = None,
    seen: str | None = None,
    force: bool = False,
) -> Approved:
    """An edit gets an id of its own, and the draft stays as it was.

    A calibration in force is refitted to the guided judge, and the two go live together. That can take minutes. It
    raises Conflict if they are clearly worse than what is in force, unless it is forced.
    """
    database = refitter.database
    chosen, is_in_force = await database.read(_chosen, policies, guidance_id, edited, seen)
    policy = policies.find(chosen.policy)
    # With no calibration under any judge, the model server needn't be up.
    is_calibrated = policy and (await database.read(promotion.standing, policy, refitter.encoders, None)).calibration
    if is_in_force or not (policy and is_calibrated):
        return await database.write(_put, chosen, by, seen)

    now = await refitter.standing(policy)
    decided = await database.read(cases.newest_decided, policy, None, int(MOST_TESTED / TESTED_SHARE))
    tested = {case.id for case in decided[: round(TESTED_SHARE * len(decided))]}
    found = await following(refitter, now, chosen, tested)
    if not found:
        approved = await database.write(_put, chosen, by, seen)
        return Approved(chosen, approved.revision, lapses=now.calibration is not None)
    trial = await asyncio.to_thread(found.contest.trial)
    if trial.fault and not force:
        raise Conflict("worse", f"with the calibration that would follow it, {trial}. Nothing was approved")
    setup = setup_of(await refitter.judge.name(), policy, chosen.id)
    reason = f"it follows guidance {chosen.id}: {trial.figures}"
    refit = Refit(policy.name, setup, False, now.reviews, reason, vars(trial))

    def together(connection: Connection) -> Approved:
        promotion.require_unchanged(connection, now)
        _put(connection, chosen, by, seen)
        stored = promotion.record(connection, policy, refit, found.fitted)
        return Approved(chosen, stored.up_to, stored)

    return await database.write(together)


def roll_back(
    connection: Connection, policy: Policy, by: str | None = None, seen: str | None = None
) -> tuple[Guidance | None, int]:
    """Takes the last approval back. Returns the guidance that is then in force, and the revision."""
    revisions.lock(connection)
    current = guidance.in_force(connection, policy.name, policy.version)
    _require(current, seen)
    if not current:
        raise BadInput(
            f"version {policy.version} of {policy.name} has no guidance to roll back. To go back to an earlier "
            f"wording, restore its file: `patmd policy show {policy.name} --version V` prints it. "
            "For a calibration, use `patmd calibrate --rollback`"
        )
    revision = guidance.put_approval(connection, policy.name, policy.version, None)
    revisions.sign(connection, revision, by)
    return guidance.in_force(connection, policy.name, policy.version), revision


def _chosen(
    connection: Connection, policies: Policies, guidance_id: str, edited: str | None, seen: str | None
) -> tuple[Guidance, bool]:
    """The draft or its edit, which isn't stored yet, and whether it is in force already."""
    chosen = find(connection, guidance_id)
    policy = policies.find(chosen.policy)
    if policy and policy in policies.enabled and policy.version != chosen.policy_version:
        raise BadInput(
            f"guidance {chosen.id} is for version {chosen.policy_version} of {policy.name}, and version "
            f"{policy.version} is in use: run `patmd policy suggest` again"
        )
    if edited is not None and (lines := clarifications_in(edited)) != chosen.clarifications:
        if not 1 <= len(lines) <= MOST or max(map(len, lines)) > LONGEST:
            raise BadInput(f"guidance is 1 to {MOST} lines of at most {LONGEST} characters each: nothing was approved")
        chosen = Guidance(chosen.policy, chosen.policy_version, lines, BY_PERSON, edit_of=chosen.id)
    current = guidance.in_force(connection, chosen.policy, chosen.policy_version)
    if current and current.id == chosen.id:
        return chosen, True
    _require(current, seen)
    return chosen, False


def _put(connection: Connection, chosen: Guidance, by: str | None, seen: str | None) -> Approved:
    revision = revisions.lock(connection).revision
    current = guidance.in_force(connection, chosen.policy, chosen.policy_version)
    if not (current and current.id == chosen.id):
        _require(current, seen)
        if not guidance.get(connection, chosen.id):
            guidance.add(connection, chosen)
        revision = guidance.put_approval(connection, chosen.policy, chosen.policy_version, chosen.id)
        revisions.sign(connection, revision, by)
    return Approved(chosen, revision)


def _require(current: Guidance | None, seen: str | None) -> None:
    if seen not in (None, current.id if current else ""):
        raise Conflict("changed", "someone has approved or rolled back this policy's guidance since you opened it")
