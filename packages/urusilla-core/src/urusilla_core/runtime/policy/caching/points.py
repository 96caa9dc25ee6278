"""The points at which a request could be marked, each with a hash of all that comes before it."""

import re
from typing import NamedTuple

from urusilla_core.chat import Message, Request
from urusilla_core.chat.caching import marks_on, without_mark
from urusilla_core.chat.types import definitions_text
from urusilla_core.runtime.policy.caching import marks
from urusilla_core.runtime.policy.transforms import is_bound

_BLANK_LINE = re.compile(r"\S[ \t]*\r?\n[ \t]*\r?\n")
_SHORTEST_BLOCK, _SHORTEST_CUT_TEXT = 256, 1000  # characters
_BLOCK_GROWTH = 50  # a block is at least this part of the text before it, so there are never many
_SIZE_OF_MEDIA = 4000  # in characters of text
_REMEMBERED = 2000
_pieces: dict[int, list[tuple[int, int]]] = {}  # by a text's hash, each piece's end and hash


class Point(NamedTuple):
    prefix: int  # a hash of the request up to here
    size: int  # of that, in characters
    message: int  # or `marks.TOOLS`
    offset: int  # of a cut inside the message, or 0 for its end
    last_piece: int  # a hash of what stands since the point before
    can_be_marked: bool


def points_of(request: Request, cache: object, *, ends_in_moved_lines: bool = False) -> list[Point]:
    """`cache` tells apart those that share no cache. The first point is the end of the tools."""
    tools = definitions_text(tuple(map(without_mark, request.tools)))
    prefix, size = hash((cache, request.model, tools)), len(tools)
    points = [Point(prefix, size, marks.TOOLS, 0, 0, marks.last_tool(request) is not None)]
    refused = marks.unmarkable(request)
    if ends_in_moved_lines:
        refused.add(len(request.messages) - 1)
    # Only the opening messages are cut, since later ones are added whole.
    may_cut, is_opening = not is_bound(request), True
    for at, message in enumerate(request.messages):
        text, start = message.text, 0
        if is_opening and message.role != "system":
            prefix = hash((prefix, str(request.tool_choice), str(request.settings.get("thinking"))))
        if is_opening and may_cut and at not in refused and _can_be_cut(message):
            for end, piece in _cut(text):
                prefix = hash((prefix, message.role, piece))
                points.append(Point(prefix, size + end, at, end, piece, True))
                start = end
        is_opening = is_opening and message.role == "system"
        piece, size = hash(text[start:]), size + len(text)
        if message.tool_calls or isinstance(message.content, list):
            calls = [(each.id, each.name, each.arguments) for each in message.tool_calls]
            media = [str(without_mark(part)) for part in message.parts if part["type"] != "text"]
            piece = hash((piece, *calls, *media))
            size += sum(len(each[2]) for each in calls) + _SIZE_OF_MEDIA * len(media)
        prefix = hash((prefix, message.role, piece))
        points.append(Point(prefix, size, at, 0, piece, at not in refused))
    return points


def _can_be_cut(message: Message) -> bool:
    is_one_text = isinstance(message.content, str) and len(message.content) >= _SHORTEST_CUT_TEXT
    return is_one_text and message.role in ("system", "user") and not marks_on(message)


def _cut(text: str) -> list[tuple[int, int]]:
    """At blank lines, by the text before them alone, so a text that grows keeps its cuts."""
    if (pieces := _pieces.get(key := hash(text))) is None:
        pieces, start, last = [], 0, len(text.rstrip())
        while True:
            found = _BLANK_LINE.search(text, start + max(_SHORTEST_BLOCK, start // _BLOCK_GROWTH))
            if not found or found.end() >= last:
                break
            pieces.append((found.end(), hash(text[start : found.end()])))
            start = found.end()
        if len(_pieces) >= _REMEMBERED:
            _pieces.clear()
        _pieces[key] = pieces
    return pieces
