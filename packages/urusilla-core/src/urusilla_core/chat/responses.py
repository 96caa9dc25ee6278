"""OpenAI's Responses API, which apps speak and a study never calls."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from urusilla_core.chat import openai
from urusilla_core.chat.parts import TEXT_PARTS
from urusilla_core.chat.types import Body, Content, Message, Request, Response, Usage, is_function
from urusilla_core.chat.wire import Api, Fit, as_text, edits, others, string, tool_call, with_parts

_HOSTED_CALLS = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
)
_OWN_FIELDS = ("input", "instructions", "text")


class Responses(Api):
    path = "/responses"
    messages_field = "input"

    def fit(self, body: Body) -> Fit:
        has_prompt = isinstance(body.get("input"), str | list) or "instructions" in body
        has_prompt |= isinstance(body.get("prompt"), dict) or "previous_response_id" in body
        return Fit.YES if has_prompt and "messages" not in body else Fit.NO

    def read_request(self, body: Body) -> Request:
        messages = list(_messages_by_item(_items(body)).values())
        if instructions := body.get("instructions"):
            messages.insert(0, Message("system", as_text(instructions)))
        fields = others(body, _OWN_FIELDS)
        if isinstance(choice := fields.get("tool_choice"), dict) and "name" in choice:
            fields["tool_choice"] = {"name": choice["name"]}
        shape = (body.get("text") or {}).get("format") or {}
        if shape.get("type") == "json_schema":
            schema = others(shape, ("type",))
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        return openai.request_with(messages, fields)

    def read_response(self, body: Body) -> Response:
        said = next(reversed(_messages_by_item(body["output"]).values()), None)
        return Response(said, self.usage_from(self.usage_in(body)), None, string(body.get("model")))

    def read_usage(self, usage: Body) -> Usage | None:
        prompt, completion = usage.get("input_tokens"), usage.get("output_tokens")
        counts = {"prompt_tokens": prompt, "completion_tokens": completion}
        return openai.OpenAi().read_usage(usage | counts)

    def write_messages(
        self, body: Body, read: Sequence[Message], changed: Sequence[Message]
    ) -> Body:
        if not (found := edits(read, changed)):
            raise ValueError("its reasoning items would lose their places")
        fields: Body = {}
        if found.before:
            fields["instructions"] = found.before[0].text
        elif body.get("instructions"):
            fields["instructions"] = found.pairs.pop(0)[1].text
        items = _items(body)
        for index, (old, new) in zip(_messages_by_item(items), found.pairs, strict=True):
            if new.content != old.content:
                name = "output" if old.role == "tool" else "content"
                items[index] = items[index] | {name: _changed_content(items[index][name], new)}
        items += [{"role": each.role, "content": each.text} for each in found.after]
        is_bare = isinstance(body.get("input"), str) and len(items) == 1
        return fields | ({"input": items[0]["content"] if is_bare else items} if items else {})

    def write_effort(self, body: Body, request: Request, effort: str) -> Body:
        return {"reasoning": (body.get("reasoning") or {}) | {"effort": effort}}

    def write_tool(self, tool: Body) -> Body:
        return {"type": "function", **tool["function"]} if is_function(tool) else tool

    def write_choice(self, request: Request) -> Any:
        choice = request.tool_choice
        return self.write_tool(choice) if isinstance(choice, dict) else choice


def hosted_calls(body: Body) -> dict[str, int]:
    """These stand among a reply's items, and not in its usage."""
    if not isinstance(items := body.get("output"), list):
        return {}
    return dict(Counter(each["type"] for each in items if _is_hosted(each)))


def _is_hosted(item: Any) -> bool:
    """Opening a page that a search found costs nothing."""
    if not (isinstance(item, dict) and item.get("type") in _HOSTED_CALLS):
        return False
    return bool((item.get("action") or {}).get("type", "search") == "search")


def _items(body: Body) -> list[Body]:
    given = body.get("input") or ()
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)


def _messages_by_item(items: list[Body]) -> dict[int, Message]:
    """By the index of its first item. A turn's text and its calls become one message."""
    messages: dict[int, Message] = {}
    last = -1
    for index, item in enumerate(items):
        kind = item.get("type", "message")
        if kind == "function_call":
            if last < 0 or messages[last].role != "assistant":
                messages[last := index] = Message("assistant", None)
            call = tool_call(item.get("call_id"), item["name"], item.get("arguments"))
            messages[last] = replace(messages[last], tool_calls=(*messages[last].tool_calls, call))
        elif kind == "function_call_output":
            result = _content(item["output"])
            messages[last := index] = Message("tool", result, tool_call_id=item["call_id"])
        elif kind == "message":
            role = openai.ROLES[item["role"]]
            own_role = {"role": item["role"]} if role == "system" else {}  # unlike `instructions`
            messages[last := index] = Message(role, _content(item["content"]), extra=own_role)
    return messages


def _content(content: Any) -> Content:
    if not isinstance(content, list):
        return as_text(content)
    parts = [
        {"type": "text", "text": as_text(part["text"])} if part["type"] in TEXT_PARTS else part
        for part in content
        if part["type"] != "refusal"
    ]
    if len(parts) < 2 and all(part["type"] == "text" for part in parts):
        return "".join(part["text"] for part in parts)
    return parts


def _changed_content(content: Any, changed: Message) -> Any:
    if not isinstance(content, list):
        return changed.text
    texts = iter([part for part in content if part["type"] in TEXT_PARTS])
    parts = [
        next(texts, {"type": "input_text"}) | {"text": part["text"]}
        if part["type"] == "text"
        else part
        for part in changed.parts
    ]
    return with_parts(content, lambda part: part["type"] != "refusal", parts)
