"""The `no-facts` control of a study of actions: every tool's result is left out whole."""

from msgspec.structs import replace

from urusilla_core.chat import Request
from urusilla_core.policy.formatting import LEFT_OUT


def blank_results(request: Request) -> Request:
    messages = [
        replace(message, content=LEFT_OUT) if message.role == "tool" and message.text else message
        for message in request.messages
    ]
    return replace(request, messages=tuple(messages))
