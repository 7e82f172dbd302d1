"""Child processes that don't outlive us."""

import asyncio
import ctypes
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

_PR_SET_PDEATHSIG = 1


@asynccontextmanager
async def child(command: Sequence[str], log_file: Path, grace: float = 15) -> AsyncIterator[asyncio.subprocess.Process]:
    """Ends the process on the way out. On Linux the kernel ends it too, should we be killed."""
    tie = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL)) if sys.platform == "linux" else None
    with log_file.open("ab") as output:
        # In a session of its own, so that Ctrl-C reaches us first and things stop in order.
        process = await asyncio.create_subprocess_exec(
            *command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, preexec_fn=tie, start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            await asyncio.wait_for(process.wait(), grace)
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
