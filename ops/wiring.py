"""Builds the components from the settings, and hands each what it needs."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from detector.errors import UsageError
from detector.evidence.nearest import NearestCases
from detector.evidence.precedent import Precedents
from detector.evidence.watch import Watchlist
from detector.evidence.weigher import Weigher
from detector.index.case_index import Index
from detector.live.audits import Auditor
from detector.live.indexer import Indexer
from detector.live.recorder import Recorder
from detector.live.rejudge import Rejudger
from detector.live.search import Finder
from detector.live.threads import Threads
from detector.media.loader import MediaLoader
from detector.method.judge import Judge, Scorer
from detector.method.lessons import LessonGuide
from detector.method.local_judge import EXCUSES_FROM, LocalJudge
from detector.method.rerank import Ranker
from detector.method.retrieval import Retriever
from detector.method.server_judge import ServerJudge
from detector.models.encoders import Encoders, Modality
from detector.models.local import BUILT_IN, CLASSIFIER, Classifier
from detector.models.protocol import Model, ModelBackend
from detector.models.rerankers import CrossEncoderReranker, Reranker
from detector.pipeline import Detector
from detector.policies import Policies
from detector.quick.entailment import EntailmentRater
from detector.quick.learned import ShortcutBook
from detector.quick.look import BELOW_IN_PROCESS, QuickLook
from detector.quick.raters import LabelRater, WordedRater, read_format
from detector.store import migrations, policy_versions, retention
from detector.store.answers import AnswerCache, CachedModel
from detector.store.answers import expire as expire_answers
from detector.store.database import Database
from detector.store.guidance import Guidebook
from detector.store.ledger import Ledger
from kb_sync.calibration.refitter import Refitter
from kb_sync.cases.importer import Importer
from kb_sync.patterns.drafter import GuidanceDrafter
from kb_sync.patterns.writer import PatternChecker, PatternWriter
from kb_sync.reviews.inbox import ReviewInbox
from kb_sync.reviews.intake import ReviewIntake
from kb_sync.reviews.settling import CopySettler
from kb_sync.reviews.sweep import Sweeper
from kb_sync.reviews.undo import ReviewUndoer
from kb_sync.shortcuts.learner import ShortcutLearner
from ops.desk.incidents import Incidents
from ops.desk.policies import PolicyViews
from ops.settings import Settings
from ops.shared import Shared, once

if TYPE_CHECKING:
    from kb_sync.calibration.calibrator import Calibrator


@asynccontextmanager
async def open_parts(settings: Settings, migrate: bool = True) -> AsyncIterator["Parts"]:
    async with AsyncExitStack() as stack:
        parts = Parts(settings, Shared(stack))
        if migrate:
            await parts.open_store()
        yield parts


class Parts:
    """The components under one set of settings. Each is built on first use, and none is given this object."""

    def __init__(self, settings: Settings, shared: Shared) -> None:
        self.settings, self._shared = settings, shared
        self.stack, self.own = shared.stack, shared.own
        self.policies = Policies(settings.policies, settings.shadow)
        self.ledger = Ledger(settings.kafka.group, self.policies.shadow)

    def under(self, settings: Settings) -> "Parts":
        """The parts for other settings. Whatever those leave unchanged, a loaded model above all, is shared."""
        return Parts(settings, self._shared)

    async def open_store(self) -> None:
        """Migrates it, and stores the wording of the enabled policies."""
        await self.database.migrate()
        if await self.database.write(policy_versions.remember, self.policies.enabled):
            await self.database.write(migrations.fill_in_wordings)

    @cached_property
    def database(self) -> Database:
        url = self.settings.database_url
        return self._shared.database(
            url.get_secret_value() if url else (self.settings.data_dir / "patmd.db").absolute()
        )

    def index(self, revision: int | None = None) -> Index:
        """The live index, or a private one of the knowledge base at that revision."""
        folder = self.settings.data_dir / "index"
        return self._shared.index(self.database, self.encoders.name, self.settings.milvus, folder, revision)

    @cached_property
    def media(self) -> MediaLoader:
        return self._shared.media(self.settings.media)

    @cached_property
    def encoders(self) -> Encoders:
        return self._shared.encoders(self.settings.encoders, self.settings.media.ocr)

    @cached_property
    def judge_model(self) -> ModelBackend:
        return self._shared.seeing_model(self.settings.judge, setting="judge")

    @cached_property
    def teacher(self) -> ModelBackend:
        return self._shared.seeing_model(self.settings.teacher_in_effect(), setting="teacher")

    @cached_property
    def judge(self) -> Judge:
        return self._judge(self._shared.recent_answers(self.judge_model))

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
        if (quick.format or "").lower() != "entailment":
            return self.judge_model if own == self.settings.judge else self._shared.model(own, setting="quick")
        if quick.url:
            raise UsageError("quick.format `entailment` runs in process: remove quick.url, or choose another format")
        return self._shared.classifier(quick.model or CLASSIFIER)

    def quick_look(self, cached: bool = False) -> QuickLook:
        """With `cached`, as for `cached_judge`."""
        settings, model = self.settings, self.quick_model
        rater: Scorer
        default_below = None
        if isinstance(model, Classifier):
            rater = EntailmentRater(model)
        elif model is self.judge_model and not (settings.judge.url or settings.quick.format):
            rater, default_below = (self.cached_judge if cached else self.judge).for_scores(), BELOW_IN_PROCESS
        else:
            recent = self._shared.recent_answers(model)
            asked = CachedModel(model, settings.quick_in_effect(), self.answers) if cached else recent
            name = settings.quick.format or "labels"
            rater = LabelRater(asked) if name.lower() == "labels" else WordedRater(asked, read_format(name))
        return QuickLook(rater, self.nearest(), self.guide(), settings.method, settings.quick.below, default_below)

    async def load_models(self, teacher: bool = True) -> None:
        """Loads every model that runs in this process and is in use."""
        quick = [self.quick_model] if self.settings.quick.below != 0 else []
        rerankers = [each for each in self.guide().ranker.rerankers.values() if isinstance(each, CrossEncoderReranker)]
        writers = [self.judge_model, self.teacher] if teacher else [self.judge_model]
        for model in (*writers, *quick, self.encoders, *rerankers):
            await model.load()

    @once
    def guide(self) -> LessonGuide:
        rerank, full_precision = self.settings.rerank, self.settings.encoders.full_precision
        rerankers: dict[Modality, Reranker] = {
            "image": self._shared.reranker(rerank.image, full_precision, setting="rerank.image"),
            "text": self._shared.reranker(rerank.text, full_precision, setting="rerank.text"),
        }
        retriever = Retriever(self.database, cache(self.index), self.settings.method.top_n, among="lessons")
        return LessonGuide(retriever, Ranker(self.database, self.encoders, rerankers, self.settings.method))

    @once
    def nearest(self) -> NearestCases:
        retriever = Retriever(self.database, cache(self.index), self.settings.method.top_n, among="all")
        return NearestCases(retriever, self.encoders.name)

    @cached_property
    def weigher(self) -> Weigher:
        return Weigher(self.nearest())

    @once
    def detector(self) -> Detector:
        quick = self.settings.quick
        return Detector(
            self.policies,
            self.encoders,
            self.guide(),
            self.judge,
            self.settings.thresholds,
            Precedents(self.nearest().retriever, self.settings.media),
            self.weigher,
            guidebook=Guidebook(self.database),
            categories=self.settings.method.categories,
            quick=self.quick_look(),
            watchlist=Watchlist(self.database),
            shortcuts=ShortcutBook(self.database, quick.lose) if quick.lose and quick.below is None else None,
        )

    @cached_property
    def shortcut_learner(self) -> ShortcutLearner | None:
        """None unless `quick.lose` asks for one."""
        detector = self.detector()
        if not (detector.shortcuts and detector.quick):
            return None
        return ShortcutLearner(self.database, self.ledger.name, detector, detector.quick, detector.shortcuts)

    @cached_property
    def threads(self) -> Threads:
        return self.threads_with(self.media)

    def threads_with(self, media: MediaLoader) -> Threads:
        return self._shared.threads(media, self.database, self.ledger)

    @cached_property
    def recorder(self) -> Recorder:
        auditor = Auditor(self.settings.audit, self.weigher.audit_rates)
        return Recorder(
            self.detector(), self.threads, self.database, self.ledger, auditor, self.settings.search.days > 0
        )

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
    def indexer(self) -> Indexer:
        folder = self.settings.data_dir / "recent"
        index = self._shared.recent_index(self.database, self.encoders.name, self.settings.milvus, folder)
        return Indexer(
            self.database, Finder(self.database, self.ledger, index, self.encoders, self.settings.search.days)
        )

    @cached_property
    def sweeper(self) -> Sweeper:
        return Sweeper(self.database, self.ledger, self.detector(), self.indexer)

    def incidents(self, has_chores: bool = False) -> Incidents:
        return Incidents(self.database, self.ledger, self.indexer, has_chores)

    @cached_property
    def importer(self) -> Importer:
        return Importer(self.database, self.media, self.encoders)

    @cached_property
    def pattern_writer(self) -> PatternWriter:
        checker = PatternChecker(self.nearest(), self.encoders, self.judge.for_scores(), self.settings.checks)
        at_once = self.settings.teacher_in_effect().concurrency
        return PatternWriter(
            self.database, self.teacher, self.policies, self.settings.method, checker, self.ledger.name, at_once
        )

    @cached_property
    def policy_views(self) -> PolicyViews:
        return PolicyViews(self.database, self.policies, self.weigher)

    def calibrator(self, in_background: bool = False) -> "Calibrator":
        """In a worker it takes few of the model's slots, keeps no answers on disk, and caps its sample."""
        from kb_sync.calibration.calibrator import Calibrator  # scikit-learn takes seconds to import.
        from kb_sync.calibration.observer import Observer
        from kb_sync.calibration.weighting import MOST_IN_A_REFIT, Source

        judge, at_once = self._for_measuring(in_background)
        paper, quick = self.detector().method_alone(judge.for_scores()), self.quick_look(cached=not in_background)
        observer = Observer(self.database, paper, quick, at_once, keeps_scores=in_background)
        source = Source(self.ledger.name, retention.period(self.settings.ledger.retention_days))
        source = replace(source, most=MOST_IN_A_REFIT) if in_background else source
        return Calibrator(self.database, self.media, observer, source, self.settings.audit)

    def refitter(self, in_background: bool = False) -> Refitter:
        calibrator = partial(self.calibrator, in_background)
        about = (self.database, self.policies.enabled, self.encoders.name, self.judge)
        return Refitter(*about, calibrator, self.settings.learning, self.ledger.name)

    def drafter(self, in_background: bool = False) -> GuidanceDrafter:
        judge, at_once = self._for_measuring(in_background)
        paper, refitter = self.detector().method_alone(judge), self.refitter(in_background)
        return GuidanceDrafter(self.database, self.teacher, paper, refitter, self.ledger.name, at_once)

    def _for_measuring(self, in_background: bool) -> tuple[Judge, int]:
        """The judge, and how many posts it is given at once."""
        return (self.judge, 2) if in_background else (self.cached_judge, self.settings.judge.posts_at_once)

    def _judge(self, model: Model) -> Judge:
        judge, method = self.settings.judge, self.settings.method
        if judge.url:
            return ServerJudge(model, method)
        return LocalJudge(model, method, excuses_from=EXCUSES_FROM if judge.model in (None, BUILT_IN) else None)
