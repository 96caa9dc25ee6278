"""OpenAI's chat completions, which most providers also speak."""

from decimal import Decimal
from typing import Any

from urusilla_core import canonical
from urusilla_core.protocols.base import (
    Api,
    Body,
    Counts,
    Reply,
    count,
    detail,
    reply_text,
    string,
    tool_names,
)

_CACHE_READS = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "num_cached_tokens",
)
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")
_USD_PER_UNIT: dict[str, Any] = {
    "cost": 1,
    "total_cost": 1,
    "estimated_cost": 1,
    "cost_in_usd_ticks": Decimal("1e-10"),
}


class OpenAi(Api):
    name = "openai"
    path = "/chat/completions"

    def comparable(self, message: Body) -> Body:
        return message

    def pop_response_format(self, fields: Body) -> Any:
        return fields.pop("response_format", None)

    def response_format(self, wanted: Body) -> Any:
        return wanted

    def reply(self, body: Body) -> Reply:
        first = body["choices"][0]
        calls = [
            call.get("function") or call
            for message in (choice.get("message") or {} for choice in body["choices"])
            for call in [*(message.get("tool_calls") or ()), message.get("function_call")]
            if call
        ]
        return Reply(
            reply_text(first["message"].get("content")),
            tool_names(calls),
            string(first.get("finish_reason")),
            string(first["message"].get("refusal")),
            any(first["message"].get(name) for name in ("reasoning_content", "reasoning")),
        )

    def counts(self, usage: Body) -> Counts | None:
        total = count(usage.get("total_tokens"))
        if total is None and usage.get("total_tokens") is not None:
            return None
        return Counts(
            count(usage.get("prompt_tokens")),
            count(usage.get("completion_tokens")),
            total,
            detail(usage, "reasoning_tokens", "thinking_tokens"),
            detail(usage, *_CACHE_READS),
            detail(usage, *_CACHE_WRITES),
            _cost(usage),
        )


def _cost(usage: Body) -> Decimal | None:
    fields: Any = usage["cost"] if isinstance(usage.get("cost"), dict) else usage
    for name, unit in _USD_PER_UNIT.items():
        if name in fields and canonical.is_number(amount := fields[name]) and 0 <= amount < 2**53:
            return Decimal(str(amount)) * Decimal(unit)
    return None
