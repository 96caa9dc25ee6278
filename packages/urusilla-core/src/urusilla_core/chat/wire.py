"""What each provider's HTTP API must say about itself, and the helpers that their readers share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, Literal

from urusilla_core.base import canonical
from urusilla_core.chat.types import NO_ID, Body, Message, Request, Response, ToolCall, Usage

ProtocolName = Literal["openai", "anthropic", "ollama"]
# What a reader raises for a body of another shape.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)


class Api(ABC):
    """One wire shape. Log readers and the check at the wire both read through it."""

    name: ProtocolName
    path: str  # how its URL ends

    def root(self, base_path: str) -> str:
        return base_path

    @abstractmethod
    def read_request(self, body: Body) -> Request: ...

    @abstractmethod
    def read_response(self, body: Body) -> Response: ...

    def usage_in(self, body: Body) -> Any:
        return body.get("usage")

    @abstractmethod
    def read_usage(self, usage: Body) -> Usage | None:
        """None if a count is there and cannot be read."""

    def usage_from(self, usage: Any) -> Usage:
        return (self.read_usage(usage) if isinstance(usage, dict) else None) or Usage()

    def carried_message(self, message: Message) -> object:
        """As much of a message as this API can carry. So too for the two below."""
        calls = [(call.name, call.parsed_arguments()) for call in message.tool_calls]
        return message.role, message.text, message.has_media, calls

    def carried_tools(self, request: Request) -> object:
        return request.tools, request.tool_choice

    def carried_format(self, response_format: Body | None) -> object:
        if response_format and "json_schema" in response_format:
            return response_format["json_schema"].get("schema")
        return response_format


def schema_format(schema: Any) -> Body:
    return {"type": "json_schema", "json_schema": {"schema": schema}}


def as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return canonical.as_unicode(text)


def tool_call(identifier: Any, name: Any, arguments: Any, extra: Body | None = None) -> ToolCall:
    spelled = as_text(arguments if isinstance(arguments, str) else arguments or {})
    return ToolCall(as_text(identifier or NO_ID), as_text(name), spelled, extra or {})


def tool_result(identifier: Any, result: Any) -> Message:
    if isinstance(result, list) and all(isinstance(p, dict) and "text" in p for p in result):
        result = "".join(part["text"] for part in result)
    return Message("tool", as_text(result), tool_call_id=as_text(identifier or NO_ID))


def others(fields: Body, known: Collection[str]) -> Body:
    return {key: value for key, value in fields.items() if key not in known}


def string(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**53 else None


def detail(usage: Body, *names: str) -> int | None:
    """Providers keep the same count at the top of `usage` or in a table inside it."""
    largest = None
    for table in (usage, *usage.values()):
        for name in names if isinstance(table, dict) else ():
            if name in table and (found := count(table[name])) is not None:
                largest = max(found, largest or 0)
    return largest
