"""LangChain's messages, as its tracers write them."""

from typing import Any

from urusilla_core.chat.types import Body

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
