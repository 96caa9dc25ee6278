"""The time that `--since` and `--until` select."""

import math
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from urusilla_core.base.errors import InputError

Moment = str | date | None  # a day, or a day and a time


class Period(NamedTuple):
    start: float = -math.inf  # in seconds since 1970
    end: float = math.inf

    @classmethod
    def between(cls, since: Moment, until: Moment) -> "Period":
        """A day without a time is included whole."""
        period = cls(
            -math.inf if since is None else _seconds("--since", since, timedelta()),
            math.inf if until is None else _seconds("--until", until, timedelta(days=1)),
        )
        if period.start >= period.end:
            raise InputError("--since must come before --until.")
        return period

    @property
    def is_limited(self) -> bool:
        return self != Period()

    def holds(self, at: float | None) -> bool:
        return self.start <= at < self.end if at else not self.is_limited


def _seconds(flag: str, given: Moment, added_to_a_day: timedelta) -> float:
    try:
        moment = datetime.fromisoformat(text := str(given).strip())
        moment += added_to_a_day if len(text) <= len("2026-12-31") else timedelta()
    except (ValueError, OverflowError):
        raise InputError(f"{flag} takes a date such as 2026-12-31, or 2026-12-31T09:00.") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
