"""The rule by which a provider caches a prompt, and the marks by which a request asks for that."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from urusilla_core.chat.types import Body, Message
from urusilla_core.chat.wire import others

MARK = "cache_control"
FIVE_MINUTES, HOUR, DAY = 300, 3600, 86_400


class CacheRule(NamedTuple):
    """The defaults are for a model that we do not know."""

    least_tokens: float = 1024  # a shorter prefix is not cached
    seconds: int = FIVE_MINUTES  # that it is kept after its last use
    needs_marks: bool = False
    keeps_only_ends: bool = False  # of requests, so that a prefix which two share never hits
    charges_writes: bool = True
    step: int = 0  # it caches in steps of so many tokens, also inside a message

    def kept(self, tokens: float) -> float:
        """Of a prefix this long."""
        return tokens if tokens >= self.least_tokens else 0

    def read(self, tokens: float) -> float:
        return self.kept(tokens - tokens % self.step if self.step else tokens)


def marks_on(message: Message) -> list[Any]:
    if not (message.extra or message.tool_calls or isinstance(message.content, list)):
        return []
    holders = [message.extra, *[call.extra for call in message.tool_calls]]
    if isinstance(message.content, list):
        holders += message.content
    return [each[MARK] for each in holders if each.get(MARK)]


def marks_on_tools(tools: Iterable[Body]) -> list[Any]:
    return [tool[MARK] for tool in tools if tool.get(MARK)]


def without_mark(holder: Body) -> Body:
    """A tool, or a part of a message. It is the same object if it has none."""
    return others(holder, (MARK,)) if MARK in holder else holder


def seconds_of(mark: Any) -> int:
    return HOUR if isinstance(mark, dict) and mark.get("ttl") == "1h" else FIVE_MINUTES
