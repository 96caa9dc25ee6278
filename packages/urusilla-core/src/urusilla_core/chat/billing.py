"""Money: one reading of a provider's usage, and one formula that prices it."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, Generic, TypeVar

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import astuple

from urusilla_core.base.files import Closed
from urusilla_core.chat.types import Usage

MILLION = 1_000_000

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
    written_for_an_hour: Tokens | None = None  # of those written

    @property
    def total(self: "Bill[int]") -> int:
        return self.prompt + self.output

    @property
    def visible(self: "Bill[int]") -> int:
        return self.output - (self.reasoning or 0) - self.unclassified


def read_bill(usage: Usage) -> Bill[int] | None:
    """None where a count is missing, or the counts contradict one another."""
    prompt, completion = usage.prompt, usage.completion
    if not prompt or completion is None:
        return None
    excess = 0 if usage.total is None else usage.total - prompt - completion
    if excess < 0:
        return None
    cached, written = usage.cached or 0, usage.cache_written or 0
    # Some gateways count a cache's tokens in the total, and leave them out of the prompt.
    if excess != usage.reasoning and excess in (cached + written, written):
        prompt, excess = prompt + excess, 0
    for_an_hour = min(usage.written_for_an_hour or 0, written)
    if cached + written > prompt:
        written = for_an_hour = 0
    return Bill(
        prompt=prompt,
        output=completion + excess,
        cached=usage.cached if cached <= prompt else None,
        written=usage.cache_written and (written or None),
        written_for_an_hour=for_an_hour,
        reasoning=usage.reasoning and min(usage.reasoning, completion + excess),
        unclassified=max(excess - (usage.reasoning or 0), 0),
        stated_cost=usage.cost,
    )


class Tariff(Struct, Generic[Money], frozen=True):
    """What a million tokens of each kind cost."""

    input: Money
    cached: Money
    written: Money
    output: Money
    written_for_an_hour: Money

    def cost(self, bill: Bill[Any]) -> Money:
        cached, written = bill.cached or 0, bill.written or 0
        cost: Money = (
            (bill.prompt - cached - written) * self.input
            + cached * self.cached
            + written * self.written
            + bill.output * self.output
        )
        if bill.written_for_an_hour:
            cost += bill.written_for_an_hour * (self.written_for_an_hour - self.written)
        return cost / MILLION

    def scaled(self, factor: Money) -> "Tariff[Money]":
        return Tariff(*(price * factor for price in astuple(self)))

    def worst_cost(self, prompt: int, output: int, *, for_an_hour: bool = False) -> Money:
        """Whatever the provider's cache does with the prompt."""
        written = Bill(prompt, output, 0, prompt, written_for_an_hour=prompt if for_an_hour else 0)
        return max(map(self.cost, (Bill(prompt, output), Bill(prompt, output, prompt), written)))


# For relative figures of the input, where there are no prices.
AT_A_TENTH = Tariff(1.0, 0.1, 1.0, 0.0, 1.0)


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
    cache_write_1h: Decimal | UnsetType = UNSET  # else twice `input`, where writes have a price

    def __post_init__(self) -> None:
        check_money(**{name: getattr(self, name) or None for name in self.__struct_fields__})

    def tariff(self, as_money: Callable[[Decimal], Money]) -> Tariff[Money]:
        cached = self.input if self.cached_input is None else self.cached_input
        written = self.input if self.cache_write is None else self.cache_write
        for_an_hour = self.cache_write_1h
        if for_an_hour is UNSET:
            for_an_hour = 2 * self.input if written > self.input else written
        return Tariff(*map(as_money, (self.input, cached, written, self.output, for_an_hour)))
