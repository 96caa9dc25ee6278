"""What an arm is worth: as a share, in money a month, and by cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from urusilla_core.analysis.result import ArmResult, Recommendation, Result
from urusilla_core.base.canonical import clip
from urusilla_core.base.intervals import Interval
from urusilla_core.chat.billing import Prices
from urusilla_core.reporting.blocks import Block, Table, Text
from urusilla_core.reporting.text import as_shown, in_currency
from urusilla_core.reporting.views.changes import describe
from urusilla_core.reporting.views.findings.explanations import PART_NAMES
from urusilla_core.reporting.views.findings.naming import baseline_of, named
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study.plan import Plan, money

# In the order of a request, whose start is what a provider caches.
_INPUT = ("tools", "system", "teaching", "history", "message", "writing", "repairs", "other")
_DATA = "data and history"
_MOST_PRICES = 3
_CONVERSATIONS, _TASKS = 100_000, 1_000_000  # where no month's volume is given
_CAUSES_KEY = (
    "Each cause is priced as the baseline pays for it, so cached text counts for little. A minus "
    "sign is a cost."
)


class Saving(NamedTuple):
    percent: float | None  # None where calls of unknown cost leave only the range
    interval: Interval | None

    def times(self, factor: float, plus: float = 0) -> "Saving":
        ends = self.interval
        return Saving(
            None if self.percent is None else self.percent * factor + plus,
            ends and (ends[0] * factor + plus, ends[1] * factor + plus),
        )


def percentage(value: float) -> str:
    return f"{value:,.1f}%" if abs(value) < 10 or 99 < value < 100 else f"{value:,.0f}%"


def _per_call(result: Result, advice: Recommendation, name: str) -> Saving:
    """The decision's saving is per success, and a bill is for failures too."""
    candidate, rate = advice.candidates[name], result.arms[advice.baseline].success_rate
    successes = 1 + candidate.success_points / 100 / rate if rate else 1
    per_success = Saving(candidate.saving_percent, candidate.saving_interval)
    return per_success.times(successes, 100 * (1 - successes))


def covered_input(result: Result) -> float | None:
    """The share of the log's input that the tasks were drawn from."""
    traffic = result.traffic
    if not (traffic and traffic.logged_tokens and traffic.covered_tokens is not None):
        return None
    return min(round(traffic.covered_tokens / traffic.logged_tokens, 2), 1) or None


def covered(result: Result, advice: Recommendation) -> float | None:
    """The same, in what the advice goes by. On a dear model, a few calls can be most of a bill."""
    traffic, share = result.traffic, covered_input(result)
    if not (traffic and advice.objective == "money"):
        return share
    if traffic.covered_bill_percent:
        return traffic.covered_bill_percent / 100
    return share if share == 1 else None


def measure(result: Result, advice: Recommendation) -> str:
    """What `saving` is a share of."""
    if not covered(result, advice):
        return f"the {'cost' if advice.objective == 'money' else 'tokens'} per success"
    if advice.objective != "money":
        return "all your tokens"
    has_a_cache = result.traffic and result.traffic.shipped and result.traffic.shipped.has_a_cache
    return "the bill that is left once the prompt cache is on" if has_a_cache else "the whole bill"


def saving(result: Result, advice: Recommendation, name: str) -> Saving:
    """The one figure that a report gives for an arm."""
    if share := covered(result, advice):
        return _per_call(result, advice, name).times(share)
    return Saving(advice.candidates[name].saving_percent, advice.candidates[name].saving_interval)


def share_saved(result: Result, advice: Recommendation, name: str) -> str:
    (value, ends), whole = saving(result, advice, name), measure(result, advice)
    if value is None:
        is_shown = ends and ends[0] > 0
        return f"saves at least {percentage(ends[0])} of {whole}" if ends and is_shown else ""
    if value < 0:
        return f"adds {percentage(-value)} to {whole}"
    low, high = map(percentage, ends or (value, value))
    if ends and ends[0] < 0:
        low, high = f"a rise of {percentage(-ends[0])}", f"a saving of {high}"
    likely = f" (95% range: {low} to {high})" if low != high else ""
    return f"saves {percentage(value)} of {whole}{likely}"


def calls_per_conversation(result: Result) -> float | None:
    return (result.traffic.calls_per_conversation or None) if result.traffic else None


def per_month(result: Result, tasks: int) -> dict[str, dict[str, str | None]]:
    """The bill for that many tasks, whether they succeed or not."""

    def bill(name: str | None) -> Decimal | None:
        arm = result.arms[name] if name else None
        if not (arm and arm.expected_cost and arm.trials):
            return None
        return round(Decimal(arm.expected_cost) * tasks / arm.trials, 6)

    return {
        name: {
            "cost": None if ours is None else money(ours),
            "saving": None if ours is None or theirs is None else money(theirs - ours),
        }
        for name in result.arms
        for ours, theirs in [(bill(name), bill(baseline_of(result, name)))]
    }


def volume(result: Result, tasks_per_month: int | None) -> tuple[int, str]:
    """The tasks that amounts are given for, and the words that follow such an amount."""
    calls = calls_per_conversation(result)
    tasks = tasks_per_month or (round(_CONVERSATIONS * calls) if calls else _TASKS)
    count = f"{tasks / calls:,.0f} conversations" if calls else f"{tasks:,} tasks"
    return tasks, f"a month at {count}" if tasks_per_month else f"per {count}"


def money_saved(result: Result, advice: Recommendation, name: str, monthly: int | None) -> str:
    """Empty where a price or a cost is unknown."""
    tasks, period = volume(result, monthly)
    bills = per_month(result, tasks)
    if not ((old := bills[advice.baseline]["cost"]) and (new := bills[name]["cost"])):
        return ""
    # Of the amounts as they are shown, or it could be a cent away from their difference.
    saved, likely = as_shown(old) - as_shown(new), ""
    ends = _per_call(result, advice, name).interval
    if ends and advice.objective == "money" and saved > 0:
        low, high = (in_currency(float(old) * end / 100, result.currency) for end in ends)
        likely = f" ({low} to {high})"
    gap, before, after = (in_currency(each, result.currency) for each in (abs(saved), old, new))
    agent = result.traffic and result.traffic.only_agent
    calls = f"the calls of {clip(agent, 30)}" if agent else "the calls that the test covers"
    bill = "the bill" if covered_input(result) in (1, None) else f"the bill for {calls}"
    if advice.objective == "money" and (share := covered(result, advice)):
        part = f"{calls} make up {share:.0%} of what all your logged calls cost, and their cost"
        bill = part if share < 0.995 else "that bill"
    less = "less" if saved >= 0 else "more"
    return f"{bill} goes from {before} to {after} {period}: {gap} {less}{likely}"


def money_share(result: Result, advice: Recommendation, name: str) -> float | None:
    """In percent: of the very amounts that `money_saved` gives."""
    bills = per_month(result, _TASKS)
    old, saved = bills[advice.baseline]["cost"], bills[name]["saving"]
    return 100 * float(saved) / float(old) if old and saved and float(old) else None


def cached_share(arm: ArmResult) -> float:
    return arm.projected.cached_tokens / (arm.projected.prompt_tokens or 1) if arm.projected else 0


def _prices(plan: Plan, name: str) -> dict[str, Prices]:
    """Of the models that an arm's tasks go to, the busiest first."""
    arm = plan.arm_named(name)
    models = [plan.model_for(task, arm.rendering, arm.model) for task in plan.tasks]
    prices = {each.name: each.prices for each in models if each.prices}
    busiest = Counter(each.name for each in models).most_common()
    return {model: prices[model] for model, _ in busiest if model in prices}


def assumptions(result: Result, plan: Plan, advice: Recommendation) -> str:
    """The prices and the cached share behind the amounts."""

    def exactly(price: Decimal) -> str:
        digits = f"{price:,.2f}" if price == round(price, 2) else f"{price.normalize():f}"
        return f"${digits}" if result.currency == "USD" else f"{digits} {result.currency}"

    def listing(prices: Prices) -> str:
        kinds = {"input": prices.input, "cached": prices.cached_input}
        kinds |= {"written": prices.cache_write, "output": prices.output}
        return ", ".join(f"{kind} {exactly(n)}" for kind, n in kinds.items() if n is not None)

    models = _prices(plan, advice.baseline) | _prices(plan, advice.arm or advice.baseline)
    listings = {model: listing(each) for model, each in models.items()}
    cache = "no cache discount"
    if (baseline := result.arms[advice.baseline]).projected:
        cache = f"{cached_share(baseline):.0%} of today's input cached (estimated from the log)"
    if (shipped := plan.shipped) != PolicySettings():
        cache = (
            f"{cached_share(baseline):.0%} of the input cached (the policy file will also "
            f"{describe(shipped)})"
        )
    if len(distinct := set(listings.values())) == 1:
        return f"{cache}, and these prices per million tokens: {distinct.pop()}"
    if len(listings) > _MOST_PRICES:
        return f"{cache}, and the prices in study.toml for its {len(listings)} models"
    prices = "; ".join(f"{each} on {clip(model, 40)}" for model, each in listings.items())
    return f"{cache}, and these prices per million tokens: {prices}"


def _input_parts(arm: ArmResult, times: float = 1) -> dict[str, float]:
    """Failed trials are not split into parts, so they are taken to be like the others."""
    tokens = {part: arm.tokens_by_part.get(part, 0) for part in _INPUT}
    scale = times * (arm.prompt_tokens or 0) / (sum(tokens.values()) or 1)
    parts: dict[str, float] = defaultdict(float)
    for part, count in tokens.items():
        parts[_DATA if part in ("history", "message", "other") else PART_NAMES[part]] += (
            count * scale
        )
    return parts


def _as_if_it_ran_all(result: Result, advice: Recommendation, name: str) -> float:
    """What an arm's totals are multiplied by. One that stopped early keeps its measured saving."""
    ours, theirs = result.arms[name], result.arms[advice.baseline]
    if ours.trials == theirs.trials:
        return 1
    saved = _per_call(result, advice, name).percent
    if saved is None or advice.objective != "money":
        return theirs.trials / ours.trials
    return (1 - saved / 100) * float(theirs.expected_cost or 0) / float(ours.expected_cost or 0)


def _causes(result: Result, plan: Plan, advice: Recommendation, name: str) -> dict[str, float]:
    """Shares of the baseline's bill, which add up to the arm's saving."""
    baseline = advice.baseline
    ours, theirs, prices = result.arms[name], result.arms[baseline], _prices(plan, baseline)
    tariff, bill = next(iter(prices.values())).tariff(float), float(theirs.expected_cost or 0)
    full = tariff.written if theirs.projected else tariff.input
    scale = _as_if_it_ran_all(result, advice, name)
    before, after = _input_parts(theirs), _input_parts(ours, scale)
    # Where a policy leaves a part alone, a gap there is the split's own error.
    policies = [each for arm in (ours, theirs) if arm.policy for each in arm.policy.each()]
    is_changed = {
        "tool definitions": any(p.drop_tools or p.tool_definitions == "short" for p in policies),
        "system prompt": any(p.system or p.move_lines for p in policies),
    }
    for part in (part for part, changed in is_changed.items() if not changed):
        after[_DATA] += after[part] - before[part]
        after[part] = before[part]
    cached, saved = cached_share(theirs) * sum(before.values()), {}
    for part, tokens in before.items():
        held = min(cached, tokens)
        cached -= held
        saved[part] = (tokens - after[part]) * (
            full + (tariff.cached - full) * held / (tokens or 1)
        )
    wrote, writes = ((a.total_tokens or 0) - (a.prompt_tokens or 0) for a in (theirs, ours))
    saved["replies"] = (wrote - writes * scale) * tariff.output
    shares = {cause: millionths / 1e6 / bill for cause, millionths in saved.items()}
    rest = 1 - scale * float(ours.expected_cost or 0) / bill - sum(shares.values())
    if _prices(plan, name) != prices:
        return shares | {"model's prices": rest}
    return shares | {"cache hits" if len(prices) == 1 else "cache hits and models' prices": rest}


def by_cause(result: Result, plan: Plan, advice: Recommendation) -> Iterator[Block]:
    """Of the arms whose cost is known."""
    theirs = result.arms[advice.baseline]
    arms = {
        name: arm
        for name in advice.candidates
        if (arm := result.arms[name]).safe_successes and float(arm.expected_cost or 0)
    }
    if not (arms and theirs.safe_successes and float(theirs.expected_cost or 0)):
        return
    every = arms | {advice.baseline: theirs}
    scales = {name: _as_if_it_ran_all(result, advice, name) for name in every}
    fewest = min(every, key=lambda name: every[name].known_tokens * scales[name])
    cheapest = min(every, key=lambda name: float(every[name].expected_cost or 0) * scales[name])
    low, high = cached_share(every[fewest]), cached_share(every[cheapest])
    if low < high and _prices(plan, fewest) == _prices(plan, cheapest):
        yield Text(
            f"{named(result, fewest, starts_sentence=True)} sends the fewest tokens, yet costs "
            f"more than {cheapest}. {1 - low:.1%} of its input would miss the cache, against "
            f"{1 - high:.1%}: once text that was sent before changes, all that follows it is paid "
            "for in full."
        )
    found = {name: _causes(result, plan, advice, name) for name in arms}
    seen = (cause for own in found.values() for cause, part in own.items() if abs(part) >= 5e-4)
    causes, whole = list(dict.fromkeys(seen)), 100 * (covered(result, advice) or 1)
    rows = [
        [
            name + (f" (stopped after {arms[name].trials:,} trials)" if scales[name] != 1 else ""),
            *(f"{whole * n:z.1f}%" for n in (*(own.get(c, 0) for c in causes), sum(own.values()))),
        ]
        for name, own in found.items()
    ]
    yield Table(["Share of the bill saved", *map(str.capitalize, causes), "In all"], rows)
    yield Text(_CAUSES_KEY, "note")
