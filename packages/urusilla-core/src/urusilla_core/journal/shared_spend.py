"""The file that remembers what each run under a shared ceiling has spent."""

from urusilla_core.journal.entries import Amount
from urusilla_core.study.settings import Closed

SHARED_FORMAT = "urusilla-lab-shared-spend/1"


class Member(Closed, frozen=True):
    folder: str
    currency: str | None  # None for a run without prices
    spent: Amount | None  # None while it runs, and after it dies


class SharedSpend(Closed, frozen=True):
    format: str
    runs: dict[str, Member]
