"""Downloads a file from an address that a stranger chose, and keeps each host's trouble to itself."""

import asyncio
import base64
import io
import math
import socket
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from cachetools import TTLCache
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from detector.concurrency import SharedWork, cancel, step_aside
from detector.errors import Unjudgeable
from detector.media import failures, files
from detector.media.settings import MediaSettings, split_host

Resolver = Callable[[str], Coroutine[None, None, Sequence[str]]]
"""Gives a host name's IP addresses, or raises OSError."""

MAX_REDIRECTS = 5
SMALL_BYTES = 2**20
"""A download needs one of the slots that all hosts share only once it is larger."""
BUSY_HOSTS = 16
"""All hosts together have this many times one host's requests open, which bounds the sockets."""
SLOW_SECONDS = 0.5
"""While a host takes longer over a request, the posts that need it give up their places to others."""
SPARED_AFTER = 8
"""Passing failures in a row, with no answer between them."""
PROBE_SECONDS = 2.0
"""A spared host gets one request this often. Its other files wait this long for that one's success."""

_PORTS = {"http": 80, "https": 443}
_HEADERS = {
    "User-Agent": "patmd (content moderation)",
    "Accept": "image/jpeg,image/png,image/gif,image/webp,image/avif,image/heic,*/*;q=0.5",
    "Accept-Encoding": "identity",
    # httpx pools connections by the URL's host, which here is an address. One that was kept would serve
    # another name at that address, whose certificate was never checked.
    "Connection": "close",
}
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` passes these, in all or in some releases of Python.
_NOT_PUBLIC = [
    ip_network("168.63.129.16/32"),  # Azure's host agent
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("224.0.0.0/4"),  # multicast
    ip_network("2001::/23"),  # protocol assignments, with Teredo, which tunnels to any IPv4 address
    ip_network("2002::/16"),  # 6to4, which does too
    ip_network("3fff::/20"),  # documentation
]


def is_public(spelling: str) -> bool:
    """Whether this is an address on the open internet. An IPv6 form of an IPv4 address counts as that address."""
    try:
        address = ip_address(spelling)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped is not None or address in _NAT64:
            address = IPv4Address(address.packed[-4:])
        elif address.scope_id or address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


def is_listed(host: str, port: int, allow_hosts: Iterable[str]) -> bool:
    try:
        name, _ = split_host(host)
    except ValueError:
        return False
    return any(split_host(entry) in ((name, None), (name, port)) for entry in allow_hosts)


class Host:
    """It has its own slots, and gets a rest once it has stopped answering."""

    def __init__(self, slots: int) -> None:
        self._slots = asyncio.Semaphore(slots)
        self.large_slots = asyncio.Semaphore(max(1, slots // 2))
        """Its share of the slots for large files, so that it leaves the other half to other hosts."""
        self._failures = 0
        self._last_probe = -math.inf
        self._overdue: set[object] = set()
        self._slow = asyncio.Event()
        self._answering = asyncio.Event()
        self._answering.set()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Holds one of the host's slots. Raises Unjudgeable if the host is being spared."""
        probing = not self._answering.is_set() and time.monotonic() - self._last_probe >= PROBE_SECONDS
        if probing:
            self._last_probe = time.monotonic()
        elif not self._answering.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(PROBE_SECONDS):
                    await self._answering.wait()
        async with self._slots:
            if not (probing or self._answering.is_set()):
                message = f"it wasn't asked for, as the last {SPARED_AFTER} or more requests to its host failed"
                raise Unjudgeable(failures.HOST_SPARED, message)
            yield

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Around one fetch: notes if it takes long."""
        request = object()

        def overdue() -> None:
            self._overdue.add(request)
            self._slow.set()

        timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, overdue)
        try:
            yield
        finally:
            timer.cancel()
            if not self._overdue and self._answering.is_set():
                self._slow.clear()
            self._overdue.discard(request)

    def answered(self) -> None:
        self._failures = 0
        self._answering.set()

    def failed(self) -> None:
        self._failures += 1
        if self._failures >= SPARED_AFTER:
            self._answering.clear()
            self._slow.set()

    @asynccontextmanager
    async def aside_if_slow(self) -> AsyncIterator[None]:
        """From the moment that the host is slow until the block ends, the caller stands aside."""

        async def watch() -> None:
            await self._slow.wait()
            with step_aside.get()():
                await asyncio.Future()

        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            await cancel([watcher])


class Fetcher:
    def __init__(self, settings: MediaSettings, resolver: Resolver | None = None) -> None:
        self._settings = settings
        self._resolve = resolver or self._ask_system
        # In the loop's shared pool, a look-up would spend the image's deadline waiting behind other work.
        self._lookups = ThreadPoolExecutor(2 * settings.fetch_concurrency, "media-dns")
        self._resolving = SharedWork[Sequence[str]]()  # So that one name which hangs can't take every thread.
        self._hosts: TTLCache[str, Host] = TTLCache(2_000, 600)
        self._transport: httpx.AsyncHTTPTransport | None = None
        self._slots = asyncio.Semaphore(BUSY_HOSTS * settings.fetch_concurrency)
        self._large_slots = asyncio.Semaphore(settings.fetch_concurrency)

    def host_of(self, url: str) -> Host:
        """The host and port that the URL names. What it redirects to counts as the same host."""
        try:
            name = urlsplit(url.strip()).netloc.rpartition("@")[2].lower()[:300]
        except ValueError:
            name = ""
        self._hosts[name] = host = self._hosts.get(name) or Host(self._settings.fetch_concurrency)
        return host

    @asynccontextmanager
    async def open(self, reference: str, folder: Path | None) -> AsyncIterator[Callable[[], bytes]]:
        """Gives a function that returns the file's bytes, and may block. Either may raise Unjudgeable.

        A download keeps its slots until the block ends, so use the bytes inside. Waiting for a slot costs no deadline.
        """
        if not files.is_url(reference):
            yield lambda: files.read(reference, folder, self._settings.max_bytes)
            return
        host = self.host_of(reference)
        async with host.turn(), self._slots, AsyncExitStack() as held:
            try:
                with host.timed():
                    data = await self._download(reference, host, held)
            except _Transient:
                host.failed()
                raise
            except Unjudgeable:
                host.answered()
                raise
            host.answered()
            yield lambda: data

    async def aclose(self) -> None:
        if self._transport:
            await self._transport.aclose()
        self._lookups.shutdown(wait=False, cancel_futures=True)

    def _open_transport(self) -> httpx.AsyncHTTPTransport:
        # On first use, as loading the certificate authorities is slow and many runs fetch nothing.
        # A bare transport, unlike a client, reads no proxy variables, keeps no cookies and logs no URLs.
        if self._transport is None:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
            self._transport = httpx.AsyncHTTPTransport(limits=limits)
        return self._transport

    async def _download(self, url: str, host: Host, held: AsyncExitStack) -> bytes:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_Transient),
            stop=stop_after_attempt(1 + self._settings.fetch_retries),
            wait=wait_random_exponential(multiplier=0.5, min=0.1, max=4),
            reraise=True,
        )
        needed = [host.large_slots, self._large_slots]
        clock, seconds = asyncio.get_running_loop().time, self._settings.fetch_deadline_s

        async def make_room() -> None:
            """Takes the slots for a large file, once. The deadline stands still meanwhile."""
            if not needed or deadline.expired():
                return
            left = (deadline.when() or 0) - clock()
            deadline.reschedule(None)
            while needed:
                await held.enter_async_context(needed.pop(0))
            deadline.reschedule(clock() + left)

        try:
            async with asyncio.timeout(seconds) as deadline:
                return await retrying(self._follow, url, make_room)
        except TimeoutError:
            message = f"it didn't arrive within media.fetch_deadline_s ({seconds:g} s)"
            raise _Transient(failures.TIMEOUT, message) from None

    async def _follow(self, address: str, make_room: Callable[[], Awaitable[None]]) -> bytes:
        try:
            url = httpx.URL(address.strip())
            for _ in range(1 + MAX_REDIRECTS):
                async with aclosing(await self._request(url)) as response:
                    if not response.has_redirect_location:
                        _check_status(response.status_code)
                        return await _read_body(response, self._settings.max_bytes, make_room)
                    url = url.join(response.headers["Location"])
        except (httpx.InvalidURL, ValueError):
            raise Unjudgeable(failures.BAD_REFERENCE, "its URL, or one that it redirects to, is not valid") from None
        except (httpx.TransportError, OSError) as error:
            # A protocol error quotes the server's bytes, which may repeat the URL's query.
            cause = "" if isinstance(error, httpx.ProtocolError) else str(error)
            message = f"the connection failed ({cause or type(error).__name__})"
            raise _Transient(failures.FETCH_FAILED, message) from None
        raise Unjudgeable(failures.FETCH_FAILED, f"it redirects more than {MAX_REDIRECTS} times")

    async def _request(self, url: httpx.URL) -> httpx.Response:
        """Connects to an address that was checked, so that a second DNS answer can't replace it."""
        if url.scheme not in _PORTS or not url.host or not 0 <= (url.port or 0) < 65_536:
            raise httpx.InvalidURL("not an http(s) URL")
        host = url.raw_host.decode("ascii")
        *preferred, last = await self._checked_addresses(host, url.port or _PORTS[url.scheme])
        headers = {**_HEADERS, "Host": url.netloc.decode("ascii")}
        if url.userinfo:
            credentials = f"{url.username}:{url.password}".encode()
            headers["Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"

        async def send(address: str, connect_s: float | None) -> httpx.Response:
            extensions = {"sni_hostname": host.rstrip("."), "timeout": {"connect": connect_s}}
            request = httpx.Request("GET", url.copy_with(host=address), headers=headers, extensions=extensions)
            return await self._open_transport().handle_async_request(request)

        for address in preferred:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return await send(address, self._settings.fetch_deadline_s / 5)
        return await send(last, None)

    async def _checked_addresses(self, host: str, port: int) -> Sequence[str]:
        addresses: Sequence[str] = []
        try:
            addresses = [str(ip_address(host))]
        except ValueError:
            with suppress(OSError):
                addresses = await self._resolving.run(host, lambda: self._resolve(host))
        if not addresses:
            raise _Transient(failures.FETCH_FAILED, f"the name {host[:253]} doesn't resolve")
        if not (all(map(is_public, addresses)) or is_listed(host, port, self._settings.allow_hosts)):
            message = f"{host[:253]} is not a public address; if the host is yours, add it to media.allow_hosts"
            raise Unjudgeable(failures.HOST_REFUSED, message)
        return addresses

    async def _ask_system(self, host: str) -> list[str]:
        answers = await asyncio.get_running_loop().run_in_executor(
            self._lookups, socket.getaddrinfo, host, None, socket.AF_UNSPEC, socket.SOCK_STREAM
        )
        return list(dict.fromkeys(str(answer[4][0]) for answer in answers))


class _Transient(Unjudgeable):
    """A failure that another try may not meet."""


def _check_status(status: int) -> None:
    message = f"the server answered HTTP {status}"
    if status in (403, 404, 410):
        raise Unjudgeable(failures.GONE, message)
    if status in (408, 429) or status >= 500:
        raise _Transient(failures.FETCH_FAILED, message)
    if status not in (200, 203):
        raise Unjudgeable(failures.FETCH_FAILED, message)


async def _read_body(response: httpx.Response, max_bytes: int, make_room: Callable[[], Awaitable[None]]) -> bytes:
    """Awaits `make_room` before it holds much more than SMALL_BYTES."""
    failures.check_bytes(int(response.headers.get("Content-Length", 0)), max_bytes)
    # Object stores compress whatever was asked for, and httpx would inflate each chunk with no limit. Like a
    # browser, we take any other value of the header for a mistake, and let the content tell.
    compressed = response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip", "deflate")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32) if compressed else None
    received = 0
    if compressed:  # One chunk may inflate to the whole cap.
        await make_room()
    # Closed on the way out, so that an error's traceback doesn't keep the bytes alive.
    with io.BytesIO() as body:
        async for chunk in response.aiter_raw():
            received += len(chunk)
            try:
                body.write(inflater.decompress(chunk, max_bytes + 1 - body.tell()) if inflater else chunk)
            except zlib.error:
                raise Unjudgeable(failures.FETCH_FAILED, "the server's compressed answer is damaged") from None
            failures.check_bytes(max(received, body.tell()), max_bytes)
            if body.tell() > SMALL_BYTES:
                await make_room()
        return body.getvalue()
