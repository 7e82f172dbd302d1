import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from cachetools import LRUCache

from detector.concurrency import Batcher, SharedWork, in_order, together


async def test_results_come_in_order_with_a_bounded_number_running():
    draw, running, most = random.Random(1), set(), []

    async def work(item):
        running.add(item)
        most.append(len(running))
        await asyncio.sleep(draw.random() / 200)
        running.remove(item)
        return item

    assert [item async for item in in_order(work, range(100), 7)] == list(range(100))
    assert max(most) == 7


async def test_the_first_failure_cancels_the_rest():
    async def fail():
        raise KeyError

    slow = asyncio.create_task(asyncio.sleep(60))
    with pytest.raises(KeyError):
        await together([slow, fail()])
    assert slow.cancelled()


async def test_callers_share_a_batch_but_not_a_failure():
    batches = []

    def invert(items):
        batches.append(items)
        return [1 / item for item in items]

    with ThreadPoolExecutor(1) as thread:
        batcher = Batcher(invert, thread, 3)
        results = await asyncio.gather(*map(batcher.submit, [1, 2, 4, 0, 5]), return_exceptions=True)
    assert batches[:2] == [[1, 2, 4], [0, 5]]
    assert results[:3] + results[4:] == [1, 0.5, 0.25, 0.2] and isinstance(results[3], ZeroDivisionError)


async def test_shared_work_keeps_a_result_but_no_failure():
    shared, divisors = SharedWork(LRUCache(1)), [2, 0]

    async def work():
        return 0 / divisors.pop()

    failed = await asyncio.gather(shared.run("key", work), shared.run("key", work), return_exceptions=True)
    assert [type(each) for each in failed] == [ZeroDivisionError] * 2
    assert [await shared.run("key", work), await shared.run("key", work)] == [0, 0]
