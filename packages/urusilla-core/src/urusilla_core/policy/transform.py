"""What a transform is. The audit, a study and an app all run the same ones."""

from collections.abc import Callable
from dataclasses import dataclass

from urusilla_core.chat import Request


@dataclass
class Notes:
    """What the transforms saw in one request, for whoever reports on it."""

    left_unchanged: int = 0  # payloads that the format cannot carry


Transform = Callable[[Request, Notes], Request]
