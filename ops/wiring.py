"""Builds the components from the settings, and hands each what it needs."""

from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Protocol, TypeVar

from detector.errors import UsageError
from detector.evidence.nearest import NearestCases
from detector.evidence.precedent import Precedents
from detector.evidence.weigher import Weigher
from detector.index.case_index import Index
from detector.live.recorder import Recorder
from detector.live.rejudge import Rejudger
from detector.live.threads import Threads
from detector.media.loader import MediaLoader
from detector.media.settings import MediaSettings
from detector.method.judge import Judge, ModelJudge, Scorer
from detector.method.lessons import LessonGuide
from detector.method.local_judge import EXCUSES_FROM, LocalJudge
from detector.method.rerank import Ranker
from detector.method.retrieval import Retriever
from detector.models.described import DESCRIBER, WithDescriptions
from detector.models.encoders import Encoder, Encoders, LocalEncoder, Modality, SentenceEncoder, ServerEncoder
from detector.models.lettering import RapidOcrReader
from detector.models.local import BUILT_IN, CLASSIFIER, Classifier, LocalModel
from detector.models.protocol import Model, ModelBackend, RecentAnswers
from detector.models.rerankers import CosineReranker, CrossEncoderReranker, Reranker, ServerReranker
from detector.models.server import ServerModel
from detector.models.speech import WhisperTranscriber
from detector.pipeline import Detector
from detector.policies import Policies
from detector.quick.entailment import EntailmentRater
from detector.quick.look import BELOW_IN_PROCESS, QuickLook
from detector.quick.raters import LabelRater, WordedRater, read_format
from detector.settings import EncoderSettings, MilvusSettings, ModelSettings, RerankerSettings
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


P = ParamSpec("P")
T = TypeVar("T")
Owner = TypeVar("Owner")


class _Closable(Protocol):
    async def aclose(self) -> None: ...


C = TypeVar("C", bound=_Closable)


@asynccontextmanager
async def open_parts(settings: Settings, migrate: bool = True) -> AsyncIterator["Parts"]:
    async with AsyncExitStack() as stack:
        parts = Parts(settings, Shared(stack))
        if migrate:
            await parts.open_store()
        yield parts


def _once(build: Callable[Concatenate[Owner, P], T]) -> Callable[Concatenate[Owner, P], T]:
    """A method that builds once for equal positional arguments. `functools.cache` can't, as settings have no hash."""

    def shared(owner: Owner, /, *arguments: P.args, **labels: P.kwargs) -> T:
        built: list[tuple[object, T]] = vars(owner).setdefault(f"_built_{build.__name__}", [])
        for known, part in built:
            if known == arguments:
                return part
        part = build(owner, *arguments, **labels)
        built.append((arguments, part))
        return part

    return shared


class Shared:
    """What holds weights, a connection or a lock, and so is shared by the `Parts` of different settings.

    Equal arguments give the same object. `setting` only names the setting in messages. All is closed with `stack`.
    """

    def __init__(self, stack: AsyncExitStack, loaded: Sequence[SentenceEncoder] = ()) -> None:
        """`loaded` are encoders at the usual precision that the caller already has."""
        self.stack = stack
        self._sentence_encoders = {(each.name, False): each for each in loaded}
        self._cpu = ThreadPoolExecutor(1, "encoders")  # One for all the small models: each already uses every core.
        self._reader = self.own(RapidOcrReader())

    def own(self, part: C) -> C:
        self.stack.push_async_callback(part.aclose)
        return part

    @_once
    def database(self, where: str | Path) -> Database:
        return self.own(Database(where))

    @_once
    def index(
        self, database: Database, encoders: str, settings: MilvusSettings, folder: Path, revision: int | None
    ) -> Index:
        return self.own(Index(database, encoders, settings, folder, revision))

    @_once
    def media(self, settings: MediaSettings) -> MediaLoader:
        transcriber = self.own(WhisperTranscriber(settings.speech_model))
        return self.own(MediaLoader(settings, transcriber, self._reader))

    @_once
    def threads(self, media: MediaLoader, database: Database, ledger: Ledger) -> Threads:
        return Threads(media, database, ledger)

    @_once
    def model(self, settings: ModelSettings, *, setting: str) -> ModelBackend:
        model: ModelBackend = ServerModel(settings, setting) if settings.url else LocalModel(settings, setting)
        return self.own(model)

    @_once
    def seeing_model(self, settings: ModelSettings, *, setting: str) -> ModelBackend:
        """In process, one that reads only text is told what a picture shows."""
        model = self.model(settings, setting=setting)
        if settings.url or not settings.pictures:
            return model
        return WithDescriptions(model, self._describer, self._reader.read)

    @cached_property
    def _describer(self) -> ModelBackend:
        return self.own(LocalModel(ModelSettings(model=DESCRIBER, concurrency=1)))

    @_once
    def recent_answers(self, model: Model) -> Model:
        return RecentAnswers(model)

    @_once
    def classifier(self, name: str) -> Classifier:
        return Classifier(name, "quick.model", self._cpu)

    @_once
    def reranker(self, settings: RerankerSettings, full_precision: bool, *, setting: str) -> Reranker:
        if settings.url:
            return self.own(ServerReranker(settings, setting))
        if settings.model:
            return CrossEncoderReranker(settings.model, setting, self._cpu, full_precision)
        return CosineReranker()

    @_once
    def encoders(self, settings: EncoderSettings, lettering: bool) -> Encoders:
        image = self._encoder(settings, "image", settings.image, batch_size=8)
        return Encoders(image, self._encoder(settings, "text", settings.text, batch_size=64), lettering)

    def _encoder(self, settings: EncoderSettings, modality: Modality, name: str, batch_size: int) -> Encoder:
        if modality == "image" and settings.image_url:
            return self.own(ServerEncoder(name, settings.image_url, settings.api_key, "image_url"))
        if settings.url:
            return self.own(ServerEncoder(name, settings.url, settings.api_key, "url"))
        unloaded = SentenceEncoder(name, f"encoders.{modality}", settings.full_precision)
        model = self._sentence_encoders.setdefault((name, settings.full_precision), unloaded)
        return LocalEncoder(model, self._cpu, batch_size)


class Parts:
    """The components under one set of settings. Each is built on first use, and none is given this object."""

    def __init__(self, settings: Settings, shared: Shared) -> None:
        self.settings, self._shared = settings, shared
        self.stack, self.own = shared.stack, shared.own
        self.policies = Policies(settings.policies)
        self.ledger = Ledger(settings.kafka.group)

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

    @_once
    def guide(self) -> LessonGuide:
        rerank, full_precision = self.settings.rerank, self.settings.encoders.full_precision
        rerankers: dict[Modality, Reranker] = {
            "image": self._shared.reranker(rerank.image, full_precision, setting="rerank.image"),
            "text": self._shared.reranker(rerank.text, full_precision, setting="rerank.text"),
        }
        retriever = Retriever(self.database, cache(self.index), self.settings.method.top_n, among="lessons")
        return LessonGuide(retriever, Ranker(self.database, self.encoders, rerankers, self.settings.method))

    @_once
    def nearest(self) -> NearestCases:
        retriever = Retriever(self.database, cache(self.index), self.settings.method.top_n, among="all")
        return NearestCases(retriever, self.encoders.name)

    @_once
    def detector(self) -> Detector:
        return Detector(
            self.policies,
            self.encoders,
            self.guide(),
            self.judge,
            self.settings.thresholds,
            Precedents(self.nearest().retriever, self.settings.media),
            Weigher(self.nearest()),
            self.settings.audit.rate,
            guidebook=Guidebook(self.database),
            categories=self.settings.method.categories,
            quick=self.quick_look(),
        )

    @cached_property
    def threads(self) -> Threads:
        return self.threads_with(self.media)

    def threads_with(self, media: MediaLoader) -> Threads:
        return self._shared.threads(media, self.database, self.ledger)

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
        checker = PatternChecker(self.nearest(), self.encoders, self.judge.for_scores(), self.settings.checks)
        at_once = self.settings.teacher_in_effect().concurrency
        return PatternWriter(
            self.database, self.teacher, self.policies, self.settings.method, checker, self.ledger.name, at_once
        )

    @cached_property
    def policy_views(self) -> PolicyViews:
        return PolicyViews(self.database, self.policies, Weigher(self.nearest()))

    def calibrator(self) -> "Calibrator":
        from kb_sync.calibration.calibrator import Calibrator  # scikit-learn takes seconds to import.

        paper = self.detector().method_alone(self.cached_judge.for_scores())
        at_once = self.settings.judge.posts_at_once
        return Calibrator(self.database, self.media, paper, self.quick_look(cached=True), at_once)

    def drafter(self, in_background: bool = False) -> GuidanceDrafter:
        """In a worker it leaves most of the model's slots to the posts, and keeps no answers on disk."""
        judge, at_once = (self.judge, 2) if in_background else (self.cached_judge, self.settings.judge.posts_at_once)
        paper = self.detector().method_alone(judge)
        return GuidanceDrafter(self.database, self.teacher, paper, self.ledger.name, at_once)

    def _judge(self, model: Model) -> Judge:
        judge, method = self.settings.judge, self.settings.method
        if judge.url:
            return ModelJudge(model, method)
        return LocalJudge(model, method, excuses_from=EXCUSES_FROM if judge.model in (None, BUILT_IN) else None)
