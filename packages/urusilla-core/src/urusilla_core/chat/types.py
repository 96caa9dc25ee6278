"""A request, a response and their parts. They follow OpenAI's shape, which most providers speak."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, Protocol

from msgspec import Struct, UnsetType, json
from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.base.files import Closed

Body = dict[str, Any]
Content = str | list[Body] | UnsetType | None  # text, typed parts, no such field, or null
EFFORT = "reasoning_effort"  # among a request's settings, whatever its dialect calls it
TIER = "service_tier"
NO_ID = "call"  # for a tool call whose log or API gives it none

_UNSEEN_PARTS = ("text", "thinking", "redacted_thinking", "reasoning")


class ToolCall(Closed, frozen=True, omit_defaults=True):
    """`extra` holds a provider's own fields, such as Gemini's `extra_content`."""

    id: str
    name: str
    arguments: str  # as the model wrote them, which may not be JSON
    extra: Body = {}

    def parsed_arguments(self) -> Body | str:
        """The arguments as an object, or their text if they are none."""
        try:
            value = canonical.parse(self.arguments.strip() or "{}")
        except ValueError:
            return self.arguments
        return value if isinstance(value, dict) and canonical.is_json(value) else self.arguments


class Message(Struct, frozen=True):
    """`extra` holds a provider's own fields, and its own word for the role if it has one."""

    role: str  # system, user, assistant or tool
    content: Content = ""
    name: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    extra: Body = {}

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(self.texts)
        return self.content if isinstance(self.content, str) else ""

    @property
    def texts(self) -> list[str]:
        """Its text, part by part."""
        if isinstance(self.content, list):
            return [part["text"] for part in self.content if part["type"] == "text"]
        return [self.text]

    @property
    def parts(self) -> list[Body]:
        if isinstance(self.content, list):
            return self.content
        return [{"type": "text", "text": self.text}] if self.text else []

    @property
    def has_media(self) -> bool:
        parts = self.content if isinstance(self.content, list) else []
        return any(part["type"] not in _UNSEEN_PARTS for part in parts)

    def with_texts(self, rewrite: Callable[[str], str]) -> "Message":
        """With each of its texts rewritten. It is the same object if none changes."""
        content = self.content
        if isinstance(content, str):
            content = rewrite(content)
        elif isinstance(content, list):
            content = [
                part | {"text": rewrite(part["text"])} if part["type"] == "text" else part
                for part in content
            ]
        return self if content == self.content else replace(self, content=content)

    def plain(self) -> "Message":
        """Only what every provider and framework can carry: one text, and no field of their own."""
        return Message(
            self.role,
            self.content if self.has_media else self.text,
            self.name if self.role == "user" else None,
            tuple(ToolCall(call.id, call.name, call.arguments or "{}") for call in self.tool_calls),
            self.tool_call_id,
        )


class Request(Closed, frozen=True, omit_defaults=True):
    """What a model is sent."""

    messages: tuple[Message, ...] = ()
    tools: tuple[Body, ...] = ()  # their definitions
    tool_choice: Any = None
    response_format: Body | None = None
    model: str | None = None
    settings: Body = {}  # every other field

    @property
    def tool_names(self) -> list[str]:
        return [tool_name(tool) for tool in self.tools]

    @property
    def chosen_tools(self) -> set[str]:
        """Those that `tool_choice` names."""
        nodes = (node for node, _ in canonical.walk(self.tool_choice) if isinstance(node, dict))
        return {node["name"] for node in nodes if isinstance(node.get("name"), str)}

    def plain(self) -> "Request":
        """Its plain messages alone."""
        return Request(tuple(message.plain() for message in self.messages))


class Usage(Struct, frozen=True):
    """As reported, with None for a count that was not. Cache counts are parts of the prompt."""

    prompt: int | None = None
    completion: int | None = None
    total: int | None = None
    reasoning: int | None = None
    cached: int | None = None
    cache_written: int | None = None
    cost: Decimal | None = None  # in USD
    written_for_an_hour: int | None = None


class Response(Struct, frozen=True):
    """What a model sent back. A log may hold its usage and not its message."""

    message: Message | None = None
    usage: Usage = Usage()
    finish_reason: str | None = None
    model: str | None = None
    refusal: str | None = None
    has_reasoning: bool = False
    other_choices: tuple[Message, ...] = ()
    service_tier: str | None = None
    whole_usage: Body | None = None  # as the provider gave it
    hosted_calls: dict[str, int] = {}  # by kind, of tools that the provider ran itself
    cache_retention: str | None = None

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return self.message.tool_calls if self.message else ()


def is_function(tool: Body) -> bool:
    """False for a tool such as web search, which the provider itself would run."""
    function = tool.get("function")
    is_named = isinstance(function, dict) and isinstance(function.get("name"), str)
    return is_named and tool.get("type") == "function"


def tool_name(tool: Body) -> str:
    if is_function(tool):
        return str(tool["function"]["name"])
    return str(tool.get("name") or tool.get("type"))


class Spoken(Protocol):
    @property
    def role(self) -> str: ...


def end_of_history(messages: Sequence[Spoken]) -> int:
    """The index of the agent's own last turn, or -1. All up to there was sent before."""
    turns = (i for i in reversed(range(len(messages))) if messages[i].role == "assistant")
    return next(turns, -1)


def definitions_text(tools: tuple[Body, ...]) -> str:
    """Minified, which is how their tokens are counted."""
    try:
        return json.encode(tools).decode() if tools else ""
    except UnicodeEncodeError:  # half a surrogate pair
        return canonical.as_unicode(repr(list(tools)))


def tools_answered(messages: Iterable[Message]) -> list[str | None]:
    """For each message, the tool whose result it is."""
    names: dict[str | None, str] = {}
    answered = []
    for message in messages:
        for call in message.tool_calls:
            names[call.id] = call.name
        is_result = message.role == "tool"
        answered.append((message.name or names.get(message.tool_call_id)) if is_result else None)
    return answered


def is_deferred(tool: Body) -> bool:
    """Whether it stays out of the prompt until the model searches for it."""
    return bool(
        tool.get("defer_loading") or (is_function(tool) and tool["function"].get("defer_loading"))
    )


def called_from_code(messages: Iterable[Message]) -> set[str]:
    """The ids of the calls that Claude's code execution made. Only bare results may answer them."""
    return {
        call.id
        for message in messages
        for call in message.tool_calls
        if call.extra and "code_execution" in str(call.extra.get("caller"))
    }
