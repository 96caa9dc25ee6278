"""Running sums over a log's calls: for all, for each agent and for each tool."""

import operator
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from urusilla_core.chat import Message
from urusilla_core.chat.billing import Bill
from urusilla_core.runtime.calls import days_of
from urusilla_core.traffic.audit.formats import FORMATS
from urusilla_core.traffic.audit.result import (
    MORE_PARTS,
    PARTS,
    Cost,
    Day,
    ModelAudit,
    ToolAudit,
)
from urusilla_core.traffic.counting import INPUT_PARTS
from urusilla_core.traffic.price_list import PricedBy
from urusilla_core.traffic.priced import PricedCall, Tally


def totals_of(priced: PricedCall, saved_by_format: list[float] | None, reread: int) -> "Totals":
    """Of one call. `reread` are tokens of its newest messages that another call was sent before."""
    bill, call, cached = priced.bill, priced.call, priced.input.cached
    parts, sizes = {}, priced.layout.parts(call.rewritten)
    new = sizes["prose"] + sizes["payloads"]
    for part in ("prose", "payloads") if reread and new else ():
        moved = round(sizes[part] * min(reread / new, 1))
        sizes[part] -= moved
        sizes["history"] += moved
    for part, tokens in sizes.items():
        parts[part] = priced.share(tokens, cached)
        cached -= tokens
    unlogged = priced.input.cost - sum(each.cost for each in parts.values())
    reasoning = (bill.reasoning or 0) + bill.unclassified
    costs = {
        "not_logged": max(unlogged, 0) if priced.scale.unlogged else 0,
        "fees": priced.fees.cost,
        "reasoning": priced.cost_of(Bill(0, reasoning)),
        "replies": priced.cost_of(Bill(0, bill.output - reasoning)),
    }
    found = Totals(input=priced.input, saved=saved_by_format or [])
    found.parts |= parts | {part: Tally(cost=cost) for part, cost in costs.items()}
    found.parts["replies"].tokens = priced.reply_tokens or 0
    found.cost_without_cache = priced.cost_of(Bill(bill.prompt, bill.output)) + priced.fees.cost
    found.models[call.served_model] = 1
    found.priced_by[priced.price and priced.price.priced_by] = 1
    found.counts.update(
        calls=1,
        replies=int(bool(call.response.message)),
        labels=int(_is_a_label(call.response.message)),
        without_text=int(bool(call.outline)),
        billed_without_text=round(bill.prompt) if call.outline else 0,
        payload_tokens=priced.layout.payload_tokens,
        with_payloads=int(bool(saved_by_format)),
        counted_by_us=int(priced.is_counted_by_us),
        projected=int(priced.is_cache_projected),
        without_output=int(not priced.has_output),
    )
    return found


def _is_a_label(reply: Message | None) -> bool:
    return bool(
        reply and not reply.tool_calls and re.fullmatch(r"\s*[A-Za-z][\w-]{1,40}\s*", reply.text)
    )


@dataclass
class Totals:
    counts: Counter[str] = field(default_factory=Counter)
    input: Tally = field(default_factory=Tally)
    parts: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    cost_without_cache: float = 0
    saved: list[float] = field(default_factory=lambda: [0.0] * len(FORMATS))  # tokens, by format
    models: Counter[str] = field(default_factory=Counter)  # calls
    priced_by: Counter[PricedBy | None] = field(default_factory=Counter)  # calls

    def add(self, other: "Totals") -> None:
        self.counts.update(other.counts)
        self.models.update(other.models)
        self.priced_by.update(other.priced_by)
        self.input.add(other.input)
        self.cost_without_cache += other.cost_without_cache
        for part, tally in other.parts.items():
            self.parts[part].add(tally)
        if other.saved:
            self.saved = list(map(operator.add, self.saved, other.saved))

    @property
    def calls(self) -> int:
        return self.counts["calls"]

    @property
    def input_tokens(self) -> int:
        return round(self.input.tokens) + self.counts["billed_without_text"]

    @property
    def has_prices(self) -> bool:
        return any(self.priced_by)

    @property
    def known_cost(self) -> float:
        return sum(each.cost for each in self.parts.values())

    def rank(self) -> tuple[float, float]:
        """The dearest sorts first."""
        return -self.known_cost, -self.input_tokens - self.parts["replies"].tokens

    def tokens(self) -> dict[str, int]:
        return {part: round(self.parts[part].tokens) for part in PARTS}

    def input_percents(self) -> dict[str, float]:
        """Each part's share of the input bill."""
        return {
            part: self.parts[part].percent_of(self.input) for part in PARTS if part in INPUT_PARTS
        }

    def cost(self, conversations: int) -> Cost | None:
        if not self.has_prices:
            return None
        by_part: dict[str, float | None] = {part: round(self.parts[part].cost, 6) for part in PARTS}
        if self.counts["without_output"] == self.calls:
            by_part["replies"] = None
        by_part |= {p: round(self.parts[p].cost, 6) for p in MORE_PARTS if self.parts[p].cost}
        known, is_whole = self.known_cost, None not in self.priced_by
        return Cost(
            total=_money(known) if is_whole else None,
            per_conversation=_money(known / conversations) if is_whole else None,
            known=_money(known),
            without_cache=_money(self.cost_without_cache),
            by_part=by_part,
            calls_counted_by_us=self.counts["counted_by_us"],
            calls_with_projected_cache=self.counts["projected"],
            calls_without_output=self.counts["without_output"],
        )

    def as_model(self) -> ModelAudit:
        if None in self.priced_by:
            return ModelAudit(self.calls, None, None)
        return ModelAudit(self.calls, _money(self.known_cost), self.priced_by.most_common(1)[0][0])


def _money(amount: float) -> float:
    """A few small calls cost only millionths."""
    return round(amount, 9)


class DefinitionCosts(defaultdict[str, Tally]):
    """By tool."""

    def __init__(self) -> None:
        super().__init__(Tally)

    def add(self, priced: PricedCall, names: list[str], sizes: list[int]) -> None:
        cached_share = priced.input.cached / max(priced.layout.ends[0], 1)
        one_token = priced.share(1, cached_share)
        for name, tokens in zip(names, sizes, strict=True):
            self[name].add(one_token, tokens)


class ToolUse:
    """What each tool costs: its definition and its results, with every resend."""

    def __init__(self) -> None:
        self.definitions = DefinitionCosts()
        self._calls: Counter[str] = Counter()
        self._results: dict[str, Tally] = defaultdict(Tally)

    def add(self, priced: PricedCall) -> None:
        layout = priced.layout
        self.definitions.add(priced, layout.definitions.names, layout.definitions.tokens)
        self._calls.update(each.name for each in priced.call.response.tool_calls)
        for name, results in layout.results.items():
            cached = results.tokens_before(priced.served)
            self._results[name].add(priced.share(results.ends[-1], cached))

    def audits(self, *, is_priced: bool) -> dict[str, ToolAudit]:
        """The dearest first."""
        definitions, results = self.definitions, self._results
        names = sorted({*definitions, *results, *self._calls})
        logged = set(definitions)
        whole = {name: Tally.of((definitions[name], results[name])) for name in names}
        return {
            name: ToolAudit(
                definition_tokens=round(definitions[name].tokens),
                is_defined=name in logged,
                calls=self._calls[name],
                result_tokens=round(results[name].tokens),
                definition_cost=round(definitions[name].cost, 6)
                if is_priced and name in logged
                else None,
                result_cost=round(results[name].cost, 6) if is_priced else None,
            )
            for name in sorted(names, key=lambda n: (-whole[n].cost, -whole[n].tokens))
        }


class Days:
    """The bill of each day, so that a saving can be watched."""

    def __init__(self) -> None:
        self._days: dict[str, Day] = {}

    def add(self, priced: PricedCall) -> None:
        if days := days_of([priced.call.at]):
            was = self._days.get(days[0], Day(0, 0, 0))
            cost = _money(was.cost + priced.cost) if priced.price and was.cost is not None else None
            tokens = round(priced.bill.prompt + priced.bill.output)
            self._days[days[0]] = Day(was.calls + 1, was.tokens + tokens, cost)

    def in_order(self) -> dict[str, Day]:
        return dict(sorted(self._days.items()))
