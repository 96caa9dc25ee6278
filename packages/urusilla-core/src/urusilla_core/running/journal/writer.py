"""Appends to a journal, and loses nothing that was paid for, through a crash or a full disk."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from urusilla_core.base import files
from urusilla_core.base.errors import RunStopped
from urusilla_core.running.journal.entries import Call, Event, Stamp, now
from urusilla_core.running.journal.file import entry_line
from urusilla_core.running.journal.index import JournalIndex

_BALLAST_BYTES = files.MIB
# Handing work to a thread takes longer than this while the event loop is busy.
_QUICK_FSYNC_S = 0.002
# Below this rate, waiting for other calls costs more than the fsyncs that it saves.
_BUSY_SYNCS_PER_S = 200
_LONGEST_UNSYNCED_S = 0.5


class Writer:
    def __init__(self, path: Path, journal: JournalIndex, torn_bytes: int) -> None:
        self.journal = journal
        self._path = path
        self._durable = journal.entries
        self._fsync_s = 0.0
        self._fsync_error: OSError | None = None
        self._syncs = 0
        self._opened_at = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._syncing: asyncio.Future[None] | None = None
        self._failure: RunStopped | None = None
        # Disk space that is given back when the disk fills, for the replies then in flight.
        self._ballast = path.with_name(".ballast")
        try:
            self._file = open(path, "a+b", buffering=0, opener=files.open_privately)  # noqa: SIM115
            self._size = self._file.truncate(path.stat().st_size - torn_bytes)
            self._file.seek(max(self._size - 1, 0))
            if self._file.read(1) not in (b"", b"\n"):
                self._write(b"\n")
        except OSError as error:
            raise self._stopped(error) from None
        files.sync_folder(path.parent)
        try:
            self._ballast.write_bytes(os.urandom(_BALLAST_BYTES))
        except OSError:
            self._drop_ballast()

    def append(self, event: Event) -> Stamp:
        """Once this returns the entry survives a kill; after `sync`, a power cut too."""
        if self._failure and isinstance(event, Call):
            raise self._failure
        stamp, line = entry_line(event, self.journal.head, now())
        try:
            self._write(line)
        except OSError as error:
            had_ballast = self._failure is None
            self._failure = self._stopped(error)
            self._drop_ballast()
            if had_ballast:
                return self.append(event)
            raise self._failure from None
        self.journal.add(stamp, event)
        return stamp

    async def sync(self) -> None:
        """In a busy run or on a slow disk, callers who wait at the same time share one fsync."""
        wanted = self.journal.entries
        self._syncs += 1
        if self._syncs > _BUSY_SYNCS_PER_S * max(time.monotonic() - self._opened_at, 0.25):
            await asyncio.sleep(0)  # every call that is ready writes its entry first
        while self._durable < wanted:
            if self._fsync_s < _QUICK_FSYNC_S:
                self._fsync()
                return
            if self._syncing is None or self._syncing.done():
                self._syncing = asyncio.ensure_future(asyncio.to_thread(self._fsync))
            await asyncio.shield(self._syncing)

    def sync_soon(self) -> None:
        """The next call's sync usually covers a reply. This covers it when that call is far off."""
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LONGEST_UNSYNCED_S, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        with contextlib.suppress(RunStopped):  # the next call will meet the same failure
            self._fsync()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._drop_ballast()
        with contextlib.suppress(OSError), self._file:
            os.fsync(self._file.fileno())

    def _fsync(self) -> None:
        # The system reports a lost write only once, so a later success would prove nothing.
        if self._fsync_error:
            raise self._stopped(self._fsync_error)
        written, started = self.journal.entries, time.monotonic()
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            self._fsync_error = error
            raise self._stopped(error) from None
        self._durable = max(self._durable, written)
        self._fsync_s = 0.8 * self._fsync_s + 0.2 * (time.monotonic() - started)

    def _write(self, line: bytes) -> None:
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            self._file.truncate(self._size)
            raise
        self._size += len(line)

    def _drop_ballast(self) -> None:
        with contextlib.suppress(OSError):
            self._ballast.unlink()

    def _stopped(self, error: OSError) -> RunStopped:
        return RunStopped(f"Cannot write {self._path}: {error.strerror}. Make room on the disk.")
