"""What an app says of its calls: their conversation, their agent and their policy."""

import contextlib
import hashlib
import inspect
import logging
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple, TypeVar

from urusilla_core.base.errors import InputError
from urusilla_core.chat import Request
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.policy.transforms import Notes
from urusilla_core.runtime.watching import watch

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
        if not any([write(self) for write in outcome_writers]):  # noqa: C419 (each must run)
            _warn_of_a_lost_outcome()

    def gets_policy(self, share: float) -> bool:
        """The same in every process. Raising the share only adds conversations."""
        lot = hashlib.sha256(self.id.encode(errors="replace")).digest()[:8]
        side: Side = "policy" if int.from_bytes(lot) < share * 2**64 else "unchanged"
        self.side = side if self.side in (None, side) else "both"
        return side == "policy"


outcome_writers: list[Callable[[Conversation], bool]] = []  # each says whether it had a file


@cache
def _warn_of_a_lost_outcome() -> None:
    _logger.warning(
        "A conversation's success was set while nothing was being recorded, so it was not saved. "
        "Set it inside `with record(LOG):`, or run this program with `urusilla-lab record`."
    )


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
        if conversation := current().conversation:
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
            sent = policy.above_the_wire.rewrite(request, notes := Notes(), now.agent or agent)
            watch.note_a_call(policy, now.agent or agent, notes)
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
    is_a_study: bool = False  # whose requests are checked already, and must not change
    blocks: tuple["_Block", ...] = ()  # that are open, the outermost first


class _Block(NamedTuple):
    key: object
    outer: dict[str, Any]  # what the fields that it sets would be without it
    generator: FrameType | None  # in which the app opened it
    beside: tuple[FrameType, ...]  # generators with open blocks, that were paused when it opened

    @property
    def is_paused(self) -> bool:
        """Two generators take turns, and it is now the other's."""
        is_running = self.generator is None or self.generator.f_back is not None
        return not is_running and any(each.f_back for each in self.beside)


scope: ContextVar[Scope] = ContextVar("urusilla_scope", default=Scope())  # noqa: B039 (a tuple)


def current() -> Scope:
    """The scope of the code that is running."""
    now = scope.get()
    for block in now.blocks:
        if block.beside and block.is_paused:
            now = _without(now, block.key)
    return now


def _without(now: Scope, key: object) -> Scope:
    """Blocks need not end in the order in which they began."""
    blocks = list(now.blocks)
    index = next((n for n, each in enumerate(blocks) if each.key is key), None)
    if index is None:  # a task that was dropped unfinished, and is closed in another's context
        return now
    restored = dict(blocks.pop(index).outer)
    for later, block in enumerate(blocks[index:], index):
        inherited = {name: restored.pop(name) for name in block.outer if name in restored}
        blocks[later] = block._replace(outer=block.outer | inherited)
    return now._replace(blocks=tuple(blocks), **restored)


def _calling_generator() -> FrameType | None:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("urusilla_", "contextlib")):
        frame = frame.f_back
    is_one = frame and frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR)
    return frame if is_one else None


@contextlib.contextmanager
def within(**fields: Any) -> Iterator[None]:
    outer, key = scope.get(), object()
    paused = [b.generator for b in outer.blocks if b.generator and not b.generator.f_back]
    was = {name: getattr(outer, name) for name in fields}
    block = _Block(key, was, _calling_generator(), tuple(paused))
    scope.set(outer._replace(blocks=(*outer.blocks, block), **fields))
    try:
        yield
    finally:
        scope.set(_without(scope.get(), key))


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


def new_run() -> Conversation:
    """For a team's run that the app has not named. By its id, chance decides its side."""
    return Conversation(f"run-{os.urandom(8).hex()}")


def within_run(run: Conversation | None) -> contextlib.AbstractContextManager[None]:
    """The app's own conversation outranks it, and so does an outer team's."""
    return within(conversation=current().conversation or run)
