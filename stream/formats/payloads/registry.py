"""A client for the part of Confluent's schema-registry API that a consumer needs."""

import asyncio
import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn
from urllib.parse import quote

import httpx
from pydantic import BaseModel, Field, ValidationError

from detector import jsontext
from detector.errors import BadInput, Unavailable, UsageError
from stream.formats.payloads.avro import AvroReader
from stream.formats.payloads.protobuf import ProtobufReader
from stream.formats.settings import SchemaRegistrySettings

Reader = Callable[[bytes], Any]

# No such subject, version or schema. Any other 404 comes from a wrong URL, which is no fault of the record.
_NOT_REGISTERED = (40401, 40402, 40403)
# Asks for a Protobuf schema as a descriptor in base64. Its default form is .proto text, which takes a compiler.
_COMPILED = {"format": "serialized"}
_CONTEXT = re.compile(r":\.[^:]*:")


class _Reference(BaseModel):
    name: str = ""
    subject: str
    version: int


class _Schema(BaseModel):
    text: str = Field(alias="schema")
    kind: str | None = Field(default=None, alias="schemaType")
    references: list[_Reference] | None = None


class _Refusal(BaseModel):
    error_code: int


class SchemaRegistry:
    def __init__(self, url: str, settings: SchemaRegistrySettings) -> None:
        try:
            verify = ssl.create_default_context(cafile=settings.ca_file) if settings.ca_file else True
        except OSError as error:
            raise UsageError(f"input.schema_registry.ca_file: can't load {settings.ca_file} ({error})") from None
        password = settings.password.get_secret_value() if settings.password else ""
        self._client = httpx.AsyncClient(
            base_url=url,
            auth=(settings.username, password) if settings.username else None,
            verify=verify,
            timeout=None,  # `reader` sets one deadline over all its requests.
            headers={"Accept": "application/vnd.schemaregistry.v1+json, application/json"},
        )
        self._name = f"the schema registry at {url}"
        self._context = f":.{settings.context.lstrip('.')}:" if settings.context else ""
        self._timeout = settings.timeout_seconds
        self._readers: dict[int, Reader] = {}
        self._fetching = asyncio.Lock()

    async def reader(self, schema_id: int) -> Reader:
        """What decodes a body of this schema. A schema never changes, so it is fetched once; a miss isn't kept."""
        if schema_id not in self._readers:
            try:
                async with asyncio.timeout(self._timeout), self._fetching:
                    if schema_id not in self._readers:
                        self._readers[schema_id] = await self._fetch_reader(schema_id)
            except TimeoutError:
                raise Unavailable(f"{self._name} didn't answer within {self._timeout:g} s") from None
        return self._readers[schema_id]

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _fetch_reader(self, schema_id: int) -> Reader:
        path, wanted = f"schemas/ids/{schema_id}", f"schema id {schema_id}"
        scope = {"subject": self._context} if self._context else {}
        schema = await self._get(path, wanted, scope)
        if schema.kind == "JSON":
            return jsontext.loads
        if schema.kind not in (None, "AVRO", "PROTOBUF"):
            return partial(_refuse, f"{wanted} is {schema.kind}, which isn't supported: publish Avro, Protobuf or JSON")
        is_protobuf = schema.kind == "PROTOBUF"
        query = _COMPILED if is_protobuf else {}
        if is_protobuf:
            schema = await self._get(path, wanted, query | scope)
        schemas = await self._with_references(wanted, schema, self._context, query, set())
        try:
            if is_protobuf:
                return ProtobufReader.from_registry(schemas).read_indexed
            return AvroReader([text for _, text in schemas]).read
        except BadInput as error:
            return partial(_refuse, f"{wanted}: {error}")

    async def _with_references(
        self, name: str, schema: _Schema, context: str, query: dict[str, str], seen: set[tuple[str, int]]
    ) -> list[tuple[str, str]]:
        """The schema's name and text, after those of all that it depends on. A subject with no context has its own."""
        schemas = []
        for reference in schema.references or ():
            named = _CONTEXT.match(reference.subject)
            subject = reference.subject if named else context + reference.subject
            if (subject, reference.version) not in seen:
                seen.add((subject, reference.version))
                path = f"subjects/{quote(subject, safe='')}/versions/{reference.version}"
                wanted = f"version {reference.version} of subject {subject}"
                # A soft-deleted version still serves the records that were written with it.
                found = await self._get(path, wanted, query | {"deleted": "true"})
                its_context = named[0] if named else context
                schemas += await self._with_references(reference.name, found, its_context, query, seen)
        return [*schemas, (name, schema.text)]

    async def _get(self, path: str, wanted: str, query: dict[str, str] | None = None) -> _Schema:
        try:
            response = await self._client.get(path, params=query)
        except httpx.HTTPError as error:
            raise Unavailable(f"{self._name} can't be reached ({str(error) or type(error).__name__})") from None
        status = response.status_code
        if status in (401, 403):
            raise Unavailable(f"{self._name} answered {status}: check input.schema_registry.username and password")
        with suppress(ValidationError):
            if status == 200:
                return _Schema.model_validate_json(response.content)
            if status == 404 and _Refusal.model_validate_json(response.content).error_code in _NOT_REGISTERED:
                raise BadInput(f"{self._name} has no {wanted}")
        advice = "" if status == 429 or status >= 500 else ": check input.schema_registry.url"
        raise Unavailable(f"{self._name} answered {status} with no schema{advice}")


def _refuse(cause: str, body: bytes) -> NoReturn:
    raise BadInput(cause)
