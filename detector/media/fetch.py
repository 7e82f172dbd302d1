"""Downloads a file from an address that a stranger chose."""

import asyncio
import base64
import io
import socket
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from detector.concurrency import SharedWork
from detector.errors import Unjudgeable
from detector.media import failures
from detector.media.hosts import Host
from detector.media.settings import MediaSettings, split_host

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


Resolver = Callable[[str], Awaitable[Sequence[str]]]
"""Gives a host name's IP addresses, or raises OSError."""

MAX_REDIRECTS = 5
SMALL_BYTES = 2**20
"""A download needs one of the slots that all hosts share only once it is larger."""
BUSY_HOSTS = 16
"""All hosts together have this many times one host's requests open, which bounds the sockets."""

_PORTS = {"http": 80, "https": 443}
_HEADERS = {
    "User-Agent": "patmd (content moderation)",
    "Accept": "image/jpeg,image/png,image/gif,image/webp,image/avif,image/heic,*/*;q=0.5",
    "Accept-Encoding": "identity",
    # httpx pools connections by the URL's host, which here is an address. One that was kept would serve
    # another name at that address, whose certificate was never checked.
    "Connection": "close",
}


class _Transient(Unjudgeable):
    """A failure that another try may not meet."""

    def __init__(self, message: str) -> None:
        super().__init__(failures.FETCH_FAILED, message)


class Fetcher:
    def __init__(self, settings: MediaSettings, resolver: Resolver | None = None) -> None:
        self._settings = settings
        self._resolve = resolver or self._ask_system
        # In the loop's shared pool, a look-up would spend the image's deadline waiting behind other work.
        self._lookups = ThreadPoolExecutor(2 * settings.fetch_concurrency, "media-dns")
        self._resolving = SharedWork[Sequence[str]]()  # So that one name which hangs can't take every thread.
        self._transport: httpx.AsyncHTTPTransport | None = None
        self._slots = asyncio.Semaphore(BUSY_HOSTS * settings.fetch_concurrency)
        self._large_slots = asyncio.Semaphore(settings.fetch_concurrency)

    @asynccontextmanager
    async def fetch(self, url: str, host: Host) -> AsyncIterator[bytes]:
        """The body at `url`, within the deadline and the size cap. Raises Unjudgeable.

        Its slots are kept until the block ends, so use the bytes inside. Waiting for a slot costs no deadline.
        """
        async with host.turn(), self._slots, AsyncExitStack() as held:
            try:
                with host.timed():
                    data = await self._download(url, host, held)
            except Unjudgeable as error:
                if isinstance(error, _Transient) or error.code == failures.TIMEOUT:
                    host.failed()
                else:
                    host.answered()
                raise
            host.answered()
            yield data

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
            raise Unjudgeable(
                failures.TIMEOUT, f"it didn't arrive within media.fetch_deadline_s ({seconds:g} s)"
            ) from None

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
            raise _Transient(f"the connection failed ({cause or type(error).__name__})") from None
        raise Unjudgeable(failures.FETCH_FAILED, f"it redirects more than {MAX_REDIRECTS} times")

    async def _request(self, url: httpx.URL) -> httpx.Response:
        """Connects to an address that was checked, so that a second DNS answer can't replace it."""
        if url.scheme not in _PORTS or not url.host or not 0 <= (url.port or 0) < 65_536:
            raise httpx.InvalidURL("not an http(s) URL")
        host = url.raw_host.decode("ascii")
        *preferred, last = await self._checked_addresses(host, url.port or _PORTS[url.scheme])
        headers = {**_HEADERS, "Host": url.netloc.decode("ascii")}
        if url.userinfo:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()

        async def send(address: str, connect_s: float | None) -> httpx.Response:
            extensions = {"sni_hostname": host.rstrip("."), "timeout": {"connect": connect_s}}
            request = httpx.Request("GET", url.copy_with(host=address), headers=headers, extensions=extensions)
            return await self._open_transport().handle_async_request(request)

        for address in preferred:
            try:
                return await send(address, self._settings.fetch_deadline_s / 5)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        return await send(last, None)

    async def _checked_addresses(self, host: str, port: int) -> Sequence[str]:
        addresses: Sequence[str]
        try:
            addresses = [str(ip_address(host))]
        except ValueError:
            try:
                addresses = await self._resolving.run(host, lambda: self._look_up(host))
            except OSError:
                addresses = []
        if not addresses:
            raise _Transient(f"the name {host[:253]} doesn't resolve")
        if not (all(map(is_public, addresses)) or is_listed(host, port, self._settings.allow_hosts)):
            raise Unjudgeable(
                failures.HOST_REFUSED,
                f"{host[:253]} is not a public address; if the host is yours, add it to media.allow_hosts",
            )
        return addresses

    async def _look_up(self, host: str) -> Sequence[str]:
        return await self._resolve(host)

    async def _ask_system(self, host: str) -> list[str]:
        answers = await asyncio.get_running_loop().run_in_executor(
            self._lookups, socket.getaddrinfo, host, None, socket.AF_UNSPEC, socket.SOCK_STREAM
        )
        return list(dict.fromkeys(str(answer[4][0]) for answer in answers))


def _check_status(status: int) -> None:
    message = f"the server answered HTTP {status}"
    if status in (403, 404, 410):
        raise Unjudgeable(failures.GONE, message)
    if status in (408, 429) or status >= 500:
        raise _Transient(message)
    if status not in (200, 203):
        raise Unjudgeable(failures.FETCH_FAILED, message)


async def _read_body(response: httpx.Response, max_bytes: int, make_room: Callable[[], Awaitable[None]]) -> bytes:
    """Awaits `make_room` before it holds much more than SMALL_BYTES."""
    if int(response.headers.get("Content-Length", 0)) > max_bytes:
        raise failures.too_many_bytes(max_bytes)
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
            if max(received, body.tell()) > max_bytes:
                raise failures.too_many_bytes(max_bytes)
            if body.tell() > SMALL_BYTES:
                await make_room()
        return body.getvalue()
