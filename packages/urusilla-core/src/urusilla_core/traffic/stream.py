"""A log's calls as something else would have sent them, through a cache of their own."""

from msgspec.structs import replace

from urusilla_core.chat import Request
from urusilla_core.chat.billing import Bill
from urusilla_core.chat.profiles import profile
from urusilla_core.chat.types import TIER
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.runtime.policy.caching.points import Point, points_of
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.policy.transforms import Notes
from urusilla_core.traffic.cache import PrefixCache, Reach
from urusilla_core.traffic.counting import Layout, Meter
from urusilla_core.traffic.marked_cache import MarkedCache
from urusilla_core.traffic.price_list import FLEX
from urusilla_core.traffic.priced import PricedCall, Tally


class Stream:
    def __init__(self, meter: Meter) -> None:
        self.layout = Layout(meter)
        self._cache = PrefixCache()
        self._marked: dict[str, MarkedCache] = {}  # by lifetime
        self._points: list[Point] | None = None  # of the latest request

    def send(self, priced: PricedCall, request: Request, model: str | None = None) -> Reach:
        call, self._points = priced.call, None
        self.layout = self.layout.followed_by(
            request, model or call.served_model, priced.layout, call.handling.account
        )
        return self._cache.send(self.layout, priced.rule, call)

    def with_marks(self, priced: PricedCall, reach: Reach, lifetime: str, notes: Notes) -> Reach:
        """Of the request that was just sent, had it been marked as the `cache` key would."""
        call, layout = priced.call, self.layout
        if self._points is None:
            cache = call.endpoint, call.handling.account
            self._points = points_of(layout.request, cache, ends_in_moved_lines=bool(notes.moved))
        if lifetime not in self._marked:
            self._marked[lifetime] = MarkedCache(lifetime)
        return self._marked[lifetime].send(
            call,
            layout.request,
            self._points,
            reach,
            lambda position: priced.readable(position, layout.ends),
            priced.scale.billed(layout.ends),
        )

    def send_under(self, priced: PricedCall, policy: Policy) -> tuple[PricedCall, Reach]:
        """Also gives the call under its new model's cache rule."""
        call, notes = priced.call, Notes(leaves_marks_to_a_planner=True)
        request = policy.rewrite(replace(call.request, model=call.served_model), notes, call.agent)
        moved, reach = self._send_anywhere(priced, request)
        if notes.cache and moved.rule.needs_marks:
            reach = self.with_marks(moved, reach, notes.cache, notes)
        return moved, reach

    def _send_anywhere(self, priced: PricedCall, request: Request) -> tuple[PricedCall, Reach]:
        if model := _other_model(priced, request):
            priced = priced.under(profile(model, priced.call.endpoint).cache)
        return priced, self.send(priced, request, model)

    def saved_by(self, priced: PricedCall, change: Request | Policy) -> Tally:
        """Another model is taken to read and write as many tokens, by its own cache rule."""
        if isinstance(change, Policy):
            moved, reach = self.send_under(priced, change)
        else:
            moved, reach = self._send_anywhere(priced, change)
        request, bill = self.layout.request, moved.rebilled(self.layout.ends, reach)
        saved = priced.input.minus(priced.tally(bill))
        whole: Bill[float] = replace(bill, output=priced.bill.output)
        cost = priced.cost_of(whole)
        if (model := _other_model(priced, request)) and (tariff := priced.tariff_of(model, bill)):
            saved.cost += cost - tariff.cost(whole)
            cost = tariff.cost(whole)
        if request.settings.get(TIER) == "flex" != priced.call.request.settings.get(TIER):
            saved.cost += cost * (1 - FLEX)
        return saved


def _other_model(priced: PricedCall, request: Request) -> str | None:
    model = request.model or UNNAMED
    return model if model != UNNAMED and not priced.call.is_of(model) else None
