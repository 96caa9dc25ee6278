"""What each policy saves, and which to ship, to test and to avoid."""

from typing import NamedTuple

from urusilla_core.base.intervals import Interval
from urusilla_core.chat.billing import AT_A_TENTH
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.traffic.audit.candidates import (
    AS_IS,
    BASES,
    BUILT_IN,
    EVERY_READ_MISSES,
    FIVE_MINUTES,
    FLEX,
    MOVE_LINES,
    PLAIN,
    TOOL_ORDER,
    Candidates,
    Settings,
    Variant,
)
from urusilla_core.traffic.audit.result import Advice, PolicySaving
from urusilla_core.traffic.audit.survey import Survey
from urusilla_core.traffic.audit.totals import Totals
from urusilla_core.traffic.priced import Tally, percent

_WORTH_SHIPPING, _WORTH_A_STUDY, _WORTH_A_WARNING = 0.02, 0.04, 0.02  # of the bill
_MISSES_AT_WORST = 0.3  # of the reads that our rule expects. Public logs show up to a seventh
_MOST_LOST = -2.5  # percent of the bill, before `cache` stops marking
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
    cost_saved_at_worst: float | None = None


class Adviser:
    def __init__(self, candidates: Candidates, survey: Survey, totals: Totals) -> None:
        self._candidates = candidates
        self._survey = survey
        self._totals = totals
        self._base = self._best_base(AS_IS)
        if self._share(self._saved(AS_IS, self._base)) < _WORTH_SHIPPING:
            self._base = PLAIN
        self._shipped = Tally() if self._base == PLAIN else self._saved(AS_IS, self._base)

    def _share(self, saved: Tally) -> float:
        """Of the whole bill, or where nothing has a price, of the input's."""
        if self._totals.known_cost:
            return saved.cost / self._totals.known_cost
        return saved.at(AT_A_TENTH) / (self._totals.input.at(AT_A_TENTH) or 1)

    def _saved(self, name: str, base: str = PLAIN, *, only_results: bool = False) -> Tally:
        return self._candidates.saved[Variant(name, base, only_results)]

    def _best_base(self, name: str) -> str:
        """A write's price is what can make marks a loss, so none is advised without prices."""
        bases = BASES if self._totals.known_cost else (PLAIN,)
        return max(bases, key=lambda base: round(self._share(self._saved(name, base)), 3))

    def _needing_no_study(self) -> dict[str, _Option]:
        """Also marks that would not pay, since the user may have heard that they do."""
        options, base = {}, FIVE_MINUTES if self._base == PLAIN else self._base
        if (saved := self._saved(AS_IS, base)) != self._saved(AS_IS):
            at_worst = saved.cost - _MISSES_AT_WORST * self._saved(EVERY_READ_MISSES, base).cost
            options["cache"] = _Option({"cache": base}, saved, None, cost_saved_at_worst=at_worst)
        if (saved := self._saved(FLEX)).cost:
            options[FLEX] = _Option({"service_tier": "flex"}, saved, saved)
        return options

    def _to_test(self, unused: dict[str, Tally]) -> dict[str, _Option]:
        on_results, on_all = (self._saved("shortest", only_results=e) for e in (True, False))
        # A user's or a peer's data may have to be repeated to the letter.
        spares_others = 2 * on_results.tokens >= on_all.tokens
        options = {}
        for name, settings in BUILT_IN.items():
            only_results = spares_others and "format" in settings
            options[name] = _Option(
                settings | ({"format_applies_to": "results"} if only_results else {}),
                self._saved(name, only_results=only_results),
                self._saved(name, self._base, only_results=only_results).minus(self._shipped),
                self._candidates.calls_losing_a_value[Variant(name)],
            )
        for name, base in _WITHOUT_UNUSED.items() if unused else ():
            tools = self._candidates.short_definitions if base != AS_IS else unused
            saved = Tally.of([options[base].saved, *(tools[tool] for tool in unused)])
            settings = options[base].settings | {"drop_tools": list(unused)}
            options[name] = _Option(settings, saved, self._after_shipping(saved))
        if not self._totals.parts["tools"].tokens:  # the log holds no definition to shorten
            options = {n: e for n, e in options.items() if "tool_definitions" not in e.settings}
        # Of those that save the same tokens, the first is the simplest. `as-is` saves none.
        firsts = {round(each.saved.tokens): name for name, each in reversed(options.items())}
        options = {n: each for n, each in options.items() if n in firsts.values() and n != AS_IS}
        starts = self._survey.move_lines
        mending = {
            MOVE_LINES: starts and {"move_lines": starts},
            TOOL_ORDER: self._survey.tool_order(),
        }
        for name, mend in mending.items():  # a prefix that changes, and so may need marks too
            if mend:
                saved = self._saved(name, base := self._best_base(name))
                cache = {} if base == PLAIN else {"cache": base}
                options[name] = _Option(mend | cache, saved, saved.minus(self._shipped))
        return options

    def _after_shipping(self, saved: Tally) -> Tally | None:
        """For what was priced only on the log as it is."""
        return saved if self._base == PLAIN else None

    def advise(
        self,
        own: dict[str, Policy],
        unused: dict[str, Tally],
        conversations: int,
        doubt: float | None,
    ) -> tuple[dict[str, PolicySaving], Advice]:
        """`doubt` is half the interval of what `shortest` saves, in points."""
        to_ship, to_test = self._needing_no_study(), self._to_test(unused)
        options = {name: each for name, each in (to_ship | to_test).items() if name not in own}
        for name, policy in own.items():
            saved = self._candidates.saved[name]
            lost = self._candidates.calls_losing_a_value[name]
            options[name] = _Option(
                policy.settings.as_data(), saved, self._after_shipping(saved), lost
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
        advice = Advice(
            ship="cache" if self._base != PLAIN and "cache" not in own else None,
            test=max(worthwhile, key=gains.__getitem__, default=None),
            avoid=min(losses, key=losses.__getitem__, default=None),
            if_nobody_waits=FLEX
            if self._share(self._saved(FLEX)) >= _WORTH_SHIPPING and FLEX not in own
            else None,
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
        is_priced, at_worst = self._totals.has_prices, option.cost_saved_at_worst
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
            bill_saving_percent_at_worst=None
            if at_worst is None
            else max(percent(at_worst, bill), _MOST_LOST),
        )
