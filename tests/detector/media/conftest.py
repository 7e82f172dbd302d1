import asyncio
import base64
import io
from pathlib import Path
from types import SimpleNamespace

import pillow_heif
import pytest
from aiohttp import web
from PIL import Image

from detector.messages import Post
from tests.support import clips
from tests.support.loader import new_loader


@pytest.fixture(scope="session")
def encode():
    """An image as the bytes of a file."""

    def encode(image, format="PNG", **options):
        buffer = io.BytesIO()
        if format == "HEIF":
            pillow_heif.from_pillow(image).save(buffer, **options)
        else:
            image.save(buffer, format, **options)
        return buffer.getvalue()

    return encode


@pytest.fixture(scope="session")
def png(encode):
    return encode(Image.new("RGB", (80, 70), "red"))


@pytest.fixture(scope="session")
def sample():
    """The bytes of a file in `inputs`."""
    return lambda name: (Path(__file__).parent / "inputs" / name).read_bytes()


@pytest.fixture
async def make_loader():
    """Loaders for which every name is loopback, so that no test can reach another machine."""
    loaders = []

    async def loopback(host):
        return ["127.0.0.1"]

    def make(resolver=loopback, **settings):
        loaders.append(new_loader(resolver=resolver, **settings))
        return loaders[-1]

    yield make
    for loader in loaders:
        await loader.aclose()


@pytest.fixture
def load(make_loader):
    """Loads one post. An image given as bytes becomes a data URI that lies about its type."""

    async def load(*images, text="", folder=None, **settings):
        references = [
            f"data:text/plain;base64,{base64.b64encode(image).decode()}" if isinstance(image, bytes) else image
            for image in images
        ]
        return await make_loader(**settings).load(Post(id="p", text=text, images=references), folder)

    return load


@pytest.fixture
def watch(make_loader):
    """Loads one post's videos. One given as bytes becomes a data URI."""

    async def watch(*videos, text="", images=(), folder=None, **settings):
        references = [clips.data_uri(video) if isinstance(video, bytes) else video for video in videos]
        post = Post(id="p", text=text, images=list(images), videos=references)
        return await make_loader(**settings).load(post, folder)

    return watch


@pytest.fixture
async def serve():
    """Starts a loopback server with one handler. It records the requests that it gets."""
    runners = []

    async def serve(handler, tls=None):
        requests = []

        async def record(request):
            requests.append(request)
            response = handler(request)
            return await response if asyncio.iscoroutine(response) else response

        runner = web.ServerRunner(web.Server(record, handler_cancellation=True), shutdown_timeout=0.1)
        runners.append(runner)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        port = runner.addresses[0][1]
        return SimpleNamespace(port=port, url=f"http://cdn.test:{port}", requests=requests)

    yield serve
    for runner in runners:
        await runner.cleanup()
