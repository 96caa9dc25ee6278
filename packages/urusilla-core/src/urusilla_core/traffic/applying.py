"""A policy inside a running app, where a fault must cost a saving and never a call."""

import warnings

from urusilla_core.chat import Request
from urusilla_core.errors import InputError
from urusilla_core.policy.policy import Policy
from urusilla_core.traffic import recording


def apply_in_app(policy: Policy, request: Request) -> Request:
    """What to send in place of `request`. Any open recording learns what was changed."""
    try:
        sent = policy.rewrite(request)
    except InputError as error:
        warnings.warn(f"A request was sent unchanged. {error}", stacklevel=2)
        return request
    for before, after in zip(request.messages, sent.messages, strict=True):
        if after is not before:
            recording.note_rewrite(after.text, before.text, policy.format)
    return sent
