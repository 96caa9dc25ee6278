"""OpenAI's chat completions, which most providers also speak."""

from typing import Any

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
        )

    def counts(self, usage: Body) -> Counts | None:
        total = count(usage.get("total_tokens"))
        if total is None and usage.get("total_tokens") is not None:
            return None
        return Counts(
            count(usage.get("prompt_tokens")),
            count(usage.get("completion_tokens")),
            total,
            detail(usage, "reasoning_tokens"),
            detail(usage, "cached_tokens"),
        )
