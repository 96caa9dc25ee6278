"""An audit's first lines: what do I pay, for what, and what should I try?"""

from collections.abc import Iterator
from decimal import Decimal

from urusilla_core.reporting.findings.summary import amount, counted, listed
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.traffic.audit.result import PARTS, Audit, Break, PolicySaving

_WORTH_A_STUDY_PERCENT = 5
PART_NAMES = {
    "system": "system prompts",
    "tools": "tool definitions",
    "history": "resent history",
    "payloads": "new data",
    "prose": "new prose",
    "replies": "replies",
}
_ADVICE = {
    "system": "Test a shorter one with the policy key `system`.",
    "tools": "Give each agent fewer tools, with the policy key `drop_tools`.",
    "history": "Trim or summarise it.",
    "payloads": "It is already compact, so send fewer rows, or fewer fields with `drop`.",
    "prose": "Only shorter wording would help.",
    "replies": "Ask for shorter ones.",
}


def money(value: float | None) -> str:
    return "unknown" if value is None else amount(Decimal(str(value)))


def best_policy(audit: Audit) -> tuple[str, PolicySaving] | None:
    """The one that saves the most money, if that is worth a study."""
    for name, each in audit.policies.items():
        if each.input_cost_saving_percent >= _WORTH_A_STUDY_PERCENT:
            return name, each
    return None


def headline(audit: Audit) -> Iterator[str]:
    if applied := audit.applied:
        verb = "saved" if applied.input_tokens_saved >= 0 else "added"
        bill = applied.input_cost_saving_percent
        yield (
            f"Applying {listed(applied.formats)} {verb} {abs(applied.input_saving_percent):.0f}% "
            f"of the input tokens in this log ({abs(applied.input_tokens_saved):,}), over "
            f"{counted(applied.calls, 'call')}. That {'cut' if bill >= 0 else 'raised'} the input "
            f"bill by a projected {abs(bill):.0f}%."
        )
    best = best_policy(audit)
    cache_first = list(_cache_first(audit, best[1].input_cost_saving_percent if best else 0))
    if not (best or applied or cache_first):
        yield _nothing_to_try(audit)
    yield _what_it_costs(audit)
    yield _what_for(audit)
    yield from cache_first[:1]
    if best:
        yield from _what_to_try(audit, *best)


def _cache_first(audit: Audit, best_percent: float) -> Iterator[str]:
    """Where the cache is worth more than any policy. Mending it also changes what they save."""
    cache, least = audit.cache, max(best_percent, _WORTH_A_STUDY_PERCENT)
    again = "Then record and audit again, since the policies' savings will change."
    if cache.reported_percent is not None and (cache.unused_saving_percent or 0) >= least:
        yield (
            "First switch on your provider's prompt cache: that could cut the input bill by up to "
            f"{cache.unused_saving_percent:.0f}%. {again}"
        )
    for each in sorted(cache.breaks, key=lambda each: -each.input_cost_percent):
        if each.input_cost_percent >= least:
            yield (
                f"First mend the prompt cache{of_agent(each)}, which breaks because {each.cause}. "
                f"{break_cost(each)} {again}"
            )


def of_agent(each: Break) -> str:
    return "" if each.agent == UNNAMED else f" of {each.agent}"


def break_cost(each: Break) -> str:
    cost = "" if each.cost is None else f" ({money(each.cost)} in this log)"
    return f"That costs up to {each.input_cost_percent:.0f}% of the input bill{cost}."


def _nothing_to_try(audit: Audit) -> str:
    total, part = sum(audit.tokens.values()), max(PARTS, key=audit.tokens.__getitem__)
    most = max([0, *(each.input_cost_saving_percent for each in audit.policies.values())])
    return (
        f"Format is not your problem: no change that we know would save over {max(most, 1):.0f}% "
        f"of your input bill. The largest share goes to {PART_NAMES[part]} "
        f"({audit.tokens[part] / max(total, 1):.0%} of all tokens). {_ADVICE[part]}"
    )


def _what_it_costs(audit: Audit) -> str:
    log = f"{counted(audit.calls, 'call')} in {counted(audit.conversations, 'conversation')}"
    if not (cost := audit.cost):
        return (
            f"This log holds {log}, with {audit.input_tokens:,} input tokens. For its cost in "
            "money, add --price input=…,cached_input=…,output=… per million tokens."
        )
    basis = "by the provider's counts"
    if cost.calls_counted_by_us:
        basis = (
            "by our own count" if cost.calls_counted_by_us == audit.calls else "partly by our count"
        )
    if cost.calls_with_projected_cache and audit.cache.cacheable_percent:
        basis += ", with the cache's discount projected"
    these = "These" if audit.calls > 1 else "This"
    at_least = unpriced = ""
    if cost.calls_without_output:
        at_least = "at least "
        unpriced = (
            f" The output of {counted(cost.calls_without_output, 'call')} is not priced, since the "
            "log has neither the reply nor its token count."
        )
    return (
        f"{these} {log} cost {at_least}{money(cost.total)} at your prices, or "
        f"{money(cost.per_conversation)} a conversation ({basis}).{unpriced}"
    )


def bill_shares(audit: Audit) -> dict[str, float]:
    """In percent: of the whole bill, or without prices of the input's."""
    if not (audit.cost and audit.cost.total):
        return audit.input_cost_percent
    known = {part: each for part, each in audit.cost.by_part.items() if each is not None}
    return {part: 100 * each / audit.cost.total for part, each in known.items()}


def _what_for(audit: Audit) -> str:
    shares = sorted(bill_shares(audit).items(), key=lambda each: -each[1])
    named = [f"{PART_NAMES[part]} {share:.0f}%" for part, share in shares if share >= 0.5]
    bill = (
        "That pays for" if audit.cost else "With cached tokens at a tenth, the input bill goes to"
    )
    return f"{bill}: {', '.join(named) or 'nothing that we can count'}."


def _what_to_try(audit: Audit, name: str, best: PolicySaving) -> Iterator[str]:
    def saves(each: PolicySaving) -> str:
        sums = ""
        if each.cost_saved is not None and audit.cost and audit.cost.total:
            whole = f", or {each.cost_saved / audit.cost.total:.0%} of the whole bill"
            is_whole = not audit.cost.calls_without_output
            sums = f" ({money(each.cost_saved)} in this log{whole if is_whole else ''})"
        return f"could cut the input bill by {each.input_cost_saving_percent:.0f}%{sums}"

    if not best.leaves_out:
        yield f"Try {name}: it {saves(best)}, and loses nothing."
        return
    yield f"Try {name}: it {saves(best)}. It leaves out {listed(best.leaves_out, 4)}."
    if lost := best.calls_losing_a_value:
        yield f"In this log, {counted(lost, 'call')} used a value that it would have left out."
    for other, each in audit.policies.items():
        if not each.leaves_out and each.input_cost_saving_percent >= 1:
            yield f"Or {other}, which loses nothing: it {saves(each)}."
            return
