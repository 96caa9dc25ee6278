"""Messages in loose shapes: OpenTelemetry's GenAI parts, and what frameworks and tracers dump."""

from typing import Any

from msgspec.structs import replace

from urusilla_core.chat import openai
from urusilla_core.chat.types import Body, Content, Message
from urusilla_core.chat.wire import as_text, others, tool_call, tool_result

TEXT_PARTS = ("text", "input_text", "output_text")
CALL_PARTS = ("tool_call", "tool_call_response")


def read_message(fields: Body) -> list[Message]:
    """A tool's result is a part too, and becomes a message of its own."""
    given = fields.get("content", fields.get("parts"))
    parts: list[Any] = given if isinstance(given, list) else [given or ""]
    text, calls, results, media = "", [], [], []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in TEXT_PARTS:
            text += as_text(part.get("text", part.get("content")))
        elif kind == "tool_call" or (kind is None and _is_call(part)):
            calls.append(tool_call(part.get("id"), part["name"], part.get("arguments")))
        elif kind == "tool_call_response":
            result = part.get("response", part.get("result", ""))
            results.append(tool_result(part.get("id"), result))
        elif kind is None:
            text += as_text(part)
        elif kind != "reasoning":
            media.append(part)
    if results and not (text or calls):
        return results
    content: Content = [{"type": "text", "text": text}, *media] if media else text
    rest = openai.read_message(others(fields, ("content", "parts")))
    said = replace(rest, content=content, tool_calls=(*rest.tool_calls, *calls), extra={})
    return [*results, said]


def _is_call(part: Any) -> bool:
    return isinstance(part, dict) and {"name", "arguments"} <= part.keys()


_ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}


def as_chat_message(dumped: Body) -> Body:
    """In OpenAI's shape. One that is in it already stays as it is."""
    fields: Any = dumped.get("kwargs") or dumped.get("data") or dumped
    if "role" in fields:
        return dict(fields)
    kind = fields.get("type") or dumped["id"][-1]
    role = _ROLES[kind.lower().removesuffix("chunk").removesuffix("message")]
    message = {"role": role, "content": fields.get("content")}
    if role == "tool":
        message["tool_call_id"] = fields.get("tool_call_id")
    # The provider's own spelling of the arguments is kept here, where it is kept at all.
    calls = (fields.get("additional_kwargs") or {}).get("tool_calls") or [
        {"id": call.get("id"), "name": call["name"], "arguments": call.get("args")}
        for call in fields.get("tool_calls") or ()
    ]
    return message | {"tool_calls": calls} if calls else message
