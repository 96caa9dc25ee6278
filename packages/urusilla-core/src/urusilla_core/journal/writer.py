"""Appends to the journal, so that a crash or a full disk loses nothing that was paid for."""

import asyncio
import contextlib
import os
from datetime import UTC, datetime
from pathlib import Path

from urusilla_core import files
from urusilla_core.errors import RunStopped
from urusilla_core.journal.book import Book
from urusilla_core.journal.chain import entry_line
from urusilla_core.journal.entries import Call, Event, Stamp

_BALLAST_BYTES = files.MIB


class Writer:
    def __init__(self, path: Path, book: Book, torn_bytes: int) -> None:
        self.book = book
        self._path = path
        self._durable = book.entries
        self._syncing: asyncio.Future[None] | None = None
        self._failure: RunStopped | None = None
        # Disk space that is given back when the disk fills, for the replies then in flight.
        self._ballast = path.with_name(".ballast")
        try:
            self._file = path.open("a+b", buffering=0)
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
        at = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        stamp, line = entry_line(event, self.book.head, at)
        try:
            self._write(line)
        except OSError as error:
            had_ballast, self._failure = self._failure is None, self._stopped(error)
            self._drop_ballast()
            if had_ballast:
                return self.append(event)
            raise self._failure from None
        self.book.add(stamp, event)
        return stamp

    async def sync(self) -> None:
        """Callers who wait at the same time share one fsync."""
        wanted = self.book.entries
        while self._durable < wanted:
            if self._syncing is None or self._syncing.done():
                self._syncing = asyncio.ensure_future(self._fsync())
            await asyncio.shield(self._syncing)

    def close(self) -> None:
        self._drop_ballast()
        with contextlib.suppress(OSError), self._file:
            os.fsync(self._file.fileno())

    async def _fsync(self) -> None:
        written = self.book.entries
        try:
            await asyncio.to_thread(os.fsync, self._file.fileno())
        except OSError as error:
            raise self._stopped(error) from None
        self._durable = written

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
