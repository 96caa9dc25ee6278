"""Anthropic's messages."""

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

_CACHE_FIELDS = ("cache_read_input_tokens", "cache_creation_input_tokens")


class Anthropic(Api):
    name = "anthropic"
    path = "/messages"

    def pop_messages(self, fields: Body) -> list[Body]:
        system = fields.pop("system", None)
        fields["messages"] = [{"role": "system", "content": system}] * bool(system) + fields[
            "messages"
        ]
        return super().pop_messages(fields)

    def pop_response_format(self, fields: Body) -> Any:
        shape = fields.get("output_config", {}).pop("format", None)
        if not fields.get("output_config", True):
            del fields["output_config"]
        return shape

    def response_format(self, wanted: Body) -> Any:
        """It has no JSON mode."""
        described = wanted.get("json_schema")
        return described and {"type": "json_schema", "schema": described["schema"]}

    def reply(self, body: Body) -> Reply:
        calls = [block for block in body["content"] if block["type"].endswith("tool_use")]
        return Reply(
            reply_text(body["content"]), tool_names(calls), string(body.get("stop_reason"))
        )

    def counts(self, usage: Body) -> Counts | None:
        if any(usage.get(k) is not None and count(usage[k]) is None for k in _CACHE_FIELDS):
            return None
        cached, written = (count(usage.get(name)) for name in _CACHE_FIELDS)
        fresh = count(usage.get("input_tokens"))
        return Counts(
            # Anthropic alone counts cache tokens beside `input_tokens`, not within it.
            None if fresh is None else fresh + (cached or 0) + (written or 0),
            count(usage.get("output_tokens")),
            reasoning=detail(usage, "thinking_tokens"),
            cached=cached,
            cache_written=written,
        )
