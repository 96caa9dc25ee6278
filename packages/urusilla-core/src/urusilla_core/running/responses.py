"""Reads what a provider really returned, before any framework has touched it."""

import json
import math
import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from msgspec.structs import replace

from urusilla_core import canonical, redaction
from urusilla_core.journal.entries import Outcome, Settled
from urusilla_core.protocols import APIS
from urusilla_core.protocols.base import ProtocolName, string

_MAX_DEPTH = 12
_NEVER_SENT = {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"}
_NO_REQUEST_CAN_SUCCEED = re.compile(
    r"insufficient_quota|credit balance|model_not_found|unsupported[_ ](parameter|value)"
    r"|(invalid|incorrect)[_ ]api[_ ]key|api key (not valid|expired)"
    r"|(unknown|invalid|no such|not a valid) model"
    r"|model\b.{0,140}\b(not found|not exist)|invalid schema for response_format"
    r"|max_(completion_)?tokens is too large"
    r"|unrecognized request argument",
    re.IGNORECASE,
)
_ABOUT_ONE_PROMPT = re.compile(r"moderation|content[_ ](policy|filter)|flagged", re.IGNORECASE)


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
    if not 200 <= status < 300:
        error = _message(_error_text(body) or text, secrets)
        return Settled(call, _refusal_kind(status, text[:4000]), protocol, status, error=error)
    api, settled = APIS[protocol], Settled(call, "reply", protocol, status)
    if isinstance(body, dict):
        settled = replace(settled, usage=api.usage(body), served_model=string(body.get("model")))
    try:
        reply = api.reply(body)
    except (LookupError, TypeError, AttributeError):
        error = _message(_error_text(body) or f"not a chat completion: {text}", secrets)
        return replace(settled, outcome="unreadable", error=error)
    return replace(
        settled,
        text=reply.text,
        tool_calls=reply.tool_calls,
        finish_reason=reply.finish_reason,
        error=reply.refusal,
    )


def _refusal_kind(status: int, text: str) -> Outcome:
    if status >= 500:
        return "server-error"
    if status == 408:
        return "timeout"
    if status == 403 and _ABOUT_ONE_PROMPT.search(text):
        return "rejected"
    if status < 400 or status in (401, 402, 403, 404, 405, 407):
        return "blocked"
    if _NO_REQUEST_CAN_SUCCEED.search(text):
        return "blocked"
    return "throttled" if status == 429 else "rejected"


def retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif "GMT" in headers["retry-after"]:
            date = parsedate_to_datetime(headers["retry-after"])
            seconds = (date - datetime.now(UTC)).total_seconds()
        else:
            seconds = float(headers["retry-after"])
    except (KeyError, ValueError, TypeError):
        return None
    return max(seconds, 0) if math.isfinite(seconds) else None


def _error_text(body: Any) -> str | None:
    error = body.get("error", body) if isinstance(body, dict) else None
    return string(error.get("message") if isinstance(error, dict) else error)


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
        return {_clean(k, secrets): _clean(v, secrets, depth + 1) for k, v in value.items()}
    if isinstance(value, list):
        return [_clean(item, secrets, depth + 1) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
