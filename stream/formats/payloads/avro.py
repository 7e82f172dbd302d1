"""Avro bodies as JSON values, with bounded work whatever the bytes."""

import math
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro

# The compiled reader can't be bounded: it trusts an array's count, so a few bytes can claim 2^60 nulls, and it
# follows a recursive schema down the C stack. The pure-Python one takes a decoder that we can watch.
from fastavro._read_py import read_data
from fastavro.io.binary_decoder import BinaryDecoder
from fastavro.read import LOGICAL_READERS

from detector import jsontext
from detector.bytetext import Binary
from detector.errors import BadInput

MAX_ITEMS = 200_000
"""The most array and map items in one record."""
MAX_DECIMAL_BYTES = 512
_TOO_DEEP = f"Avro nested deeper than {jsontext.MAX_DEPTH} levels"


class AvroReader:
    """`schemas` are JSON texts, each after those that it refers to. The last is the writer's."""

    def __init__(self, schemas: list[str]) -> None:
        self._named: dict[str, Any] = {}
        try:
            for text in schemas:
                self._schema = fastavro.parse_schema(_with_bounded_decimals(jsontext.loads(text)), self._named)
        except Exception as error:  # fastavro has no one class for a bad schema.
            raise BadInput(f"not a valid Avro schema ({type(error).__name__}: {error})") from None

    def read(self, body: bytes) -> Any:
        stream = BytesIO(body)
        named, options = {"writer": self._named, "reader": {}}, {"handle_unicode_errors": "replace"}
        try:
            value = read_data(_BoundedDecoder(stream), self._schema, named, None, options)  # type: ignore[no-untyped-call]
        except BadInput:
            raise
        except RecursionError:
            raise BadInput(_TOO_DEEP) from None
        except Exception as error:  # Nor for a bad body. Its messages may quote the content.
            raise BadInput(f"the Avro body doesn't match its schema ({type(error).__name__})") from None
        if stream.tell() != len(body):
            raise BadInput("the Avro body doesn't match its schema (bytes are left over)")
        return _as_json(value, 0)


class _BoundedDecoder(BinaryDecoder):
    def __init__(self, stream: BytesIO) -> None:
        self.fo = stream
        self._items = 0

    def read_long(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte: int = self.fo.read(1)[0]
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (number >> 1) ^ -(number & 1)
        raise OverflowError("an integer of over 10 bytes")

    def read_index(self) -> int:
        index = self.read_long()
        if index < 0:  # Python would count from the end.
            raise IndexError(index)
        return index

    def iter_array(self) -> Iterator[None]:
        count = self._block_count
        while count:
            if count < 0:
                self.read_long()  # The block's size in bytes.
            self._items += abs(count)
            if self._items > MAX_ITEMS:
                raise BadInput(f"the Avro body claims more than {MAX_ITEMS} items")
            yield from (None for _ in range(abs(count)))
            count = self.read_long()

    read_int = read_long
    read_enum = read_index
    iter_map = iter_array


def _read_decimal(data: bytes, schema: Any, reader_schema: object = None) -> int | str:
    """An integer where the scale is 0, since NUMERIC columns hold ids. fastavro's is quadratic in the length."""
    if len(data) > MAX_DECIMAL_BYTES:
        raise BadInput(f"the Avro body has a decimal of over {MAX_DECIMAL_BYTES} bytes")
    digits, scale = int.from_bytes(data, signed=True), schema.get("scale", 0)
    return format(Decimal(f"{digits}e{-scale}"), "f") if scale else digits


LOGICAL_READERS["bytes-patmd-decimal"] = LOGICAL_READERS["fixed-patmd-decimal"] = _read_decimal


def _with_bounded_decimals(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_bounded_decimals(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    renamed = {"logicalType": "patmd-decimal"} if schema.get("logicalType") == "decimal" else {}
    return {name: _with_bounded_decimals(item) for name, item in schema.items()} | renamed


def _as_json(value: Any, depth: int) -> Any:
    if depth > jsontext.MAX_DEPTH:
        raise BadInput(_TOO_DEEP)
    match value:
        case dict():
            return {name: _as_json(item, depth + 1) for name, item in value.items()}
        case list():
            return [_as_json(item, depth + 1) for item in value]
        case bytes():
            return Binary.of(value)
        case date() | time():
            return jsontext.time_text(value)
        case timedelta():
            return value.total_seconds()
        case UUID():
            return str(value)
        case float() if not math.isfinite(value):
            return None
    return value
