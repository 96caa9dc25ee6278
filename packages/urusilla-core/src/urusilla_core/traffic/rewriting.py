"""Rewrites the payloads in a call's messages. A study and an app use this same code."""

import warnings
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from urusilla_core.errors import InputError
from urusilla_core.formats import registry
from urusilla_core.formats.base import CannotCarry, without_fields
from urusilla_core.traffic import payloads, recording

_REMEMBERED_MESSAGES = 4096


class Rewritten(NamedTuple):
    text: str
    teaching: str = ""  # goes ahead of the text
    changed: bool = False
    left_unchanged: int = 0  # payloads that the format cannot carry


class Rewriter:
    def __init__(self, name: str, drop: Sequence[str] = (), teaching: str | None = None) -> None:
        if isinstance(drop, str):
            raise InputError(f"`drop` is a list of field names. Write it as [{drop!r}].")
        self._name, self._format, self._drop = name, registry.find(name), tuple(drop)
        self._teaching = self._format.teaching if teaching is None else teaching.strip()
        self._rewrite_once = lru_cache(_REMEMBERED_MESSAGES)(self._rewrite)

    def rewrite(self, messages: Iterable[tuple[str, str]]) -> list[Rewritten]:
        """From each message's role and text.

        A message's result depends on no later one, so a provider's prompt cache keeps hitting.
        """
        results = [
            self._rewrite_once(text) if role in payloads.ROLES else Rewritten(text)
            for role, text in messages
        ]
        for index, result in enumerate(results):
            if result.changed:
                results[index] = result._replace(teaching=self._teaching)
                break
        return results

    def texts_to_send(self, messages: Sequence[tuple[str, str]]) -> list[str]:
        texts = []
        for (_, original), result in zip(messages, self.rewrite(messages), strict=True):
            texts.append(f"{result.teaching}\n\n{result.text}" if result.teaching else result.text)
            if result.changed:
                recording.note_rewrite(texts[-1], original, self._name)
        return texts

    def _rewrite(self, text: str) -> Rewritten:
        if self._format.keeps_traffic:
            return Rewritten(text)
        renderings, unchanged = [], 0
        for payload in payloads.find(text):
            try:
                rendering = self._render(payload)
            except CannotCarry:
                unchanged += 1
                continue
            if rendering != text[payload.start : payload.end]:
                renderings.append((payload, rendering))
        new_text = payloads.replaced(text, renderings, self._name)
        return Rewritten(new_text, changed=bool(renderings), left_unchanged=unchanged)

    def _render(self, payload: payloads.Payload) -> str:
        if self._format.is_control:
            return "[data left out]"
        return self._format.carry(without_fields(payload.value, self._drop))


class AppRewriter(Rewriter):
    """In a running app, a faulty format must cost a saving and never a call."""

    def _render(self, payload: payloads.Payload) -> str:
        try:
            return super()._render(payload)
        except InputError as error:
            warnings.warn(f"A payload was sent unchanged. {error}", stacklevel=2)
            raise CannotCarry from None
