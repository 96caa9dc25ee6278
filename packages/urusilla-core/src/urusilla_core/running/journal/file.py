"""The journal's file. Each line carries the exact text that was hashed, and the digest before."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from urusilla_core.base import canonical, compat
from urusilla_core.base.errors import InputError, VerificationError
from urusilla_core.running.journal.entries import Event, Stamp
from urusilla_core.running.journal.index import JournalIndex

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
    return Stamp(seq, at, digest), _EVENTS.decode(msgspec.json.encode(compat.lift_entry(fields)))


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from file
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_journal(path: Path) -> tuple[JournalIndex, int]:
    """Every whole entry, checked, and the size of a torn last line."""
    journal = JournalIndex()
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
