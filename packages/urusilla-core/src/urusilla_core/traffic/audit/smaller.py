"""The most that a smaller model could save on one agent's calls, if it does the same work."""

from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import astuple

from urusilla_core.chat.billing import Bill
from urusilla_core.chat.profiles import profile
from urusilla_core.traffic.audit.result import SmallerModel
from urusilla_core.traffic.priced import PricedCall

_LEAST_PREFIXES = (512, 1024, 2048, 4096)  # that any model's cache has


@dataclass
class _Calls:
    """To one model, with prompts that the same caches would keep."""

    first: PricedCall
    count: int = 0
    cost: float = 0
    prompt: float = 0
    output: float = 0
    cached: float = 0
    written: float = 0


class SmallerModels:
    def __init__(self) -> None:
        self._calls: dict[str, dict[tuple[str, int], _Calls]] = defaultdict(dict)  # by agent

    def add(self, agent: str, priced: PricedCall) -> None:
        bill = priced.bill
        key = priced.call.served_model, sum(bill.prompt >= each for each in _LEAST_PREFIXES)
        calls = self._calls[agent].setdefault(key, _Calls(priced))
        calls.count += 1
        calls.cost += priced.cost_of(bill)
        calls.prompt += bill.prompt
        calls.output += bill.output
        calls.cached += bill.cached or 0
        calls.written += bill.written or 0

    def best_for(self, agents: list[str], saved_by_shipping: float) -> SmallerModel | None:
        """A policy sends all of an agent's calls to its model, whichever they went to before."""
        every = [each for agent in agents for each in self._calls[agent].values()]
        names = sorted(
            filter(None, {profile(each.first.call.served_model).smaller for each in every})
        )
        found = (_on(name, every, saved_by_shipping) for name in names)
        return max(
            (each for each in found if each.cost_saved > 0),
            key=lambda each: astuple(each)[1],
            default=None,
        )


def _on(model: str, every: list[_Calls], saved_by_shipping: float) -> SmallerModel:
    ours = cacheable = theirs = theirs_cacheable = 0.0
    for each in every:
        if tariff := each.first.tariff_of(model, Bill(each.prompt / each.count, 0)):
            can_cache = profile(model).cache.kept(each.first.bill.prompt)
            cache = (each.cached, each.written) if can_cache else (0, 0)
            cost = tariff.cost(Bill(each.prompt, each.output, *cache))
            ours, theirs = ours + each.cost, theirs + cost
            if can_cache:
                cacheable, theirs_cacheable = cacheable + each.cost, theirs_cacheable + cost
    # At best, the cache saves it as large a share wherever its own cache can hold the prompt.
    share = min(saved_by_shipping / cacheable, 0.9) if cacheable else 0
    after = ours - saved_by_shipping - (theirs - share * theirs_cacheable)
    return SmallerModel(model, round(ours - theirs, 9), round(after, 9))
