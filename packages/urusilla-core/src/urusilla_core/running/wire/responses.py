"""Reads what a provider really returned, before any framework has touched it."""

import json
import math
import sys
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from urusilla_core.base import canonical, redaction
from urusilla_core.chat import Message
from urusilla_core.chat.shapes import APIS
from urusilla_core.chat.wire import MISSHAPEN, ProtocolName, string
from urusilla_core.running.journal.entries import FREE, Outcome, Settled
from urusilla_core.running.journal.index import bill_of
from urusilla_core.running.wire import failures

_MAX_DEPTH = 40
_NEVER_SENT = {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"}


def from_failure(call: int, error: BaseException, secrets: Collection[str]) -> Settled:
    # By name, since the SDKs differ in which HTTP library they bring.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    outcome: Outcome = "reset"
    if kinds & _NEVER_SENT:
        outcome = "unreached"
    elif kinds & {"TimeoutError", "TimeoutException"}:
        outcome = "timeout"
    return Settled(call, outcome, error=_message(str(error) or type(error).__name__, secrets))


def from_response(
    call: int, protocol: ProtocolName, status: int, content: bytes, secrets: Collection[str]
) -> Settled:
    text = content.decode(errors="replace")
    try:
        # A key that is one short word is a placeholder such as "anything", which a reply may say.
        real = [key for key in secrets if len(key) >= (13 if key.isalpha() else 8)]
        body = _clean(json.loads(text), real)
    except (ValueError, RecursionError):
        body = None
    api, settled = APIS[protocol], Settled(call, "reply", protocol, status)
    if isinstance(body, dict):
        settled = replace(settled, usage=api.usage_in(body), served_model=string(body.get("model")))
    error = failures.error_of(body)
    if error or not 200 <= status < 300:
        words = _message(failures.message_of(body) or text, secrets)
        return _failed(replace(settled, error=words), error or {}, text[:4000])
    try:
        reply = api.read_response(body)
    except MISSHAPEN:
        words = _message(failures.message_of(body) or f"not a chat completion: {text}", secrets)
        return replace(settled, outcome="unreadable", error=words)
    if failures.gave_up(reply.finish_reason):
        return replace(settled, outcome="server-error", error=f"it gave up: {reply.finish_reason}")
    said = reply.message or Message("assistant", None)
    calls = [call for choice in (said, *reply.other_choices) for call in choice.tool_calls]
    return replace(
        settled,
        text=said.text if isinstance(said.content, str | list) else None,
        tool_calls=tuple(canonical.clip(call.name, 60) for call in calls),
        actions=tuple(calls),
        finish_reason=reply.finish_reason,
        error=reply.refusal,
        only_reasoning=reply.has_reasoning and not said.text.strip(),
    )


def _failed(settled: Settled, error: dict[str, Any], text: str) -> Settled:
    """An error that shows the model ran is its reply, and is never free."""
    status = settled.status or 0
    status = failures.status_within(error) if 200 <= status < 300 else status
    if status < 500 and isinstance(generated := error.get("failed_generation"), str):
        return replace(settled, text=generated, error=None)
    if status < 500 and failures.ran_out_of_room(settled.error):
        return replace(settled, finish_reason="length", error=None)
    outcome = failures.kind_of(status, text)
    if outcome in FREE and bill_of(settled):
        return settled if outcome == "rejected" else replace(settled, outcome="server-error")
    return replace(settled, outcome=outcome)


def _message(text: str, secrets: Collection[str]) -> str:
    masked = redaction.mask_text(redaction.mask_known(text, secrets)[:4000])[0]
    return canonical.clip(" ".join(canonical.as_unicode(masked).split()), 300)


def _clean(value: Any, secrets: list[str], depth: int = 0) -> Any:
    """The same JSON, fit for the journal: no key, no NaN, no half surrogate, no deep nesting."""
    if isinstance(value, str):
        return redaction.mask_known(canonical.as_unicode(value), secrets)
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, dict):
        # Every reply's usage stays in memory, and has the same keys.
        return {
            sys.intern(_clean(key, secrets)): _clean(item, secrets, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_clean(item, secrets, depth + 1) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
