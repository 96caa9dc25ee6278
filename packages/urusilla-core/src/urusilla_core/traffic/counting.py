"""Counts a call's tokens by what they are for. A message that is resent is counted only once."""

import operator
from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import accumulate, compress, count, takewhile
from typing import NamedTuple

from urusilla_core.base import tokens
from urusilla_core.chat import Body, Message, Request
from urusilla_core.chat.caching import MARK, marks_on, seconds_of, without_mark
from urusilla_core.chat.profiles import profile
from urusilla_core.chat.types import definitions_text, end_of_history, is_deferred, tool_name
from urusilla_core.runtime.policy import payloads

INPUT_PARTS = ("tools", "system", "history", "payloads", "prose")  # in the order sent
_REMEMBERED, _REMEMBERED_TOOLSETS = 200_000, 2_000


_Cache = tuple[str | None, str | None]  # a model, and the account that calls it


class TextSize(NamedTuple):
    tokens: int
    payload_tokens: int


class Definitions(NamedTuple):
    """Of each tool that a request offers."""

    names: list[str]
    tokens: list[int]  # minified
    marks: list[int]  # a hash of its text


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
            texts = [definitions_text((without_mark(tool),))[1:-1] for tool in tools]
            sizes = [
                0 if is_deferred(tool) else self.text(text).tokens
                for tool, text in zip(tools, texts, strict=True)
            ]
            found = Definitions(list(map(tool_name, tools)), sizes, list(map(hash, texts)))
            self._definitions[key] = found
        return found

    def message(self, message: Message, *, is_searched: bool = False) -> TextSize:
        size = self.text(message.text, is_searched=is_searched)
        if not message.tool_calls:
            return size
        return TextSize(size.tokens + self._tool_calls(message), size.payload_tokens)

    def _tool_calls(self, message: Message) -> int:
        return sum(self.text(f"{c.name} {c.arguments}").tokens for c in message.tool_calls)


def message_mark(message: Message) -> int:
    calls = [(call.id, call.name, call.arguments or "{}") for call in message.tool_calls]
    return hash((message.role, message.text, message.tool_call_id, *calls))


def tokens_before(position: float, ends: Sequence[float]) -> float:
    """A position counts blocks, so 2.5 is the middle of the third. `ends` are as in `Layout`."""
    block = int(position)
    if block >= len(ends):
        return ends[-1]
    start = ends[block - 1] if block else 0
    return start + (position - block) * (ends[block] - start)


class ToolResults(NamedTuple):
    """Of one tool, in one request."""

    blocks: list[int]
    ends: list[int]  # the tokens up to the end of each

    def tokens_before(self, position: float) -> float:
        whole = bisect_left(self.blocks, int(position))
        is_inside = self.blocks[whole : whole + 1] == [int(position)]
        return tokens_before(whole + (position % 1 if is_inside else 0), self.ends)


class Layout:
    """A request as blocks: first the tool definitions, and then each message. It never changes."""

    def __init__(self, meter: Meter, *, finds_data: bool = False) -> None:
        """Of no request yet."""
        self._meter = meter
        self._finds_data = finds_data
        self._cache: _Cache = None, None
        self.request = Request()
        self.definitions = meter.definitions(())
        self.sizes: list[TextSize] = []  # of each message, with its tool calls
        self.marks: list[int] = []  # a hash of each message
        self.ends = [0]  # the tokens up to the end of each block
        self.prefixes: list[int] = []  # a hash of all up to each definition, and each message
        self.first_new = 0  # the index of the first message that the request before did not have
        self.marked: dict[int, int] = {}  # by a prefix with a cache mark, the seconds asked for
        self.system_tokens = 0
        self.payload_tokens = 0
        self.has_media = False
        self.results: dict[str, ToolResults] = {}
        self._tool_of_call: dict[str | None, str] = {}

    def followed_by(
        self,
        request: Request,
        model: str | None,
        like: "Layout | None" = None,
        account: str | None = None,
    ) -> "Layout":
        """The next request's. Where that only adds messages to this one, only those are measured.

        Calls of another `account` share no prefix with it.
        `like` has measured many of the same messages, and already splits them by part.
        """
        new = Layout.__new__(Layout)
        vars(new).update(vars(self))
        new._measure(request, (model, account), like)
        return new

    def _measure(self, request: Request, cache: _Cache, like: "Layout | None") -> None:
        messages = request.messages
        old = self.request.messages
        is_alike = cache == self._cache and request.tools == self.request.tools
        differing = compress(count(), map(operator.ne, old, messages)) if is_alike else iter([0])
        shared = next(differing, min(len(old), len(messages)))
        self.first_new = shared if 1 < shared == len(old) < len(messages) else 0
        if self.first_new or (like and shared):
            self._go_on_from(shared)
        else:
            self._start(request, cache, like)
        self.request = request
        self._cache = cache
        is_marked = profile(cache[0]).cache.needs_marks
        known = like.request.messages if like else ()
        for index in range(len(self.sizes), len(messages)):
            message = messages[index]
            if like and index < len(known) and known[index] is message:
                size, mark = like.sizes[index], like.marks[index]
            else:
                is_searched = self._finds_data and payloads.is_searched(messages, index)
                size = self._meter.message(message, is_searched=is_searched)
                mark = message_mark(message)
            self.sizes.append(size)
            self.marks.append(mark)
            self.ends.append(self.ends[-1] + size.tokens)
            self.prefixes.append(hash((self.prefixes[-1], mark)))
            if is_marked and (marks := marks_on(message)):
                self.marked[len(self.prefixes) - 1] = max(map(seconds_of, marks))
            if not like:
                self._count(message, size)

    def _count(self, message: Message, size: TextSize) -> None:
        self.payload_tokens += size.payload_tokens
        self.has_media = self.has_media or message.has_media
        for call in message.tool_calls:
            self._tool_of_call[call.id] = call.name
        if message.role == "system" and len(self.request.messages) > 1:
            self.system_tokens += size.tokens
        elif message.role == "tool" and (
            tool := message.name or self._tool_of_call.get(message.tool_call_id)
        ):
            blocks, ends = self.results.get(tool, ToolResults([], []))
            end = (ends[-1] if ends else 0) + size.tokens
            self.results[tool] = ToolResults([*blocks, len(self.sizes)], [*ends, end])

    def _go_on_from(self, messages: int) -> None:
        """With copies of all that will grow, since the earlier layout shares them."""
        last = len(self.definitions.marks) + messages
        self.sizes, self.marks = self.sizes[:messages], self.marks[:messages]
        self.ends, self.prefixes = self.ends[: messages + 1], self.prefixes[: last + 1]
        self.marked = {at: seconds for at, seconds in self.marked.items() if at <= last}
        self.results, self._tool_of_call = dict(self.results), dict(self._tool_of_call)

    def _start(self, request: Request, cache: _Cache, like: "Layout | None") -> None:
        is_known = like and like.request.tools is request.tools
        tools = like.definitions if like and is_known else self._meter.definitions(request.tools)
        self.definitions = tools
        self.sizes, self.marks, self.ends = [], [], [sum(tools.tokens)]
        self.prefixes = list(accumulate(tools.marks, lambda *both: hash(both), initial=hash(cache)))
        self.marked = {
            index: seconds_of(tool[MARK])
            for index, tool in enumerate(request.tools, 1)
            if tool.get(MARK)
        }
        self.system_tokens = self.payload_tokens = 0
        self.has_media = False
        self.results, self._tool_of_call = {}, {}

    def position_of(self, prefix: int) -> float:
        """Where the prefix with this index ends. The first is empty."""
        tools = self.definitions.tokens
        if prefix and prefix >= len(tools):
            return 1 + prefix - len(tools)
        return sum(tools[:prefix]) / max(self.ends[0], 1)

    def end_of_system(self) -> int:
        """The position at which the definitions and the first system prompts end."""
        roles = (message.role for message in self.request.messages)
        return 1 + sum(1 for _ in takewhile("system".__eq__, roles))

    def parts(self, rewritten: Collection[int] = ()) -> dict[str, int]:
        """The tokens of each of `INPUT_PARTS`. A message that a policy rewrote counts as data."""
        messages, data, prose = self.request.messages, 0, 0
        for index in range(end_of_history(messages) + 1, len(messages)):
            if messages[index].role != "system" or len(messages) == 1:
                size = self.sizes[index]
                own = size.tokens if index in rewritten else size.payload_tokens
                data, prose = data + own, prose + size.tokens - own
        history = self.ends[-1] - self.ends[0] - self.system_tokens - data - prose
        counts = self.ends[0], self.system_tokens, history, data, prose
        return dict(zip(INPUT_PARTS, counts, strict=True))
