"""A journal in memory, indexed by job and step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from urusilla_core.base import compat
from urusilla_core.chat.billing import Bill, read_bill
from urusilla_core.chat.shapes import APIS
from urusilla_core.running.journal.entries import (
    FREE,
    JOURNAL_FORMAT,
    RETRYABLE,
    STOPS_THE_RUN,
    Call,
    Event,
    Excused,
    Finish,
    Look,
    Origin,
    Outcome,
    ReadBack,
    Reading,
    Reused,
    Settled,
    Stamp,
    Start,
    Stop,
)
from urusilla_core.study.bounds import Spend
from urusilla_core.study.settings.tables import Model

_NOTHING = Bill(0, 0, 0, 0, 0, 0, Decimal(0))


def bill_of(settled: Settled) -> Bill[int] | None:
    """None is unknown, and is never zero."""
    if settled.outcome in FREE:
        return _NOTHING
    bill = read_bill(APIS[settled.protocol or "openai"].usage_from(settled.usage))
    # No text is written in zero tokens: such a zero stands for a count that was not taken.
    return None if bill and settled.text and not bill.output else bill


@dataclass(slots=True)
class Attempt:
    """One HTTP request."""

    seq: int
    at: str
    call: Call
    id: str  # the digest of the entry that first reserved it, in whichever revision
    session: str
    settled: Settled | None = None
    settled_at: str | None = None
    bill: Bill[int] | None = None
    origin: Origin | None = None  # set where another revision sent it
    excused: bool = False  # it failed, and that is not held against its trial

    @property
    def outcome(self) -> Outcome | None:
        """None while it is in flight."""
        return self.settled.outcome if self.settled else None

    @property
    def uses_a_try(self) -> bool:
        return not self.excused and self.outcome not in STOPS_THE_RUN

    def charge(self, model: Model) -> Spend:
        """What it takes from a ceiling. An unknown call keeps its reservation."""
        if self.bill is None:
            return Spend(1, self.call.reserved_tokens, self.call.reserved_cost or Decimal(0))
        cost = model.prices.tariff(Decimal).cost(self.bill) if model.prices else Decimal(0)
        return Spend(int(self.uses_a_try or self.bill.total > 0), self.bill.total, cost)


def final_outcome(attempts: Sequence[Attempt], retries: int) -> Settled | None:
    """How a step ended, or None while it is in flight or may be tried again."""
    tries = [attempt.settled for attempt in attempts if attempt.uses_a_try]
    if not tries or (last := tries[-1]) is None:
        return None
    return None if last.outcome in RETRYABLE and len(tries) <= retries else last


def charged(attempts: Iterable[Attempt], models: Sequence[Model]) -> Spend:
    return sum((each.charge(models[each.call.receiver]) for each in attempts), Spend())


class JournalIndex:
    def __init__(self) -> None:
        self.attempts: dict[int, Attempt] = {}
        self.readings: dict[str, tuple[Reading, ...]] = {}  # by job
        self.starts: list[tuple[Stamp, Start]] = []
        self.looks: dict[int, Look] = {}  # by their entries' sequence numbers
        self.ending: Stop | Finish | None = None
        self.head: Stamp | None = None
        self._steps: dict[tuple[str, int], list[Attempt]] = {}

    @property
    def entries(self) -> int:
        return self.head.seq if self.head else 0

    @property
    def finished(self) -> bool:
        return isinstance(self.ending, Finish)

    def step(self, job: str, step: int) -> Sequence[Attempt]:
        return self._steps.get((job, step), ())

    def replies(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts.values() if attempt.outcome == "reply"]

    def open_calls(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts.values() if attempt.settled is None]

    def attempt_from(self, reused: Reused, seq: int = 0) -> Attempt:
        origin = reused.origin
        return Attempt(
            seq,
            origin.at,
            reused.call,
            origin.entry,
            origin.session,
            reused.settled,
            origin.settled_at,
            bill_of(reused.settled),
            origin,
            reused.excused,
        )

    def add(self, stamp: Stamp, event: Event) -> None:
        """Raises ValueError for an event that cannot follow those before it."""
        if self.finished:
            raise ValueError("it comes after the run finished")
        if isinstance(event, Start):
            if event.format not in (JOURNAL_FORMAT, *compat.JOURNAL_FORMATS):
                raise ValueError(f"its format is {event.format!r}; upgrade urusilla-core")
            self.starts.append((stamp, event))
            self.ending = None
        elif not self.starts or self.ending:
            raise ValueError("no approved start comes before it")
        elif isinstance(event, Call):
            _, start = self.starts[-1]
            session = start.session or start.run_id
            self._keep(Attempt(stamp.seq, stamp.at, event, stamp.digest, session))
        elif isinstance(event, Reused):
            self._keep(self.attempt_from(event, stamp.seq))
        elif isinstance(event, Settled):
            opened = self.attempts.get(event.call)
            if opened is None or opened.settled:
                raise ValueError("it settles a call that is not open")
            opened.settled = event
            opened.settled_at = stamp.at
            opened.bill = bill_of(event)
        elif isinstance(event, Look):
            self.looks[stamp.seq] = event
        elif isinstance(event, ReadBack):
            self.readings[event.job] = event.readings
        elif isinstance(event, Excused):
            for failed in map(self.attempts.get, event.calls):
                if not failed or failed.outcome in (None, "reply"):
                    raise ValueError("it excuses a call that did not fail")
                failed.excused = True
        else:
            self.ending = event
        self.head = stamp

    def _keep(self, attempt: Attempt) -> None:
        self.attempts[attempt.seq] = attempt
        self._steps.setdefault((attempt.call.job, attempt.call.step), []).append(attempt)
