"""The arms of a run: each variant of the paper's Tables 2 and 3, under each configuration and each swept value."""

import json
import random
import sys
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import get_origin

from cachetools import LRUCache

from detector.concurrency import SharedWork
from detector.errors import BadInput, UsageError
from detector.evidence.calibration import Calibration
from detector.evidence.weigher import Lapsed, Weigher
from detector.live.audits import Auditor
from detector.live.threads import Threads
from detector.method.judge import GuidedPolicy, ModelJudge
from detector.method.lessons import LessonGuide
from detector.method.rerank import Reminders, RiskGuide, cite
from detector.method.retrieval import LIVE, PreparedPost, View
from detector.models.encoders import MODALITIES, Modality
from detector.models.rerankers import CosineReranker
from detector.pipeline import Detector
from detector.policies import Policy
from detector.store import cases, revisions
from detector.store.answers import CachedModel
from detector.store.database import Database
from kb_sync.calibration import draft
from kb_sync.calibration.refitter import MOST_ASKED
from kb_sync.calibration.targets import Targets
from kb_sync.patterns.writer import PatternWriter
from ops import settings
from ops.evaluation import scratch
from ops.evaluation.scratch import Overlap
from ops.wiring import Parts

_RANKED = ("no-tree", "no-rerank", "image-only", "text-only", "patmd")
VARIANTS = ("plain", "no-patterns", "random", *_RANKED, "prior-only", "no-guidance", "live")
STATIC, ONLINE = "static", "online"
"""The arms of `--online`: `live` as it is now, and as it learns."""
_OURS = ("live", "no-guidance")
_WITHOUT_PATTERNS = ("plain", "no-patterns", "prior-only")
_NO_CASES = (
    "WARNING: --kb before leaves no cases, as all of them came after the range's start. So this run has no patterns, "
    "precedents or calibration, unlike production today. For those, add --kb current."
)


@dataclass(frozen=True)
class RandomGuide:
    """K patterns drawn at random, the same ones for the same post on each run."""

    database: Database
    top_k: int
    _states: SharedWork[list[tuple[str, int]]] = field(default_factory=lambda: SharedWork(LRUCache(1)))

    async def reminders(self, prepared: PreparedPost, policy: Policy) -> Reminders:
        revision = await self.database.read(prepared.view.revision_in)
        if not self.top_k:
            return Reminders(revision)
        states = await self._states.run(
            revision, lambda: self.database.read(cases.guiding_states, policy.name, revision)
        )
        allowed = [state for case_id, state in states if case_id not in prepared.view.hidden]
        drawn = random.Random(prepared.content.hash).sample(allowed, min(self.top_k, len(allowed)))
        found = sorted(await self.database.read(cases.active, drawn, revision), key=lambda case: case.id)
        return Reminders(revision, [cite(case) for case in found])


@dataclass(frozen=True)
class Plan:
    """What the user asked to compare."""

    policy: str | None = None
    variants: list[str] = field(default_factory=lambda: ["live"])
    assignments: list[str] = field(default_factory=list)
    config: Path | None = None
    against: Path | None = None
    learn: bool = False
    noise: bool = False
    online: bool = False


@dataclass(frozen=True)
class Arm:
    name: str
    variant: str
    settings: settings.Settings
    threads: Threads
    policy: Policy
    revision: int
    view: View
    """At that revision, unless the arm learns."""
    detector: Detector
    overlap: Overlap
    learner: scratch.Learner | None
    notes: list[str]


def sweep(assignments: list[str]) -> list[tuple[str, list[str]]]:
    """Each combination of the `--set` values, with the suffix that names it."""
    takes_list = {key for key, info in settings.fields() if get_origin(info.annotation) in (list, dict)}
    choices = []
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        values = [value] if key in takes_list else _listed(value)
        choices.append([f"{key}{equals}{each}" for each in dict.fromkeys(values)])
    named = []
    for chosen in product(*choices):
        swept = [one for one, options in zip(chosen, choices, strict=True) if len(options) > 1]
        named.append((f"[{','.join(swept)}]" if swept else "", list(chosen)))
    return named


async def build(base: Parts, plan: Plan, kb: int | datetime | None) -> list[Arm]:
    """`kb` is a revision, or the time before which to take it, or None for the current one."""
    if unknown := [name for name in plan.variants if name not in VARIANTS]:
        raise UsageError(f"unknown variant {unknown[0]!r}: use {', '.join(VARIANTS)}")
    if plan.online and (plan.learn or plan.variants != ["live"]):
        raise UsageError("--online compares `live` with and without learning: leave out --learn and --variant")
    configurations = [("", plan.config)]
    if plan.against:
        configurations.append((f"@{plan.against.stem}", plan.against))
    arms: list[Arm] = []
    chosen: dict[Database, int] = {}  # Arms on one store get one revision, however it changes meanwhile.
    for (side, file), (suffix, assignments) in product(configurations, sweep(plan.assignments)):
        # The variables outrank the main file, so they would make the other file no different.
        parts = base.under(settings.load(file, assignments, environment_last=not side))
        await parts.database.migrate()
        policy = parts.policies.one(plan.policy)
        if parts.database not in chosen:
            chosen[parts.database] = await _revision(parts, kb)
        revision = chosen[parts.database]
        for name in (STATIC, ONLINE) if plan.online else dict.fromkeys(plan.variants):
            variant, learns = "live" if plan.online else name, plan.learn or name == ONLINE
            own = await scratch.copy_of(parts, revision) if learns else parts
            own.policies, own.answers = parts.policies, base.answers
            # A candidate is calibrated if production is, as it would be before it went live.
            like = await _production(base, plan.policy, revision) if side or assignments else None
            arm = await _arm(f"{name}{suffix}{side}", variant, own, policy, revision, learns, like)
            if arm.learner and plan.online:
                arm = replace(arm, learner=replace(arm.learner, team=_team(own, policy)))
            if isinstance(kb, datetime) and not arm.overlap.cases:
                later_cases = await parts.database.read(cases.page, policy.name, None, 0)
                arm.notes.extend([_NO_CASES] if later_cases else [])
            arms.append(replace(arm, threads=base.threads_with(parts.media)))  # Parents are in production's ledger.
    return arms


def _team(parts: Parts, policy: Policy) -> scratch.Team:
    """A file has no days, so audits have no cap. The same posts are drawn on each run, so that one can resume."""
    uncapped = parts.settings.audit.model_copy(update={"per_day": sys.maxsize})
    refitter = replace(parts.refitter(), policies=[policy])
    return scratch.Team(Auditor(uncapped, dice=random.Random("audits")), refitter)


def _ranked(variant: str, guide: LessonGuide) -> RiskGuide:
    retriever, ranker = replace(guide.retriever, among="patterns"), guide.ranker
    if variant == "no-tree":
        ranker = replace(ranker, settings=ranker.settings.model_copy(update={"gamma": 0}))
    elif variant == "no-rerank":
        ranker = replace(ranker, rerankers=dict.fromkeys(MODALITIES, CosineReranker()))
    elif variant != "patmd":
        only: Modality = "image" if variant == "image-only" else "text"
        retriever = replace(retriever, modalities=[only])
        ranker = replace(ranker, rerankers={only: ranker.rerankers[only]})
    return RiskGuide(retriever, ranker)


def _listed(value: str) -> list[str]:
    try:
        parsed = json.loads(value)
    except ValueError:
        parsed = None
    if parsed and isinstance(parsed, list):
        return [each if isinstance(each, str) else json.dumps(each) for each in parsed]
    return [each.strip() for each in value.strip("[]").split(",")]


async def _production(base: Parts, policy: str | None, revision: int) -> Calibration | None:
    own = base.policies.find(policy or "") or base.policies.one(policy)
    status = await Weigher(base.nearest()).status(own, base.judge, View(revision))
    return status if isinstance(status, Calibration) else None


async def _revision(parts: Parts, kb: int | datetime | None) -> int:
    head = await parts.database.read(revisions.head)
    head.require(parts.encoders.name)
    if isinstance(kb, datetime):
        return await parts.database.read(revisions.before, kb)
    if kb is not None and kb > head.revision:
        raise UsageError(f"--kb {kb}: the knowledge base's latest revision is {head.revision}")
    return head.revision if kb is None else kb


async def _arm(
    name: str, variant: str, parts: Parts, policy: Policy, revision: int, learns: bool, like: Calibration | None
) -> Arm:
    view = LIVE if learns else View(revision)
    weigher, notes = await _weigher(variant, parts, policy, view, like)
    quick = parts.quick_look(cached=True)
    live = replace(
        parts.detector(), judge=parts.cached_judge, weigher=weigher, quick=quick, draw=lambda: 1
    )  # No post is drawn for a spot check.
    overlap = Overlap(parts.database, parts.encoders)
    await parts.database.read(overlap.load, policy.name, view.revision)
    learner = scratch.Learner(parts.intake, _writer(variant, parts)) if learns else None
    detector = _varied(variant, live, parts.guide())
    return Arm(name, variant, parts.settings, parts.threads, policy, revision, view, detector, overlap, learner, notes)


def _varied(variant: str, live: Detector, guide: LessonGuide) -> Detector:
    """The paper's variants have no precedent, calibration, guidance, notes or thresholds: the judge alone decides."""
    if variant == "live":
        return live
    if variant == "no-guidance":
        return replace(live, guidebook=None)
    if variant == "prior-only":
        return replace(live, precedents=None, cases_only=True)
    judge = live.judge
    if isinstance(judge, ModelJudge):  # A model in process is asked in the paper's words too.
        judge = ModelJudge(judge.model, judge.settings, plain=variant == "plain")
    paper = replace(live.method_alone(judge), thresholds=None, guidebook=None)
    if variant in _RANKED:
        return replace(paper, guide=_ranked(variant, guide))
    top_k = guide.ranker.settings.top_k if variant == "random" else 0
    return replace(paper, guide=RandomGuide(guide.ranker.database, top_k))


def _writer(variant: str, parts: Parts) -> PatternWriter | None:
    if variant in _WITHOUT_PATTERNS:
        return None
    checker = parts.pattern_writer.checker
    return replace(
        parts.pattern_writer,
        teacher=CachedModel(parts.teacher, parts.settings.teacher_in_effect(), parts.answers),
        checker=replace(checker, judge=parts.cached_judge) if checker and variant in _OURS else None,
    )


async def _weigher(
    variant: str, parts: Parts, policy: Policy, view: View, like: Calibration | None
) -> tuple[Weigher, list[str]]:
    """With what the report should say of its calibration."""
    weigher = Weigher(parts.nearest(), can_hide=True, guided=variant != "no-guidance")
    judge = None if variant == "prior-only" else parts.judge
    status = await weigher.status(policy, judge, view) if variant in (*_OURS, "prior-only") else None
    revision = await parts.database.read(view.revision_in)
    if like and variant in _OURS and not isinstance(status, Calibration):
        try:
            guided = await parts.detector().guided(policy, revision) if weigher.guided else GuidedPolicy(policy)
            fitted = (await parts.calibrator().fit(guided, Targets.of(like), MOST_ASKED, view=view)).fitted
        except BadInput as error:
            return weigher, [f"WARNING: the candidate runs uncalibrated, unlike production, as {error}."]
        note = "The candidate was calibrated for this run, as production is. Run `patmd calibrate` when you ship it."
        return replace(weigher, unstored=fitted), [note]
    if variant != "prior-only" or isinstance(status, Calibration):
        return weigher, [f"{status.reason}."] if isinstance(status, Lapsed) else []
    unfinished = await draft.begin(
        parts.database, policy, parts.encoders.name, revision, Targets(), parts.calibrator().source
    )
    note = f"{policy.name} has no calibration in force, so prior-only fitted one from the cases for this run."
    return replace(weigher, unstored=unfinished.fit(judge=None)), [note]
