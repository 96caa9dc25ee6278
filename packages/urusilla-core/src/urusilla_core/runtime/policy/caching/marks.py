"""Cache marks: placed where a provider takes them, beside those that the app sets itself."""

from collections.abc import Container, Mapping, Sequence
from itertools import pairwise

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
from urusilla_core.chat.types import called_from_code, end_of_history, is_deferred

MOST_MARKS = 4
_LONGEST_STEP = 18  # blocks; a mark finds an earlier write only within 20
TOOLS = -1  # their place, before the first message's
_NEVER_MARKED = ("thinking", "redacted_thinking", "reasoning", "refusal")


def is_blank(part: Body) -> bool:
    return part["type"] == "text" and not part["text"].strip()


def with_marks(request: Request, lifetime: str, *, ends_in_moved_lines: bool) -> Request:
    """Where nothing is known of other calls: at the end, and after all that conversations share."""
    own = own_marks(request)
    end = len(request.messages) - 1 if ends_in_moved_lines else len(request.messages)
    free = [
        at
        for at in usual_places(request, end, unmarkable(request))
        if all(at != place for place, _ in own)
    ]
    return marked_at(request, [(at, 0) for at in free[: max(MOST_MARKS - len(own), 0)]], lifetime)


def own_marks(request: Request) -> list[tuple[int, Body]]:
    """The app's, each with its place."""
    own = [(TOOLS, mark) for mark in marks_on_tools(request.tools)]
    own += [(at, mark) for at, each in enumerate(request.messages) for mark in marks_on(each)]
    if on_the_whole := request.settings.get(MARK):
        own.append((len(request.messages) - 1, on_the_whole))
    return own


def usual_places(request: Request, end: int, refused: Container[int]) -> list[int]:
    """Before the message at `end`, the most useful first."""
    messages = request.messages[:end]

    def last_before(end: int) -> int | None:
        return next((at for at in reversed(range(end)) if at not in refused), None)

    system = next((at for at, each in enumerate(messages) if each.role != "system"), 0)
    places = [last_before(len(messages)), last_before(system)]
    turn = max(end_of_history(messages), 0)
    blocks = sum(max(len(each.parts), 1) + len(each.tool_calls) for each in messages[turn:])
    if blocks > _LONGEST_STEP:
        places.append(last_before(turn))
    places.append(None if last_tool(request) is None else TOOLS)
    return list(dict.fromkeys(place for place in places if place is not None))


def unmarkable(request: Request) -> set[int]:
    """The messages on which a provider refuses a mark."""
    from_code = called_from_code(request.messages)
    return {
        at
        for at, each in enumerate(request.messages)
        if not _has_a_place(each) or each.tool_call_id in from_code or "clear_at" in each.extra
    }


def _has_a_place(message: Message) -> bool:
    if isinstance(content := message.content, list):
        return (
            bool(content) and not is_blank(content[-1]) and content[-1]["type"] not in _NEVER_MARKED
        )
    return isinstance(content, str) and bool(content) and not content.isspace()


def marked_at(
    request: Request,
    places: Sequence[tuple[int, int]],
    lifetime: str,
    cuts: Mapping[int, Sequence[int]] | None = None,
) -> Request:
    """A place is a message, and the offset of a cut in it or else 0 for its end.

    `cuts` are the offsets at which each of these messages becomes a new block.
    """
    own, messages = own_marks(request), list(request.messages)
    for at, offsets in (cuts or {}).items():
        text, parts = messages[at].text, []
        for start, end in pairwise([0, *offsets, len(text)]):
            mark = {MARK: _mark_for(at, own, lifetime)} if (at, end) in places else {}
            parts.append({"type": "text", "text": text[start:end], **mark})
        messages[at] = replace(messages[at], content=parts)
    request = replace(request, messages=tuple(messages))
    for at, offset in places:
        if not offset:
            request = _marked(request, at, _mark_for(at, own, lifetime))
    return request


def after_the_tools(request: Request, mark: Body) -> Request:
    """For the app's own mark, whose tool has gone or moved."""
    if last_tool(request) is not None:
        return _marked(request, TOOLS, mark)
    first = request.messages[0]
    return _marked(request, 0, mark) if _has_a_place(first) and not marks_on(first) else request


def _mark_for(place: int, own: list[tuple[int, Body]], lifetime: str) -> Body:
    """No mark may outlast one that stands before it."""
    if any(at >= place and seconds_of(mark) == HOUR for at, mark in own):
        lifetime = "1h"
    elif any(at < place and seconds_of(mark) == FIVE_MINUTES for at, mark in own):
        lifetime = "5m"
    return {"type": "ephemeral"} | ({"ttl": "1h"} if lifetime == "1h" else {})


def last_tool(request: Request) -> int | None:
    tools = request.tools
    return next((at for at in reversed(range(len(tools))) if not is_deferred(tools[at])), None)


def _marked(request: Request, place: int, mark: Body) -> Request:
    if place == TOOLS:
        tools, last = list(request.tools), last_tool(request) or 0
        tools[last] = tools[last] | {MARK: tools[last].get(MARK) or mark}
        return replace(request, tools=tuple(tools))
    messages = list(request.messages)
    *parts, last_part = messages[place].parts
    messages[place] = replace(messages[place], content=[*parts, last_part | {MARK: mark}])
    return replace(request, messages=tuple(messages))
