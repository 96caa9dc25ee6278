"""Prices each policy, by rewriting every call and sending it through the rule of the cache."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from urusilla_core.base import canonical
from urusilla_core.base.intervals import Interval
from urusilla_core.chat import Message, Request
from urusilla_core.chat.prices import AT_A_HALF, AT_A_TENTH, Prices
from urusilla_core.chat.types import definitions_text
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.traffic.audit.result import PolicySaving, percent
from urusilla_core.traffic.counting import CallSize, Definitions, Meter
from urusilla_core.traffic.prefix_cache import Match, PrefixCache, cached_tokens, message_mark

_SHORTEST, _SHORT = {"format": "shortest"}, {"tool_definitions": "short"}
_MASKINGS: dict[str, dict[str, Any]] = {
    "keep-last-1": {"keep_results": 1},
    "keep-last-3": {"keep_results": 3},
    "keep-3-by-4": {"keep_results": 3, "mask_batch": 4},
}
# Each is a choice of format, definitions and masking, so a call is rewritten only a few times.
_BUILT_IN: dict[str, tuple[bool, bool, str | None]] = {
    "shortest": (True, False, None),
    "short-definitions": (False, True, None),
    "shortest-and-definitions": (True, True, None),
    **{name: (False, False, name) for name in _MASKINGS},
    "all-three": (True, True, "keep-3-by-4"),
}
# The same with `drop_tools`. Which tools were never called is known only at the end.
_WITHOUT_UNUSED = {"no-unused-tools": None, "short-and-no-unused-tools": "shortest-and-definitions"}
BUILT_IN_NAMES = (*_BUILT_IN, *_WITHOUT_UNUSED)
_MOST_TOOLSETS = 500
_SHORTEST_VALUE = 3  # characters


@dataclass(slots=True)
class Bill:
    """Input tokens over many calls."""

    tokens: float = 0
    cached: float = 0
    calls_losing_a_value: int = 0
    by_tool: Counter[str] = field(default_factory=Counter)  # of the definitions
    cached_by_tool: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(
        self, tools: Definitions, messages: Sequence[float], held: int, hit_rate: float
    ) -> float:
        """Returns the call's cached tokens."""
        blocks = [*tools.tokens, *messages]
        self.tokens += sum(blocks)
        self.cached += (cached := hit_rate * cached_tokens(sum(blocks[:held])))
        return cached

    def add_by_tool(self, tools: Definitions, held: int, hit_rate: float) -> None:
        for index, (name, tokens) in enumerate(zip(tools.names, tools.tokens, strict=True)):
            self.by_tool[name] += tokens
            if index < held:
                self.cached_by_tool[name] += hit_rate * tokens

    def without(self, tools: list[str]) -> "Bill":
        tokens = self.tokens - sum(self.by_tool[name] for name in tools)
        return Bill(tokens, self.cached - sum(self.cached_by_tool[name] for name in tools))

    def cost(self, prices: Prices) -> float:
        return prices.projected_input_cost(self.tokens, self.cached)


class Baseline(NamedTuple):
    """One call as it was logged."""

    call: LoggedCall
    size: CallSize
    marks: list[int]  # of its messages
    match: Match
    shortest: list[float]  # for each message, the tokens that this format saves


class Stream:
    """Calls as one policy would send them, through a cache of their own."""

    def __init__(self, policy: Policy, meter: Meter) -> None:
        self.policy, self._meter, self._cache = policy, meter, PrefixCache()
        self.bill = Bill()

    def send(self, call: LoggedCall, request: Request, hit_rate: float) -> None:
        tools = self._meter.definitions(request.tools)
        marks = [*tools.marks, *map(message_mark, request.messages)]
        held = self._cache.send(call.model, marks, call.at).held
        sizes = [self._meter.message(each).tokens for each in request.messages]
        self.bill.add(tools, sizes, held, hit_rate)


class Candidates:
    def __init__(self, meter: Meter, own: dict[str, Policy]) -> None:
        self._meter, self._short = meter, Policy(**_SHORT)
        self._maskings = {name: (Policy(**each), PrefixCache()) for name, each in _MASKINGS.items()}
        self._own = {name: Stream(policy, meter) for name, policy in own.items()}
        self._bills = {name: Bill() for name in _BUILT_IN}
        self._short_tools: dict[tuple[int, ...], tuple[Definitions, Request]] = {}

    def add(self, logged: Baseline) -> None:
        call, size, hit_rate = logged.call, logged.size, logged.match.hit_rate
        values = _values_used(call)
        short, short_request = self._shortened(call.request, size.definitions)
        lost_in_short = bool(values) and _loses(
            values, call.request, call.request.messages, short_request
        )
        sent = {name: self._masked(logged, name) for name in (None, *_MASKINGS)}
        for name, (is_shortest, is_short, masking) in _BUILT_IN.items():
            messages, tokens, saved, held = sent[masking]
            tools, bill = short if is_short else size.definitions, self._bills[name]
            sizes = (
                [own - less for own, less in zip(tokens, saved, strict=True)]
                if is_shortest
                else tokens
            )
            cached = bill.add(tools, sizes, held, hit_rate)
            if name in _WITHOUT_UNUSED.values():
                bill.add_by_tool(tools, held if cached else 0, hit_rate)
            if values and messages is not call.request.messages:
                offered = short_request if is_short else call.request
                bill.calls_losing_a_value += _loses(values, call.request, messages, offered)
            else:
                bill.calls_losing_a_value += is_short and lost_in_short
        for stream in self._own.values():
            stream.send(call, request := stream.policy.rewrite(call.request), hit_rate)
            lacks_tool = set(call.request.tool_names) - set(request.tool_names)
            is_called = any(each.name in lacks_tool for each in call.response.tool_calls)
            loses = is_called or _loses(values, call.request, request.messages, request)
            stream.bill.calls_losing_a_value += loses

    def _shortened(self, request: Request, tools: Definitions) -> tuple[Definitions, Request]:
        if (found := self._short_tools.get(key := tuple(tools.marks))) is None:
            if len(self._short_tools) > _MOST_TOOLSETS:
                self._short_tools.clear()
            short = self._short.rewrite(Request(tools=request.tools))
            found = self._short_tools[key] = self._meter.definitions(short.tools), short
        return found

    def _masked(
        self, logged: Baseline, masking: str | None
    ) -> tuple[tuple[Message, ...], list[float], list[float], int]:
        """The messages, their tokens, what `shortest` would save on each, and the blocks held."""
        call, original = logged.call, logged.call.request.messages
        tokens: list[float] = [each.tokens for each in logged.size.messages]
        if masking is None or not (call.request.tools or any(m.role == "tool" for m in original)):
            return original, tokens, logged.shortest, logged.match.held
        policy, cache = self._maskings[masking]
        messages = policy.rewrite(call.request).messages
        marks, saved = list(logged.marks), list(logged.shortest)
        for index, message in enumerate(() if messages is original else messages):
            if message is not original[index]:
                marks[index], saved[index] = message_mark(message), 0
                tokens[index] = self._meter.message(message).tokens
        held = cache.send(call.model, [*logged.size.definitions.marks, *marks], call.at).held
        return messages, tokens, saved, held

    def result(
        self, logged: Bill, unused: list[str], prices: Prices | None, doubt: float | None
    ) -> dict[str, PolicySaving]:
        """`doubt` is half the interval of what `shortest` saves, in points."""
        priced: dict[str, tuple[dict[str, Any], Bill]] = {}
        for name, (is_shortest, is_short, masking) in _BUILT_IN.items():
            settings = (_SHORTEST if is_shortest else {}) | (_SHORT if is_short else {})
            priced[name] = settings | _MASKINGS.get(masking or "", {}), self._bills[name]
        for name, base in _WITHOUT_UNUSED.items() if unused else ():
            settings, bill = priced[base] if base else ({}, logged)
            rest = bill.without(unused)
            rest.calls_losing_a_value = bill.calls_losing_a_value
            priced[name] = settings | {"drop_tools": unused}, rest
        found, seen = {}, {round(logged.tokens)}
        for name, (settings, bill) in priced.items():
            if round(bill.tokens) not in seen:  # or else it changes nothing, or nothing more
                is_estimated = doubt if "format" in settings else None
                found[name] = _saving(
                    Policy(**settings).settings, bill, logged, prices, is_estimated
                )
            seen.add(round(bill.tokens))
        for name, stream in self._own.items():
            found[name] = _saving(stream.policy.settings, stream.bill, logged, prices, None)
        return dict(sorted(found.items(), key=lambda each: -each[1].input_cost_saving_percent))


def cost_saving_percent(bill: Bill, logged: Bill, prices: Prices) -> float:
    return percent(logged.cost(prices) - bill.cost(prices), logged.cost(prices))


def _saving(
    settings: PolicySettings, bill: Bill, logged: Bill, prices: Prices | None, doubt: float | None
) -> PolicySaving:
    saved = logged.tokens - bill.tokens
    tokens, money = (
        percent(saved, logged.tokens),
        cost_saving_percent(bill, logged, prices or AT_A_TENTH),
    )
    interval: Interval | None = None
    if doubt is not None:
        interval = round(tokens - doubt, 1), round(tokens + doubt, 1)
    return PolicySaving(
        settings=settings.as_data(),
        leaves_out=settings.losses(),
        input_saving_percent=tokens,
        input_saving_interval=interval,
        input_tokens_saved=round(saved),
        input_cost_saving_percent=money,
        input_cost_saving_percent_at_a_half=cost_saving_percent(bill, logged, AT_A_HALF),
        input_cost_saving_percent_at_a_tenth=cost_saving_percent(bill, logged, AT_A_TENTH),
        cost_saved=round(logged.cost(prices) - bill.cost(prices), 6) if prices else None,
        calls_losing_a_value=bill.calls_losing_a_value,
        costs_money=saved > 0 > money,
    )


def _values_used(call: LoggedCall) -> set[str]:
    """The texts among the arguments of its logged tool calls."""
    arguments = [each.parsed_arguments() for each in call.response.tool_calls]
    texts = (each for each in canonical.leaves(arguments) if isinstance(each, str))
    return {text for text in texts if len(text) >= _SHORTEST_VALUE}


def _loses(
    values: set[str], logged: Request, messages: tuple[Message, ...], offered: Request
) -> bool:
    """Whether one of them stood in the logged request, and no longer does."""
    missing = _missing(values, messages, offered)
    return bool(missing) and _missing(missing, logged.messages, logged) != missing


def _missing(values: set[str], messages: tuple[Message, ...], offered: Request) -> set[str]:
    texts = [each.text for each in messages]
    texts += [call.arguments for each in messages for call in each.tool_calls]
    missing = {value for value in values if not any(value in text for text in texts)}
    definitions = definitions_text(offered.tools) if missing else ""
    return {value for value in missing if value not in definitions}
