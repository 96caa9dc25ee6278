"""Runs or resumes an approved study in its run folder."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import TypeVar

from urusilla_core import canonical, files
from urusilla_core.conversation.course import survey
from urusilla_core.errors import InputError, RunStopped, UrusillaError
from urusilla_core.journal import folder as runs
from urusilla_core.journal.book import charged
from urusilla_core.journal.chain import JOURNAL_FILE, read_journal
from urusilla_core.journal.entries import JOURNAL_FORMAT, Amount, Finish, Settled, Start, Stop
from urusilla_core.journal.folder import RESULT_FILE, Run
from urusilla_core.journal.writer import Writer
from urusilla_core.running import shared
from urusilla_core.running.budget import Budget
from urusilla_core.running.caller import Caller
from urusilla_core.running.clients import Clients, Factory
from urusilla_core.running.gate import Approved
from urusilla_core.running.scheduler import Observer, Scheduler
from urusilla_core.study.bounds import Spend
from urusilla_core.study.estimate_file import estimator
from urusilla_core.study.plan import PLAN_FILE, work_digest
from urusilla_core.study.receipt import RECEIPT_FILE

T = TypeVar("T")


@dataclass(frozen=True)
class Means:
    """How to run: one adapter, and perhaps one factory loader, for each receiver."""

    adapters: Sequence[EntryPoint]
    factories: Sequence[Callable[[], Factory] | None]
    concurrency: int
    observer: Observer = field(default_factory=Observer)


async def execute(approved: Approved, means: Means, stage: Callable[[Run], T]) -> T:
    """Returns what `stage` makes of the complete run. A stopped run is staged too, and raises."""
    root = approved.folder / runs.RUNS
    if not (lock := shared.try_lock(root / ".lock")):
        raise InputError(
            f"Another process is already running {approved.folder}. Wait for it; "
            f"`urusilla-lab report {approved.folder}` shows how far it is."
        )
    try:
        names = [entry.name for entry in means.adapters]
        suffix = "+".join(names) if len(set(names)) > 1 else names[0]
        folder = root / f"{canonical.short(work_digest(approved.plan))}-{suffix}"
        run = Run(folder, approved.plan, *read_journal(folder / JOURNAL_FILE))
        if isinstance(run.book.ending, Finish):
            means.observer.notice(
                f"This run is already complete. Nothing was sent. To start over, move {folder} "
                "out of the study."
            )
            runs.mark_latest(folder)
            return stage(runs.open_run(folder))
        entries = run.book.entries
        try:
            await _Session(approved, means, run).go()
        except BaseException:
            if run.book.entries > entries:
                with contextlib.suppress(UrusillaError):  # a full disk must not hide the cause
                    stage(run)
            raise
        return stage(run)
    finally:
        lock.release()


class _Session:
    """From one `start` entry to the next `stop` or `finish`."""

    def __init__(self, approved: Approved, means: Means, run: Run) -> None:
        self._approved, self._means, self._run = approved, means, run
        self._clients = Clients(run.plan, means.adapters, means.factories)
        self._run_id = run.book.starts[0][1].run_id if run.book.starts else str(uuid.uuid4())

    async def go(self) -> None:
        run = self._run
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._clients.close)
            await self._clients.open()
            earlier = None
            run.folder.mkdir(exist_ok=True)
            if not (run.folder / PLAN_FILE).exists():
                files.write_json(run.folder / PLAN_FILE, run.plan)
            if ceilings_file := self._approved.shared_ceilings:
                notice = self._means.observer.notice
                earlier = await stack.enter_async_context(
                    shared.joined(
                        ceilings_file, self._run_id, run.folder, run.plan, run.book, notice
                    )
                )
            writer = Writer(run.folder / JOURNAL_FILE, run.book, run.torn_bytes)
            stack.callback(writer.close)
            self._start(writer, earlier)
            try:
                _give_up_open_calls(writer)
                await self._schedule(writer, earlier.against_ceilings() if earlier else Spend())
            except BaseException as error:
                self._stop(writer, error)
                raise
            writer.append(Finish(clients_closed=await self._clients.close()))

    def _start(self, writer: Writer, earlier: Amount | None) -> None:
        run, approved = self._run, self._approved
        missing = max(_staged_entries(run.folder) - run.book.entries, 0)
        if run.book.starts:
            files.write_json(run.folder / PLAN_FILE, run.plan)  # its terms may be new
        files.write_json(run.folder / RECEIPT_FILE, approved.receipt)
        writer.append(
            Start(
                format=JOURNAL_FORMAT,
                run_id=self._run_id,
                plan_sha256=approved.receipt.plan_sha256,
                terms=run.plan.terms,
                approval=approved.approval,
                versions=self._clients.versions,
                clients=tuple(self._clients.records),
                concurrency=self._means.concurrency,
                earlier_commitments=earlier,
                torn_bytes=run.torn_bytes,
                missing_entries=missing,
            )
        )
        (run.folder / RESULT_FILE).unlink(missing_ok=True)
        runs.mark_latest(run.folder)

    async def _schedule(self, writer: Writer, earlier: Spend) -> None:
        plan, book = self._run.plan, self._run.book
        spent = charged(book.attempts.values(), plan.models)
        budget = Budget(plan.terms, self._approved.receipt.max_calls, spent, earlier)
        caller = Caller(plan, writer, budget, self._clients, estimator(self._approved.folder))
        scheduler = Scheduler(plan, book, budget, caller, self._means.observer)
        await scheduler.run(survey(plan, book), self._means.concurrency)

    def _stop(self, writer: Writer, error: BaseException) -> None:
        if isinstance(error, UrusillaError):
            # The journal may be shared, and this machine's paths are no part of the evidence.
            reason = str(error).replace(str(self._run.folder / JOURNAL_FILE), JOURNAL_FILE)
        elif isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
            reason = "It was interrupted."
        else:
            reason = f"It crashed with {type(error).__name__}."
        with contextlib.suppress(RunStopped):
            _give_up_open_calls(writer)
            writer.append(Stop(reason))


def _give_up_open_calls(writer: Writer) -> None:
    for attempt in writer.book.open_calls():
        writer.append(Settled(attempt.seq, "lost", error="the run stopped with it in flight"))


def _staged_entries(folder: Path) -> int:
    """How long the journal was when last staged, so that a cut-off tail stays on record."""
    try:
        return int(files.read_json(folder / RESULT_FILE)["journal"]["entries"])
    except (InputError, LookupError, TypeError, ValueError):
        return 0
