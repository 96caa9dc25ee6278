"""Money: one reading of a provider's usage, and one formula that prices it."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

from urusilla_core.base.errors import InputError
from urusilla_core.base.files import Closed
from urusilla_core.base.toml_file import GivenSettings
from urusilla_core.chat.types import Usage

MILLION = 1_000_000
BILLING_VERSION = 3

Tokens = TypeVar("Tokens", bound=float, covariant=True)  # whole as reported, or estimated
Money = TypeVar("Money", Decimal, float)  # exact for a ledger, or quick for an estimate


class Bill(Struct, Generic[Tokens], frozen=True):
    """What a call is charged for. None is a count that the provider did not give."""

    prompt: Tokens
    output: Tokens
    cached: Tokens | None = None  # of the prompt, read from a cache
    written: Tokens | None = None  # of the prompt, written to one
    reasoning: int | None = None  # of the output
    unclassified: int = 0  # of the output: tokens that only the provider's total shows
    stated_cost: Decimal | None = None  # in USD

    @property
    def total(self: "Bill[int]") -> int:
        return self.prompt + self.output

    @property
    def visible(self: "Bill[int]") -> int:
        return self.output - (self.reasoning or 0) - self.unclassified


def read_bill(usage: Usage, version: int = BILLING_VERSION) -> Bill[int] | None:
    """None where a count is missing, or the counts contradict one another."""
    prompt, completion = usage.prompt, usage.completion
    if not prompt or completion is None:
        return None
    excess = 0 if usage.total is None else usage.total - prompt - completion
    if excess < 0:
        return None
    cached, written = usage.cached or 0, usage.cache_written or 0
    # Some gateways count a cache's tokens in the total, and leave them out of the prompt.
    if version > 2 and excess != usage.reasoning and excess in (cached + written, written):
        prompt, excess = prompt + excess, 0
    return Bill(
        prompt=prompt,
        output=completion + excess,
        cached=usage.cached if cached <= prompt else None,
        written=usage.cache_written if cached + written <= prompt else None,
        reasoning=usage.reasoning and min(usage.reasoning, completion + excess),
        unclassified=max(excess - (usage.reasoning or 0), 0),
        stated_cost=usage.cost,
    )


class CacheRule(NamedTuple):
    least_tokens: int = 1024  # a shorter prefix is not cached
    seconds: int = 300  # that it is kept after its last use

    def kept(self, tokens: float) -> float:
        """Of a prefix this long."""
        return tokens if tokens >= self.least_tokens else 0


class Tariff(Struct, Generic[Money], frozen=True):
    """What a million tokens of each kind cost."""

    input: Money
    cached: Money
    written: Money
    output: Money

    def cost(self, bill: Bill[Any]) -> Money:
        cached, written = bill.cached or 0, bill.written or 0
        cost: Money = (
            (bill.prompt - cached - written) * self.input
            + cached * self.cached
            + written * self.written
            + bill.output * self.output
        )
        return cost / MILLION

    def worst_cost(self, prompt: int, output: int) -> Money:
        """Whatever the provider's cache does with the prompt."""
        bills = Bill(prompt, output), Bill(prompt, output, prompt), Bill(prompt, output, 0, prompt)
        return max(map(self.cost, bills))


# For relative figures of the input, where there are no prices.
AT_A_HALF, AT_A_TENTH = (Tariff(1.0, cached, 1.0, 0.0) for cached in (0.5, 0.1))


def check_money(**amounts: Decimal | None) -> None:
    for name, amount in amounts.items():
        if amount is not None and not (
            amount.is_finite() and 0 <= amount < 10**9 and amount == round(amount, 9)
        ):
            raise ValueError(f"`{name}` must be an amount from 0 up, with at most 9 decimals")


class Prices(Closed, frozen=True):
    """As a user gives them, per million tokens."""

    input: Decimal
    output: Decimal
    cached_input: Decimal | None = None
    cache_write: Decimal | None = None

    def __post_init__(self) -> None:
        check_money(**{name: getattr(self, name) for name in self.__struct_fields__})

    def tariff(self, as_money: Callable[[Decimal], Money]) -> Tariff[Money]:
        cached = self.input if self.cached_input is None else self.cached_input
        written = self.input if self.cache_write is None else self.cache_write
        return Tariff(*map(as_money, (self.input, cached, written, self.output)))


def read_prices(given: str | Mapping[str, object]) -> Prices:
    """From `--price input=2.5,cached_input=0.25,output=10`, or the same as a dict."""
    if isinstance(given, str):
        pairs = [[word.strip() for word in each.split("=")] for each in given.split(",")]
        if any(len(pair) != 2 for pair in pairs) or len({pair[0] for pair in pairs}) < len(pairs):
            raise InputError(
                "Write --price like input=2.5,cached_input=0.25,output=10, per million tokens."
            )
        given = {pair[0]: pair[1] for pair in pairs}
    return GivenSettings({k: str(v) for k, v in given.items()}, "--price").convert(Prices)
