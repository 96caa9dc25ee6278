"""Picks the reader for a request or a response, by its API's name or else by its shape."""

import contextlib
import json
from typing import Any

from msgspec.structs import replace

from urusilla_core.chat import anthropic, ollama, openai, parts, responses
from urusilla_core.chat.types import Body, Message, Request, Response, Usage
from urusilla_core.chat.wire import MISSHAPEN, Api, ProtocolName, as_text, is_chat, others, string

CHAT, ANTHROPIC, RESPONSES = openai.OpenAi(), anthropic.Anthropic(), responses.Responses()
# Those that a study can call.
APIS: dict[ProtocolName, Api] = {"openai": CHAT, "anthropic": ANTHROPIC, "ollama": ollama.Ollama()}
# Claude on Bedrock and Vertex, whose URLs name the model.
HOSTED_CLAUDE = ("/invoke", "/invoke-with-response-stream", ":rawPredict", ":streamRawPredict")
_BY_PATH = {api.path: api for api in (*APIS.values(), RESPONSES)}
_BY_PATH["/responses/compact"] = RESPONSES
PATHS = (*_BY_PATH, *HOSTED_CLAUDE)
_RESULT_PARTS = ("text", "image", "audio", "file", "document", "resource", "tool_")


def dialect_of(body: Body) -> Api:
    """Of a request whose URL is not known."""
    return max((CHAT, ANTHROPIC, RESPONSES), key=lambda api: api.fit(body))


def dialect_at(path: str, body: Body) -> Api | None:
    """Of a request to this path, if it is a model's. Many a service has a path that ends alike."""
    if path.endswith(HOSTED_CLAUDE):
        return ANTHROPIC if "anthropic_version" in body and ANTHROPIC.fit(body) else None
    api = next((api for ending, api in _BY_PATH.items() if path.endswith(ending)), None)
    is_stored = isinstance(body.get("prompt"), dict)  # which names its own model
    names_a_model = isinstance(body.get("model"), str) or is_stored or "/deployments/" in path
    return api if api and names_a_model and api.fit(body) else None


def loaded(value: Any) -> Any:
    """Many exports hold JSON as text. Anything else is returned as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value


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
    if fields["role"] == "tool" and isinstance(content, list) and not all(map(_is_part, content)):
        return [openai.read_message(fields | {"content": as_text(content)})]  # a tool's own rows
    if not isinstance(content, list) or any(map(_is_loose, content)):
        return parts.read_message(fields)
    if any(part["type"] in anthropic.OWN_BLOCKS for part in content):
        return anthropic.read_message(fields)
    return [openai.read_message(fields)]


def _is_part(item: Any) -> bool:
    return isinstance(item, dict) and any(kind in str(item.get("type")) for kind in _RESULT_PARTS)


def _is_loose(part: Any) -> bool:
    if not (isinstance(part, dict) and isinstance(part.get("type"), str)):
        return True
    if part["type"] == "text":
        return "text" not in part
    return part["type"] in (*parts.TEXT_PARTS, *parts.CALL_PARTS)


def read_tools(tools: Any) -> tuple[Body, ...]:
    """Definitions in any API's shape. One that is only a name is kept, and is no function."""
    tools = loaded(tools) or []
    if isinstance(tools, dict):
        tools = [{"name": k} | v if isinstance(v, dict) else k for k, v in tools.items()]
    return tuple(
        openai.read_tool(anthropic.read_tool(tool))
        if isinstance(tool, dict)
        else {"type": "unknown", "name": as_text(tool)}
        for tool in map(loaded, tools if isinstance(tools, list) else [tools])
    )


def read_request(body: Body) -> Request:
    """A logged request, whichever API it was sent to. Raises one of `MISSHAPEN`."""
    rest = others(body, ("tools", "functions"))
    if "messages" not in body:
        request = RESPONSES.read_request(rest)
    elif anthropic.has_own_fields(body):
        own = rest if anthropic.has_own_choice(body) else others(rest, ("tool_choice",))
        request = ANTHROPIC.read_request(own | {"messages": []})
        request = replace(request, messages=(*request.messages, *read_messages(body["messages"])))
    else:
        request = openai.request_with(read_messages(body["messages"]), others(rest, ("system",)))
    if not request.messages:
        raise ValueError("it has no messages")
    return replace(request, tools=read_tools(body.get("tools") or body.get("functions")))


def read_response(body: Any, *, needs_words: bool = True) -> Response:
    """A logged response: any API's, or a message with its usage beside it.

    Without `needs_words`, its message is read only where it must stand in for the usage.
    """
    if not isinstance(body, dict):
        return Response()
    choices = body.get("choices")
    first = choices[0] if choices else body
    endings = (first.get(name) for name in ("finish_reason", "stop_reason", "done_reason"))
    usage = body["usage"] if isinstance(body.get("usage"), dict) else body
    counts = read_usage(_with_compaction(usage))
    has_counts = counts.prompt and counts.completion and not body.get("error")
    return Response(
        _reply_in(first) if needs_words or not has_counts else None,
        counts,
        next(filter(string, endings), None),
        string(body.get("model")),
        service_tier=string(body.get("service_tier") or usage.get("service_tier")),
        whole_usage=None if usage is body else usage,
        hosted_calls=responses.hosted_calls(body),
        cache_retention=string(body.get("prompt_cache_retention")),
    )


def _with_compaction(usage: Body) -> Body:
    """Anthropic counts the tokens of a summary that it made among the `iterations` alone."""
    steps = usage.get("iterations")
    total = dict(usage)
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, dict) and step.get("type") == "compaction":
            spent = {name: count for name, count in step.items() if type(count) is int}
            total |= {name: (total.get(name) or 0) + count for name, count in spent.items()}
    return total


def _reply_in(body: Body) -> Message | None:
    if isinstance(body.get("output"), list):
        return RESPONSES.read_response(body).message
    names = ("content", "tool_calls", "function_call")
    # Where the message is the body itself, the body's other fields are no part of it.
    said = body.get("message", {name: body[name] for name in names if name in body})
    if not isinstance(said, dict) or (
        said.get("content") is None and not any(map(said.get, names))
    ):
        return None
    reply = _read_message(said | {"role": "assistant"})[-1]
    is_in_parts = isinstance(reply.content, list) and not reply.has_media
    return replace(reply, content=reply.text) if is_in_parts else reply


def read_usage(usage: Body) -> Usage:
    """A stream without usage is logged as zero, which no real call costs."""
    usage = _with_whole_numbers(usage)
    api: Api = CHAT
    if "input_tokens_details" in usage:
        api = RESPONSES
    elif "prompt_tokens" not in usage:
        api = ANTHROPIC if "input_tokens" in usage else APIS["ollama"]
    counts = api.usage_from(usage)
    if api is not CHAT:
        counts = replace(counts, cost=openai.stated_cost(usage))
    if not counts.prompt:
        return Usage(completion=counts.completion or None, cost=counts.cost)
    return replace(counts, completion=counts.completion or None)


def _with_whole_numbers(usage: Body, *, is_outermost: bool = True) -> Body:
    """pandas writes 987 as 987.0 and a gap as NaN, and CSV makes both text."""
    counts = dict(usage)
    for name, value in usage.items():
        if isinstance(value, dict) and is_outermost:
            counts[name] = _with_whole_numbers(value, is_outermost=False)
        elif isinstance(value, str | float) and ("tokens" in name or "count" in name):
            counts[name] = whole_number(value)
    return counts


def whole_number(value: Any) -> int | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return int(number) if number.is_integer() else None
