"""OpenAI's Responses API, which logs hold and a study never calls."""

from typing import Any

from msgspec.structs import replace

from urusilla_core.chat import openai
from urusilla_core.chat.parts import TEXT_PARTS
from urusilla_core.chat.types import Body, Content, Message, Request
from urusilla_core.chat.wire import as_text, others, tool_call

_OWN_FIELDS = ("input", "instructions", "text")


def read_request(body: Body) -> Request:
    given = body["input"]
    messages = [Message("user", as_text(given))] if isinstance(given, str) else read_items(given)
    if instructions := body.get("instructions"):
        messages.insert(0, Message("system", as_text(instructions)))
    fields = others(body, _OWN_FIELDS)
    if isinstance(choice := fields.get("tool_choice"), dict) and "name" in choice:
        fields["tool_choice"] = {"name": choice["name"]}
    shape = (body.get("text") or {}).get("format") or {}
    if shape.get("type") == "json_schema":
        fields["response_format"] = {"type": "json_schema", "json_schema": others(shape, ("type",))}
    return openai.request_with(messages, fields)


def read_items(items: list[Body]) -> list[Message]:
    """A turn's text and its calls are separate items, which become one message."""
    messages: list[Message] = []
    for item in items:
        kind = item.get("type", "message")
        if kind == "function_call":
            if not (messages and messages[-1].role == "assistant"):
                messages.append(Message("assistant", None))
            call = tool_call(item.get("call_id"), item["name"], item.get("arguments"))
            messages[-1] = replace(messages[-1], tool_calls=(*messages[-1].tool_calls, call))
        elif kind == "function_call_output":
            messages.append(Message("tool", _content(item["output"]), tool_call_id=item["call_id"]))
        elif kind == "message":
            role = openai.ROLES[item["role"]]
            own_role = {"role": item["role"]} if role == "system" else {}  # unlike `instructions`
            messages.append(Message(role, _content(item["content"]), extra=own_role))
    return messages


def _content(content: Any) -> Content:
    if not isinstance(content, list):
        return as_text(content)
    text = "".join(as_text(part["text"]) for part in content if part["type"] in TEXT_PARTS)
    media = [part for part in content if part["type"] not in (*TEXT_PARTS, "refusal")]
    return [{"type": "text", "text": text}, *media] if media else text
