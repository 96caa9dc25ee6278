"""Masks the credentials in a call, before it is recorded or becomes a task."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from urusilla_core.base import masking
from urusilla_core.base.masking import masked
from urusilla_core.chat import Body, Message, Request, ToolCall
from urusilla_core.chat.caching import MARK
from urusilla_core.runtime.calls import LoggedCall

_PLAIN_PART = {"type", "text", MARK}
_OUR_MARKS = (None, {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"})


def masked_message(message: Message) -> Message:
    content = message.content
    content = list(map(_masked_part, content)) if isinstance(content, list) else masked(content)
    if not (message.tool_calls or message.extra):  # as most are
        return message if content == message.content else replace(message, content=content)
    calls = [
        ToolCall(call.id, call.name, masked(call.arguments), call.extra and masked(call.extra))
        for call in message.tool_calls
    ]
    return replace(message, content=content, tool_calls=tuple(calls), extra=masked(message.extra))


def _masked_part(part: Body) -> Body:
    """Cache marks turn texts into parts, which would be slow to mask field by field."""
    if part.get("type") == "text" and part.keys() <= _PLAIN_PART and part.get(MARK) in _OUR_MARKS:
        return part | {"text": masked(part["text"])}
    safe: Body = masked(part)
    return safe


def masked_request(request: Request, known_to_be_safe: Iterable[Message] = ()) -> Request:
    known_secrets = masking.start_request()
    try:
        tools = _masked_tools(msgspec.json.encode(request.tools), known_secrets)
    except UnicodeEncodeError:  # half a surrogate pair
        tools = tuple(masked(list(request.tools)))
    safe = set(map(id, known_to_be_safe))
    return replace(
        request,
        messages=tuple(m if id(m) in safe else masked_message(m) for m in request.messages),
        tools=tools,
        response_format=masked(request.response_format),
        settings=masked(request.settings),
    )


@lru_cache(maxsize=64)
def _masked_tools(spelled: bytes, known_secrets: object) -> tuple[Body, ...]:
    """`known_secrets` is only part of what the result is remembered by."""
    return tuple(masked(msgspec.json.decode(spelled)))


def masked_call(call: LoggedCall) -> LoggedCall:
    call.request = masked_request(call.request)
    if reply := call.response.message:
        call.response = replace(call.response, message=masked_message(reply))
    return call
