"""The transforms that need no format. The audit, a study and an app all run the same ones."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from urusilla_core.chat import Body, Message, Request
from urusilla_core.chat.caching import MARK, marks_on_tools, without_mark
from urusilla_core.chat.profiles import profile
from urusilla_core.chat.types import (
    EFFORT,
    TIER,
    called_from_code,
    end_of_history,
    is_function,
    tool_name,
    tools_answered,
)
from urusilla_core.chat.wire import others
from urusilla_core.runtime.policy.caching.marks import after_the_tools, is_blank


@dataclass
class Notes:
    """What the transforms saw in one request, for whoever reports on it."""

    leaves_marks_to_a_planner: bool = False
    cache: str | None = None  # the lifetime of the marks that the request is to get
    dropped: set[str] = field(default_factory=set)  # the names under `drop` that matched a field
    left_unchanged: int = 0  # payloads that the format cannot carry
    moved: Message | None = None  # the lines that went to the request's end


Transform = Callable[[Request, Notes], Request]

_MARKS = (MARK, "prompt_cache_breakpoint")  # Claude's, and OpenAI's


# Only these keywords hold schemas. Under any other, such as `enum` or `default`, all is data.
_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "propertyNames"),
    *("additionalProperties", "unevaluatedProperties", "anyOf", "oneOf", "allOf", "not"),
    *("if", "then", "else"),
}
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}


def is_bound(request: Request) -> bool:
    """Whether signed thinking, now or in the next call, needs all before it to stay as it was."""
    thinking = request.settings.get("thinking")
    is_off = isinstance(thinking, dict) and thinking.get("type") == "disabled"
    may_think = isinstance(thinking, dict) or profile(request.model).thinks_by_default
    return (may_think and not is_off) or has_signed_thinking(request)


def has_signed_thinking(request: Request) -> bool:
    return any(
        each.extra.get("thinking_blocks") or each.extra.get("reasoning_details")
        for each in request.messages
        if each.extra
    )


def _saying(message: Message, text: str) -> Message:
    """With this text alone, and any cache mark that its parts had."""
    marks = _marks_of(message.parts)
    return replace(message, content=[{"type": "text", "text": text, **marks}] if marks else text)


def _marks_of(parts: Iterable[Body]) -> Body:
    return {name: part[name] for part in parts for name in _MARKS if part.get(name)}


def _is_on_the_server(request: Request) -> bool:
    """Whether its history is, where a policy cannot reach it."""
    return any(request.settings.get(name) for name in ("previous_response_id", "conversation"))


def _must_end_in_its_result(request: Request) -> bool:
    last = request.messages[-1]
    return last.role == "tool" and (
        profile(request.model).refuses_a_user_after_a_tool
        or last.tool_call_id in called_from_code(request.messages)
    )


@dataclass(frozen=True)
class ReplaceSystemPrompt:
    text: str

    def __call__(self, request: Request, notes: Notes) -> Request:
        first, *rest = request.messages
        if first.role != "system":
            # Some providers take one system message only, and a later one is no prompt to replace.
            if any(message.role == "system" for message in rest) or _is_on_the_server(request):
                return request
            return replace(request, messages=(Message("system", self.text), *request.messages))
        if not rest:  # a request's only message is its prompt
            return request
        return replace(request, messages=(_saying(first, self.text), *rest))


@dataclass(frozen=True)
class MoveLines:
    """Lines of the system prompt that change, such as a clock, go where they break no cache."""

    starts: tuple[str, ...]

    def __call__(self, request: Request, notes: Notes) -> Request:
        messages, moved = list(request.messages), list[str]()
        # An assistant's words at the end are the start of its reply, and must stay last.
        is_open = messages[-1].role in ("user", "tool") and not _is_on_the_server(request)
        if not is_open or is_bound(request) or _must_end_in_its_result(request):
            return request
        for index, message in enumerate(messages):
            if message.role != "system":
                break
            if any(start in message.text for start in self.starts):
                messages[index] = self._without_them(message, moved)
        if not moved:
            if messages[-1].text.lstrip().startswith(self.starts):  # by an outer wrapper
                notes.moved = messages[-1]
            return request
        # Not a system message, which gateways and some providers take back to the start.
        notes.moved = Message("user", "\n".join(moved))
        return replace(request, messages=(*messages, notes.moved))

    def _without_them(self, message: Message, moved: list[str]) -> Message:
        found: list[str] = []

        def rest_of(text: str) -> str:
            kept: list[str] = []
            for line in text.split("\n"):
                (found if line.lstrip().startswith(self.starts) else kept).append(line)
            return "\n".join(kept)

        rest = message.with_texts(rest_of)
        if not rest.text.strip():  # which providers refuse
            return message
        moved += found
        if not isinstance(rest.content, list):
            return rest
        parts = [part for part in rest.content if not is_blank(part)]
        parts[-1] = _marks_of(filter(is_blank, rest.content)) | parts[-1]
        return replace(rest, content=parts)


@dataclass(frozen=True)
class DropTools:
    """These tools are not offered. Their earlier calls and results stay."""

    names: tuple[str, ...]

    def __call__(self, request: Request, notes: Notes) -> Request:
        """A request that insists on one of them keeps it, since the app counts on that call."""
        dropped = set(self.names) - request.chosen_tools
        kept = tuple(tool for tool in request.tools if tool_name(tool) not in dropped)
        if len(kept) == len(request.tools):
            return request
        changed = replace(request, tools=kept)
        if not kept:
            settings = others(request.settings, ("parallel_tool_calls",))
            changed = replace(changed, tool_choice=None, settings=settings)
        lost = marks_on_tools(tool for tool in request.tools if tool not in kept)
        return after_the_tools(changed, lost[-1]) if lost else changed


def sort_tools(request: Request, notes: Notes) -> Request:
    """A mark goes to the last of them, since its own tool may now stand anywhere."""
    if (tools := sorted(request.tools, key=tool_name)) == list(request.tools):
        return request
    marks = marks_on_tools(request.tools)
    request = replace(request, tools=tuple(map(without_mark, tools)))
    return after_the_tools(request, marks[-1]) if marks else request


@dataclass(frozen=True)
class ChooseModel:
    model: str | None
    effort: str | None

    def __call__(self, request: Request, notes: Notes) -> Request:
        effort = {EFFORT: self.effort} if self.effort else {}
        return replace(
            request, model=self.model or request.model, settings=request.settings | effort
        )


def ask_for_flex(request: Request, notes: Notes) -> Request:
    """An app that chose a tier for this call keeps it."""
    is_usual = request.settings.get(TIER) in (None, "auto", "default")
    if not (is_usual and profile(request.model).has_flex):
        return request
    return replace(request, settings=request.settings | {TIER: "flex"})


def shorten_definitions(request: Request, notes: Notes) -> Request:
    if not request.tools:
        return request
    shortened = _shortened(msgspec.json.encode(request.tools))
    return replace(request, tools=tuple(msgspec.json.decode(shortened)))


@lru_cache(maxsize=256)  # as bytes, so that no caller can change what the next one gets
def _shortened(spelled: bytes) -> bytes:
    tools = msgspec.json.decode(spelled)
    for function in (tool["function"] for tool in tools if is_function(tool)):
        if "parameters" in function:
            function["parameters"] = _without_words(function["parameters"])
    return msgspec.json.encode(tools)


def _without_words(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_words(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for keyword, value in schema.items():
        if keyword in _SCHEMAS:
            kept[keyword] = _without_words(value)
        elif keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            kept[keyword] = {name: _without_words(each) for name, each in value.items()}
        elif not (keyword in ("description", "title") and isinstance(value, str)):
            kept[keyword] = value
    return kept


NOTE = "[Old tool result left out]"
_LONGEST_KEPT = 6  # characters: a word or a number, such as "OK", costs less than the note


@dataclass(frozen=True)
class MaskOldResults:
    kept: int
    batch: int  # masked together, so that the prefix changes less often
    spared_tools: Collection[str]

    def __call__(self, request: Request, notes: Notes) -> Request:
        if is_bound(request):
            return request
        messages = list(request.messages)
        results = [index for index, message in enumerate(messages) if message.role == "tool"]
        if self.spared_tools:
            tools = tools_answered(messages)
            results = [index for index in results if tools[index] not in self.spared_tools]
        # A result that the model has not yet seen is never old.
        seen_up_to = end_of_history(messages)
        old = min(len(results) - self.kept, sum(index < seen_up_to for index in results))
        if old < self.batch:
            return request
        for index in results[: old - old % self.batch]:
            if len(messages[index].text) > _LONGEST_KEPT:
                messages[index] = _saying(messages[index], NOTE)
        return replace(request, messages=tuple(messages))
