"""Anthropic's messages."""

from collections.abc import Iterator, Sequence
from typing import Any

from urusilla_core.chat import openai
from urusilla_core.chat.caching import MARK, without_mark
from urusilla_core.chat.types import Body, Content, Message, Request, Response, Usage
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
    schema_format,
    string,
    tool_call,
    with_parts,
)

_CACHE_FIELDS = ("cache_read_input_tokens", "cache_creation_input_tokens")
_THINKING = ("thinking", "redacted_thinking")
OWN_BLOCKS = ("tool_use", "tool_result", *_THINKING)
_REQUEST_FIELDS = ("system", "messages", "tools", "tool_choice", "model", "output_config")
_OWN_FIELDS = ("system", "output_config", "anthropic_version")
_FUNCTION_FIELDS = {
    "name": "name",
    "description": "description",
    "input_schema": "parameters",
    "strict": "strict",
}
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class Anthropic(Api):
    path = "/messages"

    def fit(self, body: Body) -> Fit:
        if not is_chat(messages := body.get("messages", ())):
            return Fit.NO
        lists = (each["content"] for each in messages if isinstance(each.get("content"), list))
        is_for_claude = "max_tokens" in body and str(body.get("model")).startswith("claude")
        if (
            has_own_fields(body)
            or (is_for_claude and messages[0]["role"] != "system")
            or any("input_schema" in tool for tool in body.get("tools") or ())
            or any(part.get("type") in OWN_BLOCKS for parts in lists for part in parts)
        ):
            return Fit.YES
        return Fit.MAYBE if "max_tokens" in body else Fit.NO

    def read_request(self, body: Body) -> Request:
        messages = [each for fields in body["messages"] for each in read_message(fields)]
        if system := body.get("system"):
            messages.insert(0, Message("system", _read_content(system)))
        settings, output = others(body, _REQUEST_FIELDS), body.get("output_config") or {}
        if rest := others(output, ("format",)):
            settings["output_config"] = rest
        choice = body.get("tool_choice")
        if choice and choice.get("disable_parallel_tool_use"):
            settings["parallel_tool_calls"] = False
        return Request(
            tuple(messages),
            tuple(map(read_tool, body.get("tools") or ())),
            _read_choice(choice) if choice else None,
            schema_format(output["format"]["schema"]) if output.get("format") else None,
            string(body.get("model")),
            settings,
        )

    def read_response(self, body: Body) -> Response:
        return Response(
            read_message({"role": "assistant", "content": body["content"]})[-1],
            self.usage_from(self.usage_in(body)),
            string(body.get("stop_reason")),
            string(body.get("model")),
        )

    def read_usage(self, usage: Body) -> Usage | None:
        if any(usage.get(k) is not None and count(usage[k]) is None for k in _CACHE_FIELDS):
            return None
        cached, written = (count(usage.get(name)) for name in _CACHE_FIELDS)
        fresh = count(usage.get("input_tokens"))
        return Usage(
            # Anthropic alone counts cache tokens beside `input_tokens`, not within it.
            None if fresh is None else fresh + (cached or 0) + (written or 0),
            count(usage.get("output_tokens")),
            reasoning=detail(usage, "thinking_tokens"),
            cached=cached,
            cache_written=written,
            written_for_an_hour=hourly_writes(usage),
        )

    def write_messages(
        self, body: Body, read: Sequence[Message], changed: Sequence[Message]
    ) -> Body:
        found = edits(read, changed)
        if not found or any(each.role != "user" for each in found.after):
            return {"system": []} | write_prompt(Request(tuple(changed)))
        fields, pairs = {}, iter(found.pairs)
        if found.before:
            fields["system"] = found.before[0].content
        elif body.get("system"):
            fields["system"] = _changed_content(body["system"], *next(pairs))
        turns = [_changed_turn(turn, pairs) for turn in body["messages"]]
        for added in found.after:  # to the user's last turn, since turns must alternate
            content = turns[-1]["content"]
            blocks = content if isinstance(content, list) else Message("user", content).parts
            turns[-1] = turns[-1] | {"content": [*blocks, *added.parts]}
        return fields | {"messages": turns}

    def write_effort(self, body: Body, request: Request, effort: str) -> Body:
        return {"output_config": (body.get("output_config") or {}) | {"effort": effort}}

    def write_tool(self, tool: Body) -> Body:
        return _write_tool(tool)

    def write_choice(self, request: Request) -> Any:
        return _write_tools(request).get("tool_choice", {"type": "auto"})

    def carried_tools(self, request: Request) -> object:
        return _write_tools(request)


def has_own_choice(body: Body) -> bool:
    choice = body.get("tool_choice")
    return isinstance(choice, dict) and choice.get("type") in ("auto", "any", "tool")


def has_own_fields(body: Body) -> bool:
    return has_own_choice(body) or any(map(body.get, _OWN_FIELDS))


def read_tool(tool: Body) -> Body:
    if "input_schema" not in tool:
        return tool
    function = {ours: tool[its] for its, ours in _FUNCTION_FIELDS.items() if its in tool}
    return {"type": "function", "function": function, **others(tool, (*_FUNCTION_FIELDS, "type"))}


def _read_choice(choice: Body) -> Any:
    if choice["type"] == "tool":
        return {"type": "function", "function": {"name": choice["name"]}}
    return _CHOICES[choice["type"]]


def read_message(fields: Body) -> list[Message]:
    """Tools' results stand inside a user's message. Each becomes a message of its own."""
    role, blocks = openai.ROLES[fields["role"]], fields.get("content", "")
    if role == "system":  # a turn of its own, which may hold settings
        return [Message(role, _read_content(blocks), extra=others(fields, ("role", "content")))]
    if not isinstance(blocks, list):
        return [Message(role, _read_content(blocks))]
    results, calls, thoughts, parts = [], [], [], []
    for block in blocks:
        if block["type"].endswith("tool_use"):
            extra = others(block, ("type", "id", "name", "input"))
            calls.append(tool_call(block.get("id"), block.get("name"), block.get("input"), extra))
        elif block["type"] == "tool_result":
            results.append(_read_result(block))
        elif block["type"] in _THINKING:
            thoughts.append(block)
        else:
            parts.append(block)
    if results and not (parts or calls):
        return results
    content = None if calls and not parts else _read_content(parts)
    extra = {"thinking_blocks": thoughts} if thoughts else {}
    return [*results, Message(role, content, tool_calls=tuple(calls), extra=extra)]


def _read_result(block: Body) -> Message:
    return Message(
        "tool",
        _read_content(block.get("content", "")),
        tool_call_id=as_text(block["tool_use_id"]),
        extra=others(block, ("type", "tool_use_id", "content")),
    )


def _read_content(content: Any) -> Content:
    """One block that is only text is the same as that text."""
    if content == []:
        return ""
    if isinstance(content, list) and len(content) == 1 and content[0].keys() == {"type", "text"}:
        return as_text(content[0]["text"])
    return openai.read_content(content)


def _is_part(block: Body) -> bool:
    return block["type"] not in OWN_BLOCKS and not block["type"].endswith("tool_use")


def _changed_turn(turn: Body, pairs: Iterator[tuple[Message, Message]]) -> Body:
    """Takes from `pairs` the messages that `read_message` made of this turn."""
    if "content" not in turn:  # a system turn may hold only settings
        next(pairs)
        return turn
    content = turn["content"]
    if isinstance(content, list):
        results = [block["type"] == "tool_result" for block in content]
        content = [
            _changed_result(block, *next(pairs)) if is_result else block
            for block, is_result in zip(content, results, strict=True)
        ]
        if results and all(results):
            return turn | {"content": content}
    return turn | {"content": _changed_content(content, *next(pairs))}


def _changed_result(block: Body, read: Message, changed: Message) -> Body:
    if changed == read:
        return block
    content = _changed_content(block.get("content"), read, changed)
    marked = _with_its_mark_outside(block | {"content": content})
    is_only_marked = list(map(without_mark, changed.parts)) == read.parts
    return marked | {"content": block["content"]} if is_only_marked and MARK in marked else marked


def _with_its_mark_outside(result: Body) -> Body:
    """Anthropic takes a mark on a tool's result, and not on a part of it."""
    parts = result["content"]
    if not (isinstance(parts, list) and parts and parts[-1].get(MARK)):
        return result
    content = _simplest([*parts[:-1], without_mark(parts[-1])])
    return result | {"content": content, MARK: parts[-1][MARK]}


def _changed_content(content: Any, read: Message, changed: Message) -> Any:
    if changed.content == read.content:
        return content
    if not isinstance(content, list):
        return changed.content
    return with_parts(content, _is_part, changed.parts)


def write_prompt(request: Request) -> Body:
    """The fields of a body that hold the system prompt, the messages and the tools."""
    system: list[Body] = []
    turns: list[Body] = []
    follows_result = False
    for message in request.messages:
        if message.role == "system":
            system += message.parts
        elif message.role == "assistant":
            turns.append({"role": "assistant", "content": _assistant_blocks(message)})
        else:
            blocks = [_result_block(message)] if message.role == "tool" else [*message.parts]
            if follows_result:
                turns[-1]["content"] += blocks
            else:
                turns.append({"role": "user", "content": blocks})
        follows_result = message.role == "tool"
    fields = {"messages": [turn | {"content": _simplest(turn["content"])} for turn in turns]}
    return ({"system": _simplest(system)} if system else {}) | fields | _write_tools(request)


def _simplest(blocks: list[Body]) -> Any:
    return blocks[0]["text"] if [set(block) for block in blocks] == [{"type", "text"}] else blocks


def _assistant_blocks(message: Message) -> list[Body]:
    uses = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed_arguments()}
        | _own(call.extra)
        for call in message.tool_calls
    ]
    return [*message.extra.get("thinking_blocks", ()), *message.parts, *uses]


def _result_block(message: Message) -> Body:
    block = {"type": "tool_result", "tool_use_id": message.tool_call_id}
    return _with_its_mark_outside(block | {"content": message.content or ""} | _own(message.extra))


def _own(extra: Body) -> Body:
    """Anthropic refuses another provider's fields."""
    return {name: extra[name] for name in ("cache_control", "is_error", "caller") if name in extra}


def _write_tools(request: Request) -> Body:
    fields: Body = {}
    if request.tools:
        fields["tools"] = [_write_tool(tool) for tool in request.tools]
    choice = request.tool_choice
    if isinstance(choice, dict):
        fields["tool_choice"] = {"type": "tool", "name": choice["function"]["name"]}
    elif choice:
        fields["tool_choice"] = {"type": "any" if choice == "required" else choice}
    if request.settings.get("parallel_tool_calls") is False:
        chosen = fields.get("tool_choice", {"type": "auto"})
        fields["tool_choice"] = chosen | {"disable_parallel_tool_use": True}
    return fields


def _write_tool(tool: Body) -> Body:
    if "function" not in tool:
        return tool
    function = {"parameters": {"type": "object"}} | tool["function"]
    own = {its: function[ours] for its, ours in _FUNCTION_FIELDS.items() if ours in function}
    return own | others(tool, ("type", "function"))
