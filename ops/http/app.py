"""The application: probes and metrics for every role, and for the http role the API and the console."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import prometheus_client
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from detector.errors import BadInput, PatmdError
from detector.store.database import Database
from ops.http.access import may_monitor
from ops.http.guard import Guard
from ops.http.settings import HttpSettings
from ops.http.wire import BODIES, Failure, Json, answer_to
from ops.monitoring.health import Health

_FAILURES: dict[int | str, Any] = {
    "4XX": {"model": Failure, "description": "The request is at fault, and the message says how."},
    503: {"model": Failure, "description": "A dependency is down. Try again."},
}


def build(settings: HttpSettings, health: Health, database: Database, api: Sequence[APIRouter]) -> ASGIApp:
    """With no `api`, it serves only the probes and metrics."""
    app = FastAPI(
        title="patmd",
        version=version("patmd"),
        openapi_url=None,  # This also turns off FastAPI's documentation pages, which load scripts from a CDN.
        default_response_class=Json,
        dependencies=[Depends(_refuse_unknown_parameters)],
    )
    for kind in (PatmdError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _failed)

    @app.get("/healthz")
    async def healthz() -> Json:
        """The process is alive."""
        return Json({"status": "ok"})

    @app.get("/readyz", responses={503: {"description": "A dependency is down."}})
    async def readyz(request: Request) -> Json:
        """Its dependencies answer. The causes of a failure are shown only to those with the token."""
        problems = await health.problems()
        shown = problems if may_monitor(request, settings) else dict.fromkeys(problems, "unavailable")
        return Json({"status": "waiting" if problems else "ok", "problems": shown}, 503 if problems else 200)

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/openapi.json", include_in_schema=False)
    async def description() -> Json:
        return Json(app.openapi())

    if api:
        for router in api:
            app.include_router(router, responses=_FAILURES)
        _complete(app.openapi())
        console = StaticFiles(directory=Path(__file__).with_name("console"))

        @app.get("/", include_in_schema=False)
        async def page(request: Request) -> Response:
            return await console.get_response("index.html", request.scope)

        app.mount("/console", console)
    return Guard(app, settings, database)


async def _refuse_unknown_parameters(request: Request) -> None:
    """A misspelt `record=false` would keep the post, and a misspelt filter would show everything."""
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    if unknown := [name for name in request.query_params if name not in known]:
        raise BadInput(f"unknown query parameter {unknown[0][:100]!r}: this route takes {', '.join(known) or 'none'}")


def _complete(document: dict[str, Any]) -> None:
    """Adds the bodies that routes read themselves, and the token."""
    schemas = document["components"]["schemas"]
    for model in BODIES.values():
        schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas |= {**schema.pop("$defs", {}), model.__name__: schema}
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}, {}]


async def _failed(_: Request, error: Exception) -> Response:
    return answer_to(error)
