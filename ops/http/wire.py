"""JSON in and out as on Kafka, where long integers and lone surrogates survive, and the shape of errors."""

from collections.abc import Callable, Coroutine
from functools import wraps
from http import HTTPStatus
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, GetPydanticSchema
from pydantic_core import CoreSchema, core_schema
from starlette.exceptions import HTTPException

from detector import jsontext
from detector.errors import Conflict, NotFound, Unavailable
from detector.messages import Id, Message, Problem
from detector.policies import NAME

PolicyName = Annotated[str | None, Query(pattern=NAME)]
Limit = Annotated[int, Query(ge=1, le=200)]
M = TypeVar("M", bound=Message)

_MEANINGS: dict[int | str, str] = {
    "4XX": "Bad input (400), no token (401), another site (403), too large (413) or too many (429).",
    403: "Only a lead may do this.",
    404: "Nothing has that id.",
    409: "Someone else has changed it meanwhile.",
    503: "A dependency is down. Try again.",
}


def _parsing(model: type[Message], handler: GetCoreSchemaHandler) -> CoreSchema:
    return core_schema.no_info_before_validator_function(lambda raw: model.parse(jsontext.loads(raw)), handler(model))


Body = Annotated[M, GetPydanticSchema(_parsing)]
"""A route's body, which is read as a Kafka record is, whatever its content type. A wrong one raises BadInput."""


class Change(Message):
    """The body of a request that changes something. A misspelt field is refused, as it may have been a safeguard."""

    model_config = ConfigDict(extra="forbid")

    by: Id | None = None
    """Who asks for it. A user's token outranks it."""

    @classmethod
    def noun(cls) -> str:
        return "valid request"


class Json(Response):
    media_type = "application/json"

    def render(self, content: BaseModel) -> bytes:
        return jsontext.dumps(content.model_dump())


class Failure(BaseModel):
    error: Problem


class Done(BaseModel):
    """Nothing more is to be said."""


class Route(APIRoute):
    """Keeps FastAPI's own JSON, which refuses lone surrogates, away from a route's body and its answer."""

    def __init__(self, path: str, endpoint: Callable[..., Coroutine[Any, Any, Any]], **options: Any) -> None:
        @wraps(endpoint)
        async def answering(**arguments: Any) -> Any:
            answer = await endpoint(**arguments)
            return Json(answer) if isinstance(answer, BaseModel) else answer

        super().__init__(path, answering, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def unparsed(request: Request) -> Response:
            return await handle(_UnparsedRequest(request.scope, request.receive))

        return unparsed


class _UnparsedRequest(Request):
    async def json(self) -> bytes:
        return await self.body()


def router() -> APIRouter:
    return APIRouter(prefix="/v1", route_class=Route, responses=fails(503))


def fails(*statuses: int | str) -> dict[int | str, dict[str, Any]]:
    """A route's error answers, for its `responses`."""
    return {status: {"model": Failure, "description": _MEANINGS[status]} for status in statuses}


def failure(status: int, code: str, message: str, headers: dict[str, str] | None = None) -> Json:
    return Json(Failure(error=Problem(code=code, message=message)), status, headers)


def answer_to(error: Exception) -> Json:
    if isinstance(error, HTTPException):
        code = "too_large" if error.status_code == 413 else HTTPStatus(error.status_code).name.lower()
        return failure(error.status_code, code, error.detail, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        return failure(400, "bad_input", "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
    if isinstance(error, Unavailable):
        return failure(503, "unavailable", str(error), {"retry-after": "5"})
    if isinstance(error, Conflict):
        return failure(409, error.code, str(error))
    if isinstance(error, NotFound):
        return failure(404, "not_found", str(error))
    return failure(400, "bad_input", str(error))
