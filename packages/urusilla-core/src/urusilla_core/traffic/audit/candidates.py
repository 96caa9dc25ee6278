"""Prices each policy, by rewriting every call and sending it through the rule of the cache."""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.chat import Request
from urusilla_core.chat.profiles import profile
from urusilla_core.chat.types import definitions_text
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.policy.transforms import Notes
from urusilla_core.traffic.audit.survey import Survey
from urusilla_core.traffic.audit.totals import DefinitionCosts
from urusilla_core.traffic.cache import Reach
from urusilla_core.traffic.counting import Definitions, Meter
from urusilla_core.traffic.priced import PricedCall, Tally
from urusilla_core.traffic.stream import Stream

Settings = dict[str, Any]
SHORTEST, SHORT = {"format": "shortest"}, {"tool_definitions": "short"}
_BATCHES = {"keep_results": 3, "mask_batch": 4}
AS_IS, MOVE_LINES, TOOL_ORDER, FLEX = "as-is", "move-lines", "tool-order", "flex"
# By what each does to the order of a request, those that a study must test. A format and short
# definitions change a block alike in every call, so they are priced as sizes, with no rewriting.
_FAMILIES: list[tuple[Settings, dict[str, Settings]]] = [
    (
        {},
        {
            AS_IS: {},
            "shortest": SHORTEST,
            "short-definitions": SHORT,
            "shortest-and-definitions": SHORTEST | SHORT,
        },
    ),
    ({"keep_results": 1}, {"keep-last-1": {}}),
    ({"keep_results": 3}, {"keep-last-3": {}}),
    (_BATCHES, {"keep-3-by-4": {}, "all-three": SHORTEST | SHORT}),
]
BUILT_IN = {name: more | base for base, members in _FAMILIES for name, more in members.items()}
# What may be shipped beneath those: no cache marks, or marks of either lifetime.
PLAIN, FIVE_MINUTES, ONE_HOUR = BASES = ("as-is", "5m", "1h")
EVERY_READ_MISSES = "every-read-misses"  # what that would add to the bill of `as-is` on a base
_MOST_TOOLSETS = 500
_SHORTEST_VALUE = 3  # characters
# A long conversation's calls are priced in runs, so that the work grows only with its length.
_MESSAGES_A_CALL, _RUN = 200, 12


class Variant(NamedTuple):
    name: str
    base: str = PLAIN
    only_results: bool = False  # a format's


class Candidates:
    def __init__(self, meter: Meter, own: dict[str, Policy], survey: Survey) -> None:
        self._meter = meter
        self._own = own
        self._survey = survey
        self._policies: dict[str, Policy] = {}
        self._streams: dict[object, Stream] = defaultdict(lambda: Stream(meter))
        self._short_tools: dict[tuple[int, ...], tuple[Definitions, Request]] = {}
        self.short_definitions = DefinitionCosts()
        # The user's own policies are under their names alone.
        self.saved: dict[Variant | str, Tally] = defaultdict(Tally)
        self.calls_losing_a_value: Counter[Variant | str] = Counter()
        self.saved_by_marks: dict[tuple[str, str], float] = defaultdict(float)  # by agent and base
        self.calls_estimated = 0
        self._turn = 0  # since the latest run began
        self._run_saved: dict[Variant | str, Tally] = defaultdict(Tally)
        self._run_tokens = 0.0

    def add(self, priced: PricedCall, shortest: list[float], caller: str) -> None:
        """`shortest` is what that format saves on each message."""
        before = [self.saved[Variant(AS_IS, base)].cost for base in BASES]
        self._add(priced, shortest)
        for base, cost in zip(BASES, before, strict=True):
            self.saved_by_marks[caller, base] += self.saved[Variant(AS_IS, base)].cost - cost

    def _add(self, priced: PricedCall, shortest: list[float]) -> None:
        short, _ = self._shortened(priced)
        self.short_definitions.add(priced, short.names, short.tokens)
        runs_apart = math.ceil(len(shortest) / _MESSAGES_A_CALL) if priced.layout.first_new else 1
        self._turn = self._turn + 1 if self._turn < runs_apart * _RUN - 1 else 0
        saved = self.saved
        if runs_apart > 1 and self._turn >= _RUN:
            if self._turn == runs_apart * _RUN - 1:
                self._measure(priced, shortest)  # for the caches alone, before the next run
            self.calls_estimated += 1
            for variant, each in self._run_saved.items():
                saved[variant].add(each, priced.input.tokens / max(self._run_tokens, 1))
            return
        if not self._turn:
            self._run_saved, self._run_tokens = defaultdict(Tally), 0
        is_long = len(shortest) > _MESSAGES_A_CALL - 10 * _RUN
        if is_long:
            self._run_tokens += priced.input.tokens
        for variant, each in self._measure(priced, shortest).items():
            saved[variant].add(each)
            if is_long:
                self._run_saved[variant].add(each)

    def _measure(self, priced: PricedCall, shortest: list[float]) -> dict[Variant | str, Tally]:
        call, saved = priced.call, dict[Variant | str, Tally]()
        values, families = _values_used(call), list(_FAMILIES)
        if starts := self._survey.move_lines:
            families.append(({"move_lines": starts}, {MOVE_LINES: {}}))
        if self._survey.shuffling:
            is_shuffled = call.agent in self._survey.shuffling
            families.append(({"tool_order": "sorted"} if is_shuffled else {}, {TOOL_ORDER: {}}))
        for family, members in families:
            sent = self._policy(family).rewrite(call.request, notes := Notes())
            shortened = dict(self._shortenings(priced, sent, members, shortest))
            stream = self._streams[Variant(next(iter(members)))]
            by_reach: dict[Reach, dict[tuple[float, ...], Tally]] = {}
            for base, reach in _reaches(stream, priced, sent, notes).items():
                ends = stream.layout.ends
                if reach not in by_reach:
                    by_reach[reach] = {
                        less: priced.saved_with(
                            [*map(operator.sub, ends, less)] if less else ends, reach
                        )
                        for less in set(shortened.values())
                    }
                for (name, only_results), less in shortened.items():
                    saved[Variant(name, base, only_results)] = by_reach[reach][less]
                if AS_IS in members and reach.held > priced.reach.held:
                    missed = priced.saved_with(ends, reach._replace(held=priced.reach.held))
                    saved[Variant(EVERY_READ_MISSES, base)] = by_reach[reach][()].minus(missed)
            for name, more in members.items():
                offered = self._shortened(priced)[1] if "tool_definitions" in more else sent
                rest = replace(sent, tools=offered.tools)
                self.calls_losing_a_value[Variant(name)] += _loses(values, call.request, rest)
        saved[Variant(FLEX)] = Tally(cost=priced.saved_by_flex)
        for name, policy in self._own.items():
            saved[name] = self._streams[name].saved_by(priced, policy)
            sent = self._streams[name].layout.request
            lacks_tool = set(call.request.tool_names) - set(sent.tool_names)
            is_called = any(each.name in lacks_tool for each in call.response.tool_calls)
            self.calls_losing_a_value[name] += is_called or _loses(values, call.request, sent)
        return saved

    def _policy(self, settings: Settings) -> Policy:
        if (key := repr(settings)) not in self._policies:
            self._policies[key] = Policy(**settings)
        return self._policies[key]

    def _shortenings(
        self, priced: PricedCall, sent: Request, members: dict[str, Settings], shortest: list[float]
    ) -> Iterator[tuple[tuple[str, bool], tuple[float, ...]]]:
        """The tokens that each member saves up to the end of each block: with its format on all
        messages, and on tools' results alone.
        """
        on_tools = priced.layout.ends[0] - sum(self._shortened(priced)[0].tokens)
        for name, more in members.items():
            if not more:
                yield (name, False), ()
                continue
            first = on_tools if "tool_definitions" in more else 0
            if "format" not in more:
                yield (name, False), (first,) * (len(shortest) + 1)
                continue
            for only_results in (False, True):
                versions = zip(shortest, priced.call.request.messages, sent.messages, strict=True)
                saved = [
                    tokens if old is new and (old.role == "tool" or not only_results) else 0
                    for tokens, old, new in versions
                ]
                yield (name, only_results), tuple(accumulate(saved, initial=first))

    def _shortened(self, priced: PricedCall) -> tuple[Definitions, Request]:
        if (found := self._short_tools.get(key := tuple(priced.layout.definitions.marks))) is None:
            if len(self._short_tools) > _MOST_TOOLSETS:
                self._short_tools.clear()
            short = self._policy(SHORT).rewrite(Request(tools=priced.call.request.tools))
            found = self._short_tools[key] = self._meter.definitions(short.tools), short
        return found


def _reaches(stream: Stream, priced: PricedCall, sent: Request, notes: Notes) -> dict[str, Reach]:
    """On each base."""
    call, plain = priced.call, stream.send(priced, sent)
    reaches = dict.fromkeys(BASES, plain)
    takes_marks = priced.rule.needs_marks and profile(call.request.model).cache.needs_marks
    if takes_marks and "cache" not in call.handling.in_use:
        reaches[ONE_HOUR] = reaches[FIVE_MINUTES] = stream.with_marks(
            priced, plain, FIVE_MINUTES, notes
        )
        if call.at:  # or else nothing is seen to expire
            reaches[ONE_HOUR] = stream.with_marks(priced, plain, ONE_HOUR, notes)
    return reaches


def _values_used(call: LoggedCall) -> set[str]:
    """The texts among the arguments of its logged tool calls."""
    arguments = [each.parsed_arguments() for each in call.response.tool_calls]
    texts = (each for each in canonical.leaves(arguments) if isinstance(each, str))
    return {text for text in texts if len(text) >= _SHORTEST_VALUE}


def _loses(values: set[str], logged: Request, sent: Request) -> bool:
    """Whether one of them stood in the logged request, and no longer does."""
    if not values or (sent.messages == logged.messages and sent.tools is logged.tools):
        return False
    missing = _missing(values, sent)
    return bool(missing) and _missing(missing, logged) != missing


def _missing(values: set[str], request: Request) -> set[str]:
    texts = [each.text for each in request.messages]
    texts += [call.arguments for each in request.messages for call in each.tool_calls]
    said = "\0".join(texts)
    missing = {value for value in values if value not in said}
    definitions = definitions_text(request.tools) if missing else ""
    return {value for value in missing if value not in definitions}
