"""Trace contracts: can some future tell a shortened record from the full one?"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError

END = "Complete"
MAX_BOUND = 14
_MAX_FILE_BYTES = 256 * files.MIB


class TraceEvent(NamedTuple):
    tick: int
    name: str


@dataclass(frozen=True)
class TraceContract:
    """Each trigger needs a response of its own within so many ticks."""

    trigger: str
    response: str
    within: int

    def is_end(self, name: str) -> bool:
        return name.lower() in ("complete", "end") and name not in (self.trigger, self.response)


class Monitor:
    def __init__(self, contract: TraceContract, deadlines: Iterable[int] = ()) -> None:
        self._contract = contract
        self.deadlines = deque(deadlines)
        self.violated = self.complete = False

    def read(self, events: Iterable[TraceEvent]) -> "Monitor":
        for tick, name in events:
            if self.complete:
                break
            self._breach(before=tick)
            if name == self._contract.trigger:
                self.deadlines.append(tick + self._contract.within)
            elif name == self._contract.response and self.deadlines:
                self.deadlines.popleft()
            self._breach(before=tick + 1)
            if self._contract.is_end(name):
                self.violated |= bool(self.deadlines)
                self.deadlines.clear()
                self.complete = True
        return self

    def _breach(self, before: int) -> None:
        while self.deadlines and self.deadlines[0] < before:
            self.deadlines.popleft()
            self.violated = True

    def reading_after(self, events: Sequence[TraceEvent]) -> str:
        # n events discharge at most n duties, so later duties cannot change the reading.
        future = Monitor(self._contract, islice(self.deadlines, len(events) + 1))
        future.violated = self.violated
        future.complete = self.complete
        future.read(events)
        verdict = "Violated" if future.violated else "Satisfied" if future.complete else "Unknown"
        return f"{verdict}/{'Complete' if future.complete else 'Active'}"


def _compare(
    contract: TraceContract, full: Monitor, shortened: Monitor, clock: int, bound: int
) -> dict[str, Any]:
    """Search the futures of up to `bound` events, shortest first."""
    tried = 0
    for length in range(bound + 1):
        for names in product((contract.response, END), repeat=length):
            future = [TraceEvent(clock + step, name) for step, name in enumerate(names, 1)]
            tried += 1
            readings = full.reading_after(future), shortened.reading_after(future)
            if readings[0] != readings[1]:
                return {
                    "verdict": "Distinguished",
                    "witness": [{"tick": tick, "event": name} for tick, name in future],
                    "full": readings[0],
                    "shortened": readings[1],
                    "continuations": tried,
                    "bound": bound,
                }
    return {"verdict": "NoWitnessWithinBound", "continuations": tried, "bound": bound}


def _read_events(path: Path) -> list[TraceEvent]:
    events: list[TraceEvent] = []
    for number, line in enumerate(files.read_text(path, _MAX_FILE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        fields = canonical.load(line, path, first_line=number)
        tick, name = map(fields.get, ("tick", "event")) if isinstance(fields, dict) else (0, 0)
        if type(tick) is not int or tick < 0 or not isinstance(name, str):
            raise InputError(f'{path}, line {number}: write it like {{"tick": 0, "event": "a"}}.')
        if events and tick < events[-1].tick:
            raise InputError(f"{path}, line {number}: the tick goes back in time. Sort the lines.")
        events.append(TraceEvent(tick, name))
    if not events:
        raise InputError(f"{path} holds no events.")
    return events


def trace(
    file: str | Path,
    *,
    trigger: str,
    response: str,
    within: int,
    tail: int | None = None,
    table: bool = False,
    bound: int = 2,
) -> dict[str, Any]:
    """Search for a future that tells a shortened trace from the full one."""
    contract = TraceContract(trigger, response, within)
    if table == (tail is not None):
        raise InputError("Choose one shortening: --tail K, or --table.")
    if within < 0 or (tail or 0) < 0 or not 0 <= bound <= MAX_BOUND:
        raise InputError(f"--within and --tail start at 0, and --bound is 0 to {MAX_BOUND}.")
    if len({trigger, response, END}) < 3:
        raise InputError(f"The trigger and the response must differ, and neither can be {END}.")
    events = _read_events(Path(file))
    full = Monitor(contract).read(events)
    if tail is None:
        shortened = Monitor(contract, full.deadlines)
    else:
        shortened = Monitor(contract).read(events[max(len(events) - tail, 0) :])
    outcome = _compare(contract, full, shortened, events[-1].tick, bound)
    return outcome | {"triggers": sum(event.name == trigger for event in events)}
