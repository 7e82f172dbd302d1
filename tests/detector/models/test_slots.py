import asyncio

from detector.models import slots
from detector.models.slots import Slots, Urgency


async def order_of(urgencies, cancelled=()):
    one, order = Slots(1), []

    async def ask(number, urgency):
        with slots.at(urgency):
            async with one.taken():
                order.append(number)
                await asyncio.sleep(0)

    async with one.taken():
        asking = [asyncio.create_task(ask(*each)) for each in enumerate(urgencies)]
        await asyncio.sleep(0)
        for number in cancelled:
            asking[number].cancel()
    await asyncio.gather(*asking, return_exceptions=True)
    return order


async def test_live_posts_go_before_background_work_which_still_gets_its_turns():
    order = await order_of([Urgency.BACKGROUND] * 2 + [Urgency.LIVE] * 20)
    assert order == [*range(2, 10), 0, *range(10, 18), 1, *range(18, 22)]


async def test_urgent_calls_go_first_and_nothing_starves():
    order = await order_of([Urgency.BACKGROUND, Urgency.LIVE] + [Urgency.URGENT] * 20)
    assert order[:8] == [*range(2, 10)] and set(order[8:10]) == {0, 1}


async def test_a_caller_that_gives_up_loses_no_slot():
    assert await order_of([Urgency.LIVE] * 4, cancelled=[0, 2]) == [1, 3]
