"""Figures as text."""

from collections.abc import Sequence
from decimal import ROUND_HALF_EVEN, Context, Decimal, localcontext

from urusilla_core.analysis.result import ArmResult, Comparison, Result


def number(value: float | None, decimals: int = 0) -> str:
    return "unknown" if value is None else f"{value:,.{decimals}f}"


def per_safe_task(arm: ArmResult) -> str:
    if arm.total_tokens is not None and arm.tokens_per_safe_task is None:
        return "no success" if arm.trials and not arm.safe_successes else "no figure"
    return number(arm.tokens_per_safe_task, 1)


def amount(value: Decimal | str, rounding: str = ROUND_HALF_EVEN) -> str:
    """Money to the cent, or to two digits where it is less than that."""
    value = Decimal(value)
    if abs(value) >= Decimal("0.1") or not value:
        with localcontext(rounding=rounding):
            return f"{value:,.2f}"
    return f"{Context(prec=2, rounding=rounding).plus(value):f}"


def rounded_up(count: int) -> int:
    """To two digits, for a figure that is only a forecast."""
    step: int = 10 ** max(len(str(count)) - 2, 0)
    return -(-count // step) * step


def roughly(count: int) -> str:
    return f"{rounded_up(count):,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 12) -> str:
    """A list that says when it is cut."""
    shown = list(names[:most])
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def finding(comparison: Comparison) -> str:
    """One comparison: the estimate, its interval, and what may be concluded."""
    pair = f"{comparison.candidate} against {comparison.baseline}"
    text = f"{pair}: {comparison.verdict}, as {comparison.reason}."
    if comparison.saving_percent is None:
        return text
    text += f" It used {_change(comparison.saving_percent)} tokens per safe task"
    if comparison.saving_interval:
        low, high = comparison.saving_interval
        text += f" (95% interval: {_change(high)} to {_change(low)})"
    return text + "."


def _change(saving_percent: float) -> str:
    return f"{abs(saving_percent):,.1f}% {'fewer' if saving_percent > 0 else 'more'}"


def teaching(result: Result) -> str:
    return "capsule (unsigned)" if result.capsule else result.teaching
