"""OpenAI's chat completions, which most providers also speak."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.chat.profiles import profile
from urusilla_core.chat.types import (
    EFFORT,
    NO_ID,
    Body,
    Content,
    Message,
    Request,
    Response,
    ToolCall,
    Usage,
)
from urusilla_core.chat.wire import (
    Api,
    Fit,
    as_text,
    count,
    detail,
    edits,
    hourly_writes,
    is_chat,
    others,
    string,
    tool_call,
)

ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    "developer": "system",
    "function": "tool",
    "human": "user",
    "model": "assistant",
}
# The last two are of fine-tuning files and of LangChain, and are never sent to a model.
_MESSAGE_FIELDS = {
    "role",
    "content",
    "name",
    "tool_calls",
    "tool_call_id",
    "weight",
    "additional_kwargs",
}
_CALL_FIELDS = {"id", "type", "function", "name", "arguments", "args"}
_REQUEST_FIELDS = {
    *("messages", "tools", "tool_choice", "functions", "function_call", "response_format", "model")
}
_CACHE_READS = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "num_cached_tokens",
)
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")
_NEWER_NAMES = {"max_tokens": "max_completion_tokens"}
_USD_PER_UNIT: dict[str, Any] = {
    "cost": 1,
    "total_cost": 1,
    "estimated_cost": 1,
    "cost_in_usd_ticks": Decimal("1e-10"),
}


class OpenAi(Api):
    path = "/chat/completions"

    def fit(self, body: Body) -> Fit:
        if not is_chat(body.get("messages")):
            return Fit.NO
        is_own = any("function" in tool for tool in body.get("tools") or ()) or any(
            each["role"] not in ("system", "user", "assistant") or each.get("tool_calls")
            for each in body["messages"]
        )
        return Fit.YES if is_own else Fit.MAYBE

    def read_request(self, body: Body) -> Request:
        return request_with(map(read_message, body["messages"]), body)

    def read_response(self, body: Body) -> Response:
        first, *more = body["choices"]
        said = first["message"]
        return Response(
            read_reply(said),
            self.usage_from(self.usage_in(body)),
            string(first.get("finish_reason")),
            string(body.get("model")),
            string(said.get("refusal")),
            any(said.get(name) for name in ("reasoning_content", "reasoning")),
            tuple(read_reply(choice.get("message") or {}) for choice in more),
        )

    def read_usage(self, usage: Body) -> Usage | None:
        total = count(usage.get("total_tokens"))
        if total is None and usage.get("total_tokens") is not None:
            return None
        written = detail(usage, *_CACHE_WRITES)
        return Usage(
            count(usage.get("prompt_tokens")),
            count(usage.get("completion_tokens")),
            total,
            detail(usage, "reasoning_tokens", "thinking_tokens"),
            detail(usage, *_CACHE_READS),
            written,
            stated_cost(usage),
            hourly_writes(usage) if written else None,
        )

    def write_messages(
        self, body: Body, read: Sequence[Message], changed: Sequence[Message]
    ) -> Body:
        found = edits(read, changed)
        # Where messages were removed, the latest are the likeliest to have stayed.
        added = len(found.before) if found else len(changed) - len(read)
        return {
            "messages": [
                _changed_message(body["messages"][at], read[at], message)
                if 0 <= at < len(read)
                else write_message(message)
                for at, message in enumerate(changed, -added)
            ]
        }

    def write_tools(self, body: Body, read: Request, changed: Request) -> Body:
        if body.get("functions") and not body.get("tools"):
            return {"functions": [tool["function"] for tool in changed.tools]}
        return {"tools": list(changed.tools)}

    def write_effort(self, body: Body, request: Request, effort: str) -> Body:
        _check_tools_with(request.model, effort if request.tools else "none")
        if isinstance(body.get("reasoning"), dict):  # a gateway's own spelling
            return {"reasoning": others(body["reasoning"], ("max_tokens",)) | {"effort": effort}}
        return {EFFORT: effort}

    def with_model(self, body: Body, model: str) -> Body:
        facts, effort = (
            profile(model),
            body.get(EFFORT) or (body.get("reasoning") or {}).get("effort"),
        )
        if body.get("tools") or body.get("functions"):
            _check_tools_with(
                model, effort or ("its own" if facts.reasons_unless_told_not_to else "none")
            )
        if facts.reasons:  # it refuses the older name
            body = {_NEWER_NAMES.get(key, key): value for key, value in body.items()}
        return body | {"model": model}

    def carried_message(self, message: Message) -> object:
        own = {key: value for key, value in message.extra.items() if value and key != "role"}
        said = message.role, message.text, message.has_media, message.name
        return said, message.tool_calls, message.tool_call_id, own

    def carried_format(self, response_format: Body | None) -> object:
        return response_format


def _check_tools_with(model: str | None, effort: str) -> None:
    if effort != "none" and profile(model).refuses_tools_with_reasoning:
        raise InputError(f"{model} takes tools with reasoning only in the Responses API")


def request_with(messages: Iterable[Message], body: Body) -> Request:
    """These messages with the rest of `body`. Legacy `functions` become tools."""
    choice = body.get("tool_choice") or body.get("function_call")
    if isinstance(choice, dict) and choice.keys() == {"name"}:
        choice = {"type": "function", "function": choice}
    shape = body.get("response_format")
    return Request(
        _with_legacy_ids(tuple(messages)),
        tuple(map(read_tool, body.get("tools") or body.get("functions") or ())),
        choice,
        shape if isinstance(shape, dict) else None,
        string(body.get("model")),
        others(body, _REQUEST_FIELDS),
    )


def read_tool(tool: Body) -> Body:
    """A definition without its wrapper gets one."""
    if "function" in tool:
        return tool if tool.get("type") else {"type": "function", **tool}
    if tool.get("type", "function") == "function":
        return {"type": "function", "function": others(tool, ("type",))}
    return tool


def read_message(fields: Body) -> Message:
    role, content = ROLES[fields["role"]], read_content(fields.get("content", UNSET))
    if len(fields) == 2 and content is not UNSET and role == fields["role"] != "tool":
        return Message(role, content)
    extra = {} if fields.keys() <= _MESSAGE_FIELDS else others(fields, _MESSAGE_FIELDS)
    calls = [_read_call(each) for each in fields.get("tool_calls") or ()]
    if extra.get("function_call"):
        calls.append(_read_call(extra.pop("function_call")))
    if fields["role"] == "developer":
        extra["role"] = "developer"
    name = string(fields.get("name"))
    answers = as_text(fields.get("tool_call_id") or NO_ID) if role == "tool" else None
    return Message(role, content, name and as_text(name), tuple(calls), answers, extra)


def read_reply(fields: Body) -> Message:
    return read_message(fields | {"role": "assistant"})


def read_content(content: Any) -> Content:
    if isinstance(content, str):
        return canonical.as_unicode(content)
    if content is None or content is UNSET:
        return content
    if not isinstance(content, list):
        raise TypeError("content is text or a list of parts")
    return [
        part | {"text": as_text(part["text"])} if part["type"] == "text" else part
        for part in content
    ]


def _read_call(fields: Body) -> ToolCall:
    function = fields.get("function") or fields
    name, arguments = function.get("name"), function.get("arguments", function.get("args"))
    extra = None if fields.keys() <= _CALL_FIELDS else others(fields, _CALL_FIELDS)
    return tool_call(fields.get("id"), name, arguments, extra)


def _with_legacy_ids(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """A legacy result names its function and not its call, so the two are given an id."""
    paired = list(messages)
    for index, result in enumerate(messages):
        if result.tool_call_id == NO_ID and result.name and index:
            asking = messages[index - 1]
            if [(call.id, call.name) for call in asking.tool_calls] == [(NO_ID, result.name)]:
                call = replace(asking.tool_calls[0], id=f"call_{index}")
                paired[index - 1] = replace(asking, tool_calls=(call,))
                paired[index] = replace(result, tool_call_id=call.id)
    return tuple(paired)


def write_message(message: Message) -> Body:
    fields: Body = {"role": message.role}
    if message.content is not UNSET:
        fields["content"] = message.content
    if message.tool_calls:
        fields["tool_calls"] = [_write_call(call) for call in message.tool_calls]
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    if message.name:
        fields["name"] = message.name
    return fields | message.extra


def _write_call(call: ToolCall) -> Body:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function, **call.extra}


def write_request(request: Request) -> Body:
    """The body that says `request`, without the fields that it leaves unset."""
    fields = {
        "model": request.model,
        "messages": [write_message(message) for message in request.messages],
        "tools": list(request.tools),
        "tool_choice": request.tool_choice,
        "response_format": request.response_format,
    }
    return {name: value for name, value in fields.items() if value} | request.settings


def _changed_message(fields: Any, read: Message, changed: Message) -> Any:
    if changed == read:
        return fields
    if isinstance(fields, dict) and replace(changed, content=read.content) == read:
        return fields | {"content": changed.content}
    return write_message(changed)


def stated_cost(usage: Body) -> Decimal | None:
    fields: Any = usage["cost"] if isinstance(usage.get("cost"), dict) else usage
    if usage.get("is_byok") and isinstance(own := usage.get("cost_details"), dict):
        # OpenRouter states its fee, and beside it what the user's own key was charged.
        fee, charged = stated_cost({"cost": usage.get("cost")}), own.get("upstream_inference_cost")
        return (upstream := stated_cost({"cost": charged})) and upstream + (fee or 0)
    for name, unit in _USD_PER_UNIT.items():
        if name in fields and canonical.is_number(amount := fields[name]) and 0 <= amount < 2**53:
            return Decimal(str(amount)) * Decimal(unit)
    return None
