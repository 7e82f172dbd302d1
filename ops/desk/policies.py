"""Policies as people look at them: their wording, calibration and guidance, now and earlier."""

from dataclasses import dataclass
from datetime import datetime

from detector.errors import NotFound
from detector.evidence.calibration import Calibration
from detector.evidence.weigher import Weigher
from detector.messages import Message
from detector.policies import Policies, Policy
from detector.store import guidance, policy_versions, revisions
from detector.store.database import Database
from detector.store.guidance import Approval, Guidance
from kb_sync.patterns.approval import Approved, as_text


class ShownGuidance(Message, extra="allow"):
    """With the other figures of its trial. A person's edit had none, so its counts are null."""

    id: str
    policy: str
    policy_version: str
    clarifications: list[str]
    written_by: str
    drafted_at: datetime
    text: str
    tested: int | None = None
    fixed: int | None = None
    broken: int | None = None
    newly_missed: int | None = None
    fixed_cases: list[str] = []
    broken_cases: list[str] = []
    calibrated: bool | None = None
    """Whether it was tested with the calibration that would follow it."""
    recommended: bool | None = None
    doubt: str | None = None


class ApprovedGuidance(ShownGuidance):
    revision: int
    calibration_id: str | None
    """Of the one that went live with it."""
    calibration_lapsed: bool


class CalibrationOutline(Message):
    id: str
    judge: str | None
    cases: int
    review_from: float | None
    screen_loses: float | None
    quick_look_loses: float | None


class PolicyVersion(Policy):
    first_seen: datetime


@dataclass(frozen=True)
class SignedApproval(Approval):
    changed_by: str | None
    text: str | None
    """Of the guidance that was approved."""


class PolicySummary(Policy):
    enabled: bool
    calibration_id: str | None
    calibrated_before_guidance: bool
    guidance: ShownGuidance | None
    drafts: list[ShownGuidance]


class PolicyStory(PolicySummary):
    calibration: CalibrationOutline | None
    versions: list[PolicyVersion]
    history: list[SignedApproval]


@dataclass(frozen=True)
class PolicyViews:
    database: Database
    policies: Policies
    weigher: Weigher

    async def find(self, name: str, version: str | None = None) -> Policy:
        """The policy as it is configured or, failing that or given a version, as it was last stored."""
        stored = [policy for policy, _ in await self.database.read(policy_versions.history, name.strip().lower())]
        if version is None:
            return stored[-1] if stored and not self.policies.find(name) else self.policies.choose(name)
        if matching := [policy for policy in stored if policy.version == version]:
            return matching[-1]
        versions = ", ".join(dict.fromkeys(policy.version for policy in stored)) or "none"
        raise NotFound(f"no version {version!r} of {name!r} is stored; the stored ones are: {versions}")

    async def named(self, name: str) -> Policy:
        """As `find`, for a name from a request, which must never be taken for a file's."""
        if configured := self.policies.find(name):
            return configured
        if stored := await self.database.read(policy_versions.history, name):
            return stored[-1][0]
        raise NotFound(self.policies.describe_unknown(name))

    async def listing(self) -> list[PolicySummary]:
        """The enabled policies, then the built-in ones and those that are only stored."""
        stored = (policy.name for policy, _ in await self.database.read(policy_versions.history))
        names = dict.fromkeys([*(policy.name for policy in self.policies.enabled), *self.policies.names, *stored])
        return [await self.summary(await self.named(name)) for name in names]

    async def summary(self, policy: Policy) -> PolicySummary:
        """It asks nothing of the model server, so it works while that is down."""
        read = self.database.read
        current = await read(guidance.in_force, policy.name, policy.version)
        approved = {change.guidance_id for change in await read(guidance.approvals, policy.name)}
        drafts = [each for each in await read(guidance.drafts, policy.name) if each.policy_version == policy.version]
        approved |= {each.edit_of for each in drafts}
        fitted = await self.weigher.stored(policy)
        return PolicySummary(
            **policy.model_dump(),
            enabled=policy in self.policies.enabled,
            calibration_id=fitted.id if fitted else None,
            calibrated_before_guidance=bool(fitted and fitted.guidance_id != (current and current.id)),
            guidance=describe_guidance(current) if current else None,
            drafts=[describe_guidance(each) for each in drafts if each.id not in approved],
        )

    async def story(self, policy: Policy) -> PolicyStory:
        """The summary, with its calibration's outline, every stored version and every approval."""
        versions = await self.database.read(policy_versions.history, policy.name)
        history = await self.database.read(guidance.approvals, policy.name)
        names = await self.database.read(revisions.names, [change.revision for change in history])
        texts = {each.id: as_text(each) for each in await self.database.read(guidance.drafts, policy.name)}
        signed = [
            SignedApproval(**vars(each), changed_by=names.get(each.revision), text=texts.get(each.guidance_id or ""))
            for each in history
        ]
        fitted = await self.weigher.stored(policy)
        return PolicyStory(
            **dict(await self.summary(policy)),
            calibration=_outline(fitted) if fitted else None,
            versions=[PolicyVersion(**each.model_dump(), first_seen=first_seen) for each, first_seen in versions],
            history=signed,
        )


def describe_guidance(written: Guidance) -> ShownGuidance:
    fields = {name: value for name, value in vars(written).items() if name != "trial"}
    return ShownGuidance(**fields, text=as_text(written), **(written.trial or {}))


def describe_approval(approved: Approved) -> ApprovedGuidance:
    return ApprovedGuidance(
        **dict(describe_guidance(approved.guidance)),
        revision=approved.revision,
        calibration_id=approved.refit.calibration_id if approved.refit else None,
        calibration_lapsed=approved.lapses,
    )


def _outline(fitted: Calibration) -> CalibrationOutline:
    return CalibrationOutline(
        id=fitted.id,
        judge=fitted.fitted_under.get("judge"),
        cases=len(fitted.prior.case_ids),
        review_from=fitted.threshold,
        screen_loses=fitted.screen.most_lost if fitted.screen else None,
        quick_look_loses=fitted.quick.most_lost if fitted.quick else None,
    )
