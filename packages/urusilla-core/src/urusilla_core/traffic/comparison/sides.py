"""Reads a log into one small record for each conversation. No text is kept."""

import operator
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from urusilla_core.chat import Usage
from urusilla_core.chat.prices import Prices
from urusilla_core.chat.types import tools_answered
from urusilla_core.runtime.calls import UNNAMED, LoggedCall
from urusilla_core.traffic.billed import Billed, as_billed
from urusilla_core.traffic.conversations import Conversations
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.prefix_cache import PrefixCache, cached_tokens, message_mark
from urusilla_core.traffic.readers import Logs

_MOST_NAMES = 1000  # of agents, and of tools
Place = tuple[str, str]  # "agent", "model", "part" or "tool", and its name


class Amounts(NamedTuple):
    """Of some calls, by one way of counting."""

    tokens: float = 0
    cost: float = 0
    input: float = 0
    input_cost: float = 0
    cached: float = 0
    without_output: float = 0  # calls

    def plus(self, more: Iterable[float]) -> "Amounts":
        return Amounts._make(map(operator.add, self, more))

    def input_alone(self) -> "Amounts":
        return self._replace(tokens=self.input, cost=self.input_cost)


@dataclass(slots=True)
class Spent:
    """By one conversation."""

    calls: float = 0
    counted_by_us: float = 0  # calls
    projected: float = 0  # calls whose cached tokens come from the rule
    billed: Amounts = field(default_factory=Amounts)
    by_our_count: Amounts = field(default_factory=Amounts)  # whatever the log says
    success: bool | None = None
    task_id: str | None = None
    side: str | None = None


_AMOUNTS = len(Amounts._fields)
_FIGURES = 2 + 2 * _AMOUNTS  # that `_measure` gives for a call


@dataclass
class Tallied:
    conversations: list[Spent] = field(default_factory=list)
    # Our own counts, by side of a rollout. A conversation's first calls may not know theirs.
    tokens: dict[object, Counter[Place]] = field(default_factory=dict)
    openings: set[int] = field(default_factory=set)  # hashes of system prompts and first messages


def tally(logs: Logs, meter: Meter, prices: Prices | None, *, by_conversation: bool) -> Tallied:
    """`by_conversation` keeps the tokens of each labelled one apart, until its side is known."""
    found, conversations, cache = Tallied(), Conversations(), PrefixCache()
    sums, labels = array("d"), dict[int, tuple[object, bool | None, str | None, str | None]]()
    previous = None
    for index, call in enumerate(logs):
        conversations.add(call)
        places = found.tokens.setdefault(call.conversation if by_conversation else None, Counter())
        sums.extend(_measure(call, meter, cache, prices, places))
        label = call.conversation, call.success, call.task_id, call.side
        if label != previous or call.conversation is None:
            labels[index] = previous = label
        if len(found.openings) < 100 * _MOST_NAMES:
            found.openings.update(hash(each.text) for each in call.request.messages[:2])
    spent = [Spent() for _ in range(conversations.count())]
    named: dict[object, Spent] = {}
    for index, number in enumerate(conversations.numbers()):
        own = spent[number]
        is_counted_by_us, is_projected, *amounts = sums[index * _FIGURES : (index + 1) * _FIGURES]
        own.calls += 1
        own.counted_by_us += is_counted_by_us
        own.projected += is_projected
        own.billed = own.billed.plus(amounts[:_AMOUNTS])
        own.by_our_count = own.by_our_count.plus(amounts[_AMOUNTS:])
        if index in labels:
            key, success, task_id, side = labels[index]
            named[key] = own
            own.success = logs.outcomes.get(key, own.success if success is None else success)
            own.task_id = task_id or own.task_id
            own.side = (
                (side or own.side) if None in (side, own.side) or side == own.side else "both"
            )
    found.conversations = spent
    if by_conversation:
        by_side: dict[object, Counter[Place]] = {}
        for key, places in found.tokens.items():
            by_side.setdefault(key and named[key].side, Counter()).update(places)
        found.tokens = by_side
    return found


def _measure(
    call: LoggedCall,
    meter: Meter,
    cache: PrefixCache,
    prices: Prices | None,
    places: Counter[Place],
) -> tuple[float, ...]:
    """The call's share of `Spent`, flat so that it stays small. It adds our counts to `places`."""
    messages, usage, reply = call.request.messages, call.response.usage, call.response.message
    tools, sizes = (
        meter.definitions(call.request.tools),
        [meter.message(m).tokens for m in messages],
    )
    ours, written = sum(tools.tokens) + sum(sizes), meter.message(reply).tokens if reply else 0
    held = cache.send(call.model, [*tools.marks, *map(message_mark, messages)], call.at).held
    by_rule = cached_tokens(sum([*tools.tokens, *sizes][:held]))

    def add(kind: str, name: str, tokens: int) -> None:
        if (kind, name) in places or len(places) < 2 * _MOST_NAMES:
            places[kind, name] += tokens

    add("part", "tool definitions", sum(tools.tokens))
    add("part", "replies", written)
    for message, tool, tokens in zip(messages, tools_answered(messages), sizes, strict=True):
        part = {"system": "system prompts", "tool": "tools' results"}.get(message.role, "messages")
        add("part", part, tokens)
        if tool:
            add("tool", tool, tokens)
    for name, tokens in zip(tools.names, tools.tokens, strict=True):
        add("tool", name, tokens)
    if call.agent != UNNAMED:
        add("agent", call.agent, ours + written)
    if call.model_family:
        add("model", call.model_family, ours + written)
    billed, by_our_count = (
        as_billed(counts, ours, written if reply else None, by_rule) for counts in (usage, Usage())
    )
    return (
        billed.is_counted_by_us,
        billed.is_cache_projected,
        *_amounts(billed, prices),
        *_amounts(by_our_count, prices),
    )


def _amounts(call: Billed, prices: Prices | None) -> Amounts:
    output = call.output or 0
    input_cost = prices.input_cost(call.input, call.cached, call.cache_written) if prices else 0
    return Amounts(
        tokens=call.input + output,
        cost=input_cost + prices.output_cost(output) if prices else 0,
        input=call.input,
        input_cost=input_cost,
        cached=call.cached,
        without_output=call.output is None,
    )
