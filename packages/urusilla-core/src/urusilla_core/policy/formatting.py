"""Writes the payloads in a request's messages in another format, without the dropped fields."""

from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from urusilla_core import canonical
from urusilla_core.chat import Message, Request
from urusilla_core.formats import registry
from urusilla_core.formats.base import CannotCarry, without_fields
from urusilla_core.policy import payloads
from urusilla_core.policy.transform import Notes

LEFT_OUT = "[data left out]"
_REMEMBERED_TEXTS = 4096


class Rewritten(NamedTuple):
    text: str
    is_in_format: bool = False
    left_unchanged: int = 0  # payloads that the format cannot carry


class Formatting:
    """A message's result depends on no later one, so a provider's prompt cache keeps hitting."""

    def __init__(self, name: str, drop: tuple[str, ...] = (), teaching: str | None = None) -> None:
        self._name, self._format, self._drop = name, registry.find(name), drop
        self.teaching = self._format.teaching if teaching is None else teaching.strip()
        self.rewrite_text = lru_cache(_REMEMBERED_TEXTS)(self._rewrite_text)

    def __call__(self, request: Request, notes: Notes) -> Request:
        messages = [
            self._rewrite(message, index, notes) if message.role in payloads.ROLES else message
            for index, message in enumerate(request.messages)
        ]
        return replace(request, messages=tuple(messages))

    def _rewrite(self, message: Message, index: int, notes: Notes) -> Message:
        def rewrite(text: str) -> str:
            result = self.rewrite_text(text)
            notes.left_unchanged += result.left_unchanged
            if self.teaching and result.is_in_format and notes.taught_at is None:
                notes.taught_at = index
                return f"{self.teaching}\n\n{result.text}"
            return result.text

        return message.with_texts(rewrite)

    def _rewrite_text(self, text: str) -> Rewritten:
        if self._format.keeps_traffic and not self._drop:
            return Rewritten(text)
        renderings, is_in_format, unchanged = [], False, 0
        for payload in payloads.find(text):
            kept = without_fields(payload.value, self._drop)
            try:
                rendering = LEFT_OUT if self._format.is_control else self._format.carry(kept)
            except CannotCarry:
                if kept != payload.value:  # the fields go, whatever the format can carry
                    renderings.append((payload, canonical.minified(kept), "json"))
                elif not self._format.keeps_traffic:
                    unchanged += 1
                continue
            if rendering != text[payload.start : payload.end]:
                renderings.append((payload, rendering, self._name))
                is_in_format = True
        return Rewritten(payloads.replaced(text, renderings), is_in_format, unchanged)
