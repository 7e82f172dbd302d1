"""One real Apache Kafka node on loopback, for trials and tests."""

import asyncio
import base64
import socket
import time
import uuid
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from detector.errors import PatmdError, Unavailable
from stream import clients
from stream.broker.jars import ToolMissing, fetch_jars, find_java
from stream.broker.processes import child
from stream.settings import KafkaSettings

__all__ = ["LocalBroker", "ToolMissing", "free_port"]

_JVM = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
_ONE_REPLICA = (
    "offsets.topic.replication.factor",
    "offsets.topic.num.partitions",
    "transaction.state.log.replication.factor",
    "transaction.state.log.min.isr",
    "transaction.state.log.num.partitions",
)
_START_SECONDS = 180


def free_port(port: int = 0) -> int:
    """That port, or any. Raises OSError if it is taken."""
    with socket.create_server(("127.0.0.1", port)) as probe:
        return int(probe.getsockname()[1])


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
                async with child(formatting, self._log) as process:
                    if await process.wait():
                        raise self._failure("couldn't format its folder")
            self._process = await stack.enter_async_context(child([*java, "kafka.Kafka", properties], self._log))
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


def _escaped(value: str) -> str:
    """Java reads a properties file as Latin-1, with backslash escapes."""
    units = memoryview(value.encode("utf-16")[2:]).cast("H")
    return "".join(chr(unit) if 32 <= unit < 127 and chr(unit) != "\\" else f"\\u{unit:04x}" for unit in units)
