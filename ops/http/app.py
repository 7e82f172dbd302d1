"""The application and its server: probes and metrics for every role, and for the http role the API and console."""

import asyncio
import socket
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import prometheus_client
import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from detector.errors import BadInput, PatmdError, UsageError
from detector.store.database import Database
from detector.telemetry import logger
from ops.api import Moderator
from ops.desk.queue import Desk
from ops.http import desk_routes, incident_routes, knowledge_routes, post_routes
from ops.http.access import Guard, may_monitor
from ops.http.settings import HttpSettings
from ops.http.wire import Json, Route, answer_to, fails
from ops.monitoring.health import Health
from ops.wiring import Parts
from stream.formats.decoders import ReviewDecoder

# A request is lost if it is sent as the server closes an idle connection, so the client must be the first to close.
_IDLE_SECONDS = 120
log = logger(__name__)


class CannotListen(PatmdError):
    pass


class Alive(BaseModel):
    status: Literal["ok"]


class Ready(BaseModel):
    status: Literal["ok", "waiting"]
    problems: dict[str, str]


def build(settings: HttpSettings, health: Health, database: Database, api: Sequence[APIRouter]) -> ASGIApp:
    """With no `api`, it serves only the probes and metrics."""
    app = FastAPI(
        title="patmd",
        version=version("patmd"),
        openapi_url=None,  # This also turns off FastAPI's documentation pages, which load scripts from a CDN.
        responses=fails("4XX"),
        dependencies=[Depends(_refuse_unknown_parameters)],
    )
    app.router.route_class = Route
    for kind in (PatmdError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _failed)

    @app.get("/healthz")
    async def healthz() -> Alive:
        """The process is alive."""
        return Alive(status="ok")

    @app.get("/readyz", response_model=Ready, responses={503: {"model": Ready, "description": "A dependency is down."}})
    async def readyz(request: Request) -> Json:
        """Its dependencies answer. The causes of a failure are shown only to those with the token."""
        problems = await health.problems()
        shown = problems if may_monitor(request, settings) else dict.fromkeys(problems, "unavailable")
        return Json(Ready(status="waiting" if problems else "ok", problems=shown), 503 if problems else 200)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/openapi.json", include_in_schema=False)
    async def description() -> Response:
        document = app.openapi()
        # The guard checks the token, and may need none, so FastAPI can't tell of it.
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return JSONResponse(document | {"security": [{"token": []}, {}]})

    if api:
        for router in api:
            app.include_router(router)
        console = StaticFiles(directory=Path(__file__).with_name("console"))

        @app.get("/", include_in_schema=False)
        async def page(request: Request) -> Response:
            return await console.get_response("index.html", request.scope)

        app.mount("/console", console)
    return Guard(app, settings, database)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The sidecar handles them, so that every role drains.


def listen(settings: HttpSettings) -> socket.socket:
    if not (settings.is_loopback or settings.secret):
        raise UsageError(f"http.host is {settings.host!r}, which others can reach: set http.token too")
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise CannotListen(
            f"can't listen on {settings.host}:{settings.port} ({error.strerror}): choose another http.port"
        ) from None


async def serve(app: ASGIApp, listener: socket.socket, drain_seconds: float) -> None:
    """Runs until cancelled, and then lets the requests in flight finish."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        log_config=None,
        access_log=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=int(drain_seconds),
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving


def chores(parts: Parts, health: Health, api: bool, required: bool) -> list[Coroutine[Any, Any, None]]:
    """It listens at once. With no `api` it serves only the probes and metrics, and only if a port is set."""
    settings = parts.settings.http
    if not (api or "port" in settings.model_fields_set):
        return []
    try:
        listener = parts.stack.enter_context(listen(settings))
    except CannotListen as error:
        if required:
            raise
        log.warning("running without HTTP", cause=str(error))  # As a second worker on one machine does.
        return []
    log.info("listening", url=f"http://{settings.host}:{settings.port}")
    application = build(settings, health, parts.database, _routes(parts, health) if api else [])
    return [serve(application, listener, parts.settings.worker.drain_seconds)]


async def _refuse_unknown_parameters(request: Request) -> None:
    """A misspelt `record=false` would keep the post, and a misspelt filter would show everything."""
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    if unknown := [name for name in request.query_params if name not in known]:
        raise BadInput(f"unknown query parameter {unknown[0][:100]!r}: this route takes {', '.join(known) or 'none'}")


async def _failed(_: Request, error: Exception) -> Response:
    return answer_to(error)


def _routes(parts: Parts, health: Health) -> list[APIRouter]:
    settings, store = parts.settings, (parts.database, parts.ledger, parts.policies)
    decoder = parts.own(ReviewDecoder(settings.reviews, settings.input))
    desk = Desk(*store, parts.intake, timedelta(seconds=settings.http.lease_seconds))
    moderator = Moderator(parts, has_chores=True)
    return [
        post_routes.routes(moderator, desk, decoder, settings),
        desk_routes.queue_routes(desk),
        incident_routes.routes(parts.incidents(has_chores=True), parts.policies, parts.media),
        desk_routes.lookup_routes(*store, parts.undoer),
        knowledge_routes.case_routes(parts.database),
        knowledge_routes.policy_routes(parts.policy_views, partial(parts.drafter, in_background=True)),
        desk_routes.overview_routes(*store, health, moderator.status),
    ]
