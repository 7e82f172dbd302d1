import gc
import os
from contextlib import AsyncExitStack

import pytest
from hypothesis import settings as hypothesis_settings

from detector.media.settings import MediaSettings
from detector.models.speech import WhisperTranscriber
from detector.settings import EncoderSettings
from ops.settings import Settings
from ops.wiring import Parts, Shared
from stream.broker import ToolMissing
from tests.support.encoders import EncoderServer, SharedEncoder
from tests.support.model_server import ModelServer
from tests.support.platform import Installation, Platform
from tests.support.services import Kafka, Postgres, missing

# As the command does.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
gc.set_threshold(10_000)

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

HEAVY_FIXTURES = {"real_encoders", "whisper", "postgres", "start_kafka"}
"""Each fixture here that loads a model or starts a real server is one of these, or uses one."""


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses.
def pytest_collection_modifyitems(items):
    """A test that gets its model, server or slow process in another way carries the marker itself."""
    for item in items:
        if HEAVY_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.heavy)


@pytest.fixture
def model():
    server = ModelServer().start()
    yield server
    server.stop()


@pytest.fixture
def every_case_bears(monkeypatch):
    """For tests of what follows retrieval: the nearest cases are shown, however far off."""
    monkeypatch.setattr("detector.method.lessons._are_alike", lambda ours, theirs: True)


@pytest.fixture(scope="session")
def real_encoders():
    """They load now, so that no test's time limit has to cover that."""
    names = EncoderSettings()
    encoders = [SharedEncoder(name) for name in (names.image, names.text)]
    for encoder in encoders:
        encoder.load()
    return encoders


@pytest.fixture(scope="session")
def encoders_url(real_encoders):
    server = EncoderServer(real_encoders).start()
    yield server.url
    server.stop()


@pytest.fixture(scope="session")
def whisper():
    return WhisperTranscriber(MediaSettings().speech_model)


@pytest.fixture
async def make_parts(tmp_path, model, real_encoders):
    async with AsyncExitStack() as stack:

        async def make(**given):
            settings = Settings.model_validate(
                {"data_dir": tmp_path / "patmd-data", "judge": {"url": model.url}} | given
            )
            parts = Parts(settings, Shared(await stack.enter_async_context(AsyncExitStack()), real_encoders))
            await parts.database.migrate()
            return parts

        yield make


@pytest.fixture
async def parts(make_parts):
    return await make_parts()


@pytest.fixture(scope="session")
def postgres():
    server = Postgres().start()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.heavy)])
def new_database(request, tmp_path_factory):
    """Makes the URL of an empty database, of each kind in turn."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/patmd.db"


@pytest.fixture
async def store(make_parts, new_database):
    """Parts on each kind of database in turn."""
    return await make_parts(database_url=new_database())


@pytest.fixture(scope="session")
def start_kafka(tmp_path_factory):
    started = []

    def start(properties=None):
        try:
            started.append(Kafka(tmp_path_factory.mktemp("kafka"), properties).start())
        except ToolMissing as error:
            missing(str(error))
        return started[-1]

    yield start
    for each in started:
        each.stop()


@pytest.fixture(scope="session")
def kafka(start_kafka):
    return start_kafka()


@pytest.fixture
def make_platform(kafka, tmp_path, model, encoders_url):
    made = []

    def make(broker=kafka, **settings):
        made.append(Platform(broker, tmp_path, model, **{"encoders__url": encoders_url} | settings))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def platform(make_platform):
    return make_platform().create_topics()


@pytest.fixture
def patmd(tmp_path, model, encoders_url):
    return Installation(tmp_path, judge__url=model.url, encoders__url=encoders_url)
