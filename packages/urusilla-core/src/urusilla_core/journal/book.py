"""A journal in memory, indexed by job and step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from urusilla_core.journal.billing import Bill, bill_of
from urusilla_core.journal.entries import (
    JOURNAL_FORMAT,
    RETRYABLE,
    STOPS_THE_RUN,
    Call,
    Event,
    Finish,
    Settled,
    Stamp,
    Start,
    Stop,
)
from urusilla_core.study.bounds import Spend
from urusilla_core.study.settings import Model


@dataclass(slots=True)
class Attempt:
    """One HTTP request."""

    seq: int
    at: str
    call: Call
    settled: Settled | None = None
    settled_at: str | None = None
    bill: Bill | None = None

    @property
    def counts(self) -> bool:
        """A request that met a wrong key or no server uses up neither a retry nor the call cap."""
        return self.settled is None or self.settled.outcome not in STOPS_THE_RUN

    def charge(self, model: Model) -> Spend:
        """What it takes from a ceiling. An unknown call keeps its reservation."""
        if self.bill is None:
            return Spend(1, self.call.reserved_tokens, self.call.reserved_cost or Decimal(0))
        cost = self.bill.cost(model.prices) if model.prices else Decimal(0)
        return Spend(int(self.counts), self.bill.total, cost)


def final_word(attempts: Sequence[Attempt], retries: int) -> Settled | None:
    """How a step ended, or None while it is in flight or may be tried again."""
    counted = [attempt.settled for attempt in attempts if attempt.counts]
    if not counted or (last := counted[-1]) is None:
        return None
    return None if last.outcome in RETRYABLE and len(counted) <= retries else last


def charged(attempts: Iterable[Attempt], models: Sequence[Model]) -> Spend:
    return sum((each.charge(models[each.call.receiver]) for each in attempts), Spend())


class Book:
    def __init__(self) -> None:
        self.attempts: dict[int, Attempt] = {}
        self.starts: list[tuple[Stamp, Start]] = []
        self.ending: Stop | Finish | None = None
        self.head: Stamp | None = None
        self._steps: dict[tuple[str, int], list[Attempt]] = {}

    @property
    def entries(self) -> int:
        return self.head.seq if self.head else 0

    def step(self, job: str, step: int) -> Sequence[Attempt]:
        return self._steps.get((job, step), ())

    def open_calls(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts.values() if attempt.settled is None]

    def add(self, stamp: Stamp, event: Event) -> None:
        """Raises ValueError for an event that cannot follow those before it."""
        if isinstance(self.ending, Finish):
            raise ValueError("it comes after the run finished")
        if isinstance(event, Start):
            if event.format != JOURNAL_FORMAT:
                raise ValueError(f"its format is {event.format!r}; upgrade urusilla-core")
            self.starts.append((stamp, event))
            self.ending = None
        elif not self.starts or self.ending:
            raise ValueError("no approved start comes before it")
        elif isinstance(event, Call):
            self.attempts[stamp.seq] = attempt = Attempt(stamp.seq, stamp.at, event)
            self._steps.setdefault((event.job, event.step), []).append(attempt)
        elif isinstance(event, Settled):
            opened = self.attempts.get(event.call)
            if opened is None or opened.settled:
                raise ValueError("it settles a call that is not open")
            opened.settled, opened.settled_at, opened.bill = event, stamp.at, bill_of(event)
        else:
            self.ending = event
        self.head = stamp
