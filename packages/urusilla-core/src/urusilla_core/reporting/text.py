"""Wording that views share, and text made safe to show."""

import re
from decimal import Decimal

from urusilla_core.analysis.result import Result
from urusilla_core.base.intervals import Interval
from urusilla_core.reporting.findings.summary import amount, counted, teaching
from urusilla_core.running.journal.entries import Amount, Settled
from urusilla_core.study.plan import money
from urusilla_core.study.settings.tables import Ceilings

# Control characters, and those that reorder the text around them.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: object) -> str:
    return _INVISIBLE.sub(lambda c: c[0].encode("unicode_escape").decode(), str(text))


def percent(rate: float | None) -> str:
    return "n/a" if rate is None else f"{rate:.0%}" if rate in (0, 1) else f"{rate:.1%}"


def span(interval: Interval | None, spec: str = ",.0f") -> str:
    return f"{interval[0]:{spec}} to {interval[1]:{spec}}" if interval else "n/a"


def subject(result: Result) -> str:
    taught = any(arm.urusilla_messages for arm in result.arms.values()) or result.capsule
    return (
        f"Study {result.study}: {counted(result.tasks, 'task')}"
        + (f", each run {result.repetitions} times," if result.repetitions > 1 else "")
        + f" on {', '.join(dict.fromkeys(result.models))}"
        + f" through {', '.join(dict.fromkeys(result.adapters))}"
        + (f". Urusilla's teaching: {teaching(result)}" if taught else "")
    )


def why_stopped(result: Result) -> str:
    reason = result.stop_reason or "It is still running, or was killed."
    return f"{reason} The `run` command goes on from here."


def ceilings(limits: Ceilings, currency: str) -> str:
    parts = [
        limits.max_calls and f"{limits.max_calls:,} calls",
        limits.max_tokens and f"{limits.max_tokens:,} tokens",
        limits.max_cost is not None and f"{money(limits.max_cost)} {currency}",
    ]
    return ", ".join(part for part in parts if part)


def spending(result: Result) -> dict[str, str]:
    def spent(each: Amount | None, always: bool = False) -> str:
        if each is None or not (each.calls or always):
            return ""
        cost = "" if each.cost is None else f", {amount(each.cost)} {result.currency}"
        return f"{each.calls:,} calls, {each.tokens:,} tokens{cost}"

    spend, terms = result.spend, result.terms
    stated = [arm.provider_cost for arm in result.arms.values() if arm.provider_cost]
    lines = {
        "Earlier commitments": spent(spend.earlier_commitments, always=True),
        "Current spend, where known": spent(spend.current, always=True),
        "Reused from earlier revisions": f"{result.reused_calls:,} of the calls"
        if result.reused_calls
        else "",
        "Charged, says the provider": f"{amount(sum(map(Decimal, stated), Decimal(0)))} USD"
        if 0 < len(stated) == len(result.arms)
        else "",
        "Reserved for calls of unknown cost": spent(spend.unknown_reservations),
        "Open reservations": spent(spend.open_reservations),
        "Ceiling": ceilings(terms.ceilings, result.currency),
        "Shared ceiling": ceilings(terms.shared_ceilings or Ceilings(), result.currency),
    }
    return {label: line for label, line in lines.items() if line}


def reply(settled: Settled) -> str:
    """Its text, and a line for each tool call."""
    calls = [f"{call.name}({call.arguments})" for call in settled.actions]
    return "\n".join(filter(None, [settled.text, *calls]))
