"""What a control leaves out of whole logged calls. It must be something that replies depend on."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.chat import Request
from urusilla_core.runtime.policy import payloads
from urusilla_core.runtime.policy.formatting import LEFT_OUT

# The roles whose text it blanks.
RESULTS: tuple[str, ...] = ("tool",)
MESSAGES = (*RESULTS, "user")
# A control shows harm by losing a tenth of the successes, and blanking does not spoil every call.
_ENOUGH, _TOO_FEW = 1 / 3, 0.1


def roles_to_blank(calls: Sequence[Request]) -> tuple[str, ...]:
    """An agent with few results and little data has its facts from its users or its peers."""
    return RESULTS if _share_with_own(_data, calls) >= _ENOUGH else MESSAGES


def can_bite(calls: Sequence[Request]) -> bool:
    return _share_with_own(_messages, calls) > _TOO_FEW


def blanked(request: Request, roles: tuple[str, ...]) -> Request:
    roles = _with_a_lone_prompt(roles, request)
    messages = [
        replace(each, content=LEFT_OUT) if each.role in roles and each.text else each
        for each in request.messages
    ]
    return replace(request, messages=tuple(messages))


def _data(request: Request) -> set[str]:
    messages = request.messages
    texts = (each.text for i, each in enumerate(messages) if payloads.is_searched(messages, i))
    found = {canonical.minified(p.value) for text in texts for p in payloads.find(text).payloads}
    return found | {each.text for each in messages if each.role in RESULTS}


def _messages(request: Request) -> set[str]:
    roles = _with_a_lone_prompt(MESSAGES, request)
    return {each.text for each in request.messages if each.role in roles}


def _with_a_lone_prompt(roles: tuple[str, ...], request: Request) -> tuple[str, ...]:
    """A manager may be sent its whole thread as one system message."""
    return (*roles, "system") if "user" in roles and len(request.messages) == 1 else roles


def _share_with_own(texts: Callable[[Request], set[str]], calls: Sequence[Request]) -> float:
    """A text that nearly every call has, such as "OK", tells the model nothing."""
    held = [texts(call) for call in calls]
    counts = Counter(text for each in held for text in each)
    most = max(len(calls) * (1 - _TOO_FEW), 1)
    return sum(any(counts[text] <= most for text in each) for each in held) / max(len(calls), 1)
