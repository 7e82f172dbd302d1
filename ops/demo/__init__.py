"""`patmd demo`: the whole loop, computed live, in a folder that is removed afterwards."""

import logging
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from detector.models.local import BUILT_IN
from detector.settings import CheckSettings
from ops import sidecar
from ops.api import Moderator
from ops.cli import terminal
from ops.demo.story import DirectRoute, Route, Script, play, step, through_kafka
from ops.http import app
from ops.monitoring import logs
from ops.settings import Settings
from ops.wiring import Parts, open_parts
from stream.broker import LocalBroker, ToolMissing, free_port
from stream.settings import KafkaSettings, WorkerSettings

_BUILT_IN = f"""\
With no model server, the judge is {BUILT_IN}, in this process. The first run downloads about 10 GB.
For a larger judge, start vLLM and set PATMD_JUDGE__URL=http://HOST:8000/v1."""


async def run_demo(given: Settings, serve: bool) -> None:
    script = Script.load()
    if "level" not in given.log.model_fields_set:
        logs.configure(given.log.model_copy(update={"level": "warning"}))
        logging.getLogger("detector.models.weights").setLevel(logging.INFO)  # A download's progress.
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="patmd-demo-")))
        broker = LocalBroker(folder / "kafka", free_port())
        parts = await stack.enter_async_context(open_parts(_settings(given, script, folder, broker.address)))
        if serve:
            app.listen(given.http).close()  # A port that is taken should be told now, not at the end.
        await parts.judge_model.check()
        model = await parts.judge_model.name()
        terminal.say(_BUILT_IN if model == BUILT_IN and not given.judge.url else f"The judge is {model}.")

        step("Starting Kafka and the sidecar")
        route: Route
        try:
            await stack.enter_async_context(broker)
            route = await stack.enter_async_context(through_kafka(parts))
            terminal.say(f"Apache Kafka is running at {broker.address}.")
        except ToolMissing as error:
            terminal.say(f"Running without a broker (Java and Maven provide one): {error}.")
            route = DirectRoute(Moderator(parts))
        await play(parts, route, script)
        if serve:
            await _serve(parts, route, script)


async def _serve(parts: Parts, route: Route, script: Script) -> None:
    step("Publishing a few more posts, for the review queue")
    for post in script.for_the_queue:
        await route.post(post)
    for _ in script.for_the_queue:
        await route.next_verdict()
    http = parts.settings.http
    terminal.say(f"The console is at http://{http.host}:{http.port}. Ctrl-C stops the demo and removes its data.")
    await sidecar.run(parts, ["http"], sidecar.stop_on_signal())


def _settings(given: Settings, script: Script, folder: Path, broker: str) -> Settings:
    """The user's models, but never their store, index or topics."""
    models = {name: getattr(given, name) for name in ("judge", "teacher", "quick", "encoders", "rerank", "http")}
    return Settings(
        data_dir=folder,
        policies=[script.policy],
        method=given.method,
        checks=CheckSettings(cases=0),
        kafka=KafkaSettings(brokers=[broker], partitions=1),
        worker=WorkerSettings(drain_seconds=0, preload=False),
        **models,
    )
