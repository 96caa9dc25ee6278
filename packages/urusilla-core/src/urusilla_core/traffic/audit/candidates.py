"""Prices each policy, by rewriting every call and sending it through the rule of the cache."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.chat import Request
from urusilla_core.chat.billing import AT_A_HALF, AT_A_TENTH
from urusilla_core.chat.types import definitions_text
from urusilla_core.chat.wire import others
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.traffic.audit.result import PolicySaving, percent
from urusilla_core.traffic.audit.totals import DefinitionCosts
from urusilla_core.traffic.counting import Definitions, Meter
from urusilla_core.traffic.priced import PricedCall, Stream, Tally

_SHORTEST, _SHORT = {"format": "shortest"}, {"tool_definitions": "short"}
_BATCHES = {"keep_results": 3, "mask_batch": 4}
_BUILT_IN: dict[str, dict[str, Any]] = {
    "shortest": _SHORTEST,
    "short-definitions": _SHORT,
    "shortest-and-definitions": _SHORTEST | _SHORT,
    "keep-last-1": {"keep_results": 1},
    "keep-last-3": {"keep_results": 3},
    "keep-3-by-4": _BATCHES,
    "all-three": _SHORTEST | _SHORT | _BATCHES,
}
BUILT_IN_NAMES = (*_BUILT_IN, "no-unused-tools", "short-and-no-unused-tools")
_MOST_TOOLSETS = 500
_SHORTEST_VALUE = 3  # characters


@dataclass
class _Candidate:
    settings: dict[str, Any]
    saved: Tally = field(default_factory=Tally)
    calls_losing_a_value: int = 0


class _Rewriting:
    """One policy's requests, and the candidates that are priced from them.

    A format and short definitions change each block alike in every call, and so no cache's reach.
    The built-in candidates therefore take those as sizes, and a call is rewritten only a few times.
    """

    def __init__(self, policy: Policy, meter: Meter) -> None:
        self.policy = policy
        self.stream = Stream(meter)
        self.candidates: list[_Candidate] = []


class Candidates:
    def __init__(self, meter: Meter, own: dict[str, Policy]) -> None:
        self._meter = meter
        self._short = Policy(**_SHORT)
        self._short_tools: dict[tuple[int, ...], tuple[Definitions, Request]] = {}
        self._short_definitions = DefinitionCosts()
        self._built_in = {name: _Candidate(settings) for name, settings in _BUILT_IN.items()}
        self._own = {name: _Candidate(each.settings.as_data()) for name, each in own.items()}
        self._own_streams = {name: (each, Stream(meter)) for name, each in own.items()}
        self._rewritings: dict[str, _Rewriting] = {}
        for candidate in self._built_in.values():
            rest = Policy(**others(candidate.settings, _SHORTEST | _SHORT))
            rewriting = self._rewritings.setdefault(repr(rest), _Rewriting(rest, meter))
            rewriting.candidates.append(candidate)

    def add(self, priced: PricedCall, shortest: list[float]) -> None:
        """`shortest` is what that format saves on each message."""
        logged, values = priced.call.request, _values_used(priced.call)
        short, offered = self._shortened(priced)
        self._short_definitions.add(priced, short.names, short.tokens)
        for rewriting in self._rewritings.values():
            sent = rewriting.policy.rewrite(logged)
            reach = rewriting.stream.send(priced, sent)
            for candidate in rewriting.candidates:
                ends: Sequence[float] = rewriting.stream.layout.ends
                is_short = _SHORT.items() <= candidate.settings.items()
                saved = [ends[0] - sum(short.tokens) if is_short else 0.0]
                if "format" in candidate.settings:
                    versions = zip(shortest, logged.messages, sent.messages, strict=False)
                    saved += [tokens if old is new else 0 for tokens, old, new in versions]
                saved += [0] * (len(ends) - len(saved))
                ends = list(map(operator.sub, ends, accumulate(saved)))
                candidate.saved.add(priced.input.minus(priced.tally(priced.rebilled(ends, reach))))
                rest = replace(sent, tools=offered.tools) if is_short else sent
                candidate.calls_losing_a_value += _loses(values, logged, rest)
        for name, (policy, stream) in self._own_streams.items():
            sent, candidate = policy.rewrite(logged), self._own[name]
            candidate.saved.add(priced.input.minus(stream.input_of(priced, sent)))
            lacks_tool = set(logged.tool_names) - set(sent.tool_names)
            is_called = any(each.name in lacks_tool for each in priced.call.response.tool_calls)
            candidate.calls_losing_a_value += is_called or _loses(values, logged, sent)

    def _shortened(self, priced: PricedCall) -> tuple[Definitions, Request]:
        if (found := self._short_tools.get(key := tuple(priced.layout.definitions.marks))) is None:
            if len(self._short_tools) > _MOST_TOOLSETS:
                self._short_tools.clear()
            short = self._short.rewrite(Request(tools=priced.call.request.tools))
            found = self._short_tools[key] = self._meter.definitions(short.tools), short
        return found

    def result(
        self, logged: Tally, unused: dict[str, Tally], doubt: float | None, *, is_priced: bool
    ) -> dict[str, PolicySaving]:
        """`doubt` is half the interval of what `shortest` saves, in points."""
        built_in = dict(self._built_in)
        if unused:  # which is known only now
            short = {name: self._short_definitions[name] for name in unused}
            built_in["no-unused-tools"] = _without(unused, _Candidate({}))
            built_in["short-and-no-unused-tools"] = _without(
                short, built_in["shortest-and-definitions"]
            )
        found, seen = {}, {0}
        for name, each in built_in.items():
            if round(each.saved.tokens) not in seen:  # or else it changes nothing, or nothing more
                own_doubt = doubt if "format" in each.settings else None
                found[name] = _saving(each, logged, own_doubt, is_priced)
            seen.add(round(each.saved.tokens))
        found |= {name: _saving(each, logged, None, is_priced) for name, each in self._own.items()}
        return dict(sorted(found.items(), key=lambda each: -each[1].input_cost_saving_percent))


def _without(tools: dict[str, Tally], base: _Candidate) -> _Candidate:
    saved = Tally()
    for each in (base.saved, *tools.values()):
        saved.add(each)
    return _Candidate(base.settings | {"drop_tools": list(tools)}, saved, base.calls_losing_a_value)


def cost_percent(part: Tally, whole: Tally) -> float:
    """In money, or where there is no price, with cached tokens at a tenth."""
    if whole.cost:
        return percent(part.cost, whole.cost)
    return percent(part.at(AT_A_TENTH), whole.at(AT_A_TENTH))


def _saving(each: _Candidate, logged: Tally, doubt: float | None, is_priced: bool) -> PolicySaving:
    saved, settings = each.saved, Policy(**each.settings).settings
    tokens, money = percent(saved.tokens, logged.tokens), cost_percent(saved, logged)
    return PolicySaving(
        settings=settings.as_data(),
        leaves_out=settings.losses(),
        input_saving_percent=tokens,
        input_saving_interval=None
        if doubt is None
        else (round(tokens - doubt, 1), round(tokens + doubt, 1)),
        input_tokens_saved=round(saved.tokens),
        input_cost_saving_percent=money,
        input_cost_saving_percent_at_a_half=percent(saved.at(AT_A_HALF), logged.at(AT_A_HALF)),
        input_cost_saving_percent_at_a_tenth=percent(saved.at(AT_A_TENTH), logged.at(AT_A_TENTH)),
        cost_saved=round(saved.cost, 6) if is_priced else None,
        calls_losing_a_value=each.calls_losing_a_value,
        costs_money=round(saved.tokens) > 0 > money,
    )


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
