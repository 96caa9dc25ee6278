"""What each HTTP API must say about itself."""

from abc import ABC, abstractmethod
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from urusilla_core import canonical
from urusilla_core.tasks.chats import chat_messages

ProtocolName = Literal["openai", "anthropic", "ollama"]
Body = dict[str, Any]
_MESSAGE_FIELDS = ("role", "content", "name", "tool_calls", "tool_call_id")


class Reply(NamedTuple):
    text: str | None
    tool_calls: tuple[str, ...]
    finish_reason: str | None
    refusal: str | None = None
    has_reasoning: bool = False


class Counts(NamedTuple):
    """As reported. Cache counts are parts of the prompt."""

    prompt: int | None
    completion: int | None
    total: int | None = None
    reasoning: int | None = None
    cached: int | None = None
    cache_written: int | None = None
    cost: Decimal | None = None  # in USD


class Api(ABC):
    """A reader raises LookupError, TypeError, AttributeError or ValueError on another shape."""

    name: ProtocolName
    path: str  # how its URL ends

    def root(self, base_path: str) -> str:
        return base_path

    def fields(self, body: Body) -> Body:
        """A request's fields, with its sampling settings among them."""
        return body

    def pop_messages(self, fields: Body) -> list[Body]:
        """Raises ValueError for a message with a field that would be lost in our own shape."""
        messages = fields.pop("messages")
        for message in messages:
            if any(value for key, value in message.items() if key not in _MESSAGE_FIELDS):
                raise ValueError
        return chat_messages(messages)

    def comparable(self, message: Body) -> Body:
        """As much of a message as this API can carry."""
        calls = (call["function"] for call in message.get("tool_calls", ()))
        return {
            "role": message["role"],
            "content": message["content"],
            "media": message.get("media"),
            "tool_calls": [(call["name"], _parsed(call["arguments"])) for call in calls],
        }

    @abstractmethod
    def pop_response_format(self, fields: Body) -> Any: ...

    @abstractmethod
    def response_format(self, wanted: Body) -> Any:
        """How this API spells OpenAI's `response_format`."""

    @abstractmethod
    def reply(self, body: Body) -> Reply: ...

    def usage(self, body: Body) -> Any:
        return body.get("usage")

    @abstractmethod
    def counts(self, usage: Body) -> Counts | None:
        """None if a count is there and cannot be read."""


def _parsed(arguments: str) -> Any:
    try:
        return canonical.parse(arguments)
    except ValueError:
        return arguments


def reply_text(content: Any) -> str | None:
    if content is None or isinstance(content, str):
        return content
    return "".join(block["text"] for block in content if block["type"] == "text")


def tool_names(calls: list[Any]) -> tuple[str, ...]:
    return tuple(canonical.clip(str(call.get("name")), 60) for call in calls)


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
