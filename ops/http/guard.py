"""What every request must pass: its Host, its origin, the rate and size limits, and signing in."""

from ipaddress import ip_address
from typing import Any, cast
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, Response
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from detector.errors import Unavailable
from detector.store.database import Database
from ops.http import access
from ops.http.settings import HttpSettings
from ops.http.wire import answer_to, failure

PROBES = ("/healthz", "/readyz")
_PROTECTED = ("/v1/", "/metrics")
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, settings: HttpSettings, database: Database) -> None:
        self._app, self._settings, self._database = app, settings, database
        self._forwarded: Any = ProxyHeadersMiddleware(cast(Any, self._guarded), settings.proxies)
        self._names = {"localhost", *(name.lower() for name in (settings.host, *settings.allow_hosts))}
        self._rate = RateLimitItemPerMinute(settings.requests_per_minute)
        self._limiter = FixedWindowRateLimiter(MemoryStorage())
        self._too_large = f"the request is over http.max_body_bytes ({settings.max_body_bytes:,})"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        Request(scope).state.peer = scope["client"][0]  # After this, the client is the one that a proxy names.
        await self._forwarded(scope, receive, send)

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._settings.max_body_bytes:
                raise HTTPException(413, self._too_large)
            return message

        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = None if scope["path"] in PROBES else await self._refusal(Request(scope))
        await (refusal or self._app)(scope, counted, hardened)

    async def _refusal(self, request: Request) -> Response | None:
        headers, protected = request.headers, request.scope["path"].startswith(_PROTECTED)
        if not self._is_ours(headers.get("host", "")):
            return failure(400, "foreign_host", "the Host header isn't one of ours: add its name to http.allow_hosts")
        if protected and _is_cross_site(request):
            return failure(403, "cross_site", "a page of another site may not call this server")
        if not self._limiter.hit(self._rate, request.client.host if request.client else ""):
            return failure(429, "too_many_requests", "over http.requests_per_minute", {"retry-after": "10"})
        if request.scope["path"].startswith("/metrics") and not access.may_monitor(request, self._settings):
            advice = "send http.token as a bearer token. With none set, the metrics are served to no proxy"
            return failure(401, "unauthorized", advice, {"www-authenticate": "Bearer"})
        if request.scope["path"].startswith("/v1/"):
            try:
                request.state.caller = await access.identify(request, self._settings, self._database)
            except (HTTPException, Unavailable) as error:
                return answer_to(error)
        if int(headers.get("content-length", 0)) > self._settings.max_body_bytes:
            return failure(413, "too_large", self._too_large)
        return None

    def _is_ours(self, host: str) -> bool:
        """An address always is: DNS rebinding needs a name."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return "@" not in host and (name.rstrip(".") in self._names or bool(ip_address(name)))
        except ValueError:
            return False


def _is_cross_site(request: Request) -> bool:
    """Browsers send at least one of these headers. Other clients send neither, and act for nobody else."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
