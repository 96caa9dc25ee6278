"""A policy inside a running app, where a fault must cost a saving and never a call."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from urusilla_core import redaction
from urusilla_core.chat import Body, Message, Request, openai
from urusilla_core.errors import InputError
from urusilla_core.policy.policy import Policy
from urusilla_core.traffic import rollout
from urusilla_core.traffic.masking import masked, masked_request

T = TypeVar("T")

_MOST_REWRITES = 3  # one call may pass through several policies


class _Rewrite(NamedTuple):
    policy: Policy
    original: Request
    sent: Request


Rewrites = tuple[_Rewrite, ...]
# The latest of this task or thread, so that a recording can say what a request was before.
recent_rewrites: ContextVar[Rewrites] = ContextVar("urusilla_rewrites", default=())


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
        recent_rewrites.set((_Rewrite(self.policy, request, sent), *others)[:_MOST_REWRITES])
        return result


def safe_to_record(sent: Request, rewrites: Rewrites) -> tuple[Request, Body]:
    """The request without the credentials that a format has put out of a mask's reach.

    Also the fields of a recording that say, masked, what the request was before.
    """
    messages, originals = list(sent.messages), dict[int, tuple[str, str]]()
    before: Body = {}
    for policy, unmasked, rewritten in rewrites:
        original = masked_request(unmasked)
        safe = rewritten if original.messages == unmasked.messages else policy.rewrite(original)
        if len(rewritten.messages) == len(unmasked.messages) == len(safe.messages):
            changes = _changes(unmasked, rewritten, safe, original)
            _find_again(changes, policy.name, messages, originals)
        elif _texts(rewritten) == _texts(sent):
            before["original_messages"] = list(map(openai.write_message, original.messages))
            messages = messages if safe is rewritten else list(safe.messages)
        elif safe is not rewritten and set(_texts(rewritten)[1:]) <= set(_texts(sent)):
            messages = list(safe.messages)
        if original.tools != safe.tools and rewritten.tool_names == sent.tool_names:
            before["original_tools"] = _as_first_sent(original.tools, safe.tools, sent)
    listed = [(index, name, masked(text)) for index, (name, text) in sorted(originals.items())]
    return replace(sent, messages=tuple(messages)), {"rewritten": listed, **before}


def _texts(request: Request) -> list[str]:
    return [message.text.strip() for message in request.messages]


def _as_first_sent(original: tuple[Body, ...], safe: tuple[Body, ...], sent: Request) -> list[Body]:
    """A client adds fields such as `strict` to every definition, under a policy or not."""
    added = (
        sent.tools[0].get("function", {}).keys() - safe[0].get("function", {}).keys()
        if safe
        else ()
    )
    own = {name: sent.tools[0]["function"][name] for name in added}
    return [tool | {"function": tool["function"] | own} if own else tool for tool in original]


class _Change(NamedTuple):
    safe: str  # what would have been sent, had the credentials been masked first
    original: str  # masked


def _changes(*versions: Request) -> dict[str, deque[_Change]]:
    """By the text that was sent, in order: old results all become one and the same note."""
    changes: dict[str, deque[_Change]] = defaultdict(deque)
    for unmasked, sent, safe, original in zip(*map(_texts, versions), strict=True):
        if sent and sent != unmasked:
            changes[sent].append(_Change(safe, original))
    return changes


def _find_again(
    changes: dict[str, deque[_Change]],
    name: str,
    messages: list[Message],
    originals: dict[int, tuple[str, str]],
) -> None:
    """Notes each changed message in `originals`, and makes it safe in `messages`."""
    texts = [originals[i][1] if i in originals else each.text for i, each in enumerate(messages)]
    # A framework may put a message inside another, as a selector's prompt does.
    unseen = changes.keys() - {text.strip() for text in texts}
    for index, text in enumerate(texts):
        for piece in (
            [text.strip()] if text.strip() in changes else [t for t in unseen if t in text]
        ):
            safe, original = changes[piece][0]
            changes[piece].rotate(-1)
            if safe != piece:
                sent = messages[index].text
                # Without the piece, a later policy has rewritten it again.
                content = sent.replace(piece, safe) if piece in sent else redaction.MASK
                messages[index] = replace(messages[index], content=content)
            text = text.replace(piece, original)
            originals[index] = name, text
