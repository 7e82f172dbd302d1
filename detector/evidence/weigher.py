"""Finding the calibration that holds for a policy, and gathering the cases' evidence on a post."""

import asyncio
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from detector import prompts
from detector.concurrency import SharedWork
from detector.content import Content
from detector.evidence import nearest
from detector.evidence.calibration import Calibration, PriorRecipe
from detector.evidence.findings import Comparison, Evidence, gather
from detector.evidence.nearest import Features, NearestCases
from detector.evidence.prior import Kernel, Prior
from detector.messages import Label
from detector.method.judge import Judge
from detector.method.retrieval import LIVE, PreparedPost, View
from detector.models.encoders import Encoders
from detector.policies import Policy
from detector.store import calibrations, cases, guidance
from detector.store.database import Connection
from detector.telemetry import logger

log = logger(__name__)

_GROWTH_STEP = 0.05  # Each step is a new fit.
_MOST_LATER = 2000


class FittedPrior:
    """Fitting and `score` use the CPU for long: call them off the event loop."""

    def __init__(self, recipe: PriorRecipe, labels: dict[str, Label], posts: Features, can_hide: bool) -> None:
        self.labels = labels
        self._places = {case_id: place for place, case_id in enumerate(labels)}
        if labels:
            self._kernel = Kernel(posts, recipe.words)
            harmful = np.array([label == "harmful" for label in labels.values()])
            self._prior = Prior(self._kernel.rows(posts), harmful, recipe.centre, recipe.ridge)
            if not can_hide:
                self._prior.compact()

    def score(self, post: Features, hidden: Collection[str]) -> float:
        without = [self._places[case_id] for case_id in hidden if case_id in self._places]
        return self._prior.score(self._kernel.rows(post)[0], without) if self.labels else 0.0


def labels_at(connection: Connection, fitted: Calibration, revision: int) -> dict[str, Label]:
    """The prior's cases at that revision, the same on every worker."""
    ids = fitted.prior.case_ids
    if fitted.prior.grows:
        first, step = set(ids), max(int(_GROWTH_STEP * len(ids)), 1)
        most = len(ids) + _MOST_LATER
        since = cases.changed_ids(connection, fitted.policy, fitted.fitted_at_revision, revision, most)
        later = [each for each in since if each not in first][:_MOST_LATER]
        ids = [*ids, *later[: len(later) // step * step]]
    return cases.labels(connection, fitted.policy, ids, revision)


@dataclass(frozen=True)
class Lapsed:
    """A calibration that no longer holds."""

    policy: str
    cause: str

    @property
    def reason(self) -> str:
        return (
            f"{self.policy} runs uncalibrated, and heeds no threshold, as {self.cause}: "
            "wait for a worker's refit, or run `patmd calibrate`"
        )


def choose(
    connection: Connection, policy: Policy, encoders: str, judge: str | None, revision: int, guided: bool = True
) -> Calibration | Lapsed | None:
    """The newest calibration that holds, so that going back to a version, a judge or guidance brings back its own."""
    given = guidance.in_force(connection, policy.name, policy.version, revision) if guided else None
    lapsed = None
    for body in calibrations.newest_first(connection, policy.name, revision):
        if "id" not in body:
            if body.get("turned_off", policy.version) == policy.version:  # With no version, it is for all.
                break
            continue
        fitted = Calibration.model_validate(body)
        changes = fitted.changes(policy, encoders, judge, given.id if given else None)
        if not changes:
            return fitted
        cause = f"calibration {fitted.id} was fitted before a change of {' and '.join(changes)}"
        lapsed = lapsed or Lapsed(policy.name, cause)
    return lapsed


@dataclass(frozen=True)
class _Loaded:
    revision: int
    source: int | None
    """The revision of the policy's last calibration or guidance, whichever was chosen."""
    status: Calibration | Lapsed | None
    prior: FittedPrior | None = None


@dataclass
class Weigher:
    nearest: NearestCases
    can_hide: bool = False
    """Whether posts may hide cases, as in an evaluation. It takes more memory."""
    unstored: Calibration | None = None
    """Used in place of the store's."""
    guided: bool = True
    """False for a judge that is given no guidance, whatever is in force."""
    audit_rates: dict[str, float] = field(default_factory=dict, init=False)
    """By policy, where its calibration has fitted one to a review budget."""
    _loaded: dict[Hashable, _Loaded] = field(default_factory=dict, init=False)
    _loading: SharedWork[None] = field(default_factory=SharedWork, init=False)

    async def status(self, policy: Policy, judge: Judge | None, view: View = LIVE) -> Calibration | Lapsed | None:
        """None for a policy that isn't calibrated. `judge` is None where no judge will be asked."""
        return (await self._current(policy, judge, view)).status

    async def chosen(self, policy: Policy, judge: Judge | None) -> Calibration | Lapsed | None:
        """As `status` at the newest revision, but it loads no prior and logs nothing."""
        database = self.nearest.database
        name = await judge.name() if judge else None
        return await database.read(self._choose, policy, name, await database.read(LIVE.revision_in))

    async def stored(self, policy: Policy) -> Calibration | None:
        """The newest calibration of that version of the policy, under whichever judge."""
        found = await self.chosen(policy, None)
        return found if isinstance(found, Calibration) else None

    async def evidence(
        self, prepared: PreparedPost, policy: Policy, judge: Judge | None, review_from: float | None = None
    ) -> Evidence | Lapsed | None:
        loaded = await self._current(policy, judge, prepared.view)
        fitted = loaded.status
        if not isinstance(fitted, Calibration):
            return fitted
        assert loaded.prior
        content = prepared.content
        post = Features.of([(content.words, await prepared.vectors())])
        neighbours = await self.nearest.find(prepared, policy, fitted.floors)
        corrections = await self.nearest.harmful_corrections(prepared, policy, fitted.floors, neighbours)
        newer_ids = {each.case.id for each in neighbours if each.case.revision > fitted.fitted_at_revision}
        compared = Comparison(
            post=post,
            fingerprint=content.fingerprint,
            prior=await asyncio.to_thread(loaded.prior.score, post, prepared.view.hidden),
            neighbours=neighbours,
            later_ids={case_id for case_id in newer_ids if case_id not in loaded.prior.labels},
            uncompared=await uncompared(content, prepared.encoders),
            corrections=corrections,
            top_n=self.nearest.retriever.top_n,
        )
        warning = prompts_warning(fitted) if judge else None
        return replace(gather(fitted, loaded.revision, compared), review_from=review_from, warning=warning)

    async def _current(self, policy: Policy, judge: Judge | None, view: View) -> _Loaded:
        revision = await self.nearest.database.read(view.revision_in)
        name = await judge.name() if judge else None
        key = (policy.name, policy.version, policy.wording, name, view.revision)

        async def load() -> None:
            self._loaded[key] = await self._load(policy, name, revision, self._loaded.get(key))

        while key not in self._loaded or self._loaded[key].revision < revision:
            await self._loading.run(key, load)
        return self._loaded[key]

    async def _load(self, policy: Policy, judge: str | None, revision: int, old: _Loaded | None) -> _Loaded:
        """It keeps what hasn't changed since `old`, as fitting a prior takes seconds."""
        database = self.nearest.database
        source = await database.read(calibrations.latest, policy.name, revision)
        if old and old.source == source:
            status, prior = old.status, old.prior
        else:
            status = self.unstored or await database.read(self._choose, policy, judge, source)
            prior = None
            self._announce(policy, status, judge)
        if not isinstance(status, Calibration):
            return _Loaded(revision, source, status)
        labels = await database.read(labels_at, status, revision)
        if not (prior and prior.labels == labels):
            labels, posts = await database.read(_material, labels, revision, self.nearest.encoders)
            prior = await asyncio.to_thread(FittedPrior, status.prior, labels, posts, self.can_hide)
        return _Loaded(revision, source, status, prior)

    def _choose(
        self, connection: Connection, policy: Policy, judge: str | None, source: int | None
    ) -> Calibration | Lapsed | None:
        return choose(connection, policy, self.nearest.encoders, judge, source or 0, self.guided)

    def _announce(self, policy: Policy, status: Calibration | Lapsed | None, judge: str | None) -> None:
        self.audit_rates.pop(policy.name, None)
        if isinstance(status, Lapsed):
            log.warning(status.reason)
        elif status:
            if status.audit_rate is not None:
                self.audit_rates[policy.name] = status.audit_rate
            if judge and (warning := prompts_warning(status)):
                log.warning(warning)


async def uncompared(content: Content, encoders: Encoders) -> str | None:
    """What of a post its vectors leave out, as the reason why the cases can't speak for it."""
    if content.has_context:
        return "the cases weren't compared with what it replies to or quotes"
    if not await encoders.covers(content):
        return "the cases were compared with only part of it"
    return None


def prompts_warning(fitted: Calibration) -> str | None:
    if fitted.fitted_under.get("prompts") == prompts.version():
        return None
    return f"patmd's prompts have changed since calibration {fitted.id}, which stays in use: run `patmd calibrate`"


def _material(
    connection: Connection, ids: Collection[str], revision: int, encoders: str
) -> tuple[dict[str, Label], Features]:
    posts = nearest.stored_posts(connection, cases.with_ids(connection, ids, revision), encoders)
    return {case.id: case.label for case in posts}, Features.of(list(posts.values()))
