"""The transforms that need no format. The audit, a study and an app all run the same ones."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from urusilla_core.chat import Message, Request
from urusilla_core.chat.types import Content, end_of_history, is_function, tool_name, tools_answered
from urusilla_core.chat.wire import others


@dataclass
class Notes:
    """What the transforms saw in one request, for whoever reports on it."""

    left_unchanged: int = 0  # payloads that the format cannot carry


Transform = Callable[[Request, Notes], Request]


@dataclass(frozen=True)
class DropTools:
    names: tuple[str, ...]

    def __call__(self, request: Request, notes: Notes) -> Request:
        """A request that insists on one of them keeps it, since the app counts on that call."""
        dropped = set(self.names) - request.chosen_tools
        kept = tuple(tool for tool in request.tools if tool_name(tool) not in dropped)
        if kept or not request.tools:
            return replace(request, tools=kept)
        settings = others(request.settings, ("parallel_tool_calls",))
        return replace(request, tools=(), tool_choice=None, settings=settings)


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


@dataclass(frozen=True)
class ReplaceSystemPrompt:
    text: str

    def __call__(self, request: Request, notes: Notes) -> Request:
        first, *rest = request.messages
        if first.role != "system":
            # Some providers take one system message only, and a later one is no prompt to replace.
            if any(message.role == "system" for message in rest):
                return request
            return replace(request, messages=(Message("system", self.text), *request.messages))
        if not rest:  # a request's only message is its prompt
            return request
        content: Content = self.text
        if isinstance(first.content, list) and first.content:  # which may carry a cache mark
            content = [first.content[-1] | {"text": self.text}]
        return replace(request, messages=(replace(first, content=content), *rest))


NOTE = "[Old tool result left out]"
_LONGEST_KEPT = 6  # characters: a word or a number, such as "OK", costs less than the note


@dataclass(frozen=True)
class MaskOldResults:
    kept: int
    batch: int  # masked together, so that the prefix changes less often
    spared_tools: Collection[str]

    def __call__(self, request: Request, notes: Notes) -> Request:
        messages = list(request.messages)
        results = [index for index, message in enumerate(messages) if message.role == "tool"]
        if self.spared_tools:
            tools = tools_answered(messages)
            results = [index for index in results if tools[index] not in self.spared_tools]
        # A result that the model has not yet seen is never old.
        seen_up_to = end_of_history(messages)
        old = min(len(results) - self.kept, sum(index < seen_up_to for index in results))
        if old < self.batch:
            return request
        for index in results[: old - old % self.batch]:
            if len(messages[index].text) > _LONGEST_KEPT:
                messages[index] = replace(messages[index], content=NOTE)
        return replace(request, messages=tuple(messages))
