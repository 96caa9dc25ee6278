"""What an app says of its calls: their conversation, their agent and their policy."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from urusilla_core.base.errors import InputError
from urusilla_core.chat import Request
from urusilla_core.runtime.policy.policy import Policy

T = TypeVar("T")
Side = Literal["unchanged", "policy", "both"]

_logger = logging.getLogger("urusilla_core")
_MOST_REWRITES = 3  # one call may pass through several policies


class Conversation:
    """What a `conversation` block yields. Set its `success` once you know it."""

    def __init__(self, id: object, task_id: object = None) -> None:
        self.id = str(id)
        self.task_id = None if task_id is None else str(task_id)
        self.side: Side | None = None  # of a rollout
        self.shares: dict[str, float] = {}  # by the digest of each policy that is rolled out
        self.files: set[Path] = set()  # that hold its calls
        self._success: bool | None = None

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
        for write in outcome_writers:
            write(self)

    def gets_policy(self, share: float) -> bool:
        """The same in every process. Raising the share only adds conversations."""
        lot = hashlib.sha256(self.id.encode(errors="replace")).digest()[:8]
        side: Side = "policy" if int.from_bytes(lot) < share * 2**64 else "unchanged"
        self.side = side if self.side in (None, side) else "both"
        return side == "policy"


outcome_writers: list[Callable[[Conversation], None]] = []


class AppliedPolicy:
    """A policy inside a running app, where a fault must cost a saving and never a call."""

    def __init__(self, policy: Policy, share: float = 1) -> None:
        if type(share) is bool or not (isinstance(share, int | float) and 0 <= share <= 1):
            raise InputError("`share` is a number from 0 to 1, such as 0.1 for a tenth.")
        if not isinstance(policy, Policy):
            raise InputError(
                f"A Policy is needed, and a {type(policy).__name__} was given. Use "
                'Policy.load("policy.toml") or Policy(format="shortest").'
            )
        self.policy = policy
        self.share = share
        self._has_warned = False

    def policy_now(self) -> Policy | None:
        """The one that the current conversation gets."""
        if self.share == 1:
            return self.policy
        if conversation := scope.get().conversation:
            conversation.shares[self.policy.digest] = self.share
            if conversation.gets_policy(self.share):
                return self.policy
        elif not self._has_warned:
            self._has_warned = True
            _logger.warning(
                "A policy with a `share` changes only calls inside `with conversation(id):`. A "
                "call outside one was sent without it."
            )
        return self.policy.otherwise

    def to_send(
        self,
        original: T,
        read: Callable[[], Request],
        write: Callable[[Request, Request], T],
        agent: str | None = None,
    ) -> T:
        """`original` in a framework's own types, rewritten. After any fault it is left as it is.

        This is for what does not reach the hook. `write` is given the request as it was read, and
        as it is to be sent.
        """
        now = scope.get()
        own = self.policy, self.policy.otherwise
        others = tuple(each for each in now.rewrites if each.policy not in own)
        scope.set(now._replace(rewrites=others))
        if not (policy := self.policy_now()):
            return original
        try:
            request = read()
            sent = policy.above_the_wire.rewrite(request, agent=now.agent or agent)
            if sent == request:
                return original
            result = write(request, sent)
        except Exception as error:
            policy.warn_of(error)
            return original
        rewrites = (Rewrite(policy, request, sent), *others)
        scope.set(now._replace(rewrites=rewrites[:_MOST_REWRITES]))
        return result


class Rewrite(NamedTuple):
    policy: Policy
    original: Request
    sent: Request


@dataclass
class ModelCall:
    """One call of a framework's model client, while it lasts."""

    framework: str
    agent: str | None
    is_covered: bool = False  # the hook saw it, or a client that this one delegates to


class Scope(NamedTuple):
    conversation: Conversation | None = None
    agent: str | None = None  # as the app names it
    used: AppliedPolicy | None = None  # by the innermost `use` block
    wrapped: tuple[AppliedPolicy, ...] = ()  # by a framework's wrappers, the outermost first
    rewrites: tuple[Rewrite, ...] = ()  # that were made above the hook, the latest first
    call: ModelCall | None = None
    is_hooked: bool = False  # already, by a wrapper of ours that another package kept
    is_a_study: bool = False  # whose requests are checked already, and must not change


scope: ContextVar[Scope] = ContextVar("urusilla_scope", default=Scope())  # noqa: B039 (a tuple)


@contextlib.contextmanager
def within(**fields: Any) -> Iterator[None]:
    outer = scope.get()
    token = scope.set(outer._replace(**fields))
    try:
        yield
    finally:
        rest = scope.get()._replace(**{name: getattr(outer, name) for name in fields})
        # A task that is dropped unfinished is closed in another's context, which must not change.
        with contextlib.suppress(ValueError):
            scope.reset(token)
            scope.set(rest)


@contextlib.contextmanager
def conversation(id: object, *, task_id: object = None) -> Iterator[Conversation]:
    """The model calls inside this block, in this thread or async task, are one conversation.

    `compare` pairs conversations that have the same `task_id`.
    """
    with within(conversation=(opened := Conversation(id, task_id))):
        yield opened


def agent(name: str) -> contextlib.AbstractContextManager[None]:
    """The model calls inside this block, in this thread or async task, are this agent's."""
    return within(agent=str(name))
