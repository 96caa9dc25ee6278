"""Each call's price: the user's, or else what its log states, or else its model's list price."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec.structs import replace

from urusilla_core.base.errors import InputError
from urusilla_core.base.toml_file import GivenSettings
from urusilla_core.chat import Request
from urusilla_core.chat.billing import Bill, Prices, Tariff, read_bill
from urusilla_core.chat.charges import FILE_SEARCH, WEB_SEARCH, charges_of
from urusilla_core.chat.profiles import model_family, profile
from urusilla_core.chat.types import TIER
from urusilla_core.runtime.calls import UNNAMED, LoggedCall

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

PricedBy = Literal["yours", "log", "list"]
_OnePrice = str | Mapping[str, object]
GivenPrices = _OnePrice | Sequence[_OnePrice] | None  # as `--price` takes them, or as dicts

_PROVIDERS_BY_PREFIX = {"bedrock": "aws", "vertex_ai": "google", "together_ai": "together"}
FLEX = 0.5
_TIERS = {"flex": FLEX, "batch": 0.5, "priority": 2.0}  # for a model whose list has no such tier
_FAST_TIERS = ("fast", "ultrafast")
_FEE_KEYS = {WEB_SEARCH: "web_searches_kcount", FILE_SEARCH: "storage_searches_kcount"}
_PRICE_KEYS = ("input", "cache_read", "cache_write", "output", "cache_write_1h")
_HALF_AN_HOUR = 1800  # some prices change with the time of day
# How a stated cost is split, where its model has no list price.
_USUAL_SHAPE = Tariff(input=1.0, cached=0.1, written=1.0, output=5.0, written_for_an_hour=1.0)
_HOW_TO_WRITE = (
    "Write --price like input=2.5,cached_input=0.25,output=10, per million tokens. For one model, "
    "begin with its name and a colon."
)


class Price(NamedTuple):
    tariff: Tariff[float]
    priced_by: PricedBy


class Fees(NamedTuple):
    """What a call is charged beside its own tokens."""

    cost: float = 0
    is_whole: bool = True  # each has a price


class PriceList:
    def __init__(self, given: GivenPrices = None) -> None:
        self.given: dict[str, Prices] = {}  # by model, and under "" for every model
        self._spelled: list[str] = []
        for model, amounts in _entries(given):
            if model in self.given:
                raise InputError(f"--price is given twice for {model or 'every model'}.")
            settings = GivenSettings({k: str(v) for k, v in amounts.items()}, "--price")
            self.given[model] = settings.convert(Prices)
            spelled = ",".join(f"{name}={amount}" for name, amount in amounts.items())
            self._spelled.append(f"{model}:{spelled}" if model else spelled)
        self._tariffs: dict[tuple[str, float], Tariff[float]] = {}
        self._used: set[str] = set()

    @property
    def for_all(self) -> Prices | None:
        return self.given.get("")

    def name_for(self, call: LoggedCall) -> str | None:
        """Under which the user gave this call's price. The longest is the most exact."""
        names = (name for name in self.given if not name or call.is_of(name))
        return max(names, key=len, default=None)

    def of(self, call: LoggedCall, bill: Bill[Any]) -> Price | None:
        if (name := self.name_for(call)) is not None:
            self._used.add(name)
            if (key := (name, profile(call.served_model).write_premium)) not in self._tariffs:
                self._tariffs[key] = self._given_for(name, call).tariff(float)
            # The user's price is that of the tier which their app asks for.
            is_halved = TIER in call.handling.in_use and tier_of(call) == "flex"
            return Price(
                self._tariffs[key].scaled(FLEX) if is_halved else self._tariffs[key], "yours"
            )
        listed = list_tariff(call, bill.prompt)
        if stated := call.response.usage.cost:
            shape = listed or _USUAL_SHAPE
            if estimate := shape.cost(bill):
                return Price(shape.scaled(float(stated) / estimate), "log")
        return Price(listed, "list") if listed else None

    def _given_for(self, name: str, call: LoggedCall) -> Prices:
        """A write that has no price takes its model's usual premium, and is never free of one."""
        given, premium = self.given[name], profile(call.served_model).write_premium
        if given.cache_write is not None or premium == 1:
            return given
        return replace(given, cache_write=round(given.input * Decimal(str(premium)), 9).normalize())

    def fees(self, call: LoggedCall, price: Price) -> Fees:
        """A cost that the log states holds them already."""
        if price.priced_by == "log":
            return Fees()
        uses, advisors = charges_of(call.response)
        listed = _listed_for(call)
        per_use = listed.per_use if listed else {}
        cost = sum(per_use.get(tool, 0) * count for tool, count in uses.items())
        is_whole = uses.keys() <= per_use.keys()
        for model, usage in advisors:
            advice = LoggedCall(Request(model=model), at=call.at, endpoint=call.endpoint)
            if (bill := read_bill(usage)) and (own := self.of(advice, bill)):
                cost += own.tariff.cost(bill)
            else:
                is_whole = False
        lacks_its_tier = price.priced_by == "list" and listed and listed.lacks_its_tier
        return Fees(cost, is_whole and not lacks_its_tier)

    def prices_for(self, call: LoggedCall) -> Prices | None:
        """For a study to keep: the user's, or else today's list price of a short prompt."""
        if (name := self.name_for(call)) is not None:
            return self._given_for(name, call)
        listed = _list_prices(call.model, call.served_model, call.endpoint, None, None)
        if not listed:
            return None
        names = ("input", "cached_input", "cache_write", "output", "cache_write_1h")
        amounts = {n: _at(each, 0) for n, each in zip(names, listed.prices, strict=True) if each}
        return Prices(**{"output": Decimal(0)} | amounts)

    def flags(self, name: str) -> list[str]:
        """What gives these prices on a command line."""
        return [word for each in self._spelled for word in (name, each)]

    def warnings(self) -> Iterator[str]:
        for name in sorted(self.given.keys() - self._used - {""}):
            yield f"--price for {name} was not used, since no call is of a model with that name."


def _entries(given: GivenPrices) -> Iterator[tuple[str, Mapping[str, object]]]:
    if isinstance(given, str):
        model, _, amounts = given.rpartition(":")
        pairs = [[word.strip() for word in each.split("=")] for each in amounts.split(",")]
        if any(len(pair) != 2 for pair in pairs) or len({pair[0] for pair in pairs}) < len(pairs):
            raise InputError(_HOW_TO_WRITE)
        yield model.strip(), {pair[0]: pair[1] for pair in pairs}
    elif isinstance(given, Mapping):
        by_model = {name: each for name, each in given.items() if isinstance(each, Mapping)}
        yield from by_model.items() if by_model == given != {} else [("", given)]
    elif isinstance(given, Sequence):
        for each in given:
            yield from _entries(each)
    elif given is not None:
        raise InputError(_HOW_TO_WRITE)


class _Listed(NamedTuple):
    prices: list[Any]  # by `_PRICE_KEYS`: an amount, amounts by the prompt's length, or None
    factor: float
    per_use: dict[str, float]  # of a hosted tool
    lacks_its_tier: bool  # a faster one, which costs more by an amount that we do not know


def tier_of(call: LoggedCall) -> str | None:
    """The one that served it, if that is not the usual one."""
    response, settings = call.response, call.request.settings
    if ((response.whole_usage or {}).get("speed") or settings.get("speed")) == "fast":
        return "fast"
    tier = str(response.service_tier or settings.get("service_tier"))
    return tier if tier in (*_TIERS, *_FAST_TIERS) else None


def _listed_for(call: LoggedCall) -> _Listed | None:
    at = call.at and call.at // _HALF_AN_HOUR * _HALF_AN_HOUR
    return _list_prices(call.model, call.served_model, call.endpoint, at, tier_of(call))


def list_tariff(call: LoggedCall, prompt: float) -> Tariff[float] | None:
    if not (listed := _listed_for(call)):
        return None
    read, cached, written, output, for_an_hour = (
        None if each is None else float(_at(each, prompt)) * listed.factor for each in listed.prices
    )
    assert read is not None
    written = written or read
    return Tariff(read, cached or read, written, output or 0, for_an_hour or written)


def is_listed(model: str) -> bool:
    return _list_prices(None, model, None, None, None) is not None


def _at(price: Any, prompt: float) -> Decimal:
    """A long prompt's price holds for the whole call."""
    if isinstance(price, Decimal):
        return price
    passed = [tier.price for tier in price.tiers if prompt > tier.start]
    return Decimal(passed[-1] if passed else price.base)


@lru_cache(maxsize=4096)
def _list_prices(
    asked: str | None, served: str, endpoint: str | None, at: float | None, tier: str | None
) -> _Listed | None:
    if served == UNNAMED:
        return None
    # Only the request may have the prefix that names the host.
    has_host = asked and "/" in asked and model_family(asked) == model_family(served)
    if not (model := _listed_model((asked if asked and has_host else served).lower(), endpoint)):
        return None
    day = datetime.fromtimestamp(at, UTC) if at else datetime.now(UTC)
    standard = prices = model.get_prices(day)
    if tier:
        prices = model.get_prices(day, dict.fromkeys(("processing", "service_tier", "speed"), tier))
    is_prepaid = tier == "priority" and profile(served).has_prepaid_priority
    is_unlisted = tier and prices == standard and not is_prepaid
    amounts = [vars(prices).get(f"{key}_mtok") for key in _PRICE_KEYS]
    if not amounts[0]:
        return None
    per_thousand = {tool: vars(prices).get(key) for tool, key in _FEE_KEYS.items()}
    per_use = {tool: float(_at(each, 0)) / 1000 for tool, each in per_thousand.items() if each}
    factor = _TIERS.get(tier, 1) if tier and is_unlisted else 1
    return _Listed(amounts, factor, per_use, bool(is_unlisted) and tier in _FAST_TIERS)


@lru_cache(maxsize=1024)
def _listed_model(name: str, endpoint: str | None) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price  # slow to load; it stays offline unless told

    *prefixes, bare = name.split("/")
    hosts: list[tuple[str, dict[str, Any]]] = []
    if endpoint:
        hosts += [(each, {"provider_api_url": endpoint}) for each in (name, bare)]
    for index, prefix in enumerate(prefixes, 1):
        if prefix not in ("openai", "google", "meta"):  # which may be only the maker of the weights
            rest = name.split("/", index)[-1]
            hosts.append((rest, {"provider_id": _PROVIDERS_BY_PREFIX.get(prefix, prefix)}))
    if "anthropic." in bare:
        hosts.append((bare, {"provider_id": "aws"}))
    if not profile(name).has_open_weights:
        hosts.append((bare, {}))
    for reference, host in hosts:
        try:
            return calc_price(Usage(), reference, **host).model
        except LookupError:
            continue
    return None
