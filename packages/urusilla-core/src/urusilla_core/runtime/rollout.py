"""Labels an app's calls by conversation, and applies a policy to a share of them."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Literal, NamedTuple, TypeVar

from urusilla_core.base.errors import InputError
from urusilla_core.chat import Request
from urusilla_core.runtime.policy.policy import Policy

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


T = TypeVar("T")

_MOST_REWRITES = 3  # one call may pass through several policies


class Rewrite(NamedTuple):
    policy: Policy
    original: Request
    sent: Request


Rewrites = tuple[Rewrite, ...]
# The latest of this task or thread, so that a recording can say what a request was before.
recent_rewrites: ContextVar[Rewrites] = ContextVar("urusilla_rewrites", default=())


@contextmanager
def one_call(rewrites: Rewrites | None = None) -> Iterator[None]:
    """The rewrites made inside, or those given, describe this call and no later one."""
    token = recent_rewrites.set(recent_rewrites.get() if rewrites is None else rewrites)
    try:
        yield
    finally:
        # A task that is dropped unfinished is closed in another context, where none were set.
        with suppress(ValueError):
            recent_rewrites.reset(token)


class Circumstances(NamedTuple):
    """Of a call as it leaves. Its reply may be read in another thread."""

    rewrites: Rewrites
    conversation: Conversation | None


def circumstances() -> Circumstances:
    return Circumstances(recent_rewrites.get(), current.get())


class AppliedPolicy:
    def __init__(self, policy: Policy, share: float = 1) -> None:
        if type(share) is bool or not (isinstance(share, int | float) and 0 <= share <= 1):
            raise InputError("`share` is a number from 0 to 1, such as 0.1 for a tenth.")
        if not isinstance(policy, Policy):
            raise InputError(
                f"A Policy is needed, and a {type(policy).__name__} was given. Use "
                'Policy.load("policy.toml") or Policy(format="shortest").'
            )
        self.policy, self.share, self._has_warned = policy, share, False

    def _applies_now(self) -> bool:
        if self.share == 1:
            return True
        if conversation := current.get():
            return conversation.gets_policy(self.share)
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("urusilla_core").warning(
                "A policy with a `share` changes only calls inside `with conversation(id):`. A "
                "call outside one was sent unchanged."
            )
        return False

    def to_send(
        self, original: T, read: Callable[[], Request], write: Callable[[Request, Request], T]
    ) -> T:
        """`original` in a framework's own types, rewritten. After any fault it is left as it is.

        `write` is given the request as it was read, and as it is to be sent.
        """
        others = tuple(each for each in recent_rewrites.get() if each.policy is not self.policy)
        recent_rewrites.set(others)
        if not self._applies_now():
            return original
        try:
            request = read()
            if (sent := self.policy.rewrite(request)) == request:
                return original
            result = write(request, sent)
        except Exception as error:
            self.policy.warn_of(error)
            return original
        recent_rewrites.set((Rewrite(self.policy, request, sent), *others)[:_MOST_REWRITES])
        return result
