"""Runs jobs side by side in matched order, and winds down without dropping a paid call."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from urusilla_core.base.errors import RunStopped
from urusilla_core.running.caller import Caller, Halted
from urusilla_core.running.extension import Extension
from urusilla_core.running.scripts.replay import Job, MatchedSet, Receiver, RunState
from urusilla_core.study import bounds
from urusilla_core.study.bounds import Spend
from urusilla_core.study.plan import PlannedTask
from urusilla_core.study.settings.tables import Ceilings

_LEAST_GRACE_S = 15
# Unfinished jobs, the most that they can take, and the room that they need.
_Group = tuple[list[Job[Any]], Spend, Callable[[], Spend]]


class Observer:
    """Told how a run is going. This one says nothing."""

    attended = False  # whether someone is there to interrupt a second time

    def progress(self, done: int, total: int, spent: Spend) -> None:
        pass

    def notice(self, text: str) -> None:
        pass


class Scheduler:
    def __init__(
        self,
        caller: Caller,
        observer: Observer,
        extension: Extension,
        take_look: Callable[[RunState], object],
    ) -> None:
        self._caller = caller
        self._plan = caller.plan
        self._budget = caller.budget
        self._observer = observer
        self._extension = extension
        self._take_look = take_look
        self._tasks: set[asyncio.Task[Any]] = set()
        self._error: BaseException | None = None
        self._done = 0

    async def run(self, concurrency: int) -> None:
        """Returns once the run is complete. Otherwise raises whatever stopped it first."""
        self._spawn(self._dispatch(asyncio.Semaphore(concurrency)), lambda: None)
        try:
            await self._all_done()
        except asyncio.CancelledError as cancelled:
            await self._wind_down()
            self._error = cancelled
        if self._error:
            with contextlib.suppress(RunStopped):  # a full disk
                self._caller.excuse_failures()
            raise self._error

    async def _dispatch(self, slots: asyncio.Semaphore) -> None:
        self._caller.excuse_failures()  # of a session that was killed
        while not (state := self._extension.replay(self._plan, self._caller.journal)).complete:
            if state.look_is_due:
                self._take_look(state)
                continue
            self._done = sum(bool(trial.outcome) or trial.is_shared for trial in state.trials())
            self._show_progress()
            # Whether trials ask the judge depends on its test, so that ends first.
            tests = list(_one_by_one(state.judge_test))
            for jobs, worst, room in tests or chain(*map(self._pending, state.receivers)):
                await self._budget.earmark(worst, room)
                finished = self._on_finish(len(jobs), worst, slots)
                for job in jobs:
                    await slots.acquire()
                    self._spawn(self._caller.play(job), finished)
            await self._all_done(but=asyncio.current_task())
            excused, trouble = self._caller.excuse_failures()
            if trouble:
                raise RunStopped(trouble)
            if not (excused or state.may_grow or tests):
                return

    def _show_progress(self) -> None:
        self._observer.progress(self._done, self._plan.trial_count, self._budget.spent)

    def _pending(self, receiver: Receiver) -> Iterator[_Group]:
        plan, index = self._plan, receiver.index
        yield from _one_by_one(receiver.side_jobs())
        yield from _one_by_one(trial for matched in receiver.guards for trial in matched.trials)
        capped = plan.terms.shared_ceilings or plan.terms.ceilings != Ceilings()
        # Prompts that were turned away go last, so that others can show if the provider works.
        for matched in sorted(receiver.sets, key=_was_rejected):
            jobs = [trial for trial in matched.trials if not (trial.outcome or trial.is_shared)]
            if jobs and capped:
                task = plan.tasks[matched.task]
                worst = bounds.matched_set(plan, index, task)
                begun = any(trial.steps for trial in matched.trials)
                yield jobs, worst, Spend if begun else partial(self._room, index, task, worst)
            elif jobs:
                yield jobs, Spend(calls=1), Spend

    def _room(self, receiver: int, task: PlannedTask, worst: Spend) -> Spend:
        """To finish, a set needs what sets have cost so far, and then its largest reservation."""
        arms, spent = len(self._plan.first_order), self._budget.spent
        largest, sets = bounds.largest_call(self._plan, receiver, task), max(self._done // arms, 1)
        return Spend(
            arms * len(task.turns),
            min(largest.tokens + spent.tokens // sets, worst.tokens),
            min(largest.cost + spent.cost / sets, worst.cost),
        )

    def _on_finish(self, jobs: int, worst: Spend, slots: asyncio.Semaphore) -> Callable[[], None]:
        def finished() -> None:
            nonlocal jobs
            jobs -= 1
            slots.release()
            if not jobs:
                self._budget.unmark(worst)
            self._done += bool(worst.calls)  # only trials are earmarked, and only they are counted
            self._show_progress()

        return finished

    def _spawn(self, work: Any, finished: Callable[[], None]) -> None:
        async def supervised() -> None:
            try:
                await work
                finished()
            except Halted:
                pass
            except Exception as error:
                self._error = self._error or error
                self._halt()

        task = asyncio.create_task(supervised())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())

    def _halt(self) -> None:
        self._caller.halted = True
        for task in self._tasks - self._caller.in_flight:
            task.cancel()

    async def _all_done(self, but: asyncio.Task[Any] | None = None) -> None:
        while waiting := {task for task in self._tasks if task is not but and not task.done()}:
            await asyncio.wait(waiting)

    async def _wind_down(self) -> None:
        """Give calls in flight time to land. A second cancellation gives them up."""
        self._halt()
        replies = (attempt.settled for attempt in self._caller.journal.attempts.values())
        slowest_ms = max((each.latency_ms or 0 for each in replies if each), default=0)
        grace = max(_LEAST_GRACE_S, 3 * slowest_ms / 1000)
        if self._observer.attended:
            grace = max(model.timeout_s for model in self._plan.callees)
        if flying := len(self._caller.in_flight):
            self._observer.notice(
                f"Waiting up to {grace:.0f} s for {flying} call(s) in flight. "
                "Interrupt again to give them up, which makes their cost unknown."
            )
        try:
            async with asyncio.timeout(grace):
                await self._all_done()
        except TimeoutError:
            self._observer.notice("Gave up the calls in flight. Their cost is unknown.")
        finally:
            for task in self._tasks:
                task.cancel()
            await self._all_done()


def _one_by_one(jobs: Iterable[Job[Any]]) -> Iterator[_Group]:
    return (([job], Spend(), Spend) for job in jobs if not (job.outcome or job.is_shared))


def _was_rejected(matched: MatchedSet) -> bool:
    attempts = (each for trial in matched.trials if not trial.outcome for each in trial.attempts())
    return any(each.outcome == "rejected" for each in attempts)
