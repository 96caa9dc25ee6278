"""Labels an app's calls by conversation, and decides which conversations get a policy."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Literal

Side = Literal["unchanged", "policy", "both"]

_logger = logging.getLogger("urusilla_core")


class Conversation:
    """What a `conversation` block yields. Set its `success` once you know it."""

    def __init__(self, id: object, task_id: object = None) -> None:
        self.id, self.task_id = str(id), None if task_id is None else str(task_id)
        self.side: Side | None = None  # of a rollout
        self._success: bool | None = None
        # By each file that holds its calls, what adds the outcome there.
        self.outcome_writers: dict[object, Callable[[], None]] = {}

    @property
    def success(self) -> bool | None:
        return self._success

    @success.setter
    def success(self, value: object) -> None:
        """Written at once, since the outcome may be known only after the block has ended."""
        is_usable = any(value == each for each in (True, False, None))
        if not is_usable:
            _logger.warning("A conversation's success must be True or False. It stays unknown.")
        self._success = bool(value) if is_usable and value is not None else None
        for write in tuple(self.outcome_writers.values()):
            write()

    def gets_policy(self, share: float) -> bool:
        """The same in every process. Raising the share only adds conversations."""
        lot = hashlib.sha256(self.id.encode(errors="replace")).digest()[:8]
        side: Side = "policy" if int.from_bytes(lot) < share * 2**64 else "unchanged"
        self.side = side if self.side in (None, side) else "both"
        return side == "policy"


current: ContextVar[Conversation | None] = ContextVar("urusilla_conversation", default=None)


def conversation(
    id: object, *, task_id: object = None
) -> contextlib.AbstractContextManager[Conversation]:
    """The model calls inside this block, in this thread or async task, are one conversation.

    `compare` pairs conversations that have the same `task_id`.
    """
    return inside(Conversation(id, task_id))


@contextlib.contextmanager
def inside(opened: Conversation) -> Iterator[Conversation]:
    outer = current.get()
    current.set(opened)
    try:
        yield opened
    finally:
        current.set(outer)  # `reset` would raise where a generator is closed by another task
