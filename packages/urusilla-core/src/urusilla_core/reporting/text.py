"""Figures as text, and text made safe to show."""

import re
from collections.abc import Iterable, Sequence
from decimal import ROUND_HALF_EVEN, Context, Decimal, localcontext

from urusilla_core.base.intervals import Interval

# Control characters, and those that reorder the text around them.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: object) -> str:
    return _INVISIBLE.sub(lambda c: c[0].encode("unicode_escape").decode(), str(text))


def percent(rate: float | None) -> str:
    return "n/a" if rate is None else f"{rate:.0%}" if rate in (0, 1) else f"{rate:.1%}"


def span(interval: Interval | None, spec: str = ",.0f") -> str:
    return f"{interval[0]:{spec}} to {interval[1]:{spec}}" if interval else "n/a"


def number(value: float | None, decimals: int = 0) -> str:
    return "unknown" if value is None else f"{value:,.{decimals}f}"


def as_shown(value: Decimal | str | float, rounding: str = ROUND_HALF_EVEN) -> Decimal:
    """Money to the cent, or to two digits where it is less than ten cents."""
    value = Decimal(str(value))
    if abs(value) >= Decimal("0.1") or not value:
        with localcontext(rounding=rounding):
            return Decimal(f"{value:.2f}")
    return Context(prec=2, rounding=rounding).plus(value)


def rounded_up(count: int) -> int:
    """To two digits, for a figure that is only a forecast."""
    step: int = 10 ** max(len(str(count)) - 2, 0)
    return -(-count // step) * step


def roughly(count: int) -> str:
    return f"{rounded_up(count):,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def points(margin: float) -> str:
    return f"{margin:g} point{'' if margin == 1 else 's'}"


def listed(names: Sequence[str], most: int = 12) -> str:
    """A list that says when it is cut."""
    shown = list(names[:most])
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def dollars(value: Decimal | str | float | None) -> str:
    """A log's money. List prices are in US dollars, so a user's own are taken to be too."""
    if value is None:
        return "unknown"
    return f"${as_shown(value):,f}".replace("$-", "-$")


def priced_at(sources: Iterable[str | None]) -> str:
    """Where the prices of a log's models came from."""
    words = {"yours": "your prices", "log": "the costs in the log", "list": "list prices"}
    return listed([words[each] for each in dict.fromkeys(sources) if each])


def in_currency(value: Decimal | str | float | None, currency: str) -> str:
    """A study's money."""
    if value is None or currency == "USD":
        return dollars(value)
    return f"{as_shown(value):,f} {currency}"
