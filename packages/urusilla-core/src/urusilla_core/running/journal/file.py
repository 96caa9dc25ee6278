"""The journal's file. Each line carries the exact text that was hashed, and the digest before it.

Appending loses nothing that was paid for, through a crash or a full disk.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError, RunStopped, VerificationError
from urusilla_core.running.journal.entries import Call, Event, Stamp, now
from urusilla_core.running.journal.index import JournalIndex
from urusilla_core.study.plan import CURRENT_RULES

JOURNAL_FILE = "journal.jsonl"
_EVENTS: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


def entry_line(event: Event, head: Stamp | None, at: str) -> tuple[Stamp, bytes]:
    seq = head.seq + 1 if head else 1
    fields = {"seq": seq, "at": at, **msgspec.to_builtins(event)}
    fields["previous_digest"] = head.digest if head else None
    material = canonical.dumps(fields)
    stamp = Stamp(seq, at, canonical.sha256(material))
    line = msgspec.json.encode(fields | {"digest_material": material, "digest": stamp.digest})
    return stamp, line + b"\n"


def _spells(material: str, fields: dict[str, Any]) -> bool:
    if msgspec.json.encode(fields, order="sorted") == material.encode():
        return True
    return canonical.dumps(fields) == canonical.dumps(canonical.parse(material))


def _read_entry(fields: Any, head: Stamp | None) -> tuple[Stamp, Event]:
    if not isinstance(fields, dict):
        raise ValueError("it is not an entry")
    material, digest = fields.pop("digest_material", None), fields.pop("digest", None)
    if not isinstance(material, str) or canonical.sha256(material) != digest:
        raise ValueError("its digest is not the hash of its digest_material")
    if not _spells(material, fields):
        raise ValueError("its fields differ from its digest_material")
    seq, at = fields.pop("seq", None), fields.pop("at", None)
    expected = (head.seq + 1, head.digest) if head else (1, None)
    if type(seq) is not int or (seq, fields.pop("previous_digest", None)) != expected:
        raise ValueError("it does not follow the entry before it: one was dropped, moved or added")
    if not (isinstance(at, str) and datetime.fromisoformat(at).tzinfo):
        raise ValueError("it has no time")
    return Stamp(seq, at, digest), _EVENTS.decode(msgspec.json.encode(fields))


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from file
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_journal(
    path: Path, billing_version: int = CURRENT_RULES.billing
) -> tuple[JournalIndex, int]:
    """Every whole entry, checked, and the size of a torn last line."""
    journal = JournalIndex(billing_version)
    for number, line in enumerate(_lines(path), 1):
        try:
            try:
                fields = canonical.parse(line.decode())
            except ValueError:
                if not line.endswith(b"\n"):
                    return journal, len(line)
                raise ValueError("it is not valid JSON") from None
            journal.add(*_read_entry(fields, journal.head))
        except (ValueError, msgspec.ValidationError) as error:
            raise VerificationError(
                f"{path}, entry {number}: {error}. The journal was changed after it was written. "
                "Restore it from a copy, or move this run's folder away to start again."
            ) from None
    return journal, 0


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
