"""What a provider's error means. Wording only helps: running/trouble.py goes by behaviour."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from urusilla_core.base import canonical
from urusilla_core.chat.wire import string

Failure = Literal["rejected", "throttled", "blocked", "timeout", "server-error"]
# These say outright that the trouble is the provider's, whatever was asked.
UNAVAILABLE = (429, 502, 503, 504, 529)

_NO_REQUEST_CAN_SUCCEED = re.compile(
    r"insufficient[_ ](quota|balance|credits?)|credit balance|(usage|spend(ing)?)[_ ]limit"
    r"|per[_ -]?(day|month)|(daily|monthly) (quota|limit|cap)"
    r"|model_not_found|unsupported[_ ](parameter|value)"
    r"|(invalid|incorrect)[_ ]api[_ ]key|api key (not valid|expired)"
    r"|(unknown|invalid|no such|not a valid) model"
    r"|model\b.{0,140}\b(not found|not exist)|invalid schema for response_format"
    r"|max_(completion_)?tokens is too large"
    r"|unrecognized request argument",
    re.IGNORECASE,
)
_TRY_LATER = re.compile(
    r"rate[_ -]?limit|too many requests|per[_ -]?(minute|second)|resource[_ ]exhausted|throttl"
    r"|capacity|overloaded",
    re.IGNORECASE,
)
_ABOUT_ONE_PROMPT = re.compile(
    r"moderation|content[_ ](management )?(policy|filter)|flagged|context[_ ](length|window|size)"
    r"|(prompt|input) is too long",
    re.IGNORECASE,
)
_OUT_OF_ROOM = re.compile(r"(output limit|max_tokens).{0,40}\b(was|were) reached", re.IGNORECASE)
_GAVE_UP = re.compile(r"insufficient_system_resource|(\w+_)?error|overloaded|abort(ed)?")
_DELAY = re.compile(
    r"(?:retry[_ -]?(?:delay|after)|(?:retry|again) in|wait)\W{1,4}"
    r"((?:[0-9]{1,9}(?:\.[0-9]{1,12})? ?[a-z]{0,12} ?){1,3})",
    re.IGNORECASE,
)
_UNITS = {"ms": 0.001, "mil": 0.001, "h": 3600, "m": 60, "": 1}


def error_of(body: Any) -> dict[str, Any] | None:
    """The error in a body of any status. Google wraps it in a list, and OpenRouter in a choice."""
    body = body[0] if isinstance(body, list) and body else body
    if not isinstance(body, dict):
        return None
    choices = body.get("choices")
    first = choices[0] if isinstance(choices, list) and choices else None
    error = body.get("error") or (first.get("error") if isinstance(first, dict) else None)
    return error if isinstance(error, dict) else {"message": error} if error else None


def message_of(body: Any) -> str | None:
    fields = error_of(body) or (body if isinstance(body, dict) else {})
    return string(fields.get("message")) or string(fields.get("detail"))


def status_within(error: dict[str, Any]) -> int:
    """The status that an error inside HTTP 200 stands for."""
    for code in (str(error.get(name)) for name in ("code", "status", "status_code")):
        if re.fullmatch(r"[45][0-9]{2}", code):
            return int(code)
    text = canonical.minified(error)
    is_clear = any(p.search(text) for p in (_TRY_LATER, _NO_REQUEST_CAN_SUCCEED, _ABOUT_ONE_PROMPT))
    return 400 if is_clear else 500


def kind_of(status: int, text: str) -> Failure:
    if status >= 500:
        return "server-error"
    if status == 408:
        return "timeout"
    if status < 400 or status in (401, 402, 404, 405, 407) or _NO_REQUEST_CAN_SUCCEED.search(text):
        return "blocked"
    return "throttled" if status in (409, 425, 429, 498) or _TRY_LATER.search(text) else "rejected"


def is_about_one_prompt(message: str | None) -> bool:
    return bool(_ABOUT_ONE_PROMPT.search(message or ""))


def ran_out_of_room(message: str | None) -> bool:
    return bool(_OUT_OF_ROOM.search(message or ""))


def gave_up(finish_reason: str | None) -> bool:
    return bool(_GAVE_UP.fullmatch((finish_reason or "").lower()))


def retry_after(headers: Mapping[str, str], text: str) -> float | None:
    """The pause that the provider asks for, in a header or else in the body."""
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif "GMT" in headers["retry-after"]:
            date = parsedate_to_datetime(headers["retry-after"])
            seconds = (date - datetime.now(UTC)).total_seconds()
        else:
            seconds = float(headers["retry-after"])
    except (KeyError, ValueError, TypeError):
        return max(map(_seconds, _DELAY.findall(text)), default=None)
    return max(seconds, 0) if math.isfinite(seconds) else None


def _seconds(duration: str) -> float:
    return sum(
        float(number) * next(size for start, size in _UNITS.items() if unit.startswith(start))
        for number, unit in re.findall(r"([0-9]+(?:\.[0-9]+)?) ?([a-z]*)", duration.lower())
    )
