"""`patmd demo`, `run`, `broker`, `doctor` and `dlq`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ops.cli import shell, terminal

if TYPE_CHECKING:
    from ops.settings import Settings

app = typer.Typer()
dlq_app = typer.Typer(help="Look at dead letters, and send them again.", no_args_is_help=True)


@shell.with_settings(app)
async def demo(
    settings: "Settings",
    serve: Annotated[bool, typer.Option("--serve", help="Leave the review console running.")] = False,
) -> None:
    """Show the whole loop on bundled examples: posts, verdicts, a correction and what it teaches."""
    from ops.demo import run_demo

    await run_demo(settings, serve)


@shell.with_settings(app, service=True)
async def run(
    settings: "Settings",
    role: Annotated[
        list[str] | None,
        typer.Option(help="detect (posts), sync (reviews) or http; several with commas. Default: all."),
    ] = None,
) -> None:
    """Run the sidecar until SIGTERM or Ctrl-C."""
    import asyncio

    from ops import sidecar
    from ops.monitoring import logs
    from ops.wiring import open_parts
    from stream.consumer.agent import enforce

    roles, stop = sidecar.parse_roles(role or []), sidecar.stop_on_signal()
    enforcing = asyncio.create_task(enforce(stop, settings.worker.drain_seconds + 60))
    with logs.exporting():
        async with open_parts(settings, migrate=False) as parts:
            await sidecar.run(parts, roles, stop)
    enforcing.cancel()


@shell.with_settings(app, service=True)
async def broker(
    settings: "Settings",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on loopback.")] = 9092,
) -> None:
    """Run one Apache Kafka node for trials, until Ctrl-C. Needs Java 17 and Maven."""
    import asyncio

    from ops import sidecar
    from stream.broker import LocalBroker
    from stream.lifetime import until

    async def serve() -> None:
        async with LocalBroker(settings.data_dir / "kafka", port) as node:
            terminal.say(f"Kafka is ready at {node.address}. Its data is in {node.folder}.")
            await node.wait()

    await until(sidecar.stop_on_signal(), asyncio.create_task(serve()))


@shell.with_settings(app)
async def doctor(settings: "Settings", as_json: shell.Json = False) -> bool:
    """Try the broker, topics, store, index, encoders, model and calibration, and say how to mend each."""
    from ops.monitoring.doctor import examine
    from ops.wiring import open_parts

    findings = []
    async with open_parts(settings, migrate=False) as parts:
        async for finding in examine(parts):
            findings.append(vars(finding))
            if not as_json:
                terminal.say(f"{finding.status:<8} {finding.check:<26} {finding.message}")
    healthy = all(finding["status"] != "failed" for finding in findings)
    if as_json:
        terminal.emit({"ok": healthy, "checks": findings})
    return healthy


@shell.with_settings(dlq_app, "list")
async def list_letters(
    settings: "Settings",
    everything: Annotated[bool, typer.Option("--all", help="Also those already sent again.")] = False,
    as_json: shell.Json = False,
) -> None:
    """List the records that couldn't be used, each with its cause."""
    from stream.dead_letters import pending_letters

    rows = []
    async for letter in pending_letters(settings.kafka, everything):
        record, value = letter.record, (letter.record.value or b"").decode(errors="backslashreplace")
        if as_json:
            terminal.emit({**record.source.model_dump(), "time": record.time, "cause": letter.cause, "value": value})
        else:
            place = f"{record.topic}/{record.partition}/{record.offset}"
            rows.append([place, record.time, letter.cause, terminal.shortened(value, 60)])
    if not as_json:
        terminal.table(["origin", "time", "cause", "value"], rows) if rows else terminal.note("No dead letters.")


@shell.with_settings(dlq_app)
async def redrive(settings: "Settings", as_json: shell.Json = False) -> None:
    """Send each listed dead letter back to the topic that it came from."""
    from stream.dead_letters import redrive_letters

    terminal.report({"redriven": await redrive_letters(settings.kafka)}, as_json)
