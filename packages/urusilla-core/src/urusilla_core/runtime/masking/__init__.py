"""Masks the credentials in a call, before it is recorded or becomes a task."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from urusilla_core.base import canonical, redaction
from urusilla_core.base.memo import Memo
from urusilla_core.chat import Body, Message, Request, ToolCall
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.masking import named_secrets, scanning, secret_columns, secret_names

# A provider checks these when they are sent back, and they hold nothing of the app's.
_SIGNATURES = ("signature", "thought_signature")


@Memo
def _text(text: str) -> str:
    for rule in (secret_columns, named_secrets):
        text = scanning.edited(text, rule.edits(text))
    return "".join(redaction.mask_keys(canonical.as_unicode(p)) for p in scanning.pieces(text))


def masked(value: Any) -> Any:
    """Plain data, with each text masked by what it holds and by the name that it stands under."""
    if not value:
        return value
    return _text(value) if isinstance(value, str) else _under("", value)


def _under(name: str, value: Any, is_hidden: bool = False) -> Any:
    if isinstance(value, dict):
        fields = {}
        for key, item in value.items():
            hides = secret_names.holds_secrets(str(key)) and name != "properties"  # of a schema
            if key in ("rows", "data", "values"):
                item = _rows(value.get("columns"), item)
            fields[key] = _under(str(key), item, is_hidden or hides)
        return fields
    if isinstance(value, list | tuple):
        if len(value) == 2 and name != "enum" and secret_names.is_pair(*value):
            return [value[0], redaction.MASK]
        items = [value[0], *_rows(value[0], list(value[1:]))] if value else []
        return [_under(name, item, is_hidden) for item in items]
    if isinstance(value, str) and name in _SIGNATURES and not is_hidden:
        return canonical.as_unicode(value)
    if _is_secret(name, value, is_hidden):
        return redaction.MASK
    return _text(value) if isinstance(value, str) else value


def _is_secret(name: str, value: Any, is_hidden: bool = False) -> bool:
    is_plain = isinstance(value, str | int | float) and not isinstance(value, bool)
    return is_plain and (is_hidden or secret_names.is_secret(name, str(value)))


def _rows(header: Any, rows: Any) -> Any:
    if not (isinstance(header, list) and secret_names.is_header(header) and isinstance(rows, list)):
        return rows
    names = dict(enumerate(header))
    return [
        [redaction.MASK if _is_secret(names.get(n, ""), c) else c for n, c in enumerate(row)]
        if isinstance(row, list | tuple)
        else row
        for row in rows
    ]


def masked_message(message: Message) -> Message:
    content = masked(message.content)
    if not (message.tool_calls or message.extra):  # as most are
        return message if content == message.content else replace(message, content=content)
    calls = [
        ToolCall(call.id, call.name, _text(call.arguments), masked(call.extra))
        for call in message.tool_calls
    ]
    return replace(message, content=content, tool_calls=tuple(calls), extra=masked(message.extra))


def masked_request(request: Request, known_to_be_safe: Iterable[Message] = ()) -> Request:
    _text.start_request()
    try:
        tools = _masked_tools(msgspec.json.encode(request.tools))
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
def _masked_tools(spelled: bytes) -> tuple[Body, ...]:
    return tuple(masked(msgspec.json.decode(spelled)))


def masked_call(call: LoggedCall) -> LoggedCall:
    call.request = masked_request(call.request)
    if reply := call.response.message:
        call.response = replace(call.response, message=masked_message(reply))
    return call
