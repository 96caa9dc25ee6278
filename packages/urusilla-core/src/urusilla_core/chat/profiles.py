"""All that we know of a model by its name. Policies, the audit and studies ask this one table."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

from urusilla_core.chat.caching import DAY, HOUR, CacheRule

_SNAPSHOT = re.compile(r"-(?:20[0-9-]{6,8}|latest)\Z")
_NO_CACHE = CacheRule(least_tokens=math.inf)


class Profile(NamedTuple):
    """The defaults are for a model that we do not know."""

    cache: CacheRule = CacheRule()
    reasons: bool = False  # within its output limit, which must be `max_completion_tokens`
    refuses_tools_with_reasoning: bool = False  # in chat completions
    reasons_unless_told_not_to: bool = False
    thinks_by_default: bool = False  # and signs that, binding it to all that came before
    refuses_a_user_after_a_tool: bool = False
    has_flex: bool = False  # the slower tier, at half the price
    write_premium: float = 1  # what a write to its cache usually costs, in plain input
    smaller: str | None = None  # the next smaller model of its maker
    has_open_weights: bool = False  # anyone may host it, so only a known host's price holds
    has_prepaid_priority: bool = False  # that tier is bought ahead, and not by the token


def _claude(least_tokens: int) -> dict[str, Any]:
    return {"cache": CacheRule(least_tokens, needs_marks=True)}


# By a pattern of the name: in lower case, with dashes for dots, and without a snapshot's date.
# Every row that matches holds, and a later row overrules an earlier one.
_FACTS: list[tuple[str, dict[str, Any]]] = [
    # Anthropic
    (r"claude", _claude(1024) | {"has_prepaid_priority": True, "write_premium": 1.25}),
    (r"claude.*(fable|mythos|(opus|sonnet|haiku)-[5-9])", {"thinks_by_default": True}),
    (r"claude.*(opus-4-7|haiku)", _claude(2048)),
    (r"claude.*(haiku-4-5|4-5-haiku|opus-4-[56]\b|4-[56]-opus)", _claude(4096)),
    (r"claude.*(opus-5|-5-[5-9]\b)", _claude(512)),
    (r"(^|/)claude-opus-4", {"smaller": "claude-sonnet-4-6"}),
    (r"(?:^|/)claude-opus-(5.*)", {"smaller": r"claude-sonnet-\1"}),
    (r"(^|/)claude-sonnet-[45]", {"smaller": "claude-haiku-4-5"}),
    # OpenAI
    (r"\b(gpt-[45]|o[1-9]\b)", {"cache": CacheRule(1024, DAY, charges_writes=False, step=128)}),
    (r"(^|/)(gpt-[5-9](?!.*(chat|codex|-3\b))(?!-(2-)?pro)|o3$|o4-mini$)", {"has_flex": True}),
    (r"\b(gpt-[5-9]|o[1-9]\b)", {"reasons": True}),
    (r"\bgpt-(5-[4-9]|[6-9])\b", {"refuses_tools_with_reasoning": True}),
    (r"\bgpt-(5-[6-9]|[6-9])\b", {"cache": CacheRule(1024, 1800, keeps_only_ends=True)}),
    (r"\bgpt-(5-[6-9]|[6-9])\b", {"write_premium": 1.25}),
    (r"\bgpt-(5-[5-9]|[6-9])\b", {"reasons_unless_told_not_to": True}),
    (r"(^|/)gpt-4o$", {"smaller": "gpt-4o-mini"}),
    (r"(^|/)gpt-4-1$", {"smaller": "gpt-4.1-mini"}),
    (r"(^|/)gpt-4-1-mini$", {"smaller": "gpt-4.1-nano"}),
    (r"(^|/)gpt-5(-[1-3])?$", {"smaller": "gpt-5-mini"}),
    (r"(^|/)gpt-5-mini$", {"smaller": "gpt-5-nano"}),
    (r"(^|/)gpt-5-[45]$", {"smaller": "gpt-5.4-mini"}),
    (r"(^|/)gpt-5-4-mini$", {"smaller": "gpt-5.4-nano"}),
    # Others
    (r"gemini", {"cache": CacheRule(4096, charges_writes=False)}),
    (r"gemini-2", {"cache": CacheRule(2048, charges_writes=False)}),
    (r"(^|/)gemini-2-5-pro$", {"smaller": "gemini-2.5-flash"}),
    (r"(mi[sx]|code|dev|magis|minis|pix)s?tral", {"refuses_a_user_after_a_tool": True}),
    (r"deepseek", {"cache": CacheRule(64, HOUR, charges_writes=False, step=64)}),
    (r"gpt-oss|llama|qwen|gemma|mi[sx]tral-\d|distill|^hosted_vllm", {"has_open_weights": True}),
]


@lru_cache(maxsize=1024)
def profile(model: str | None, endpoint: str | None = None) -> Profile:
    name, facts = _SNAPSHOT.sub("", model or "").lower().replace(".", "-"), dict[str, Any]()
    for pattern, row in _FACTS:
        if found := re.search(pattern, name):
            facts |= {k: found.expand(v) if isinstance(v, str) else v for k, v in row.items()}
    if endpoint and endpoint.endswith("api.anthropic.com/v1/chat/completions"):
        facts["cache"] = _NO_CACHE  # Anthropic's own OpenAI-compatible endpoint
    return Profile(**facts)


@lru_cache(maxsize=1024)
def model_family(name: str) -> str:
    """Without a gateway's prefix or the date of a snapshot."""
    return _SNAPSHOT.sub("", name.rpartition("/")[2])
