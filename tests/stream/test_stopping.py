import asyncio
import subprocess
import sys
from types import SimpleNamespace

import pytest

from stream.consumer.agent import Agent
from stream.settings import WorkerSettings


async def test_a_stop_that_comes_as_a_commit_ends_is_not_lost():
    committed = asyncio.get_running_loop().create_future()
    agent = Agent("group", "topic", SimpleNamespace(publisher=SimpleNamespace(settings=None)), WorkerSettings())
    agent._subscription = SimpleNamespace(commit=lambda *_: committed)
    term = SimpleNamespace(assignment=None, window=SimpleNamespace(committable=lambda: {0: 1}), committed={})
    committing = asyncio.create_task(agent._commit(term))
    await asyncio.sleep(0)
    committed.set_result(None)
    committing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await committing


def test_a_worker_that_ignores_the_stop_is_ended():
    program = """
import asyncio, logging
logging.basicConfig()
from stream.consumer.agent import enforce

async def main():
    (stop := asyncio.Event()).set()
    await enforce(stop, 0.1)
    await asyncio.Event().wait()

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "after it was told to stop" in done.stdout + done.stderr
