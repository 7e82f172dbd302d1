"""JSON in and out as on Kafka, where long integers and lone surrogates survive, and the shape of errors."""

from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException

from detector import jsontext
from detector.errors import Conflict, NotFound, Unavailable
from detector.messages import Id, Message, Problem
from detector.policies import NAME

PolicyName = Annotated[str | None, Query(pattern=NAME)]
Limit = Annotated[int, Query(ge=1, le=200)]
BODIES: dict[str, type[BaseModel]] = {}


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

    def render(self, content: Any) -> bytes:
        return jsontext.dumps(content)


class Failure(BaseModel):
    error: Problem


def failure(status: int, code: str, message: str, headers: dict[str, str] | None = None) -> Json:
    return Json({"error": {"code": code, "message": message}}, status, headers)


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


async def body(request: Request) -> Any:
    return jsontext.loads(await request.body())


async def optional_body(request: Request) -> Any:
    return jsontext.loads(await request.body() or b"{}")


def takes(model: type[BaseModel], required: bool = True) -> dict[str, Any]:
    """OpenAPI for a route that reads its body itself. It adds the model to `BODIES`, for the document's schemas."""
    BODIES[model.__name__] = model
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}}
