"""`patmd demo`, `run` and `broker`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ops.cli import shell

if TYPE_CHECKING:
    from ops.settings import Settings


def demo() -> None:
    """Show the whole loop on bundled examples: posts, verdicts, a correction and what it teaches."""

    async def work(settings: "Settings") -> None:
        from ops.demo import run_demo

        await run_demo(settings)

    shell.execute(work)


def run(
    role: Annotated[
        list[str] | None, typer.Option(help="detect (posts), sync (reviews), or both with a comma. Default: all.")
    ] = None,
) -> None:
    """Run the sidecar until SIGTERM or Ctrl-C."""

    async def work(settings: "Settings") -> None:
        from ops import sidecar
        from ops.wiring import open_parts

        roles, stop = sidecar.parse_roles(role or []), sidecar.stop_on_signal()
        async with open_parts(settings, migrate=False) as parts:
            await sidecar.run(parts, roles, stop)

    shell.execute(work, service=True)


def broker(port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on loopback.")] = 9092) -> None:
    """Run one Apache Kafka node for trials, until Ctrl-C. Needs Java 17 and Maven."""

    async def work(settings: "Settings") -> None:
        import asyncio

        from ops import sidecar, terminal
        from stream.broker import LocalBroker
        from stream.lifetime import until

        async def serve() -> None:
            async with LocalBroker(settings.data_dir / "kafka", port) as node:
                terminal.say(f"Kafka is ready at {node.address}. Its data is in {node.folder}.")
                await node.wait()

        await until(sidecar.stop_on_signal(), asyncio.create_task(serve()))

    shell.execute(work, service=True)
