"""A policy inside a running app, where a fault must cost a saving and never a call."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from urusilla_core import redaction
from urusilla_core.chat import Message, Request
from urusilla_core.errors import UrusillaError
from urusilla_core.policy.policy import Policy
from urusilla_core.traffic.masking import masked, masked_request

T = TypeVar("T")

_MOST_REWRITES = 3  # one call may pass through several policies
_logger = logging.getLogger("urusilla_core")


class _Rewrite(NamedTuple):
    policy: Policy
    original: Request
    sent: Request


Rewrites = tuple[_Rewrite, ...]
# The latest of this task or thread, so that a recording can say what a message was before.
recent_rewrites: ContextVar[Rewrites] = ContextVar("urusilla_rewrites", default=())


class AppliedPolicy:
    def __init__(self, policy: Policy) -> None:
        self.policy, self._has_warned = policy, False

    def to_send(self, original: T, read: Callable[[], Request], write: Callable[[Request], T]) -> T:
        """`original` in a framework's own types, rewritten. After any fault it is left as it is."""
        try:
            request = read()
            if (sent := self.policy.rewrite(request)) == request:
                return original
            result = write(sent)
        except Exception as error:
            self._warn(error)
            return original
        others = [each for each in recent_rewrites.get() if each.policy is not self.policy]
        recent_rewrites.set((_Rewrite(self.policy, request, sent), *others)[:_MOST_REWRITES])
        return result

    def _warn(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            cause = str(error) if isinstance(error, UrusillaError) else type(error).__name__
            _logger.warning("A request was sent unchanged (%s).", redaction.mask_text(cause)[0])


class _Change(NamedTuple):
    safe: str  # what would have been sent, had the credentials been masked first
    original: str  # masked
    name: str


def safe_to_record(sent: Request, rewrites: Rewrites) -> tuple[Request, list[tuple[int, str, str]]]:
    """The request without the credentials that a format has put out of a mask's reach.

    Also the index, the format and the original text of each message that was rewritten.
    """
    messages, originals = list(sent.messages), dict[int, tuple[str, str]]()
    for rewrite in rewrites:
        changes = _changes(rewrite)
        unseen = changes.keys() - {message.text.strip() for message in messages}
        for index, message in enumerate(messages):
            name, earlier = originals.get(index, ("", None))
            # A framework may put a message inside another, as a selector's prompt does.
            text = message.text if earlier is None else earlier
            inside = [text.strip()] if text.strip() in changes else [t for t in unseen if t in text]
            for piece in inside:
                safe, original, name = changes[piece]
                messages[index] = _with(messages[index], piece, safe)
                text = text.replace(piece, original)
                originals[index] = name, text
    listed = [(index, name, masked(text)) for index, (name, text) in sorted(originals.items())]
    return replace(sent, messages=tuple(messages)), listed


def _changes(rewrite: _Rewrite) -> dict[str, _Change]:
    """By the text that was sent."""
    original = masked_request(rewrite.original)
    safe = rewrite.sent if original == rewrite.original else rewrite.policy.rewrite(original)
    versions = zip(
        rewrite.original.messages,
        rewrite.sent.messages,
        safe.messages,
        original.messages,
        strict=True,
    )
    return {
        sent.text.strip(): _Change(kept.text.strip(), before.text.strip(), rewrite.policy.format)
        for unmasked, sent, kept, before in versions
        if sent.text != unmasked.text and sent.text.strip()
    }


def _with(message: Message, piece: str, safe: str) -> Message:
    if piece == safe:
        return message
    if piece not in message.text:  # a later policy has rewritten it again
        return replace(message, content=redaction.MASK)
    return replace(message, content=message.text.replace(piece, safe))
