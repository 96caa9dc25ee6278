"""Ollama's own chat API."""

from typing import Any

from urusilla_core.protocols.base import (
    Api,
    Body,
    Counts,
    Reply,
    count,
    reply_text,
    string,
    tool_names,
)

_COUNTS = ("prompt_eval_count", "eval_count")


class Ollama(Api):
    name = "ollama"
    path = "/api/chat"

    def root(self, base_path: str) -> str:
        return base_path.removesuffix("/v1")  # it stands beside Ollama's /v1

    def fields(self, body: Body) -> Body:
        options: Body = body.pop("options", None) or {}
        return options | {"stream": True} | body

    def comparable(self, message: Body) -> Body:
        # AutoGen's Ollama client leaves out any words that came with a tool call, in an app too.
        return super().comparable(message | {"content": ""} if "tool_calls" in message else message)

    def pop_response_format(self, fields: Body) -> Any:
        return fields.pop("format", None)

    def response_format(self, wanted: Body) -> Any:
        return wanted["json_schema"]["schema"] if "json_schema" in wanted else "json"

    def reply(self, body: Body) -> Reply:
        message = body["message"]
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        return Reply(
            reply_text(message.get("content")),
            tool_names(calls),
            string(body.get("done_reason")),
            has_reasoning=bool(message.get("thinking")),
        )

    def usage(self, body: Body) -> Any:
        return {name: body[name] for name in _COUNTS if name in body}

    def counts(self, usage: Body) -> Counts | None:
        prompt, completion = (count(usage.get(name)) for name in _COUNTS)
        return Counts(prompt, completion)
