"""Chat messages in one plain shape, from the shapes of OpenAI, Anthropic and OpenTelemetry."""

import json
from collections.abc import Iterable
from typing import Any

from urusilla_core import canonical

# Each has `role` and text `content`, and perhaps `name`, `tool_calls`, `tool_call_id` or `media`.
Chat = list[dict[str, Any]]

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    "developer": "system",
    "function": "tool",
    "human": "user",
    "model": "assistant",
}
_UNSEEN_PARTS = ("thinking", "redacted_thinking", "reasoning")


def is_chat(value: Any) -> bool:
    is_list = isinstance(value, list) and bool(value)
    return is_list and all(isinstance(each, dict) and "role" in each for each in value)


def end_of_history(roles: Iterable[str]) -> int:
    """The index of the agent's own last turn, or -1. All up to there was sent before."""
    return max((index for index, role in enumerate(roles) if role == "assistant"), default=-1)


def chat_messages(messages: Any) -> Chat:
    """Raises ValueError for anything else."""
    if not is_chat(messages):
        raise ValueError("it is not a list of messages, each with a `role`")
    try:
        return [each for message in messages for each in _converted(message)]
    except (LookupError, TypeError, AttributeError):
        raise ValueError("a message has an unknown role or shape") from None


def as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return canonical.as_unicode(text)


def tool_call(identifier: Any, name: Any, arguments: Any) -> dict[str, Any]:
    function = {"name": as_text(name), "arguments": as_text(arguments or {})}
    return {"id": as_text(identifier or "call"), "type": "function", "function": function}


def tool_result(identifier: Any, result: Any) -> dict[str, Any]:
    if isinstance(result, list) and all(isinstance(p, dict) and "text" in p for p in result):
        result = "".join(part["text"] for part in result)
    return {
        "role": "tool",
        "content": as_text(result),
        "tool_call_id": as_text(identifier or "call"),
    }


def _converted(message: dict[str, Any]) -> Chat:
    """Anthropic and OpenTelemetry keep tool results inside a message. Each becomes its own."""
    role, content = _ROLES[message["role"]], message.get("content", message.get("parts"))
    plain: dict[str, Any] = {"role": role, "content": ""}
    calls = [
        tool_call(each.get("id"), call["name"], call.get("arguments"))
        for each in message.get("tool_calls") or ()
        for call in [each.get("function") or each]
    ]
    results = []
    parts: list[Any] = content if isinstance(content, list) else [content or ""]
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in ("text", "input_text", "output_text"):
            plain["content"] += as_text(part.get("text", part.get("content")))
        elif kind in ("tool_use", "tool_call") or (kind is None and _is_call(part)):
            calls.append(
                tool_call(part.get("id"), part["name"], part.get("input") or part.get("arguments"))
            )
        elif kind == "tool_result":
            results.append(tool_result(part.get("tool_use_id"), part.get("content", "")))
        elif kind == "tool_call_response":
            results.append(
                tool_result(part.get("id"), part.get("response", part.get("result", "")))
            )
        elif kind is None:
            plain["content"] += as_text(part)
        elif kind not in _UNSEEN_PARTS:
            plain["media"] = True
    if calls:
        plain["tool_calls"] = calls
    if role == "tool":
        plain["tool_call_id"] = as_text(message.get("tool_call_id") or "call")
    elif role == "user" and isinstance(name := message.get("name"), str) and name:
        plain["name"] = as_text(name)
    return results if results and not (plain["content"] or calls) else [*results, plain]


def _is_call(part: Any) -> bool:
    return isinstance(part, dict) and {"name", "arguments"} <= part.keys()
