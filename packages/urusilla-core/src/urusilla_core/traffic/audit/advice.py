"""What each policy saves, and which to ship, to test and to avoid."""

from typing import NamedTuple

from urusilla_core.base.intervals import Interval
from urusilla_core.chat.billing import AT_A_TENTH
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.traffic.audit.candidates import (
    AS_IS,
    BUILT_IN,
    FIVE_MINUTES,
    MOVE_LINES,
    ONE_HOUR,
    PLAIN,
    SORTED,
    Candidates,
    Settings,
    Variant,
)
from urusilla_core.traffic.audit.result import Advice, PolicySaving
from urusilla_core.traffic.audit.survey import Survey
from urusilla_core.traffic.audit.totals import Totals
from urusilla_core.traffic.priced import Tally, percent

_WORTH_SHIPPING, _WORTH_A_STUDY, _WORTH_A_WARNING = 0.02, 0.04, 0.02  # of the bill
# A tool that fewer never called may still be the one that hands over to a person.
_CONVERSATIONS_TO_CALL_A_TOOL_UNUSED = 1000
_WITHOUT_UNUSED = {
    "no-unused-tools": AS_IS,
    "short-and-no-unused-tools": "shortest-and-definitions",
}


class _Option(NamedTuple):
    settings: Settings
    saved: Tally
    after_shipping: Tally | None  # with the base that is to be shipped, and beyond it
    calls_losing_a_value: int = 0


class Adviser:
    def __init__(self, candidates: Candidates, survey: Survey, totals: Totals) -> None:
        self._candidates = candidates
        self._survey = survey
        self._totals = totals
        self._bases = self._best_bases(AS_IS)
        self._shipped = self._saved(AS_IS, self._bases)
        if self._share(self._shipped) < _WORTH_SHIPPING:
            self._bases, self._shipped = {}, Tally()

    def _share(self, saved: Tally) -> float:
        """Of the whole bill, or where nothing has a price, of the input's."""
        if self._totals.known_cost:
            return saved.cost / self._totals.known_cost
        return saved.at(AT_A_TENTH) / (self._totals.input.at(AT_A_TENTH) or 1)

    def _saved(self, name: str, bases: dict[str, str], *, only_results: bool = False) -> Tally:
        return Tally.of(
            saved[Variant(name, bases.get(agent, PLAIN), only_results)]
            for agent, saved in self._candidates.saved.items()
        )

    def _best_bases(self, name: str) -> dict[str, str]:
        """By agent. One whose prompts never repeat would only pay more for writing them."""
        by_agent = self._candidates.saved
        choices = []
        # A write's price is what makes marks a loss, so none is advised without prices.
        for lifetime in (SORTED, FIVE_MINUTES, ONE_HOUR) if self._totals.known_cost else (SORTED,):
            losers = {
                agent
                for agent, saved in by_agent.items()
                if saved[Variant(name, lifetime)].cost < saved[Variant(name, SORTED)].cost - 1e-9
            }
            if UNNAMED in by_agent:  # which no table can name
                losers = set()
            choices.append({agent: SORTED if agent in losers else lifetime for agent in by_agent})
        return max(choices, key=lambda bases: round(self._share(self._saved(name, bases)), 3))

    def _settings_of(self, bases: dict[str, str]) -> Settings:
        settings = self._survey.tool_order() if bases else {}
        cached = {agent: base for agent, base in bases.items() if base in (FIVE_MINUTES, ONE_HOUR)}
        if cached and len(cached) == len(bases):
            return {"cache": next(iter(cached.values()))} | settings
        # Agents are named for the cache, and not against it, in case the app has other names.
        for agent, lifetime in cached.items():
            settings.setdefault("agents", {}).setdefault(agent, {})["cache"] = lifetime
        return settings

    def _to_ship(self) -> dict[str, _Option]:
        """Also marks that would not pay, since the user may have heard that they do."""
        everywhere = dict.fromkeys(self._candidates.saved, FIVE_MINUTES)
        bases = self._bases or everywhere
        settings, saved = self._settings_of(bases), self._saved(AS_IS, bases)
        only_sorted = self._saved(AS_IS, dict.fromkeys(everywhere, SORTED))
        if saved == only_sorted:
            settings = self._survey.tool_order()
            return {"tool-order": _Option(settings, saved, None)} if settings else {}
        return {"cache": _Option(settings, saved, None)}

    def _to_test(self, unused: dict[str, Tally]) -> dict[str, _Option]:
        on_results, on_all = (self._saved("shortest", {}, only_results=e) for e in (True, False))
        # A user's or a peer's data may have to be repeated to the letter.
        spares_others = 2 * on_results.tokens >= on_all.tokens
        options = {}
        for name, settings in BUILT_IN.items():
            only_results = spares_others and "format" in settings
            options[name] = _Option(
                settings | ({"format_applies_to": "results"} if only_results else {}),
                self._saved(name, {}, only_results=only_results),
                self._saved(name, self._bases, only_results=only_results).minus(self._shipped),
                self._candidates.calls_losing_a_value[Variant(name)],
            )
        for name, base in _WITHOUT_UNUSED.items() if unused else ():
            tools = self._candidates.short_definitions if base != AS_IS else unused
            saved = Tally.of([options[base].saved, *(tools[tool] for tool in unused)])
            settings = options[base].settings | {"drop_tools": list(unused)}
            options[name] = _Option(settings, saved, None if self._bases else saved)
        # Of those that save the same tokens, the first is the simplest. `as-is` saves none.
        firsts = {round(each.saved.tokens): name for name, each in reversed(options.items())}
        options = {n: each for n, each in options.items() if n in firsts.values() and n != AS_IS}
        if starts := self._survey.move_lines:
            bases = self._best_bases(MOVE_LINES)
            saved = self._saved(MOVE_LINES, bases)
            settings = {"move_lines": starts} | self._settings_of(bases)
            options[MOVE_LINES] = _Option(settings, saved, saved.minus(self._shipped))
        return options

    def advise(
        self,
        own: dict[str, Policy],
        unused: dict[str, Tally],
        conversations: int,
        doubt: float | None,
    ) -> tuple[dict[str, PolicySaving], Advice]:
        """`doubt` is half the interval of what `shortest` saves, in points."""
        to_ship, to_test = self._to_ship(), self._to_test(unused)
        options = {name: each for name, each in (to_ship | to_test).items() if name not in own}
        for name, policy in own.items():
            saved = Tally.of(each[name] for each in self._candidates.saved.values())
            lost = self._candidates.calls_losing_a_value[name]
            options[name] = _Option(
                policy.settings.as_data(), saved, None if self._bases else saved, lost
            )
        savings = {
            name: self._saving(each, doubt, is_yours=name in own) for name, each in options.items()
        }
        # What each would add, as a share of the bill that is left after shipping.
        gains = {
            name: self._share(each.after_shipping) / (1 - self._share(self._shipped))
            for name, each in options.items()
            if each.after_shipping and savings[name].needs_study
        }
        is_long = conversations >= _CONVERSATIONS_TO_CALL_A_TOOL_UNUSED
        worthwhile = [
            name
            for name, gain in gains.items()
            if gain >= _WORTH_A_STUDY
            and name not in own  # which `init` would not put in the study
            and not options[name].calls_losing_a_value
            and (is_long or name not in _WITHOUT_UNUSED)
        ]
        losses = {name: gain for name, gain in gains.items() if gain <= -_WORTH_A_WARNING}
        if "cache" in to_ship and self._share(to_ship["cache"].saved) <= -_WORTH_A_WARNING:
            losses = {"cache": -1}
        advice = Advice(
            ship=next((name for name in to_ship if self._bases and name not in own), None),
            test=max(worthwhile, key=gains.__getitem__, default=None),
            avoid=min(losses, key=losses.__getitem__, default=None),
        )
        ranked = sorted(savings.items(), key=lambda each: -each[1].input_cost_saving_percent)
        return dict(ranked), advice

    def _saving(self, option: _Option, doubt: float | None, *, is_yours: bool) -> PolicySaving:
        saved, logged, bill = option.saved, self._totals.input, self._totals.known_cost
        settings, after = Policy(**option.settings).settings, option.after_shipping
        tokens, money = percent(saved.tokens, logged.tokens), saved.percent_of(logged)
        interval: Interval | None = None
        if doubt is not None and settings.format and not is_yours:
            interval = round(tokens - doubt, 1), round(tokens + doubt, 1)
        is_priced = self._totals.has_prices
        return PolicySaving(
            settings=settings.as_data(),
            leaves_out=settings.losses(),
            input_saving_percent=tokens,
            input_saving_interval=interval,
            input_tokens_saved=round(saved.tokens),
            input_cost_saving_percent=money,
            cost_saved=round(saved.cost, 6) if is_priced else None,
            calls_losing_a_value=option.calls_losing_a_value,
            needs_study=settings.needs_study,
            is_yours=is_yours,
            bill_saving_percent=percent(saved.cost, bill) if is_priced else None,
            cost_saved_after_shipping=round(after.cost, 6) if after and is_priced else None,
        )
