"""`system`: another system prompt, in place of the first one."""

from dataclasses import dataclass

from msgspec.structs import replace

from urusilla_core.chat import Message, Request
from urusilla_core.chat.types import Content
from urusilla_core.policy.transform import Notes


@dataclass(frozen=True)
class ReplaceSystemPrompt:
    text: str

    def __call__(self, request: Request, notes: Notes) -> Request:
        first, *rest = request.messages
        if first.role != "system":
            # Some providers take one system message only, and a later one is no prompt to replace.
            if any(message.role == "system" for message in rest):
                return request
            return replace(request, messages=(Message("system", self.text), *request.messages))
        if not rest:  # a request's only message is its prompt
            return request
        content: Content = self.text
        if isinstance(first.content, list) and first.content:  # which may carry a cache mark
            content = [first.content[-1] | {"text": self.text}]
        return replace(request, messages=(replace(first, content=content), *rest))
