"""A record's bytes as JSON values: plain JSON or Protobuf, or either or Avro behind a schema id."""

import codecs
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from detector import jsontext
from detector.bytetext import Binary
from detector.errors import BadInput, UsageError
from stream.formats.settings import InputSettings, ProtobufSettings
from stream.records import Payload

if TYPE_CHECKING:
    from stream.formats.payloads.protobuf import ProtobufReader
    from stream.formats.payloads.registry import SchemaRegistry

# Confluent's framing is a zero, which starts no JSON text, and then a 32-bit schema id.
_MAGIC = b"\0"
_FRAME_BYTES = 5
# As a Protobuf tag, each would open a group, which is long out of use, or be invalid.
_JSON_STARTS = (b"{", b"[", b"null", codecs.BOM_UTF8)
_GLUE_STARTS = (b"\x03\x00", b"\x03\x05")  # Its version, then no compression or zlib.
_INTEGER_BYTES = (4, 8)
MAX_SALVAGED_BYTES = 2**20


class PayloadReader:
    """Its methods raise BadInput, or Unavailable if the registry can't be asked."""

    def __init__(self, settings: InputSettings, schema: ProtobufSettings, table: str) -> None:
        self._message = schema.message or ""
        self._protobuf: ProtobufReader | None = None
        if schema.descriptor_file:
            from stream.formats.payloads import protobuf

            try:
                self._protobuf = protobuf.ProtobufReader.from_file(schema.descriptor_file, self._message)
            except BadInput as error:
                raise UsageError(f"{table}.protobuf: {error}") from None
        self._max_bytes = settings.max_record_bytes
        self._registry: SchemaRegistry | None = None
        if url := settings.schema_registry.url:
            # Every command imports this package for its settings, and few need httpx or fastavro.
            from stream.formats.payloads import registry

            self._registry = registry.SchemaRegistry(url, settings.schema_registry)

    def check_size(self, record: Payload) -> None:
        size = sum(len(part or b"") for part in (record.value, record.key, *(value for _, value in record.headers)))
        if size > self._max_bytes:
            raise BadInput(f"the record has {size} bytes, over input.max_record_bytes ({self._max_bytes})")

    async def read_value(self, data: bytes | None) -> Any:
        if data is None:
            return None
        if data.startswith(_GLUE_STARTS):
            raise BadInput("it has AWS Glue Schema Registry's framing, which isn't read: publish JSON, or Confluent's")
        if self._protobuf and data.startswith(_MAGIC):
            return self._protobuf.read_indexed(data[_FRAME_BYTES:])
        if self._protobuf and not data.startswith(_JSON_STARTS):
            return self._protobuf.read(data, self._message)
        if data.startswith(_MAGIC):
            return await self._read_framed(data)
        value = jsontext.loads(data)
        if has_connect_schema(value):
            value["payload"] = _with_bytes_marked(value["payload"], value["schema"])
        return value

    async def salvage(self, data: bytes) -> dict[str, Any]:
        """The fields that can be read of a value, which may be none. Of damaged JSON, only the start is read."""
        value = None
        if len(data) <= self._max_bytes:
            with suppress(BadInput):
                value = await self.read_value(data)
        if value is None:
            value = jsontext.salvage(data[: min(self._max_bytes, MAX_SALVAGED_BYTES)])
        return value if isinstance(value, dict) else {}

    async def read_key(self, data: bytes | None) -> Any:
        """As a value, except that a key such as `000417` or `1e5` is the string that it looks like."""
        if data is None:
            return None
        if len(data) in _INTEGER_BYTES and not _is_text(data):  # As Kafka's own serializers write a number.
            with suppress(BadInput):
                if data.startswith(_MAGIC) and any(data[1:_FRAME_BYTES]):
                    return await self._read_framed(data)
            return int.from_bytes(data, signed=True)
        try:
            if data.startswith(_MAGIC):
                return await self._read_framed(data)
            if data.startswith((b"{", b"[", b'"')):
                with suppress(BadInput):
                    return jsontext.loads(data)
            return data.decode()
        except UnicodeDecodeError:
            raise BadInput("the record's key is not UTF-8") from None
        except BadInput as error:
            raise BadInput(f"the record's key: {error}") from None

    async def aclose(self) -> None:
        if self._registry:
            await self._registry.aclose()

    async def _read_framed(self, data: bytes) -> Any:
        schema_id = int.from_bytes(data[1:_FRAME_BYTES], signed=True)
        if len(data) < _FRAME_BYTES or schema_id < 0:
            raise BadInput("it starts with a zero byte, but no schema id follows")
        if self._registry is None:
            raise BadInput(f"it starts with a schema id ({schema_id}), but input.schema_registry.url isn't set")
        read = await self._registry.reader(schema_id)
        return read(data[_FRAME_BYTES:])


def _is_text(data: bytes) -> bool:
    return data.decode(errors="surrogateescape").isprintable()


def has_connect_schema(value: object) -> bool:
    """Whether the value has the wrapper that Kafka Connect's JSON converter adds when schemas are on."""
    return isinstance(value, dict) and "schema" in value and "payload" in value


def _with_bytes_marked(value: Any, schema: Any) -> Any:
    """The value under its Connect schema."""
    match schema, value:
        case {"type": "bytes"}, str() if "name" not in schema:  # A named one is a decimal or a bit string.
            return Binary(value)
        case {"type": "struct", "fields": list(fields)}, dict() if len(fields) <= 2 * len(value) + 100:
            # The converter writes every field. The bound keeps a long schema over many empty rows cheap.
            schemas = {str(field.get("field")): field for field in fields if isinstance(field, dict)}
            return {name: _with_bytes_marked(item, schemas.get(name)) for name, item in value.items()}
        case {"type": "array", "items": items}, list():
            return [_with_bytes_marked(item, items) for item in value]
        case {"type": "map", "values": values}, dict():
            return {name: _with_bytes_marked(item, values) for name, item in value.items()}
    return value
