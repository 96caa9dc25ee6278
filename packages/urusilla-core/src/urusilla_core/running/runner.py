"""Runs or resumes an approved study in its run folder."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from urusilla_core.base import files
from urusilla_core.base.errors import InputError, RunStopped, UrusillaError
from urusilla_core.running.budget import Budget, joined, try_lock
from urusilla_core.running.caller import Caller
from urusilla_core.running.clients import Clients
from urusilla_core.running.gate import Approved
from urusilla_core.running.journal import folder as runs
from urusilla_core.running.journal.entries import (
    JOURNAL_FORMAT,
    Amount,
    Finish,
    Look,
    Reused,
    Revision,
    Start,
    Stop,
    lost,
    now,
)
from urusilla_core.running.journal.file import JOURNAL_FILE, read_journal
from urusilla_core.running.journal.folder import RESULT_FILE, Run, earlier_runs
from urusilla_core.running.journal.index import charged
from urusilla_core.running.journal.writer import Writer
from urusilla_core.running.options import RunOptions
from urusilla_core.running.revisions.history import revisions
from urusilla_core.running.revisions.reuse import find_reusable
from urusilla_core.running.scheduler import Scheduler
from urusilla_core.running.scripts import read_back
from urusilla_core.running.scripts.replay import RunState
from urusilla_core.study.bounds import Spend
from urusilla_core.study.estimate_file import estimator
from urusilla_core.study.plan import PLAN_FILE, Plan
from urusilla_core.study.receipt import RECEIPT_FILE

T = TypeVar("T")
Looker = Callable[[Run, RunState], Look]  # judges the results so far, where a study may stop early


async def execute(
    approved: Approved, options: RunOptions, stage: Callable[[Run], T], look: Looker
) -> T:
    """Returns what `stage` makes of the complete run. A stopped run is staged too, and raises."""
    root = approved.folder / runs.RUNS
    if not (lock := try_lock(root / ".lock")):
        raise InputError(
            f"Another process is already running {approved.folder}. Wait for it; "
            f"`urusilla-lab report {approved.folder}` shows how far it is."
        )
    try:
        names = [entry.name for entry in options.adapters]
        suffix = "+".join(names) if len(set(names)) > 1 else names[0]
        folder = root / f"{approved.stored.revision}-{suffix}"
        run = Run(folder, approved.stored, *read_journal(folder / JOURNAL_FILE))
        if run.journal.finished:
            options.observer.notice(
                "This run is already complete, so nothing was sent. For a fresh sample, change "
                "`seed` in study.toml."
            )
            runs.mark_latest(folder)
            return stage(runs.open_run(folder))
        entries = run.journal.entries
        try:
            await _Session(approved, options, run, look).go()
        except BaseException:
            if run.journal.entries > entries:
                with contextlib.suppress(UrusillaError):  # a full disk must not hide the cause
                    stage(run)
            raise
        return stage(run)
    finally:
        lock.release()


class _Session:
    """From one `start` entry to the next `stop` or `finish`."""

    def __init__(self, approved: Approved, options: RunOptions, run: Run, look: Looker) -> None:
        self._approved = approved
        self._options = options
        self._run = run
        self._look = look
        self._clients = Clients(run.plan, options.adapters, options.factories)
        self._session = str(uuid.uuid4())

    async def go(self) -> None:
        run = self._run
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._clients.close)
            await self._clients.open()
            reused, history = self._look_back()
            earlier = None
            run.folder.mkdir(exist_ok=True)
            if not run.journal.starts:
                self._copy_plan()
            if ceilings_file := self._approved.shared_ceilings:
                notice = self._options.observer.notice
                earlier = await stack.enter_async_context(
                    joined(ceilings_file, self._session, run, reused, notice)
                )
            writer = Writer(run.folder / JOURNAL_FILE, run.journal, run.torn_bytes)
            stack.callback(writer.close)
            self._start(writer, earlier, history)
            try:
                _give_up_open_calls(writer)
                for entry in reused:
                    writer.append(entry)
                await self._schedule(writer, earlier.against_ceilings() if earlier else Spend())
            except BaseException as error:
                self._stop(writer, error)
                raise
            writer.append(Finish(clients_closed=await self._clients.close()))

    def _look_back(self) -> tuple[list[Reused], tuple[Revision, ...]]:
        """The calls that other revisions have already made for this one, and their list."""
        run, notice = self._run, self._options.observer.notice
        found = earlier_runs(self._approved.folder, but=run.folder)
        for problem in found.problems:
            notice(problem)
        sources = [each for each in found.runs if each.adapter == self._options.adapters[0].name]
        reused = find_reusable(run.plan, run.journal, sources).entries if sources else []
        if reused:
            notice(f"Reusing {len(reused):,} call(s) from earlier revisions, at no cost.")
        known = [run, *found.runs] if run.journal.starts else found.runs
        return reused, revisions(known, run.stored, now())

    def _copy_plan(self) -> None:
        files.write(self._run.folder / PLAN_FILE, self._run.stored.unchanged_bytes())

    def _start(self, writer: Writer, earlier: Amount | None, history: tuple[Revision, ...]) -> None:
        run, approved, starts = self._run, self._approved, self._run.journal.starts
        missing = max(_staged_entries(run.folder) - run.journal.entries, 0)
        if starts:
            self._copy_plan()  # its terms may be new
        if starts and run.was_staged_by_an_earlier_release:
            _keep_staged_result(run.folder)
        files.write_json(run.folder / RECEIPT_FILE, approved.receipt.document)
        writer.append(
            Start(
                format=JOURNAL_FORMAT,
                run_id=starts[0][1].run_id if starts else str(uuid.uuid4()),
                plan_sha256=run.stored.sha256,
                stored_terms=run.stored.terms,
                approval=approved.approval,
                versions=self._clients.versions,
                clients=tuple(self._clients.records),
                concurrency=self._options.concurrency,
                earlier_commitments=earlier,
                torn_bytes=run.torn_bytes,
                missing_entries=missing,
                session=self._session,
                revisions=history,
            )
        )
        (run.folder / RESULT_FILE).unlink(missing_ok=True)
        runs.mark_latest(run.folder)

    async def _schedule(self, writer: Writer, earlier: Spend) -> None:
        plan, journal = self._run.plan, self._run.journal
        spent = charged(journal.attempts.values(), plan.callees)
        budget = Budget(plan.terms, self._approved.receipt.receipt.max_calls, spent, earlier)
        caller = Caller(plan, writer, budget, self._clients, estimator(self._approved.folder))
        scheduler = Scheduler(
            caller,
            self._options.observer,
            self._approved.extension,
            lambda state: writer.append(self._look(self._run, state)),
        )
        try:
            await scheduler.run(self._options.concurrency)
        except BaseException:
            with contextlib.suppress(RunStopped):  # a full disk must not hide the cause
                _read_back(plan, writer)
            raise
        _read_back(plan, writer)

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


def _read_back(plan: Plan, writer: Writer) -> None:
    for entry in read_back.unread(plan, writer.journal):
        writer.append(entry)


def _give_up_open_calls(writer: Writer) -> None:
    for attempt in writer.journal.open_calls():
        writer.append(lost(attempt.seq))


def _keep_staged_result(folder: Path) -> None:
    """Today's rules could not write it again."""
    if (folder / RESULT_FILE).exists():
        files.write(folder / runs.EARLIER_RESULT_FILE, files.read_bytes(folder / RESULT_FILE))


def _staged_entries(folder: Path) -> int:
    """How long the journal was when last staged, so that a cut-off tail stays on record."""
    try:
        return int(files.read_json(folder / RESULT_FILE)["journal"]["entries"])
    except (InputError, LookupError, TypeError, ValueError):
        return 0
