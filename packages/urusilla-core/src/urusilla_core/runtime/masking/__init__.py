"""Masks the credentials in a call, before it is recorded or becomes a task."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from urusilla_core.base import canonical, redaction
from urusilla_core.base.memo import Memo
from urusilla_core.chat import Body, Message, Request, ToolCall
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.masking import named_secrets, secret_columns, secret_names

# A provider checks these when they are sent back, and they hold nothing of the app's.
_SIGNATURES = ("signature", "thought_signature")


@Memo
def _text(text: str) -> str:
    text = secret_columns.mask_columns(canonical.as_unicode(text))
    return redaction.mask_keys(named_secrets.mask_named(text))


def masked(value: Any) -> Any:
    """Plain data, with each text masked by what it holds and by the name that it stands under."""
    if isinstance(value, dict):
        return {key: _under(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item) for item in value]
    return _text(value) if isinstance(value, str) else value


def _under(name: str, value: Any) -> Any:
    if isinstance(value, str) and name in _SIGNATURES:
        return canonical.as_unicode(value)
    if isinstance(value, str) and secret_names.is_secret(str(name), value):
        return redaction.MASK
    return masked(value)


def masked_message(message: Message) -> Message:
    calls = [
        ToolCall(call.id, call.name, _text(call.arguments), masked(call.extra))
        for call in message.tool_calls
    ]
    return replace(
        message,
        content=masked(message.content),
        tool_calls=tuple(calls),
        extra=masked(message.extra),
    )


def masked_request(request: Request) -> Request:
    _text.start_request()
    try:
        tools = _masked_tools(msgspec.json.encode(request.tools))
    except UnicodeEncodeError:  # half a surrogate pair
        tools = tuple(masked(list(request.tools)))
    return replace(
        request,
        messages=tuple(map(masked_message, request.messages)),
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
