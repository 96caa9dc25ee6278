"""Counts a call's tokens by what they are for. A message that is resent is counted only once."""

from collections import Counter
from typing import NamedTuple

from urusilla_core.base import tokens
from urusilla_core.chat import Body, Message
from urusilla_core.chat.types import definitions_text, end_of_history, tool_name
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.policy import payloads

INPUT_PARTS = ("system", "tools", "history", "payloads", "prose")
IN_ORDER_SENT = ("tools", "system", "history", "payloads", "prose")
_REMEMBERED, _REMEMBERED_TOOLSETS = 200_000, 2_000


class TextSize(NamedTuple):
    tokens: int
    payload_tokens: int


class Definitions(NamedTuple):
    """Of each tool that a request offers."""

    names: list[str]
    tokens: list[int]  # minified
    marks: list[int]  # a hash of its text


class CallSize(NamedTuple):
    parts: Counter[str]
    payload_tokens: int  # new and resent alike
    definitions: Definitions
    messages: list[TextSize]  # each with its tool calls

    @property
    def input_tokens(self) -> int:
        return sum(self.parts[name] for name in INPUT_PARTS)


class Meter:
    def __init__(self) -> None:
        exact = tokens.counter()
        self.tokenizer = tokens.TOKENIZER if exact else None
        self.count = exact or tokens.pieces.__wrapped__
        self._sizes: dict[int, TextSize] = {}  # by hash, so that no text is kept
        self._definitions: dict[int, Definitions] = {}

    def text(self, text: str, *, is_searched: bool = False) -> TextSize:
        if (size := self._sizes.get(key := hash((text, is_searched)))) is None:
            count = self.count(text)
            size = TextSize(count, self._payload_tokens(text, count) if is_searched else 0)
            if len(self._sizes) >= _REMEMBERED:
                self._sizes.clear()
            self._sizes[key] = size
        return size

    def _payload_tokens(self, original: str, count: int) -> int:
        """The wrapper that data came in counts as data."""
        text, found = payloads.find(original)
        if text is original and 2 * sum(each.end - each.start for each in found) <= len(text):
            return min(sum(self.count(text[each.start : each.end]) for each in found), count)
        # The prose is the shorter part, and so the quicker to count.
        starts, ends = (
            [0, *(each.end for each in found)],
            [*(each.start for each in found), len(text)],
        )
        prose = " ".join(text[start:end].strip() for start, end in zip(starts, ends, strict=True))
        return max(count - self.count(prose.strip()), 1)

    def definitions(self, tools: tuple[Body, ...]) -> Definitions:
        if (found := self._definitions.get(key := hash(definitions_text(tools)))) is None:
            if len(self._definitions) >= _REMEMBERED_TOOLSETS:
                self._definitions.clear()
            texts = [definitions_text((tool,))[1:-1] for tool in tools]
            sizes = [self.text(text).tokens for text in texts]
            found = Definitions(list(map(tool_name, tools)), sizes, list(map(hash, texts)))
            self._definitions[key] = found
        return found

    def message(self, message: Message, *, is_searched: bool = False) -> TextSize:
        size = self.text(message.text, is_searched=is_searched)
        if not message.tool_calls:
            return size
        return TextSize(size.tokens + self._tool_calls(message), size.payload_tokens)

    def call(self, call: LoggedCall) -> CallSize:
        parts: Counter[str] = Counter()
        messages, reply, sizes = call.request.messages, call.response.message, []
        resent = end_of_history(message.role for message in messages)
        for index, message in enumerate(messages):
            is_searched = payloads.is_searched(messages, index)
            sizes.append(size := self.message(message, is_searched=is_searched))
            if message.role == "system" and not is_searched:
                parts["system"] += size.tokens
            elif index <= resent:
                parts["history"] += size.tokens
            else:
                data = size.tokens if index in call.rewritten else size.payload_tokens
                parts["payloads"] += data
                parts["prose"] += size.tokens - data
        definitions = self.definitions(call.request.tools)
        parts["tools"] = sum(definitions.tokens)
        if reply:
            parts["replies"] = self.message(reply).tokens
        return CallSize(parts, sum(each.payload_tokens for each in sizes), definitions, sizes)

    def _tool_calls(self, message: Message) -> int:
        return sum(self.text(f"{c.name} {c.arguments}").tokens for c in message.tool_calls)
