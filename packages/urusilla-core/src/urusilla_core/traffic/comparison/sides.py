"""Reads a log into one small record for each conversation. No text is kept."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from urusilla_core.chat.billing import Bill
from urusilla_core.chat.caching import FIVE_MINUTES
from urusilla_core.chat.profiles import model_family
from urusilla_core.chat.types import TIER
from urusilla_core.runtime.calls import LoggedCall, Rollout
from urusilla_core.traffic.conversations import Conversations
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.price_list import PricedBy, PriceList
from urusilla_core.traffic.priced import PricedCall, priced_calls
from urusilla_core.traffic.readers import Logs

_MOST_NAMES = 1000  # of agents, and of tools
Place = tuple[str, str]  # "agent", "part" or "tool", and its name


@dataclass(slots=True)
class Amounts:
    """Of some calls, by one way of counting."""

    input: float = 0
    cached: float = 0
    output: float = 0
    input_cost: float = 0
    output_cost: float = 0
    without_output: int = 0  # calls
    # Of the cost, had its side of a rollout had all the traffic. See `full_traffic`.
    likely_saved: float = 0
    otherwise_saved: float = 0

    @classmethod
    def of(cls, priced: PricedCall, bill: Bill[float], *, has_output: bool) -> "Amounts":
        output_cost = priced.cost_of(Bill(0, bill.output))
        return cls(
            input=bill.prompt,
            cached=bill.cached or 0,
            output=bill.output,
            input_cost=priced.cost_of(bill) - output_cost,
            output_cost=output_cost + priced.fees.cost,
            without_output=not has_output,
        )

    @property
    def tokens(self) -> float:
        return self.input + self.output

    @property
    def cost(self) -> float:
        return self.input_cost + self.output_cost

    def add(self, other: "Amounts") -> None:
        for name in self.__dataclass_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def input_alone(self) -> "Amounts":
        return replace(self, output=0, output_cost=0)


@dataclass(slots=True)
class Opening:
    """An agent's call that no recent one of its own conversation had warmed a cache for."""

    caller: str
    at: float  # 0 in a log without times
    until: float  # the last of the calls that soon follow it in its conversation
    prompt: float
    cached: float
    written: float
    is_learning: bool  # its policy's `cache` stops marking where calls are too rare for a read
    # What reading a token saves, in place of writing it and of sending it plainly.
    savings: tuple[float, float]

    @classmethod
    def of(cls, priced: PricedCall) -> "Opening":
        bill, at = priced.bill, priced.call.at or 0
        hourly = (bill.written_for_an_hour or 0) / (bill.written or 1)
        read, plain = priced.cost_of(Bill(1, 0, 1)), priced.cost_of(Bill(1, 0))
        write = priced.cost_of(Bill(1, 0, 0, 1, written_for_an_hour=hourly))
        return cls(
            caller=priced.call.agent,
            at=at,
            until=at,
            prompt=bill.prompt,
            cached=bill.cached or 0,
            written=bill.written or 0,
            is_learning="cache" in priced.call.handling.in_use,
            savings=(write - read, plain - read),
        )

    @property
    def most_to_read(self) -> float:
        return self.cached + self.written if self.is_learning else self.cached

    def saved_by(self, reading: float) -> float:
        more = reading - self.cached
        unwritten = min(more, self.written)
        return unwritten * self.savings[0] + (more - unwritten) * self.savings[1]


@dataclass(slots=True)
class Spent:
    """By one conversation."""

    calls: int = 0
    counted_by_us: int = 0  # calls
    projected: int = 0  # calls whose cached tokens come from the rule
    unpriced: int = 0  # calls
    refused: int = 0  # calls that went without a change, since the provider refused it
    failures: list[str] = field(
        default_factory=list
    )  # why calls got no reply; no other count has them
    needs_study: set[bool | None] = field(default_factory=set)  # of the policies that changed it
    calls_by_model: dict[str, int] = field(default_factory=dict)
    tokens_by_model: dict[str, float] = field(default_factory=dict)
    billed: Amounts = field(default_factory=Amounts)
    by_our_count: Amounts = field(default_factory=Amounts)  # whatever the log says
    name: object = None  # as the log gives it
    success: bool | None = None
    task_id: str | None = None
    side: str | None = None
    rollout: Rollout | None = None
    at: float | None = None  # of its first call
    rated_at: float | None = None
    is_young: bool = False  # so that its outcome may be on its way
    openings: list[Opening] = field(default_factory=list)
    # Sides are compared within each stratum, and weighted to have the same mix of them.
    stratum: object = None
    weight: float = 1

    @classmethod
    def labelled_as(cls, call: LoggedCall) -> "Spent":
        return cls(
            name=call.conversation,
            success=call.success,
            task_id=call.task_id,
            side=call.side,
            rollout=call.rollout,
            at=call.at,
        )

    @classmethod
    def on(cls, priced: PricedCall) -> "Spent":
        spent, model = cls.labelled_as(priced.call), model_family(priced.call.served_model)
        spent.calls = spent.calls_by_model[model] = 1
        spent.counted_by_us = priced.is_counted_by_us
        spent.projected = priced.is_cache_projected
        spent.unpriced = priced.price is None
        spent.refused = bool(priced.call.handling.refused)
        if priced.call.original or priced.call.needs_study is not None:
            spent.needs_study.add(priced.call.needs_study)
        if TIER in priced.call.handling.in_use:  # a late reply can cost a success
            spent.needs_study.add(True)
        if priced.call.conversation is not None and priced.bill.prompt:
            spent.openings.append(Opening.of(priced))
        spent.billed = Amounts.of(priced, priced.bill, has_output=priced.has_output)
        has_reply = priced.has_output if priced.call.outline else priced.reply_tokens is not None
        spent.by_our_count = Amounts.of(priced, priced.by_our_count(), has_output=has_reply)
        spent.tokens_by_model[model] = spent.billed.tokens
        return spent

    def add(self, later: "Spent") -> None:
        self.calls += later.calls
        self.counted_by_us += later.counted_by_us
        self.projected += later.projected
        self.unpriced += later.unpriced
        self.refused += later.refused
        self.failures += later.failures
        self.needs_study |= later.needs_study
        for model, calls in later.calls_by_model.items():
            self.calls_by_model[model] = self.calls_by_model.get(model, 0) + calls
            tokens = self.tokens_by_model.get(model, 0)
            self.tokens_by_model[model] = tokens + later.tokens_by_model[model]
        for opening in later.openings:
            last = next((e for e in reversed(self.openings) if e.caller == opening.caller), None)
            if last and opening.at < last.until + FIVE_MINUTES:
                last.until = max(last.until, opening.until)
            else:
                self.openings.append(opening)
        self.at = self.at or later.at
        self.rollout = self.rollout or later.rollout
        self.billed.add(later.billed)
        self.by_our_count.add(later.by_our_count)
        self.name = later.name
        self.success = self.success if later.success is None else later.success
        self.task_id = later.task_id or self.task_id
        if later.side:
            self.side = later.side if self.side in (None, later.side) else "both"


@dataclass
class Tallied:
    conversations: list[Spent] = field(default_factory=list)
    # By a rollout's conversation, since its first calls may not know their side. Else under None.
    tokens: dict[object, Counter[Place]] = field(default_factory=lambda: defaultdict(Counter))
    priced_by: dict[str, PricedBy | None] = field(default_factory=dict)  # by model
    # The models to which the user's one price for all was applied.
    priced_alike: set[str] = field(default_factory=set)
    openings: set[int] = field(default_factory=set)  # hashes of system prompts and first messages


def tally(logs: Logs, meter: Meter, prices: PriceList, *, by_conversation: bool) -> Tallied:
    found, conversations = Tallied(), Conversations()
    spent: dict[int, Spent] = defaultdict(Spent)
    unplaced: dict[int, Spent] = {}  # by the call's index
    for index, priced in enumerate(priced_calls(logs, meter, prices)):
        call = priced.call
        if (number := conversations.add(call)) is None:
            unplaced[index] = Spent.on(priced)
        else:
            spent[number].add(Spent.on(priced))
        _add_places(priced, found.tokens[call.conversation if by_conversation else None])
        if (model := model_family(call.served_model)) not in found.priced_by or not priced.price:
            found.priced_by[model] = priced.price.priced_by if priced.price else None
        if prices.name_for(call) == "":
            found.priced_alike.add(model)
        if len(found.openings) < 100 * _MOST_NAMES:
            found.openings.update(hash(each.text) for each in call.request.messages[:2])
    numbers = conversations.numbers()
    for index, each in unplaced.items():
        spent[numbers[index]].add(each)
    for number in sorted(spent):
        if (root := conversations.root(number)) != number:
            spent[root].add(spent.pop(number))
    found.conversations = [spent[number] for number in sorted(spent)]
    named = {each.name: each for each in found.conversations}
    for call in logs.failures:
        if call.conversation not in named:
            found.conversations.append(named.setdefault(call.conversation, Spent()))
        named[call.conversation].add(
            replace(Spent.labelled_as(call), failures=[call.failure or "an error"])
        )
    for each in found.conversations:
        each.success, each.rated_at = logs.outcomes.get(each.name, (each.success, None))
    return found


def _add_places(priced: PricedCall, places: Counter[Place]) -> None:
    call, layout, written = priced.call, priced.layout, priced.reply_tokens or 0

    def add(kind: str, name: str, tokens: int) -> None:
        if (kind, name) in places or len(places) < 2 * _MOST_NAMES:
            places[kind, name] += tokens

    results = {tool: each.ends[-1] for tool, each in layout.results.items()}
    parts = {
        "tool definitions": layout.ends[0],
        "system prompts": layout.system_tokens,
        "tools' results": sum(results.values()),
    }
    parts |= {"messages": layout.ends[-1] - sum(parts.values()), "replies": written}
    billed = round(priced.bill.prompt + priced.bill.output)
    parts["the provider's count, less ours"] = billed - sum(parts.values())
    for part, tokens in parts.items():
        add("part", part, tokens)
    definitions = zip(layout.definitions.names, layout.definitions.tokens, strict=True)
    for name, tokens in (*results.items(), *definitions):
        add("tool", name, tokens)
    add("agent", call.agent, billed)
