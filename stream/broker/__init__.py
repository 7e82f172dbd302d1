"""One real Apache Kafka node on loopback, for trials and tests."""

import asyncio
import base64
import ctypes
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL
from typing import Self

from filelock import FileLock, Timeout

from detector.content import digest
from detector.errors import PatmdError, Unavailable
from detector.telemetry import logger
from stream import clients
from stream.settings import KafkaSettings

log = logger(__name__)

_PR_SET_PDEATHSIG = 1

_POM = Path(__file__).with_name("pom.xml")
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"

_JVM = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
_ONE_REPLICA = (
    "offsets.topic.replication.factor",
    "offsets.topic.num.partitions",
    "transaction.state.log.replication.factor",
    "transaction.state.log.min.isr",
    "transaction.state.log.num.partitions",
)
_START_SECONDS = 180
_STOP_SECONDS = 15


class ToolMissing(PatmdError):
    """Java or Maven isn't installed."""


class LocalBroker:
    """Runs while its `async with` block does. Raises ToolMissing without Java or Maven."""

    def __init__(self, folder: Path, port: int, properties: Mapping[str, str] | None = None) -> None:
        """`properties` go into the broker's settings; their `listeners` are added to its own."""
        self.folder, self.address = folder.absolute(), f"127.0.0.1:{port}"
        self._port, self._extra = port, dict(properties or {})
        self._log = self.folder / "broker.log"

    async def __aenter__(self) -> Self:
        java = [find_java(), *_JVM, "-cp", f"{await fetch_jars()}/*"]
        self.folder.mkdir(parents=True, exist_ok=True)
        async with AsyncExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.folder / "broker.lock", blocking=False))
                free_port(self._port)
            except Timeout:
                raise PatmdError(f"a broker is already running on {self.folder}: use that one") from None
            except OSError as error:
                raise PatmdError(f"can't listen on {self.address} ({error.strerror}): choose another --port") from None
            properties = self._write_properties()
            if not (self.folder / "data" / "meta.properties").exists():
                cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
                formatting = [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "-c", properties]
                async with _child(formatting, self._log) as process:
                    if await process.wait():
                        raise self._failure("couldn't format its folder")
            self._process = await stack.enter_async_context(_child([*java, "kafka.Kafka", properties], self._log))
            await self._ready()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def wait(self) -> None:
        """Raises when the broker ends by itself."""
        await self._process.wait()
        raise self._failure("stopped")

    def _write_properties(self) -> str:
        controller = f"127.0.0.1:{free_port()}"
        listeners = [f"PLAINTEXT://{self.address}", f"CONTROLLER://{controller}", self._extra.get("listeners")]
        properties = {
            "process.roles": "broker,controller",
            "node.id": "1",
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": str(self.folder / "data"),
            "group.initial.rebalance.delay.ms": "0",
            "group.min.session.timeout.ms": "1000",
            **dict.fromkeys(_ONE_REPLICA, "1"),
            **self._extra,
            "listeners": ",".join(filter(None, listeners)),
        }
        path = self.folder / "server.properties"
        path.write_text("".join(f"{name}={_escaped(value)}\n" for name, value in properties.items()))
        return str(path)

    async def _ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self._process.returncode is None and time.monotonic() < deadline:
            with suppress(Unavailable):
                async with clients.admin(KafkaSettings(brokers=[self.address])) as admin:
                    if (await admin.describe_cluster())["brokers"]:
                        return
            await asyncio.sleep(0.3)
        raise self._failure("didn't start")

    def _failure(self, what: str) -> PatmdError:
        return PatmdError(f"Kafka {what}. The end of {self._log}:\n{self._log.read_text(errors='replace')[-1500:]}")


def free_port(port: int = 0) -> int:
    """That port, or any. Raises OSError if it is taken."""
    with socket.create_server(("127.0.0.1", port)) as probe:
        return int(probe.getsockname()[1])


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    for java in filter(None, [shutil.which("java"), home and shutil.which("java", path=Path(home, "bin"))]):
        said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
        if (version := re.search(r'version "(\d+)', said)) and int(version[1]) >= 17:
            return java
    raise ToolMissing("the local Kafka broker needs Java 17 or later, and there is none on the PATH")


async def fetch_jars() -> Path:
    """The folder of jars, in the user's cache. The first call downloads them."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "patmd")
    folder = cache / f"kafka-{digest(_POM.read_bytes())[:8]}"
    if folder.is_dir():
        return folder
    if not (maven := shutil.which("mvn")):
        raise ToolMissing("the local Kafka broker needs Maven to download it, and there is no `mvn` on the PATH")
    log.info("downloading Apache Kafka with Maven", into=str(folder))
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        pom, jars, output = shutil.copy(_POM, scratch), Path(scratch, "jars"), Path(scratch, "maven.log")
        command = [maven, "-B", "-q", "-f", pom, _COPY, "-DincludeScope=runtime", f"-DoutputDirectory={jars}"]
        async with _child(command, output) as process:
            if await process.wait():
                raise PatmdError(f"Maven couldn't download Kafka: {output.read_text(errors='replace')[:800]}")
        if not folder.is_dir():  # Another process may have been quicker.
            await asyncio.to_thread(jars.rename, folder)
    return folder


@asynccontextmanager
async def _child(command: Sequence[str], log_file: Path) -> AsyncIterator[asyncio.subprocess.Process]:
    """Ends the process on the way out. On Linux the kernel ends it too, should we be killed."""
    on_start = None
    if sys.platform == "linux":
        on_start = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))
    with log_file.open("ab") as output:
        # In a session of its own, so that Ctrl-C reaches us first and things stop in order.
        process = await asyncio.create_subprocess_exec(
            *command, stdin=DEVNULL, stdout=output, stderr=output, preexec_fn=on_start, start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            await asyncio.wait_for(process.wait(), _STOP_SECONDS)
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _escaped(value: str) -> str:
    """Java reads a properties file as Latin-1, with backslash escapes."""
    units = memoryview(value.encode("utf-16")[2:]).cast("H")
    return "".join(chr(unit) if 32 <= unit < 127 and chr(unit) != "\\" else f"\\u{unit:04x}" for unit in units)
