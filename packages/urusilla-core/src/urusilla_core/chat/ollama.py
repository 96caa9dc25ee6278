"""Ollama's own chat API."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from urusilla_core.chat import openai
from urusilla_core.chat.types import Body, Message, Request, Response, Usage
from urusilla_core.chat.wire import Api, count, others, schema_format, string

_COUNTS = ("prompt_eval_count", "eval_count")


class Ollama(openai.OpenAi):
    path = "/api/chat"

    def root(self, base_path: str) -> str:
        return base_path.removesuffix("/v1")  # it stands beside Ollama's /v1

    def read_request(self, body: Body) -> Request:
        fields = (
            (body.get("options") or {}) | {"stream": True} | others(body, ("options", "format"))
        )
        if shape := body.get("format"):
            is_schema = isinstance(shape, dict)
            fields["response_format"] = (
                schema_format(shape) if is_schema else {"type": "json_object"}
            )
        return openai.request_with(map(_read_message, body["messages"]), fields)

    def read_response(self, body: Body) -> Response:
        return Response(
            openai.read_reply(body["message"]),
            self.usage_from(self.usage_in(body)),
            string(body.get("done_reason")),
            string(body.get("model")),
            has_reasoning=bool(body["message"].get("thinking")),
        )

    def write_messages(
        self, body: Body, read: Sequence[Message], changed: Sequence[Message]
    ) -> Body:
        """Its images stand beside a message's text, and not in parts."""
        old, new = ([replace(m, content=m.text) for m in each] for each in (read, changed))
        return super().write_messages(body, old, new)

    def write_effort(self, body: Body, request: Request, effort: str) -> Body:
        return {"think": effort != "none" and effort}

    def usage_in(self, body: Body) -> Any:
        return {name: body[name] for name in _COUNTS if name in body}

    def read_usage(self, usage: Body) -> Usage | None:
        prompt, completion = (count(usage.get(name)) for name in _COUNTS)
        return Usage(prompt, completion)

    def carried_message(self, message: Message) -> object:
        # AutoGen's Ollama client leaves out any words that came with a tool call, in an app too.
        said = replace(message, content="") if message.tool_calls else message
        return Api.carried_message(self, said)

    def carried_format(self, response_format: Body | None) -> object:
        return Api.carried_format(self, response_format)


def _read_message(fields: Body) -> Message:
    if not (images := fields.get("images")):
        return openai.read_message(fields)
    parts = [{"type": "text", "text": fields.get("content") or ""}]
    parts += [{"type": "image", "data": image} for image in images]
    return openai.read_message(others(fields, ("images",)) | {"content": parts})
