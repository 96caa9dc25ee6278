"""Picks the reader for a request or a response, by its API's name or else by its shape."""

from typing import Any

from msgspec.structs import replace

from urusilla_core.chat import anthropic, ollama, openai, parts
from urusilla_core.chat.types import Body, Message, Request, Response, Usage
from urusilla_core.chat.wire import MISSHAPEN, Api, ProtocolName, others, string

APIS: dict[ProtocolName, Api] = {
    api.name: api for api in (openai.OpenAi(), anthropic.Anthropic(), ollama.Ollama())
}


def is_chat(value: Any) -> bool:
    """Whether it is a list of messages, each with a role."""
    is_list = isinstance(value, list) and bool(value)
    return is_list and all(isinstance(each, dict) and "role" in each for each in value)


def read_messages(messages: Any) -> list[Message]:
    """Raises ValueError for anything but a list of messages."""
    if not is_chat(messages):
        raise ValueError("it is not a list of messages, each with a `role`")
    try:
        return [each for fields in messages for each in _read_message(fields)]
    except MISSHAPEN:
        raise ValueError("a message has an unknown role or shape") from None


def _read_message(fields: Body) -> list[Message]:
    content = fields.get("content")
    if isinstance(content, str) or (content is None and "parts" not in fields):
        return [openai.read_message(fields)]
    if not isinstance(content, list) or any(map(_is_loose, content)):
        return parts.read_message(fields)
    if any(part["type"] in anthropic.OWN_BLOCKS for part in content):
        return anthropic.read_message(fields)
    return [openai.read_message(fields)]


def _is_loose(part: Any) -> bool:
    if not (isinstance(part, dict) and isinstance(part.get("type"), str)):
        return True
    if part["type"] == "text":
        return "text" not in part
    return part["type"] in (*parts.TEXT_PARTS, *parts.CALL_PARTS)


def read_tools(tools: Any) -> tuple[Body, ...]:
    """Definitions in any API's shape."""
    return tuple(openai.read_tool(anthropic.read_tool(tool)) for tool in tools)


def read_request(body: Body) -> Request:
    """A logged request, whichever API it was sent to. Raises one of `MISSHAPEN`."""
    messages, choice = read_messages(body["messages"]), body.get("tool_choice")
    has_own_choice = isinstance(choice, dict) and choice.get("type") in ("auto", "any", "tool")
    if body.get("system") or body.get("output_config") or has_own_choice:
        rest = APIS["anthropic"].read_request(body | {"messages": []})
        request = replace(rest, messages=(*rest.messages, *messages))
    else:
        request = openai.request_with(messages, others(body, ("tools", "system")))
    return replace(request, tools=read_tools(body.get("tools") or request.tools))


def read_response(body: Any) -> Response:
    """A logged response: any API's, or a message with its usage beside it."""
    if not isinstance(body, dict):
        return Response()
    choices = body.get("choices")
    first = choices[0] if choices else body
    said = first.get("message", first)
    has_reply = isinstance(said, dict) and (
        said.get("content") is not None or said.get("tool_calls") or said.get("function_call")
    )
    if has_reply and said is body:  # the rest of the body is no part of the message
        said = {name: body.get(name) for name in ("content", "tool_calls") if name in body}
    endings = (first.get(name) for name in ("finish_reason", "stop_reason", "done_reason"))
    return Response(
        _read_message(said | {"role": "assistant"})[-1] if has_reply else None,
        read_usage(body["usage"] if isinstance(body.get("usage"), dict) else body),
        next(filter(string, endings), None),
        string(body.get("model")),
    )


def read_usage(usage: Body) -> Usage:
    """A stream without usage is logged as zero, which no real call costs."""
    name: ProtocolName = "openai"
    if "prompt_tokens" not in usage:
        name = "anthropic" if "input_tokens" in usage else "ollama"
    counts = APIS[name].read_usage(usage) or Usage()
    if not counts.prompt:
        return Usage(completion=counts.completion or None)
    return replace(counts, completion=counts.completion or None)
