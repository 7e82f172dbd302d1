"""Protobuf bodies as JSON values, by compiled schemas from a registry or a descriptor file."""

import base64
import importlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self

from google.protobuf import json_format, message_factory, text_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message

from detector import jsontext
from detector.bytetext import Binary
from detector.errors import BadInput
from stream.formats.payloads.avro import MAX_ITEMS

_GOOGLE_FILE = re.compile(r"google/(protobuf|type)/\w+\.proto")
_DECIMAL = """package: "confluent.type" syntax: "proto3" message_type { name: "Decimal"
    field { name: "value" number: 1 type: TYPE_BYTES }
    field { name: "precision" number: 2 type: TYPE_UINT32 }
    field { name: "scale" number: 3 type: TYPE_INT32 } }"""
# A registry lists no reference for these. `meta.proto` declares only options, which don't affect reading.
_CONFLUENT_FILES = {"confluent/meta.proto": "", "confluent/type/decimal.proto": _DECIMAL}
_OFTEN_PACKED = [f"google/protobuf/{name}.proto" for name in ("wrappers", "struct", "timestamp", "duration")]
_ANY, _BYTES = "google.protobuf.Any", "google.protobuf.BytesValue"


class ProtobufReader:
    """`files` are by the names under which they are imported. Every method raises only BadInput."""

    def __init__(self, files: Mapping[str, FileDescriptorProto], own_file: str) -> None:
        self._files = files
        self._own_file = files[own_file]
        self._pool = DescriptorPool()
        self._added: set[str] = set()
        try:
            for name in (*files, *_OFTEN_PACKED):
                self._add(name)
        except (TypeError, RecursionError) as error:
            raise BadInput(f"not a valid Protobuf schema ({error})") from None

    @classmethod
    def from_registry(cls, schemas: Sequence[tuple[str, str]]) -> Self:
        """`schemas` are names with descriptors in base64. The last is the writer's."""
        parse = FileDescriptorProto.FromString
        try:
            files = {name: parse(base64.b64decode(text, validate=True)) for name, text in schemas}
        except (ValueError, DecodeError):
            fault = "the registry doesn't serve it compiled (format=serialized)"
            raise BadInput(f"{fault}: use a descriptor file") from None
        return cls(files, schemas[-1][0])

    @classmethod
    def from_file(cls, path: Path, message: str) -> Self:
        """The reader whose own file is the one that declares `message`."""
        try:
            files = {file.name: file for file in FileDescriptorSet.FromString(path.read_bytes()).file}
        except OSError as error:
            raise BadInput(f"can't read {path} ({error.strerror})") from None
        except DecodeError:
            raise BadInput(f"{path} is no descriptor file: make one with protoc --descriptor_set_out") from None
        homes = {full: name for name, file in files.items() for full in _names(file.package, file.message_type)}
        if message not in homes:
            known = ", ".join(name for name in homes if not name.startswith("google."))
            raise BadInput(f"{path} has no message {message}, only: {known[:500]}")
        return cls(files, homes[message])

    def read(self, body: bytes, message: str) -> Any:
        descriptor: Descriptor = self._pool.FindMessageTypeByName(message)
        try:
            parsed = self._message_class(message).FromString(body)
            if sum(1 for _ in islice(self._items(parsed), MAX_ITEMS + 1)) > MAX_ITEMS:
                raise BadInput(f"the Protobuf body has more than {MAX_ITEMS} items")
            value = json_format.MessageToDict(
                parsed,
                # The first value of an enum is never written, and a mapping must still be able to test for it.
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=self._pool,
            )
        except (DecodeError, json_format.Error, TypeError, ValueError, RecursionError) as error:
            # The messages may quote the content.
            raise BadInput(f"the Protobuf body doesn't match {message} ({type(error).__name__})") from None
        value = jsontext.loads(jsontext.dumps(value))  # Applies the limit on nesting.
        return _with_bytes_marked(value, descriptor)

    def read_indexed(self, data: bytes) -> Any:
        """Reads what follows the schema id in Confluent's framing: the path to a message, then its body."""
        rest = iter(data)
        length = _read_varint(rest)
        names, messages = [self._own_file.package], self._own_file.message_type
        # A length of zero is short for the path [0].
        for index in (_read_varint(rest) for _ in range(length)) if length else [0]:
            if index >= len(messages):
                raise BadInput("the Protobuf message index names no message of the schema")
            names.append(messages[index].name)
            messages = messages[index].nested_type
        return self.read(bytes(rest), ".".join(filter(None, names)))

    def _items(self, value: Any, depth: int = 0) -> Iterator[None]:
        """One step for each item of a repeated field or a map, at any depth. It opens each `Any` on the way."""
        if depth > 2 * jsontext.MAX_DEPTH:
            raise BadInput(f"Protobuf nested deeper than {jsontext.MAX_DEPTH} levels")
        if isinstance(value, Message) and value.DESCRIPTOR.full_name == _ANY:
            yield from self._packed_items(value, depth)
        elif isinstance(value, Message):
            for _, field in value.ListFields():
                yield from self._items(field, depth + 1)
        elif isinstance(value, Mapping | Sequence) and not isinstance(value, str | bytes):
            for item in value.values() if isinstance(value, Mapping) else value:
                yield None
                yield from self._items(item, depth + 1)

    def _packed_items(self, packed: Any, depth: int) -> Iterator[None]:
        """A message of a type that the schema lacks becomes bytes, so that the rest of the record can be read."""
        try:
            inner = self._message_class(packed.type_url.rpartition("/")[2]).FromString(packed.value)
        except KeyError:
            if packed.value or packed.type_url:
                wrapped = self._message_class(_BYTES)(value=packed.value)
                packed.type_url, packed.value = f"type.googleapis.com/{_BYTES}", wrapped.SerializeToString()
            return
        yield from self._items(inner, depth + 1)
        packed.value = inner.SerializeToString()

    def _message_class(self, name: str) -> Any:
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(name))

    def _add(self, name: str) -> None:
        """Adds a file to the pool after those that it imports."""
        if name not in self._added:
            self._added.add(name)
            file = self._files[name] if name in self._files else _built_in(name)
            file.name = name
            for imported in file.dependency:
                self._add(imported)
            self._pool.Add(file)


def _built_in(name: str) -> FileDescriptorProto:
    if name in _CONFLUENT_FILES:
        return text_format.Parse(_CONFLUENT_FILES[name], FileDescriptorProto())
    if _GOOGLE_FILE.fullmatch(name):
        with suppress(ImportError):
            module = importlib.import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
            return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    raise BadInput(f"the schema imports {name}, which is missing: register it, or give protoc --include_imports")


def _names(scope: str, messages: Sequence[DescriptorProto]) -> Iterator[str]:
    for message in messages:
        name = f"{scope}.{message.name}" if scope else message.name
        yield name
        yield from _names(name, message.nested_type)


def _with_bytes_marked(value: Any, message: Descriptor) -> Any:
    """A message's JSON form, in which bytes and strings would look alike."""
    if message.full_name == _BYTES:
        return Binary(value)
    if message.full_name == _ANY and "@type" in value:
        inner = message.file.pool.FindMessageTypeByName(value["@type"].rpartition("/")[2])
        if inner.full_name.startswith("google.protobuf.") and "value" in value:
            return value | {"value": _with_bytes_marked(value["value"], inner)}
        return _with_bytes_marked(value, inner)
    if message.full_name.startswith("google.protobuf."):  # These have JSON forms of their own.
        return value
    fields = message.fields_by_name
    return {name: _marked_field(item, fields[name]) if name in fields else item for name, item in value.items()}


def _marked_field(value: Any, field: Any) -> Any:
    if isinstance(value, list):
        return [_marked_field(item, field) for item in value]
    if field.type == FieldDescriptor.TYPE_BYTES:
        return Binary(value)
    if field.message_type is None:
        return value
    if field.message_type.GetOptions().map_entry:
        return {key: _marked_field(item, field.message_type.fields_by_name["value"]) for key, item in value.items()}
    return _with_bytes_marked(value, field.message_type)


def _read_varint(data: Iterator[int]) -> int:
    """A count or an index, which the framing writes in zigzag form: doubled, and odd if it is negative."""
    number = 0
    for place, byte in enumerate(islice(data, 5)):
        number |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            if number % 2:
                break
            return number // 2
    raise BadInput("no Protobuf message index follows the schema id")
