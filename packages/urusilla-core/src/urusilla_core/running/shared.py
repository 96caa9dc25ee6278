"""A ceiling that several studies share. They take turns, and each sees what the others spent."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import filelock

from urusilla_core import files
from urusilla_core.errors import InputError, UrusillaError
from urusilla_core.journal.book import Book, charged
from urusilla_core.journal.chain import JOURNAL_FILE, read_journal
from urusilla_core.journal.entries import Amount
from urusilla_core.journal.shared_spend import SHARED_FORMAT, Member, SharedSpend
from urusilla_core.study.bounds import Spend
from urusilla_core.study.plan import Plan, read_plan


def _spent(book: Book, plan: Plan) -> Amount:
    return Amount.of(charged(book.attempts.values(), plan.models), priced=plan.priced)


def try_lock(path: Path) -> filelock.BaseFileLock | None:
    """The lock, or None while another process holds it. The system frees it when one dies."""
    lock = filelock.FileLock(path, timeout=0)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        return None
    except OSError as error:
        raise InputError(f"Cannot lock {path}: {error.strerror}.") from None
    return lock


@contextlib.asynccontextmanager
async def joined(
    ceilings_file: Path,
    run_id: str,
    folder: Path,
    plan: Plan,
    book: Book,
    notice: Callable[[str], None],
) -> AsyncIterator[Amount]:
    """Hold the shared ceiling for one run. Yields what other runs have committed."""
    path = ceilings_file.resolve().with_suffix(".spent.json")
    if not (lock := try_lock(path.with_suffix(".lock"))):
        notice(f"Waiting for another study that is spending from {ceilings_file}.")
    while not lock:
        await asyncio.sleep(0.2)
        lock = try_lock(path.with_suffix(".lock"))
    try:
        runs = files.read_stored(path, SharedSpend, SHARED_FORMAT).runs if path.exists() else {}
        currency = plan.currency if plan.priced else None
        capped = plan.terms.shared_ceilings and plan.terms.shared_ceilings.max_cost is not None
        earlier, priced = Spend(), plan.priced
        for other, member in runs.items():
            if other == run_id:
                continue
            spent = member.spent or _recount(path, member)
            priced &= member.currency == currency and spent.cost is not None
            if capped and not priced:
                raise InputError(
                    f"{path}: the run {member.folder} has no cost in {currency}, so a shared "
                    "`max_cost` cannot count it. Start a new shared file."
                )
            runs[other] = Member(member.folder, member.currency, spent)
            earlier += spent.against_ceilings()

        def record(spent: Amount | None) -> None:
            relative = Path(os.path.relpath(folder.resolve(), path.parent)).as_posix()
            runs[run_id] = Member(relative, currency, spent)
            files.write_json(path, SharedSpend(SHARED_FORMAT, runs))

        record(None)
        try:
            yield Amount.of(earlier, priced=priced)
        finally:
            # If this fails, the next run counts our journal instead.
            with contextlib.suppress(UrusillaError):
                record(_spent(book, plan))
    finally:
        lock.release()


def _recount(path: Path, member: Member) -> Amount:
    folder = path.parent / member.folder
    if not folder.exists():
        raise InputError(
            f"{path}: the run {member.folder} died and its folder is gone, so its spend is "
            "unknown. Put the folder back, or write its `spent` into that file."
        )
    return _spent(read_journal(folder / JOURNAL_FILE)[0], read_plan(folder))
