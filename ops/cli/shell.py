"""What all commands share: the process's set-up, settings, exit codes and signals, and the flags that recur."""

import ctypes
import gc
import inspect
import os
import platform
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Concatenate, ParamSpec, TypeVar

import typer

from ops.cli import terminal

if TYPE_CHECKING:  # The types of what commands need. Importing them for real would slow `--help` down.
    from ops.api import Moderator
    from ops.settings import Settings
    from ops.wiring import Parts

Flags = ParamSpec("Flags")
Needed = TypeVar("Needed")
Work = Callable[Concatenate[Needed, Flags], Awaitable[bool | None]]
"""A command: what it needs, then its arguments and flags. It returns False to exit with 1."""

config_file: Path | None = None

WHEN = "a time (2026-01-31T12:00Z) or an age (6h, 7d)"
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Policy = Annotated[str | None, typer.Option(help="A policy's name or .toml file. Default: the enabled one.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Only the first so many.")]
Maps = Annotated[list[str] | None, typer.Option("--map", help="Which column holds a field, as in text=Body.")]
Labels = Annotated[list[str] | None, typer.Option("--label", help="What a label means, as in removed=harmful.")]
Images = Annotated[Path | None, typer.Option(help="The folder that holds the file's images.")]
Encoding = Annotated[str | None, typer.Option(help="The file's encoding, such as cp1252. Default: a guess.")]
Rejects = Annotated[Path | None, typer.Option(help="Write the rows that can't be used to this file.")]
By = Annotated[str | None, typer.Option(envvar="USER", help="Your name, for the history.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show how the file is read.")]


_ENVIRONMENT = {
    # torch's threads otherwise spin while they wait, which makes it many times slower on cores that it shares.
    "OMP_WAIT_POLICY": "PASSIVE",
    # Milvus Lite is built on Arrow, whose own allocator keeps several times as much after each change to the index.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # On a CPU, torch has oneDNN compile kernels for each shape of batch. Two caches would each keep 1,024 of them.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
}
_M_ARENA_MAX = -8  # From glibc's malloc.h.


def with_settings(
    app: typer.Typer, name: str | None = None, service: bool = False
) -> Callable[[Work["Settings", Flags]], None]:
    """Adds a command that is given the settings, and opens nothing. A service handles signals itself."""

    def add(work: Work["Settings", Flags]) -> None:
        def run(*arguments: Flags.args, **flags: Flags.kwargs) -> None:
            _execute(lambda settings: work(settings, *arguments, **flags), service)

        # Typer reads the flags from the signature, which has to leave out the first parameter.
        _, *flags = inspect.signature(work).parameters.values()
        run.__annotations__ = {flag.name: flag.annotation for flag in flags}
        run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
        app.command(name or work.__name__, help=inspect.getdoc(work))(run)

    return add


def with_store(app: typer.Typer, name: str | None = None) -> Callable[[Work["Parts", Flags]], None]:
    """Adds a command that is given the parts, with the store opened."""

    def add(work: Work["Parts", Flags]) -> None:
        @wraps(work)
        async def opened(settings: "Settings", /, *arguments: Flags.args, **flags: Flags.kwargs) -> bool | None:
            from ops.wiring import open_parts

            async with open_parts(settings) as parts:
                return await work(parts, *arguments, **flags)

        with_settings(app, name)(opened)

    return add


def moderator(parts: "Parts") -> "Moderator":
    from ops.api import Moderator

    return Moderator(parts)


def _execute(work: "Callable[[Settings], Awaitable[bool | None]]", service: bool) -> None:
    """Exits 0, or 1 if the work fails or returns False, or 2 on wrong usage. A signal cancels all but a service."""
    import asyncio
    import signal

    from detector import concurrency
    from detector.errors import PatmdError, UsageError
    from ops import settings
    from ops.monitoring import logs

    async def guarded() -> bool | None:
        loaded = settings.load(config_file)
        logs.configure(loaded.log, service)
        concurrency.display.set(terminal.progress)
        if not service and (task := asyncio.current_task()):
            for number in (signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await work(loaded)

    try:
        code = 1 if asyncio.run(guarded()) is False else 0
    except (KeyboardInterrupt, asyncio.CancelledError):
        terminal.note("Stopped. What was stored is kept, and the same command goes on from there.")
        code = 130
    except BrokenPipeError:
        code = 1
    except (PatmdError, OSError) as error:
        terminal.note(f"patmd: {error}")
        code = 2 if isinstance(error, UsageError) else 1
    raise typer.Exit(code)


def time_given(flag: str, text: str) -> datetime:
    from detector.errors import UsageError
    from stream.ranges import parse_bound

    with suppress(UsageError):
        if isinstance(found := parse_bound(text), datetime):
            return found
    raise UsageError(f"{flag} {text}: give {WHEN}")


def range_given(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    """From the flags of those names."""
    start = None if since is None else time_given("--since", since)
    end = None if until is None else time_given("--until", until)
    if start and end and start > end:
        raise typer.BadParameter("--since is later than --until")
    return start, end


def tune() -> None:
    """Call it before torch or Arrow is imported. Whatever the operator has set in the environment stands."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # glibc gives threads heaps of their own, and what is freed in one is of no use to the others.
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)
    gc.set_threshold(10_000)  # At the default of 700, a busy worker often collects, and walks all of torch.
