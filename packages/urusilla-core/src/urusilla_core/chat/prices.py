"""What a provider charges. We bundle no prices: they are always the user's."""

from collections.abc import Mapping
from decimal import Decimal

from urusilla_core.base.errors import InputError
from urusilla_core.base.files import Closed
from urusilla_core.base.toml_file import GivenSettings

MILLION = Decimal(1_000_000)
# Providers cache a prefix from this many tokens on, and keep it this long after its last use.
LEAST_CACHED_TOKENS, CACHE_SECONDS = 1024, 300


def check_money(**amounts: Decimal | None) -> None:
    for name, amount in amounts.items():
        if amount is not None and not (
            amount.is_finite() and 0 <= amount < 10**9 and amount == round(amount, 9)
        ):
            raise ValueError(f"`{name}` must be an amount from 0 up, with at most 9 decimals")


class Prices(Closed, frozen=True):
    """Per million tokens."""

    input: Decimal
    output: Decimal
    cached_input: Decimal | None = None
    cache_write: Decimal | None = None

    def __post_init__(self) -> None:
        check_money(**{name: getattr(self, name) for name in self.__struct_fields__})

    def input_cost(self, tokens: float, cached: float = 0, written: float = 0) -> float:
        """For estimates. `cached` and `written` are parts of `tokens`."""
        read_price = self.input if self.cached_input is None else self.cached_input
        write_price = self.input if self.cache_write is None else self.cache_write
        fresh = (tokens - cached - written) * float(self.input)
        return (fresh + cached * float(read_price) + written * float(write_price)) / 1e6

    def projected_input_cost(self, tokens: float, cached: float) -> float:
        """With a price for writing, all that a cache did not hold is written to it."""
        return self.input_cost(tokens, cached, tokens - cached)

    def output_cost(self, tokens: float) -> float:
        return tokens * float(self.output) / 1e6


# For relative figures, where the user gives no prices.
AT_A_HALF, AT_A_TENTH = (Prices(Decimal(1), Decimal(0), Decimal(each)) for each in ("0.5", "0.1"))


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


def cached_tokens(tokens: float) -> float:
    """Of a prefix that the cache holds."""
    return tokens if tokens >= LEAST_CACHED_TOKENS else 0
