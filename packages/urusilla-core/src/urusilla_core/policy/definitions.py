"""`tool_definitions = "short"`: parameters lose their descriptions and titles, and nothing else."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from urusilla_core.chat import Request
from urusilla_core.chat.types import is_function
from urusilla_core.policy.transform import Notes

# Only these keywords hold schemas. Under any other, such as `enum` or `default`, all is data.
_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "propertyNames"),
    *("additionalProperties", "unevaluatedProperties", "anyOf", "oneOf", "allOf", "not"),
    *("if", "then", "else"),
}
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}


def shorten_definitions(request: Request, notes: Notes) -> Request:
    if not request.tools:
        return request
    shortened = _shortened(msgspec.json.encode(request.tools))
    return replace(request, tools=tuple(msgspec.json.decode(shortened)))


@lru_cache(maxsize=256)  # as bytes, so that no caller can change what the next one gets
def _shortened(spelled: bytes) -> bytes:
    tools = msgspec.json.decode(spelled)
    for function in (tool["function"] for tool in tools if is_function(tool)):
        if "parameters" in function:
            function["parameters"] = _without_words(function["parameters"])
    return msgspec.json.encode(tools)


def _without_words(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_words(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for keyword, value in schema.items():
        if keyword in _SCHEMAS:
            kept[keyword] = _without_words(value)
        elif keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            kept[keyword] = {name: _without_words(each) for name, each in value.items()}
        elif not (keyword in ("description", "title") and isinstance(value, str)):
            kept[keyword] = value
    return kept
