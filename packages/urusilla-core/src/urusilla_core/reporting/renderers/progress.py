"""A run's progress on stderr: a bar on a terminal, and a line for each tenth in a log."""

import contextlib
import time
from collections.abc import Callable, Coroutine
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from urusilla_core.reporting.renderers.terminal import Terminal
from urusilla_core.running.blocking import wait_for
from urusilla_core.running.scheduler import Observer
from urusilla_core.study.bounds import Spend

if TYPE_CHECKING:
    from rich.progress import Progress

# A terminal or a pipe that has closed must not end a paid run. On a pipe, rich exits.
_unseen = contextlib.suppress(OSError, SystemExit)


_READING_INTERVAL_S = 5
T = TypeVar("T")


class ProgressDisplay(Observer):
    def __init__(self) -> None:
        self._out = Terminal(stderr=True)
        self._bar: Progress | None = None
        self._tenth = -1
        self.attended = self._out.console.is_terminal

    def __enter__(self) -> "ProgressDisplay":
        if self._out.console.is_terminal:
            from rich import progress

            columns = (progress.BarColumn(), "{task.description}", progress.TimeElapsedColumn())
            self._bar = progress.Progress(*columns, console=self._out.console, transient=True)
            self._bar.add_task("starting", total=None)
            self._bar.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar:
            with _unseen:
                self._bar.stop()

    def progress(self, done: int, total: int, spent: Spend) -> None:
        line = f"{done:,}/{total:,} trials, {spent.calls:,} calls"
        line += f", {spent.tokens:,} tokens spent or reserved"
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=line)
        elif (tenth := 10 * done // total) > self._tenth:
            self._tenth = tenth
            self.notice(line)

    def notice(self, text: str) -> None:
        with _unseen:
            self._out.say(text)


def run_with_progress(work: Callable[[Observer], Coroutine[Any, Any, T]]) -> T:
    with ProgressDisplay() as display:
        return wait_for(work(display))


class ReadingProgress:
    """A line on stderr every few seconds, while logs are read."""

    def __init__(self) -> None:
        self._next_at = time.monotonic() + _READING_INTERVAL_S

    def __call__(self, calls: int, share: float) -> None:
        if time.monotonic() >= self._next_at:
            self._next_at = time.monotonic() + _READING_INTERVAL_S
            with _unseen:
                # One JSON array is read whole before its first call is counted.
                part = f", {share:.0%} of the logs" if share < 0.995 else ""
                Terminal(stderr=True).say(f"Read {calls:,} calls so far{part}")
