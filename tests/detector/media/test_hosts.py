"""One host's trouble stays its own. Every name resolves to loopback."""

import asyncio
from contextlib import contextmanager

import pytest
from aiohttp import web

from detector.concurrency import cancel, step_aside
from detector.media import failures
from detector.media.fetch import SMALL_BYTES, SPARED_AFTER
from detector.messages import Post

ALLOWED = {"allow_hosts": ["cdn.test"]}


def start(loader, url, count):
    return [asyncio.create_task(loader.load(Post(id="p", images=[f"{url}/{n}"]))) for n in range(count)]


async def codes(loads):
    return [problem.code for content in await asyncio.gather(*loads) for problem in content.unseen]


def hanging(after_bytes):
    async def handler(request):
        if after_bytes:
            response = web.StreamResponse()
            await response.prepare(request)
            await response.write(bytes(after_bytes))
        await asyncio.Event().wait()

    return handler


@pytest.mark.parametrize("after_bytes", [0, 10, 2 * SMALL_BYTES])
async def test_a_hanging_host_leaves_slots_for_small_and_large_files(make_loader, serve, png, after_bytes):
    bad = await serve(hanging(after_bytes))
    good = await serve(lambda request: web.Response(body=png + bytes(int(request.path[1:]) * SMALL_BYTES)))
    loader = make_loader(fetch_concurrency=4, fetch_deadline_s=300, **ALLOWED)
    stuck = start(loader, bad.url, 20)
    await asyncio.sleep(0.4)
    assert await codes(start(loader, good.url, 4)) == []
    assert len(bad.requests) == 4 and not any(load.done() for load in stuck)
    await cancel(stuck)


async def test_large_files_of_all_hosts_share_the_slots_and_waiting_costs_no_deadline(make_loader, serve, png):
    bad = [await serve(hanging(2 * SMALL_BYTES)) for _ in range(4)]
    good = await serve(lambda request: web.Response(body=png + bytes(2 * SMALL_BYTES)))
    loader = make_loader(fetch_concurrency=2, fetch_deadline_s=1, **ALLOWED)
    stuck = [task for server in bad for task in start(loader, server.url, 1)]
    await asyncio.sleep(0.4)
    waiting = start(loader, good.url, 1)
    assert (await asyncio.wait(waiting, timeout=1))[0] == set()
    assert (await codes(waiting), await codes(stuck)) == ([], ["image_timeout"] * 4)


@pytest.mark.parametrize("fault", [hanging(0), lambda request: web.Response(status=503)])
async def test_a_host_that_keeps_failing_is_spared_until_it_answers(make_loader, serve, png, monkeypatch, fault):
    monkeypatch.setattr("detector.media.fetch.PROBE_SECONDS", 0.6)
    server = await serve(lambda request: fault(request))
    loader = make_loader(fetch_concurrency=4, fetch_deadline_s=0.5, fetch_retries=0, **ALLOWED)
    found = await codes(start(loader, server.url, 40))
    assert len(found) == 40 and set(found) <= failures.TEMPORARY
    assert len(server.requests) <= 40 - found.count("image_host_spared") < SPARED_AFTER + 4
    assert (await codes(start(loader, server.url, 10))).count("image_host_spared") == 9

    def fault(request):
        return web.Response(body=png)

    assert await codes(start(loader, server.url, 40)) == []


async def test_a_host_that_refuses_some_files_is_not_spared(make_loader, serve):
    server = await serve(lambda request: web.Response(status=404 if int(request.path[1:]) % 4 == 0 else 500))
    loader = make_loader(fetch_concurrency=1, fetch_retries=0, **ALLOWED)
    assert set(await codes(start(loader, server.url, 30))) == {"image_gone", "image_fetch_failed"}


async def test_each_post_that_waits_on_a_slow_host_steps_aside_copies_too(make_loader, serve):
    aside = []

    @contextmanager
    def note():
        aside.append(1)
        try:
            yield
        finally:
            aside.pop()

    step_aside.set(note)
    bad = await serve(hanging(0))
    loader = make_loader(fetch_concurrency=2, fetch_deadline_s=1.5, **ALLOWED)
    loads = start(loader, bad.url, 3) + start(loader, bad.url, 3)
    await asyncio.sleep(0.1)
    assert aside == []
    while len(aside) < 6:
        assert not any(load.done() for load in loads)
        await asyncio.sleep(0.05)
    await cancel(loads)
    assert aside == []
