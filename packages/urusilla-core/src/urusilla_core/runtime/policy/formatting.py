"""Writes the payloads in a request's messages in another format, without the dropped fields."""

from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from urusilla_core.base import tokens
from urusilla_core.base.memo import Memo
from urusilla_core.chat import Message, Request
from urusilla_core.chat.types import tools_answered
from urusilla_core.formats import registry
from urusilla_core.formats.base import CannotCarry, Format, without_fields
from urusilla_core.runtime.policy import payloads
from urusilla_core.runtime.policy.payloads import shapes
from urusilla_core.runtime.policy.payloads.rendering import Rendered, StandIns, spliced
from urusilla_core.runtime.policy.transforms import Notes

LEFT_OUT = "[data left out]"


class Rewritten(NamedTuple):
    text: str
    is_in_format: bool = False
    left_unchanged: int = 0  # payloads that the format cannot carry
    dropped: frozenset[str] = frozenset()  # the names under `drop` that matched a field


class Formatting:
    """A message's result depends on no later one, so a provider's prompt cache keeps hitting."""

    def __init__(self, name: str, drop: tuple[str, ...] = (), teaching: str | None = None) -> None:
        self._format = registry.find(name)
        self._drop = drop
        self.teaching = self._format.teaching if teaching is None else teaching.strip()
        self.rewrite_text = Memo(self.rewrite)

    def rewrite(self, original: str, searched: payloads.Found | None = None) -> Rewritten:
        """`rewrite_text` gives the same, and remembers it. Formats can share one search."""
        if self._format.keeps_traffic and not self._drop:
            return Rewritten(original)
        text, found = searched or payloads.find(original)
        renderings, is_in_format, dropped, unchanged = [], False, set[str](), 0
        for payload in found:
            value = payload.value
            lacks_fields = {name for name in self._drop if without_fields(value, (name,)) != value}
            try:
                rendered = self._render(payload, self._format)
            except CannotCarry:
                if lacks_fields:  # the fields go, whatever the format can carry
                    renderings.append(self._render(payload, registry.find(registry.JSON)))
                elif not self._format.keeps_traffic:
                    unchanged += 1
            else:
                if lacks_fields or self._improves(text[payload.start : payload.end], rendered.text):
                    renderings.append(rendered)
                    is_in_format = True
            dropped |= lacks_fields
        new_text = spliced(text, renderings)
        if not (renderings or (found and text is not original)):
            return Rewritten(original, left_unchanged=unchanged)
        if self._format.picks_shortest and not dropped and len(new_text) >= len(original):
            return Rewritten(original)
        return Rewritten(new_text, is_in_format, unchanged, frozenset(dropped))

    def _render(self, payload: payloads.Payload, form: Format) -> Rendered:
        if form.is_control:
            return Rendered(payload, LEFT_OUT, form)
        # TOON has always written 12.0 as 12, and stored studies measured that.
        numbers = StandIns(payload.value, payload.as_json, keep_point_zero=form.picks_shortest)
        kept = without_fields(numbers.value, self._drop)
        text, carrier = form.carrier(kept)
        return Rendered(payload, numbers.restored(text, kept), carrier)

    def _improves(self, old: str, new: str) -> bool:
        if not self._format.picks_shortest:
            return new != old
        pieces = tokens.pieces.__wrapped__
        return len(new) < len(old) and pieces(new) < pieces(old)


class PayloadFormats:
    """The transform: one `Formatting` for the request, and others for some tools' results."""

    def __init__(
        self, usual: Formatting, by_tool: dict[str, Formatting], *, only_results: bool
    ) -> None:
        self._usual = usual
        self._by_tool = by_tool
        self._only_results = only_results

    def __call__(self, request: Request, notes: Notes) -> Request:
        for formatting in (self._usual, *self._by_tool.values()):
            formatting.rewrite_text.start_request()
        messages, taught = list(request.messages), set[str]()
        tools = tools_answered(messages) if self._by_tool else [None] * len(messages)
        for index, tool in enumerate(tools):
            is_spared = self._only_results and messages[index].role != "tool"
            if payloads.is_searched(messages, index) and not is_spared:
                formatting = self._by_tool.get(tool or "", self._usual)
                messages[index] = _rewritten(messages[index], formatting, notes, taught)
        return replace(request, messages=tuple(messages))


def _rewritten(message: Message, formatting: Formatting, notes: Notes, taught: set[str]) -> Message:
    """Teaching goes before the first text that needs it."""
    shown_as_shapes = [b for a, b in pairwise(message.texts) if shapes.introduces_a_shape(a)]

    def rewrite(text: str) -> str:
        if text in shown_as_shapes:
            return text
        result, teaching = formatting.rewrite_text(text), formatting.teaching
        notes.left_unchanged += result.left_unchanged
        notes.dropped |= result.dropped
        if teaching and result.is_in_format and teaching not in taught:
            taught.add(teaching)
            return f"{teaching}\n\n{result.text}"
        return result.text

    return message.with_texts(rewrite)
