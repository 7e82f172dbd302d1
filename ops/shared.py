"""The components that hold weights, a connection or a lock, built once however many sets of settings need them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from detector.index.case_index import Index
from detector.index.recent import RecentIndex
from detector.live.threads import Threads
from detector.media.loader import MediaLoader
from detector.media.settings import MediaSettings
from detector.models.described import DESCRIBER, WithDescriptions
from detector.models.encoders import Encoder, Encoders, LocalEncoder, Modality, SentenceEncoder, ServerEncoder
from detector.models.lettering import RapidOcrReader
from detector.models.local import Classifier, LocalModel
from detector.models.protocol import Model, ModelBackend, RecentAnswers
from detector.models.rerankers import CosineReranker, CrossEncoderReranker, Reranker, ServerReranker
from detector.models.server import ServerModel
from detector.models.speech import WhisperTranscriber
from detector.settings import EncoderSettings, MilvusSettings, ModelSettings, RerankerSettings
from detector.store.database import Database
from detector.store.ledger import Ledger

P = ParamSpec("P")
T = TypeVar("T")
Owner = TypeVar("Owner")


class _Closable(Protocol):
    async def aclose(self) -> None: ...


C = TypeVar("C", bound=_Closable)


def once(build: Callable[Concatenate[Owner, P], T]) -> Callable[Concatenate[Owner, P], T]:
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

    @once
    def database(self, where: str | Path) -> Database:
        return self.own(Database(where))

    @once
    def index(
        self, database: Database, encoders: str, settings: MilvusSettings, folder: Path, revision: int | None
    ) -> Index:
        return self.own(Index(database, encoders, settings, folder, revision))

    @once
    def recent_index(self, database: Database, encoders: str, settings: MilvusSettings, folder: Path) -> RecentIndex:
        return self.own(RecentIndex(database, encoders, settings, folder))

    @once
    def media(self, settings: MediaSettings) -> MediaLoader:
        transcriber = self.own(WhisperTranscriber(settings.speech_model))
        return self.own(MediaLoader(settings, transcriber, self._reader))

    @once
    def threads(self, media: MediaLoader, database: Database, ledger: Ledger) -> Threads:
        return Threads(media, database, ledger)

    @once
    def model(self, settings: ModelSettings, *, setting: str) -> ModelBackend:
        model: ModelBackend = ServerModel(settings, setting) if settings.url else LocalModel(settings, setting)
        return self.own(model)

    @once
    def seeing_model(self, settings: ModelSettings, *, setting: str) -> ModelBackend:
        """In process, one that reads only text is told what a picture shows."""
        model = self.model(settings, setting=setting)
        if settings.url or not settings.pictures:
            return model
        return WithDescriptions(model, self._describer, self._reader.read)

    @cached_property
    def _describer(self) -> ModelBackend:
        return self.own(LocalModel(ModelSettings(model=DESCRIBER, concurrency=1)))

    @once
    def recent_answers(self, model: Model) -> Model:
        return RecentAnswers(model)

    @once
    def classifier(self, name: str) -> Classifier:
        return Classifier(name, "quick.model", self._cpu)

    @once
    def reranker(self, settings: RerankerSettings, full_precision: bool, *, setting: str) -> Reranker:
        if settings.url:
            return self.own(ServerReranker(settings, setting))
        if settings.model:
            return CrossEncoderReranker(settings.model, setting, self._cpu, full_precision)
        return CosineReranker()

    @once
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
