"""JMESPath expressions, checked when they are compiled rather than on the first event that reaches them."""

from collections.abc import Callable, Iterator
from typing import Any

import jmespath
from jmespath import exceptions, functions

from detector import jsontext
from detector.bytetext import Binary
from detector.errors import BadInput
from stream.formats.draft import PostDraft
from stream.formats.markup import read_html, read_markdown
from stream.formats.values import decoded

_PASS_VALUES_ON = ("not_null", "to_array", "map")
_READ_WHOLE_OBJECTS = ("values", "to_string")


class Body(dict[str, Any]):
    """What `from_html` and `from_markdown` give: an object of `text`, `images`, `videos` and `unseen`."""

    def __init__(self, parts: PostDraft) -> None:
        super().__init__(text=parts.text, images=parts.images, videos=parts.videos, unseen=parts.unseen)


class Expression:
    """Raises ValueError if `source` isn't JMESPath, or calls a function wrongly."""

    def __init__(self, source: str, *, reads_words: bool = False) -> None:
        self._options = jmespath.Options(custom_functions=_Functions(reads_words=reads_words))
        try:
            self._compiled = jmespath.compile(source)
        except (exceptions.JMESPathError, RecursionError) as error:
            cause = " ".join(str(error).splitlines()[0].split()).removesuffix(", for expression:").rstrip(":")
            raise ValueError(f"is not a JMESPath expression ({cause})") from None
        nodes = list(_nodes(self._compiled.parsed))
        calls = [node for node in nodes if node["type"] == "function_expression"]
        for call in calls:
            _check_call(call["value"], len(call["children"]))
        self._fields = {node["value"] for node in nodes if node["type"] == "field"}
        has_star = any(node["type"] == "value_projection" for node in nodes)
        self._has_wildcard = has_star or any(call["value"] in _READ_WHOLE_OBJECTS for call in calls)

    def names(self, field: str) -> bool:
        """Whether it names a field so called, at any depth."""
        return field in self._fields

    def may_read(self, field: str) -> bool:
        return self._has_wildcard or self.names(field)

    def search(self, root: object) -> Any:
        """Raises BadInput, without the event's values, if they don't suit the expression."""
        try:
            return self._compiled.search(root, self._options)
        except exceptions.JMESPathTypeError as error:
            wanted = " or ".join(error.expected_types)
            raise BadInput(f"{error.function_name}() takes {wanted}, but got {error.actual_type}") from None
        except (TypeError, ValueError, ArithmeticError):
            # jmespath lets Python's own errors through, as for `'a' < 1` or contains('a', null).
            raise BadInput("it compares or combines values of types that don't go together") from None


class _Functions(functions.Functions):
    """With `reads_words`, functions such as join() get bytes as text. Otherwise they get them in base64."""

    def __init__(self, *, reads_words: bool) -> None:
        self._reads_words = reads_words

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        # jmespath takes no subclass of str for a string.
        if function_name not in _PASS_VALUES_ON:
            is_parser = function_name in ("from_json", "from_html", "from_markdown")
            as_words = is_parser or (self._reads_words and function_name != "from_base64")
            resolved_args = _unmarked(resolved_args, decoded if as_words else str)
        return super().call_function(function_name, resolved_args)

    @functions.signature({"types": ["string", "null"]})
    def _func_from_base64(self, spelling: str | None) -> str | None:
        return decoded(Binary(spelling)) if spelling else None

    @functions.signature({"types": []})
    def _func_from_json(self, value: Any) -> Any:
        # Anything but a string passes through, so one expression serves converters that do and don't expand JSON.
        if not isinstance(value, str):
            return value
        return jsontext.loads(value) if value.strip() else None

    @functions.signature({"types": ["string", "null"]})
    def _func_from_html(self, markup: str | None) -> Body | None:
        return Body(read_html(markup)) if markup else None

    @functions.signature({"types": ["string", "null"]})
    def _func_from_markdown(self, source: str | None) -> Body | None:
        return Body(read_markdown(source)) if source else None


def _unmarked(value: Any, convert: Callable[[Binary], str]) -> Any:
    if isinstance(value, list):
        return [_unmarked(item, convert) for item in value]
    return convert(value) if isinstance(value, Binary) else value


def _nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):  # A slice's children are plain numbers.
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _check_call(name: str, given: int) -> None:
    function = _Functions.FUNCTION_TABLE.get(name)
    if function is None:
        raise ValueError(f"calls {name}(), which JMESPath doesn't have")
    signature = function["signature"]
    variadic = bool(signature and signature[-1].get("variadic"))
    if given < len(signature) or (given > len(signature) and not variadic):
        raise ValueError(f"calls {name}() with {given} argument(s), but it takes {len(signature)}")
