"""Builds the components from the settings, and hands each what it needs."""

from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from detector.errors import UsageError
from detector.evidence.nearest import NearestCases
from detector.evidence.precedent import Precedents
from detector.evidence.weigher import Weigher
from detector.index.case_index import Index
from detector.live.recorder import Recorder
from detector.live.rejudge import Rejudger
from detector.live.threads import Threads
from detector.media import MediaLoader
from detector.method.judge import Judge, ModelJudge
from detector.method.rerank import Ranker, RiskGuide
from detector.method.retrieval import Retriever
from detector.models.encoders import (
    MODALITIES,
    Encoder,
    Encoders,
    LocalEncoder,
    Modality,
    SentenceEncoder,
    ServerEncoder,
)
from detector.models.local import CLASSIFIER, TRIAL_MODEL, Classifier, LocalModel
from detector.models.protocol import Model, ModelBackend, RecentAnswers
from detector.models.rerankers import CosineReranker, CrossEncoderReranker, Reranker, ServerReranker
from detector.models.server import ServerModel
from detector.pipeline import Detector
from detector.policies import Policies
from detector.quick.entailment import EntailmentRater, TrialJudge
from detector.quick.look import BELOW_WITH_NO_SERVER, QuickLook, Rater
from detector.quick.raters import LabelRater, WordedRater, read_format
from detector.settings import ModelSettings
from detector.store import migrations, policy_versions, retention
from detector.store.answers import AnswerCache, CachedModel
from detector.store.answers import expire as expire_answers
from detector.store.database import Database
from detector.store.guidance import Guidebook
from detector.store.ledger import Ledger
from kb_sync.cases.importer import Importer
from kb_sync.patterns.drafter import GuidanceDrafter
from kb_sync.patterns.writer import PatternChecker, PatternWriter
from kb_sync.reviews.intake import ReviewInbox, ReviewIntake
from kb_sync.reviews.settling import CopySettler
from kb_sync.reviews.undo import ReviewUndoer
from ops.desk.policies import PolicyViews
from ops.settings import Settings

if TYPE_CHECKING:
    from kb_sync.calibration.calibrator import Calibrator


class _Closable(Protocol):
    async def aclose(self) -> None: ...


T = TypeVar("T")
C = TypeVar("C", bound=_Closable)


@asynccontextmanager
async def open_parts(settings: Settings, migrate: bool = True) -> AsyncIterator["Parts"]:
    async with AsyncExitStack() as stack:
        parts = Parts(settings, stack)
        if migrate:
            await parts.open_store()
        yield parts


class Parts:
    """Each component is built once, on first use, and closed with `stack`. No component is given this object."""

    def __init__(self, settings: Settings, stack: AsyncExitStack, built: list[tuple[object, Any]] | None = None):
        self.settings, self.stack = settings, stack
        self.policies = Policies(settings.policies)
        self.ledger = Ledger(settings.kafka.group)
        self._built = [] if built is None else built

    def under(self, settings: Settings) -> "Parts":
        """The parts for other settings. Whatever those leave unchanged, a loaded model above all, is shared."""
        return Parts(settings, self.stack, self._built)

    async def open_store(self) -> None:
        """Migrates it, and stores the wording of the enabled policies."""
        await self.database.migrate()
        await self.database.write(policy_versions.remember, self.policies.enabled)
        await self.database.write(migrations.fill_in_wordings)

    def own(self, part: C) -> C:
        self.stack.push_async_callback(part.aclose)
        return part

    @cached_property
    def database(self) -> Database:
        url = self.settings.database_url
        where = url.get_secret_value() if url else (self.settings.data_dir / "patmd.db").absolute()
        return self._shared(("database", where), lambda: self.own(Database(where)))

    def index(self, revision: int | None = None) -> Index:
        """The live index, or a private one of the knowledge base at that revision."""
        recipe = (self.database, self.encoders.name, self.settings.milvus, self.settings.data_dir / "index", revision)
        return self._shared(recipe, lambda: self.own(Index(*recipe)))

    @cached_property
    def media(self) -> MediaLoader:
        return self._shared(self.settings.media, lambda: self.own(MediaLoader(self.settings.media)))

    @cached_property
    def encoders(self) -> Encoders:
        names, ocr = self.settings.encoders, self.settings.media.ocr

        def build() -> Encoders:
            return Encoders(self._encoder("image", batch_size=8), self._encoder("text", batch_size=64), ocr)

        return self._shared((names, ocr), build)

    @cached_property
    def judge_model(self) -> ModelBackend:
        return self._model(self.settings.judge, "judge")

    @cached_property
    def teacher(self) -> ModelBackend:
        return self._model(self.settings.teacher_in_effect(), "teacher")

    @cached_property
    def judge(self) -> Judge:
        return self._judge(self._recent(self.judge_model))

    @cached_property
    def answers(self) -> AnswerCache:
        # Where only measurements are run, no worker expires it.
        expire_answers(self.settings.data_dir, retention.period(self.settings.ledger.retention_days))
        return self.own(AnswerCache(self.settings.data_dir))

    @cached_property
    def cached_judge(self) -> Judge:
        """For measurements: its answers are kept on disk, so that a stopped run resumes."""
        return self._judge(CachedModel(self.judge_model, self.settings.judge, self.answers))

    @cached_property
    def quick_model(self) -> ModelBackend | Classifier:
        quick, own = self.settings.quick, self.settings.quick_in_effect()
        if (quick.format or ("labels" if own.url or quick.model else "entailment")).lower() != "entailment":
            return self._model(own, "quick")
        if quick.url:
            raise UsageError("quick.format `entailment` runs in process: remove quick.url, or choose another format")
        return self._classifier(quick.model or CLASSIFIER)

    def quick_look(self, revision: int | None = None, cached: bool = False) -> QuickLook:
        """With `cached`, as for `cached_judge`."""
        settings, model = self.settings, self.quick_model
        rater: Rater
        if isinstance(model, Classifier):
            rater = EntailmentRater(model)
        else:
            asked = CachedModel(model, settings.quick_in_effect(), self.answers) if cached else self._recent(model)
            name = settings.quick.format or "labels"
            rater = LabelRater(asked) if name.lower() == "labels" else WordedRater(asked, read_format(name))
        default_below = None if settings.judge.url else BELOW_WITH_NO_SERVER
        return QuickLook(rater, self.nearest(revision), settings.method, settings.quick.below, default_below)

    async def load_models(self, teacher: bool = True) -> None:
        """Loads every model that runs in this process and is in use."""
        quick = [self.quick_model] if self.settings.quick.below != 0 else []
        trial = [self.judge.classifier.classifier] if isinstance(self.judge, TrialJudge) else []
        rerankers = [each for each in self.guide().ranker.rerankers.values() if isinstance(each, CrossEncoderReranker)]
        writers = [self.judge_model, self.teacher] if teacher else [self.judge_model]
        for model in (*quick, *trial, self.encoders, *rerankers, *writers):
            await model.load()

    def guide(self, revision: int | None = None) -> RiskGuide:
        retriever = Retriever(self.database, self.index(revision), self.settings.method.top_n)
        rerankers = {modality: self._reranker(modality) for modality in MODALITIES}
        guide = RiskGuide(retriever, Ranker(self.database, self.encoders, rerankers, self.settings.method))
        return self._shared(("guide", self, revision), lambda: guide)

    def nearest(self, revision: int | None = None) -> NearestCases:
        retriever = Retriever(self.database, self.index(revision), self.settings.method.top_n, guiding_only=False)
        return self._shared(("nearest", self, revision), lambda: NearestCases(retriever, self.encoders.name))

    def detector(self, revision: int | None = None) -> Detector:
        """With a revision, it judges by the knowledge base as it was then."""
        return self._shared(("detector", self, revision), lambda: self._detector(revision))

    @cached_property
    def threads(self) -> Threads:
        return self.threads_by(self.media)

    def threads_by(self, media: MediaLoader) -> Threads:
        recipe = (media, self.database, self.ledger)
        return self._shared(recipe, lambda: Threads(*recipe))

    @cached_property
    def recorder(self) -> Recorder:
        return Recorder(self.detector(), self.threads, self.database, self.ledger)

    @cached_property
    def rejudger(self) -> Rejudger:
        return Rejudger(self.database, self.ledger, self.recorder)

    @cached_property
    def intake(self) -> ReviewIntake:
        return ReviewIntake(self.database, self.ledger, self.policies, self.threads, self.encoders)

    @cached_property
    def undoer(self) -> ReviewUndoer:
        return ReviewUndoer(self.intake)

    @cached_property
    def inbox(self) -> ReviewInbox:
        return ReviewInbox(self.database, self.ledger.name, self.intake)

    @cached_property
    def settler(self) -> CopySettler:
        return CopySettler(self.database, self.ledger, self.detector())

    @cached_property
    def importer(self) -> Importer:
        return Importer(self.database, self.media, self.encoders)

    @cached_property
    def pattern_writer(self) -> PatternWriter:
        checker = PatternChecker(self.nearest(), self.encoders, self.judge, self.settings.checks)
        at_once = self.settings.teacher_in_effect().concurrency
        return PatternWriter(
            self.database, self.teacher, self.policies, self.settings.method, checker, self.ledger.name, at_once
        )

    @cached_property
    def policy_views(self) -> PolicyViews:
        return PolicyViews(self.database, self.policies, Weigher(self.nearest()))

    def calibrator(self, revision: int | None = None) -> "Calibrator":
        from kb_sync.calibration.calibrator import Calibrator  # scikit-learn takes seconds to import.

        paper = replace(self.detector(revision), judge=self.cached_judge, precedents=None, weigher=None, quick=None)
        return Calibrator(
            self.database,
            self.media,
            paper,
            self.quick_look(revision, cached=True),
            self.settings.judge.posts_at_once,
            revision,
        )

    def drafter(self, in_background: bool = False) -> GuidanceDrafter:
        """In a worker it leaves most of the model's slots to the posts, and keeps no answers on disk."""
        judge, at_once = (self.judge, 2) if in_background else (self.cached_judge, self.settings.judge.posts_at_once)
        paper = replace(self.detector(), judge=judge, precedents=None, weigher=None, quick=None)
        return GuidanceDrafter(self.database, self.teacher, paper, self.ledger.name, at_once)

    def _detector(self, revision: int | None) -> Detector:
        nearest, settings = self.nearest(revision), self.settings
        return Detector(
            self.policies,
            self.encoders,
            self.guide(revision),
            self.judge,
            settings.thresholds,
            Precedents(nearest.retriever, settings.media, revision),
            Weigher(nearest, revision),
            settings.audit.rate,
            guidebook=Guidebook(self.database),
            categories=settings.method.categories,
            quick=self.quick_look(revision),
        )

    def _shared(self, recipe: object, build: Callable[[], T]) -> T:
        part: T | None = next((part for known, part in self._built if known == recipe), None)
        if part is None:
            self._built.append((recipe, part := build()))
        return part

    @cached_property
    def _cpu(self) -> ThreadPoolExecutor:
        """One thread for all the small models: each already uses every core."""
        return self._shared("cpu", lambda: ThreadPoolExecutor(1, "encoders"))

    def _judge(self, model: Model) -> Judge:
        settings = self.settings
        if settings.judge.url or settings.judge.model not in (None, TRIAL_MODEL):
            return ModelJudge(model, settings.method)
        classifier = self.quick_model if isinstance(self.quick_model, Classifier) else self._classifier(CLASSIFIER)
        return TrialJudge(model, EntailmentRater(classifier), settings.method)

    def _recent(self, model: Model) -> Model:
        return self._shared(("recent", model), lambda: RecentAnswers(model))

    def _classifier(self, name: str) -> Classifier:
        return self._shared(("classifier", name), lambda: Classifier(name, "quick.model", self._cpu))

    def _encoder(self, modality: Modality, batch_size: int) -> Encoder:
        encoders = self.settings.encoders
        name = encoders.image if modality == "image" else encoders.text
        if modality == "image" and encoders.image_url:
            return self.own(ServerEncoder(name, encoders.image_url, encoders.api_key, "image_url"))
        if encoders.url:
            return self.own(ServerEncoder(name, encoders.url, encoders.api_key, "url"))
        setting, full = f"encoders.{modality}", encoders.full_precision
        model = self._shared(("encoder", name, full), lambda: SentenceEncoder(name, setting, full))
        return LocalEncoder(model, self._cpu, batch_size)

    def _model(self, settings: ModelSettings, setting: str) -> ModelBackend:
        def build() -> ModelBackend:
            return ServerModel(settings, setting) if settings.url else LocalModel(settings, setting)

        return self._shared(settings.model_dump(), lambda: self.own(build()))

    def _reranker(self, modality: Modality) -> Reranker:
        settings, setting = getattr(self.settings.rerank, modality), f"rerank.{modality}"
        full = self.settings.encoders.full_precision

        def build() -> Reranker:
            if settings.url:
                return self.own(ServerReranker(settings, setting))
            if settings.model:
                return CrossEncoderReranker(settings.model, setting, self._cpu, full)
            return CosineReranker()

        return self._shared((settings.model_dump(), full), build)
