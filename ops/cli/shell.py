"""What all commands share: the process's set-up, settings, exit codes and signals, and the flags that recur."""

import ctypes
import gc
import inspect
import os
import platform
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ops.cli import terminal

if TYPE_CHECKING:  # The types of what commands need. Importing them for real would slow `--help` down.
    from detector.policies import Policies as Policies
    from detector.store.database import Database as Database
    from detector.store.ledger import Ledger as Ledger
    from kb_sync.patterns.writer import PatternWriter as PatternWriter
    from kb_sync.reviews.intake import ReviewIntake as ReviewIntake
    from ops.api import Moderator as Moderator
    from ops.desk.policies import PolicyViews as PolicyViews
    from ops.settings import Settings as Settings
    from ops.wiring import Parts as Parts

config_file: Path | None = None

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


def command(work: Callable[..., Awaitable[bool | None]], service: bool = False) -> Callable[..., None]:
    """Makes a command of an async function.

    The parameters before its `/` say what it needs: `moderator`, or any attribute of `Parts` by its name. The store is
    opened for all but `settings`. The other parameters are the command's arguments and flags.
    """
    parameters = inspect.signature(work).parameters.values()
    needs = [each.name for each in parameters if each.kind is each.POSITIONAL_ONLY]
    flags = [each for each in parameters if each.name not in needs]

    async def supplied(settings: "Settings", given: dict[str, Any]) -> bool | None:
        if needs == ["settings"]:
            return await work(settings, **given)
        from ops.api import Moderator
        from ops.wiring import open_parts

        async with open_parts(settings) as parts:
            special = {"moderator": Moderator(parts), "parts": parts}
            return await work(*(special.get(name) or getattr(parts, name) for name in needs), **given)

    def run(**given: Any) -> None:
        _execute(lambda settings: supplied(settings, given), service)

    run.__name__, run.__doc__ = work.__name__, work.__doc__
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    return run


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
    raise UsageError(f"{flag} {text}: give a time (2026-01-31T12:00Z) or an age (6h, 7d)")


def range_given(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    """From the flags of those names."""
    start = None if since is None else time_given("--since", since)
    end = None if until is None else time_given("--until", until)
    if start and end and start > end:
        raise typer.BadParameter("--since is later than --until")
    return start, end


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


def tune() -> None:
    """Call it before torch or Arrow is imported. Whatever the operator has set in the environment stands."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # glibc gives threads heaps of their own, and what is freed in one is of no use to the others.
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)
    gc.set_threshold(10_000)  # At the default of 700, a busy worker often collects, and walks all of torch.
