"""Ceilings. A call's worst case is held before it is sent, at any concurrency.

Studies that share a ceiling take turns, and each sees what the others spent.
"""

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path

import filelock

from urusilla_core.base import files
from urusilla_core.base.errors import InputError, RunStopped, UrusillaError
from urusilla_core.base.files import Closed
from urusilla_core.running.journal.entries import Amount, Reused
from urusilla_core.running.journal.file import JOURNAL_FILE, read_journal
from urusilla_core.running.journal.folder import Run
from urusilla_core.running.journal.index import Attempt
from urusilla_core.study.bounds import Spend
from urusilla_core.study.plan import Plan, Terms
from urusilla_core.study.stored_plan import read_plan


class Budget:
    def __init__(self, terms: Terms, call_cap: int, spent: Spend, earlier: Spend) -> None:
        self._terms = terms
        self._call_cap = call_cap
        self._earlier = earlier
        self._held = self._earmarked = Spend()
        self._changed = asyncio.Event()
        self.spent = spent

    def _crossed(self, more: Spend) -> str | None:
        total, shared = self.spent + more, self._terms.shared_ceilings
        if own := total.crosses(self._terms.ceilings):
            return f"the ceiling {own}"
        if shared and (pooled := (total + self._earlier).crosses(shared)):
            return f"the shared ceiling {pooled}"
        return None

    async def earmark(self, worst: Spend, room: Callable[[], Spend]) -> None:
        """Admit a matched set. Near a ceiling sets run one at a time, so few are left unmatched."""
        while self._earmarked.calls and self._crossed(self._earmarked + worst):
            await self._changed.wait()
        if crossed := self._crossed(room()):
            raise _no_room(crossed)
        self._earmarked += worst

    def unmark(self, worst: Spend) -> None:
        self._earmarked -= worst
        self._wake()

    async def hold(self, worst: Spend) -> None:
        while crossed := self._crossed(self._held + worst):
            if not self._held.calls:
                raise _no_room(crossed)
            await self._changed.wait()
        if self.spent.calls + self._held.calls >= self._call_cap:
            raise RunStopped(
                f"The approval covers {self._call_cap:,} calls, and failed attempts have used up "
                "what was left. To approve the rest, raise `retries` under [limits], run preflight "
                "and approve the new code. Finished calls are reused."
            )
        self._held += worst

    def settle(self, worst: Spend, charge: Spend) -> None:
        self._held -= worst
        self.spent += charge
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _no_room(ceiling: str) -> RunStopped:
    return RunStopped(
        f"The next calls might cross {ceiling}. To go on, raise it, run preflight and approve the "
        "new code."
    )


SHARED_FORMAT = "urusilla-lab-shared-spend/1"


class Member(Closed, frozen=True, omit_defaults=True):
    folder: str
    currency: str | None  # None for a run without prices
    spent: Amount | None  # None while it runs, and after it dies
    inode: int | None = None  # of its folder, until `spent` is known: a move keeps it, a copy not


class SharedSpend(Closed, frozen=True):
    format: str
    runs: dict[str, Member]  # by session: one start of a run, up to its stop


def _by_session(attempts: Iterable[Attempt], plan: Plan) -> dict[str, Spend]:
    spent: dict[str, Spend] = defaultdict(Spend)
    for attempt in attempts:
        spent[attempt.session] += attempt.charge(plan.callees[attempt.call.receiver])
    return spent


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
    ceilings_file: Path, session: str, run: Run, reused: list[Reused], notice: Callable[[str], None]
) -> AsyncIterator[Amount]:
    """Hold the shared ceiling for one session. Yields what is committed outside this run.

    Each call is booked under the session that sent it. So it counts once, however many copies of
    the study or later revisions hold it.
    """
    path = ceilings_file.resolve().with_suffix(".spent.json")
    if not (lock := try_lock(path.with_suffix(".lock"))):
        notice(f"Waiting for another study that is spending from {ceilings_file}.")
    while not lock:
        await asyncio.sleep(0.2)
        lock = try_lock(path.with_suffix(".lock"))
    try:
        plan, journal = run.plan, run.journal
        booked = files.read_stored(path, SharedSpend, SHARED_FORMAT).runs if path.exists() else {}
        currency = plan.currency if plan.priced else None
        folder = Path(os.path.relpath(run.folder.resolve(), path.parent)).as_posix()
        held = _by_session([*journal.attempts.values(), *map(journal.attempt_from, reused)], plan)
        capped = plan.terms.shared_ceilings and plan.terms.shared_ceilings.max_cost is not None
        earlier, priced = Spend(), plan.priced
        for other in dict.fromkeys([*booked, *held]):
            member, ours = booked.get(other), held.get(other, Spend())
            here = Amount.of(ours, priced=plan.priced)
            spent = member and member.spent
            if member and not spent:
                spent = _recount(_folder_of(path, member, run if other in held else None), other)
            if not (member and spent) or (other in held and _covers(here, spent)):
                booked[other] = Member(member.folder if member else folder, currency, here)
                continue
            priced &= not spent.calls or (member.currency == currency and spent.cost is not None)
            if capped and not priced:
                raise InputError(
                    f"{path}: the run {member.folder} has no cost in {currency}, so a shared "
                    "`max_cost` cannot count it. Start a new shared file."
                )
            booked[other] = Member(member.folder, member.currency, spent)
            earlier += (spent.against_ceilings() - ours).or_more(Spend())

        def record(spent: Amount | None) -> None:
            inode = None if spent else run.folder.stat().st_ino
            booked[session] = Member(folder, currency, spent, inode)
            files.write_json(path, SharedSpend(SHARED_FORMAT, booked), is_private=False)

        record(None)
        try:
            yield Amount.of(earlier, priced=priced)
        finally:
            # If this fails, the next run counts our journal instead.
            with contextlib.suppress(UrusillaError):
                sent = _by_session(journal.attempts.values(), plan)[session]
                record(Amount.of(sent, priced=plan.priced))
    finally:
        lock.release()


def _covers(here: Amount, booked: Amount) -> bool:
    """Whether this run holds all that was booked, in which case its prices are the latest word."""
    loses_cost = here.cost is None and booked.cost is not None
    return here.calls >= booked.calls and here.tokens >= booked.tokens and not loses_cost


def _folder_of(path: Path, dead: Member, holder: Run | None) -> Path:
    """`holder` has some of its calls. If that is a copy, the original may have made more."""
    if (folder := path.parent / dead.folder).exists():
        return folder
    moved = holder and holder.folder.parent / folder.name
    if moved and moved.exists() and dead.inode in (None, moved.stat().st_ino):
        return moved
    raise InputError(
        f"{path}: the run {dead.folder} died and its folder is gone, so its spend is unknown. "
        "Put the folder back. Or in that file, write its new `folder` or what it `spent`."
    )


def _recount(folder: Path, session: str) -> Amount:
    """What a session that died had spent."""
    plan = read_plan(folder).plan
    journal, _ = read_journal(folder / JOURNAL_FILE)
    return Amount.of(_by_session(journal.attempts.values(), plan)[session], priced=plan.priced)
