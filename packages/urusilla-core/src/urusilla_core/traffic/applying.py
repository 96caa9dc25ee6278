"""A policy inside a running app, where a fault must cost a saving and never a call."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from urusilla_core.chat import Request
from urusilla_core.errors import InputError
from urusilla_core.policy.policy import Policy
from urusilla_core.traffic import rollout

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
    conversation: rollout.Conversation | None


def circumstances() -> Circumstances:
    return Circumstances(recent_rewrites.get(), rollout.current.get())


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
        if conversation := rollout.current.get():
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
