"""The file that remembers what has been spent under a shared ceiling."""

from urusilla_core.files import Closed
from urusilla_core.running.journal.entries import Amount

SHARED_FORMAT = "urusilla-lab-shared-spend/1"


class Member(Closed, frozen=True, omit_defaults=True):
    folder: str
    currency: str | None  # None for a run without prices
    spent: Amount | None  # None while it runs, and after it dies
    inode: int | None = None  # of its folder, until `spent` is known: a move keeps it, a copy not


class SharedSpend(Closed, frozen=True):
    format: str
    runs: dict[str, Member]  # by session: one start of a run, up to its stop
