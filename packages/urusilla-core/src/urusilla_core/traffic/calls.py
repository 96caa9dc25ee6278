"""One logged model call, in the same shape whichever program logged it."""

from dataclasses import dataclass, field
from typing import Any

from urusilla_core import canonical
from urusilla_core.chat import Body, Request, Response, shapes

UNNAMED = "(unnamed)"


@dataclass(slots=True)
class LoggedCall:
    request: Request
    response: Response = field(default_factory=Response)
    agent: str = UNNAMED
    framework: str | None = None
    conversation: object = None  # the same for all its calls, where the log says which they are
    # By index, the format and the original text of each message that was rewritten.
    rewritten: dict[int, tuple[str, str]] = field(default_factory=dict)

    @property
    def model(self) -> str | None:
        return as_name(self.request.model or self.response.model)


def logged_call(request: Body, response: Any = None, *, agent: Any = None) -> LoggedCall:
    """From the bodies of any API. Raises what `chat.shapes` does."""
    return LoggedCall(
        shapes.read_request(request), shapes.read_response(response), as_name(agent) or UNNAMED
    )


def as_name(value: Any) -> str | None:
    return canonical.clip(canonical.as_unicode(value), 128) if isinstance(value, str) else None
