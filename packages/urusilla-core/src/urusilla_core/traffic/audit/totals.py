"""Running sums over a log's calls: for all, for each agent and for each tool."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from urusilla_core.chat.billing import AT_A_TENTH, Bill
from urusilla_core.traffic.audit.formats import FORMATS
from urusilla_core.traffic.audit.result import PARTS, Cost, ToolAudit
from urusilla_core.traffic.counting import INPUT_PARTS
from urusilla_core.traffic.priced import PricedCall, Tally


def split_by_part(priced: PricedCall) -> dict[str, Tally]:
    parts, cached = {}, priced.input.cached
    for part, tokens in priced.layout.parts(priced.call.rewritten).items():
        parts[part] = priced.share(tokens, cached)
        cached -= tokens
    return parts


@dataclass
class Totals:
    calls: int = 0
    calls_with_payloads: int = 0
    calls_counted_by_us: int = 0
    calls_with_projected_cache: int = 0
    calls_without_output: int = 0
    payload_tokens: int = 0
    reply_tokens: int = 0
    input: Tally = field(default_factory=Tally)
    parts: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    output_cost: float = 0
    saved: list[float] = field(default_factory=lambda: [0.0] * len(FORMATS))
    ours: int = 0  # input tokens, of the calls that the provider counted too
    theirs: int = 0

    def add(self, priced: PricedCall, parts: dict[str, Tally], saved: list[float] | None) -> None:
        self.calls += 1
        self.calls_counted_by_us += priced.is_counted_by_us
        self.calls_with_projected_cache += priced.is_cache_projected
        self.calls_without_output += not priced.has_output
        self.payload_tokens += priced.layout.payload_tokens
        self.reply_tokens += priced.reply_tokens or 0
        self.input.add(priced.input)
        self.output_cost += priced.cost_of(Bill(0, priced.bill.output))
        for part, tally in parts.items():
            self.parts[part].add(tally)
        if saved:
            self.calls_with_payloads += 1
            self.saved = [total + more for total, more in zip(self.saved, saved, strict=True)]

    @property
    def input_tokens(self) -> int:
        return round(self.input.tokens)

    def tokens(self) -> dict[str, int]:
        counts = {part: round(self.parts[part].tokens) for part in INPUT_PARTS}
        return {part: counts.get(part, self.reply_tokens) for part in PARTS}

    def input_shares(self) -> dict[str, float]:
        """Each part's share of the input bill."""
        costs = {
            part: tally.cost if self.input.cost else tally.at(AT_A_TENTH)
            for part, tally in self.parts.items()
        }
        return {part: cost / (sum(costs.values()) or 1) for part, cost in costs.items()}

    def cost(self, conversations: int) -> Cost:
        by_part = {part: self.input.cost * share for part, share in self.input_shares().items()}
        if self.calls_without_output < self.calls:
            by_part["replies"] = self.output_cost
        total = self.input.cost + self.output_cost
        return Cost(
            total=round(total, 6),
            per_conversation=round(total / conversations, 6),
            by_part={part: round(by_part[part], 6) if part in by_part else None for part in PARTS},
            calls_counted_by_us=self.calls_counted_by_us,
            calls_with_projected_cache=self.calls_with_projected_cache,
            calls_without_output=self.calls_without_output,
        )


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
        """The largest first."""
        definitions, results = self.definitions, self._results
        names = sorted({*definitions, *results, *self._calls})
        return {
            name: ToolAudit(
                definition_tokens=round(definitions[name].tokens),
                calls=self._calls[name],
                result_tokens=round(results[name].tokens),
                definition_cost=round(definitions[name].cost, 6) if is_priced else None,
                result_cost=round(results[name].cost, 6) if is_priced else None,
            )
            for name in sorted(names, key=lambda n: -definitions[n].tokens - results[n].tokens)
        }
