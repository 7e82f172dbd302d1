"""Who is calling, what they may do, and what every request must pass: its Host, its origin, its rate and size."""

import hmac
import re
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Annotated, Any, cast
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request, Response
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from detector.errors import Unavailable
from detector.messages import Review
from detector.store import users
from detector.store.database import Connection, Database
from detector.store.users import Role
from detector.waiting import LEAD_AUTHORITY
from ops.http.settings import HttpSettings, is_loopback
from ops.http.wire import Change, answer_to, failure

_PROXY_HEADER = re.compile(
    r"""
    (x-)?(original-)?forwarded.* | via | cdn-loop | remote-(user|addr)
    | .*(real|client|connecting|originating|remote|proxyuser)-?ip
    | (x-original|x-envoy|x-auth-request|cf|tailscale)-.*
    """,
    re.VERBOSE,
)
"""The names of the headers that proxies, tunnels and load balancers add."""
_HOW_TO_GET_IN = "`patmd users add NAME --role lead` on the server prints a token, or set http.token"
PROBES = ("/healthz", "/readyz")
_PROTECTED = ("/v1/", "/metrics")
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Caller:
    name: str | None
    """None for `http.token`, and where no sign-in is needed. That caller may do anything, in any name."""
    role: Role

    @property
    def leads(self) -> bool:
        return self.role == "lead"

    @property
    def authority(self) -> int:
        return LEAD_AUTHORITY if self.name and self.leads else 0

    def name_on(self, change: Change) -> str | None:
        return self.name or change.by

    def signed(self, review: Review) -> Review:
        """A user's review has their name, their role's authority and our time, whatever it says."""
        own = {"reviewer": self.name, "authority": self.authority, "reviewed_at": None}
        return review.model_copy(update=own) if self.name else review


_OPERATOR = Caller(None, "lead")


def is_local(request: Request) -> bool:
    """Whether a program on this machine made the request itself. A proxy here connects from loopback too."""
    if any(_PROXY_HEADER.fullmatch(name.replace("_", "-")) for name in request.headers):
        return False
    if request.scope["http_version"] == "1.0":  # Unless it is told otherwise, nginx leaves no other sign.
        return False
    try:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
    except ValueError:
        return False
    return is_loopback(request.state.peer) and is_loopback(host.rstrip("."))


def may_monitor(request: Request, settings: HttpSettings) -> bool:
    """Whether it carries `http.token` or, with none set, is local. The probes and metrics mustn't need the store."""
    return _has_secret(request, settings) if settings.secret else is_local(request)


async def identify(request: Request, settings: HttpSettings, database: Database) -> Caller:
    """Raises HTTPException, or Unavailable."""
    names = request.headers.getlist(settings.user_header) if settings.user_header else []
    if names and settings.is_proxy(request.state.peer):
        name = names[0].encode("latin-1").decode(errors="replace").strip()
        if len(names) == 1 and (user := await database.read(users.named, name)):
            return Caller(user.name, user.role)
        raise HTTPException(403, f"{name[:100]!r} isn't a user here: ask to be added with `patmd users add`")
    if _has_secret(request, settings):
        return _OPERATOR
    return await database.read(_by_token, _bearer(request), settings, is_local(request))


def require_lead(caller: Caller) -> Caller:
    if not caller.leads:
        raise HTTPException(403, f"only a lead may do this, and {caller.name} is a moderator")
    return caller


async def _anyone(request: Request) -> Caller:
    caller: Caller = request.state.caller  # The guard has put it there.
    return caller


async def _lead(request: Request) -> Caller:
    return require_lead(await _anyone(request))


Anyone = Annotated[Caller, Depends(_anyone)]
Lead = Annotated[Caller, Depends(_lead)]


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
        if request.scope["path"].startswith("/metrics") and not may_monitor(request, self._settings):
            advice = "send http.token as a bearer token. With none set, the metrics are served to no proxy"
            return failure(401, "unauthorized", advice, {"www-authenticate": "Bearer"})
        if request.scope["path"].startswith("/v1/"):
            try:
                request.state.caller = await identify(request, self._settings, self._database)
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


def _has_secret(request: Request, settings: HttpSettings) -> bool:
    return bool(settings.secret) and hmac.compare_digest(_bearer(request).encode("latin-1"), settings.secret.encode())


def _by_token(connection: Connection, token: str, settings: HttpSettings, local: bool) -> Caller:
    user = users.with_token(connection, token)
    if user and not user.removed:
        return Caller(user.name, user.role)
    is_open = not (settings.secret or settings.user_header or users.any_ever(connection))
    if is_open and local:
        return _OPERATOR
    if is_open:
        advice = f"a request that comes through a proxy needs a token: {_HOW_TO_GET_IN}"
    elif user:
        advice = "this token's user was removed: `patmd users add NAME` on the server prints a new token"
    elif settings.secret or users.any_current(connection):
        advice = "send your own token, or http.token, as a bearer token"
    else:
        advice = f"this server needs a token, and has no user now: {_HOW_TO_GET_IN}"
    raise HTTPException(401, advice, {"www-authenticate": "Bearer"})


def _bearer(request: Request) -> str:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def _is_cross_site(request: Request) -> bool:
    """Browsers send at least one of these headers. Other clients send neither, and act for nobody else."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
