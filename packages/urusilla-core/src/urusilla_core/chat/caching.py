"""How each model's provider caches a prompt, and the marks by which a request asks for that."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from urusilla_core.chat.types import Body, Message
from urusilla_core.chat.wire import others

MARK = "cache_control"
FIVE_MINUTES, HOUR = 300, 3600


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


NO_CACHE = CacheRule(least_tokens=math.inf)
# By a pattern of the model's name, with dots as dashes. The first that matches holds.
_RULES = {
    r"claude.*(opus-5|-5-[5-9]\b)": CacheRule(512, needs_marks=True),
    r"claude.*(haiku-4-5|4-5-haiku|opus-4-[56]\b|4-[56]-opus)": CacheRule(4096, needs_marks=True),
    r"claude.*(opus-4-7|haiku)": CacheRule(2048, needs_marks=True),
    r"claude": CacheRule(1024, needs_marks=True),
    r"\bgpt-(5-[6-9]\b|[6-9]\b)": CacheRule(1024, 1800, keeps_only_ends=True),
    r"\b(gpt-[45]|o[1-9]\b)": CacheRule(1024, charges_writes=False, step=128),
    r"gemini-2": CacheRule(2048, charges_writes=False),
    r"gemini": CacheRule(4096, charges_writes=False),
    r"deepseek": CacheRule(64, HOUR, charges_writes=False, step=64),
}


@lru_cache(maxsize=1024)
def cache_rule(model: str | None, endpoint: str | None = None) -> CacheRule:
    if endpoint and endpoint.endswith("api.anthropic.com/v1/chat/completions"):
        return NO_CACHE  # Anthropic's own OpenAI-compatible endpoint
    name = (model or "").lower().replace(".", "-")
    return next((rule for pattern, rule in _RULES.items() if re.search(pattern, name)), CacheRule())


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
