"""What each provider's HTTP API must say about itself, and the helpers that their readers share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from urusilla_core.base import canonical
from urusilla_core.chat.types import (
    EFFORT,
    NO_ID,
    TIER,
    Body,
    Message,
    Request,
    Response,
    ToolCall,
    Usage,
    tool_name,
)

ProtocolName = Literal["openai", "anthropic", "ollama"]
# What a reader raises for a body of another shape.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)
_NEED_TOOLS = ("tools", "functions", "tool_choice", "function_call", "parallel_tool_calls")


class Fit(IntEnum):
    """Whether a body is a request in some dialect."""

    NO = 0
    MAYBE = 1  # it has all that the dialect needs
    YES = 2  # it has something that only this dialect has


def is_chat(value: Any) -> bool:
    """Whether it is a list of messages, each with a role."""
    is_list = isinstance(value, list) and bool(value)
    return is_list and all(isinstance(each, dict) and "role" in each for each in value)


class Edits(NamedTuple):
    """How a request's messages changed, where none was removed and no call was touched."""

    before: Sequence[Message]  # a system prompt, where there was none
    pairs: list[tuple[Message, Message]]  # each as it was read, and as it is to be
    after: Sequence[Message]


def edits(read: Sequence[Message], changed: Sequence[Message]) -> Edits | None:
    def frame(message: Message) -> object:
        return message.role, message.tool_call_id, message.tool_calls

    has_system = bool(read) and read[0].role == "system"
    start = int(len(changed) > len(read) and changed[0].role == "system" and not has_system)
    end = start + len(read)
    if list(map(frame, read)) != list(map(frame, changed[start:end])):
        return None
    return Edits(changed[:start], list(zip(read, changed[start:end], strict=True)), changed[end:])


def in_the_order_of(old: Body, new: Body) -> Body:
    return {key: new[key] for key in old if key in new} | new


def with_parts(blocks: list[Body], is_own: Callable[[Body], bool], parts: list[Body]) -> list[Body]:
    """`blocks`, with these parts in the places of a message's own."""
    left = iter(parts)
    placed = [
        in_the_order_of(block, next(left, {})) if is_own(block) else block for block in blocks
    ]
    return [*filter(None, placed), *left]


class Api(ABC):
    """One dialect. It reads a body, and writes a policy's changes back into that same body."""

    path: str  # how its URL ends
    messages_field = "messages"

    def root(self, base_path: str) -> str:
        return base_path

    @abstractmethod
    def fit(self, body: Body) -> Fit: ...

    @abstractmethod
    def read_request(self, body: Body) -> Request: ...

    @abstractmethod
    def read_response(self, body: Body) -> Response: ...

    def write_back(self, body: Body, read: Request, changed: Request) -> Body:
        """`body`, which reads as `read`, saying `changed`. All else stays as it was spelled."""
        new = dict(body)
        if changed.messages != read.messages:
            new |= self.write_messages(body, read.messages, changed.messages)
        if changed.tools != read.tools:
            new |= self.write_tools(body, read, changed)
        if changed.settings.get(TIER) != read.settings.get(TIER):
            new[TIER] = changed.settings[TIER]
        if (effort := changed.settings.get(EFFORT)) != read.settings.get(EFFORT):
            new |= self.write_effort(body, changed, str(effort))
        if read.tools and not changed.tools:
            new = others(new, _NEED_TOOLS)
        elif changed.tool_choice != read.tool_choice:
            new["tool_choice"] = self.write_choice(changed)
        return (
            self.with_model(new, changed.model)
            if changed.model and changed.model != read.model
            else new
        )

    def with_model(self, body: Body, model: str) -> Body:
        """Raises InputError if that model is known to refuse the request."""
        return body | {"model": model}

    @abstractmethod
    def write_messages(
        self, body: Body, read: Sequence[Message], changed: Sequence[Message]
    ) -> Body:
        """The fields that hold them."""

    def write_tools(self, body: Body, read: Request, changed: Request) -> Body:
        spelled = dict(zip(map(id, read.tools), body.get("tools") or (), strict=True))
        named = dict(zip(read.tool_names, spelled.values(), strict=False))

        def in_its_own_order(tool: Body) -> Body:
            return in_the_order_of(named.get(tool_name(tool), {}), self.write_tool(tool))

        return {"tools": [spelled.get(id(t)) or in_its_own_order(t) for t in changed.tools]}

    @abstractmethod
    def write_effort(self, body: Body, request: Request, effort: str) -> Body: ...

    def write_tool(self, tool: Body) -> Body:
        return tool

    def write_choice(self, request: Request) -> Any:
        return request.tool_choice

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
        if type(table) is dict:
            for name in names:
                if name in table and (found := count(table[name])) is not None:
                    largest = max(found, largest or 0)
    return largest


def hourly_writes(usage: Body) -> int | None:
    """Anthropic's count, which gateways pass on at one depth or another."""
    tables = (each for each in (usage, *usage.values()) if isinstance(each, dict))
    return max(filter(None, (detail(t, "ephemeral_1h_input_tokens") for t in tables)), default=None)
