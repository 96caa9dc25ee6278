"""Cache marks: placed where a provider takes them, beside those that the app sets itself."""

from msgspec.structs import replace

from urusilla_core.chat import Body, Message, Request
from urusilla_core.chat.caching import (
    FIVE_MINUTES,
    HOUR,
    MARK,
    marks_on,
    marks_on_tools,
    seconds_of,
)
from urusilla_core.chat.types import end_of_history, is_deferred

_MOST_MARKS = 4
_LONGEST_STEP = 18  # blocks; a mark finds an earlier write only within 20
_TOOLS = -1  # their place, before the first message's
_NEVER_MARKED = ("thinking", "redacted_thinking", "reasoning", "refusal")


def is_blank(part: Body) -> bool:
    return part["type"] == "text" and not part["text"].strip()


def with_marks(request: Request, lifetime: str, *, ends_in_moved_lines: bool) -> Request:
    """At the end, and after the system prompt and the tools, which conversations share."""
    messages = request.messages[:-1] if ends_in_moved_lines else request.messages
    own = [(_TOOLS, mark) for mark in marks_on_tools(request.tools)]
    own += [(at, mark) for at, each in enumerate(request.messages) for mark in marks_on(each)]
    if on_the_whole := request.settings.get(MARK):
        own.append((len(request.messages) - 1, on_the_whole))
    room = _MOST_MARKS - len(own)
    for place in _places(messages, has_tools=_last_tool(request) is not None):
        if room > 0 and all(at != place for at, _ in own):
            request = _marked(request, place, _mark_for(place, own, lifetime))
            room -= 1
    return request


def after_the_tools(request: Request, mark: Body) -> Request:
    """For the app's own mark, whose tool has gone or moved."""
    if _last_tool(request) is not None:
        return _marked(request, _TOOLS, mark)
    first = request.messages[0]
    return _marked(request, 0, mark) if _can_be_marked(first) and not marks_on(first) else request


def _places(messages: tuple[Message, ...], *, has_tools: bool) -> list[int]:
    """The most useful first."""

    def last_before(end: int) -> int | None:
        return next((at for at in reversed(range(end)) if _can_be_marked(messages[at])), None)

    system = next((at for at, each in enumerate(messages) if each.role != "system"), 0)
    places = [last_before(len(messages)), last_before(system)]
    turn = max(end_of_history(messages), 0)
    if (
        sum(max(len(each.parts), 1) + len(each.tool_calls) for each in messages[turn:])
        > _LONGEST_STEP
    ):
        places.append(last_before(turn))
    places.append(_TOOLS if has_tools else None)
    return list(dict.fromkeys(place for place in places if place is not None))


def _mark_for(place: int, own: list[tuple[int, Body]], lifetime: str) -> Body:
    """No mark may outlast one that stands before it."""
    if any(at > place and seconds_of(mark) == HOUR for at, mark in own):
        lifetime = "1h"
    elif any(at < place and seconds_of(mark) == FIVE_MINUTES for at, mark in own):
        lifetime = "5m"
    return {"type": "ephemeral"} | ({"ttl": "1h"} if lifetime == "1h" else {})


def _can_be_marked(message: Message) -> bool:
    parts = message.parts
    return bool(parts) and not is_blank(parts[-1]) and parts[-1]["type"] not in _NEVER_MARKED


def _last_tool(request: Request) -> int | None:
    tools = request.tools
    return next((at for at in reversed(range(len(tools))) if not is_deferred(tools[at])), None)


def _marked(request: Request, place: int, mark: Body) -> Request:
    if place == _TOOLS:
        tools, last = list(request.tools), _last_tool(request) or 0
        tools[last] = tools[last] | {MARK: tools[last].get(MARK) or mark}
        return replace(request, tools=tuple(tools))
    messages = list(request.messages)
    *parts, last_part = messages[place].parts
    messages[place] = replace(messages[place], content=[*parts, last_part | {MARK: mark}])
    return replace(request, messages=tuple(messages))
