"""Every name resolves to loopback, so even a broken guard could reach only these tests' own servers."""

import asyncio
import gzip
import socket
import ssl
import tracemalloc

import pytest
import trustme
from aiohttp import web

from detector.content import digest
from detector.messages import Post
from tests.support.loader import new_loader

ALLOWED = {"allow_hosts": ["cdn.test"]}


def codes(content):
    return [problem.code for problem in content.unseen]


def redirect(to):
    return web.Response(status=302, headers={"Location": to})


@pytest.fixture
async def cdn(serve, png):
    return await serve(lambda request: web.Response(body=png, content_type="text/html"))


async def test_an_image_is_fetched_from_the_address_that_was_checked(load, cdn, png):
    lookups = []

    async def resolver(host):
        lookups.append(host)
        return ["127.0.0.1"]

    content = await load(f"http://me:pw@cdn.test:{cdn.port}/a b.png?sig=a%2Fb", resolver=resolver, **ALLOWED)
    assert (len(content.pictures), content.sources, lookups) == (1, (digest(png),), ["cdn.test"])
    (request,) = cdn.requests
    assert (request.host, request.raw_path) == (f"cdn.test:{cdn.port}", "/a%20b.png?sig=a%2Fb")
    assert request.headers["Authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize("host", ["cdn.test", "127.0.0.1", "[::ffff:127.0.0.1]", "2130706433", "cdn.test@other.test"])
async def test_a_private_address_is_refused(load, cdn, host):
    content = await load(f"http://{host}:{cdn.port}/a", allow_hosts=["elsewhere.test"])
    assert (codes(content), cdn.requests) == (["image_host_refused"], [])
    assert "media.allow_hosts" in content.unseen[0].message


async def test_a_public_host_needs_no_listing_but_all_its_addresses_must_be_public(load, cdn, monkeypatch):
    async def mixed(host):
        return ["127.0.0.1", "::ffff:127.0.0.1"]

    monkeypatch.setattr("detector.media.fetch.is_public", lambda address: address == "127.0.0.1")
    assert codes(await load(cdn.url, resolver=mixed)) == ["image_host_refused"]
    assert not cdn.requests
    assert (await load(cdn.url)).pictures


async def test_the_system_resolver_is_the_default(cdn, monkeypatch):
    answer = (socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", 0))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **options: [answer])
    loader = new_loader(**ALLOWED)
    content = await loader.load(Post(id="p", images=[cdn.url, f"http://other.test:{cdn.port}"]))
    await loader.aclose()
    assert (len(content.pictures), codes(content)) == (1, ["image_host_refused"])


async def test_each_redirect_is_checked(load, serve, cdn, png, tmp_path):
    (tmp_path / "a.png").write_bytes(png)
    targets = {
        "/inside": f"http://inside.test:{cdn.port}/",
        "/file": (tmp_path / "a.png").as_uri(),
        "/loop": "/loop",
        "/relative": "fine",
        "/fine": cdn.url,
    }
    front = await serve(lambda request: redirect(targets[request.path]))
    urls = [f"http://me:pw@cdn.test:{front.port}{path}" for path in ("/inside", "/file", "/loop", "/relative")]
    content = await load(*urls, folder=tmp_path, **ALLOWED)
    assert codes(content) == ["image_host_refused", "image_bad_reference", "image_fetch_failed"]
    assert len(content.pictures) == len(cdn.requests) == 1
    assert "Authorization" not in cdn.requests[0].headers


async def test_proxy_variables_are_ignored(load, serve, cdn, monkeypatch):
    proxy = await serve(lambda request: web.Response(status=404))
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert (await load(cdn.url, **ALLOWED)).pictures
    assert not proxy.requests


async def test_the_certificate_is_checked_for_each_name_at_one_address(make_loader, serve, png, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("cdn.test").configure_cert(tls)
    server = await serve(lambda request: web.Response(body=png), tls)
    loader = make_loader(allow_hosts=["cdn.test", "other.test"], fetch_retries=0)
    assert (await loader.load(Post(id="p", images=[f"https://cdn.test:{server.port}"]))).pictures
    content = await loader.load(Post(id="p", images=[f"https://other.test:{server.port}"]))
    assert (codes(content), len(server.requests)) == (["image_fetch_failed"], 1)
    assert "CERTIFICATE_VERIFY_FAILED" in content.unseen[0].message


@pytest.mark.parametrize(
    ("status", "code", "tries"),
    [(status, "image_gone", 1) for status in (403, 404, 410)]
    + [(status, "image_fetch_failed", 1) for status in (206, 302, 401)]
    + [(status, "image_fetch_failed", 2) for status in (429, 503)],
)
async def test_only_passing_failures_are_retried(load, serve, status, code, tries):
    server = await serve(lambda request: web.Response(status=status))
    url = f"http://me:secret@cdn.test:{server.port}/a.png?token=secret#secret"
    content = await load(url, fetch_retries=1, **ALLOWED)
    assert (codes(content), len(server.requests), content.sources) == ([code], tries, (digest(url),))
    assert content.unseen[0].message == f"image 1 ({server.url}/a.png): the server answered HTTP {status}"


async def test_a_body_cut_short_is_fetched_again(load, serve, png):
    async def handler(request):
        if len(server.requests) > 1:
            return web.Response(body=png)
        response = web.StreamResponse(headers={"Content-Length": str(len(png))})
        await response.prepare(request)
        await response.write(png[:20])
        request.transport.close()
        return response

    server = await serve(handler)
    assert (await load(server.url, **ALLOWED)).sources == (digest(png),)


async def test_a_name_that_does_not_resolve(load):
    async def nowhere(host):
        raise socket.gaierror

    (problem,) = (await load("http://cdn.test/a", resolver=nowhere, fetch_retries=0)).unseen
    assert problem.code == "image_fetch_failed"
    assert "cdn.test doesn't resolve" in problem.message


@pytest.mark.parametrize(
    "url", ["http://", "http://[z]", "http://a.test:99999/", "http://a:secret/x@b", "http://\ud800"]
)
async def test_a_malformed_url(load, url):
    async def nowhere(host):
        return []

    (problem,) = (await load(url, resolver=nowhere)).unseen
    assert problem.code == "image_bad_reference"
    assert "secret" not in problem.message


def endless(chunk, pause):
    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(chunk)
            await asyncio.sleep(pause)

    return handler


async def test_the_deadline_covers_a_body_that_drips(load, serve, png):
    server = await serve(endless(b"x", 0.02))
    content = await load(server.url, png, fetch_deadline_s=0.3, **ALLOWED)
    assert (codes(content), len(content.pictures)) == (["image_timeout"], 1)


async def test_the_deadline_covers_the_lookup(load):
    content = await load("http://cdn.test/", resolver=lambda host: asyncio.sleep(60), fetch_deadline_s=0.1)
    assert codes(content) == ["image_timeout"]


async def test_the_size_cap_holds_with_or_without_a_declared_length(load, serve, cdn, png):
    server = await serve(endless(bytes(100), 0))
    assert codes(await load(server.url, cdn.url, max_bytes=len(png) - 1, **ALLOWED)) == ["image_too_many_bytes"] * 2
    assert (await load(cdn.url, max_bytes=len(png), **ALLOWED)).pictures


async def test_a_compressed_body_is_inflated_only_up_to_the_cap(make_loader, serve, png):
    bodies = {"/fine": gzip.compress(png), "/bomb": gzip.compress(bytes(50_000_000)), "/damaged": b"not gzip"}
    server = await serve(lambda request: web.Response(body=bodies[request.path], headers={"Content-Encoding": "gzip"}))
    loader = make_loader(max_bytes=1_000_000, **ALLOWED)
    assert (await loader.load(Post(id="p", images=[f"{server.url}/fine"]))).sources == (digest(png),)
    tracemalloc.start()
    content = await loader.load(Post(id="p", images=[f"{server.url}/bomb", f"{server.url}/damaged"]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert codes(content) == ["image_too_many_bytes", "image_fetch_failed"]
    assert peak < 10_000_000
