"""A local, read-only library. What it holds is never run, fetched or taken as our measurement."""

import os
from pathlib import Path
from typing import Any

from urusilla_core.base import canonical, files, redaction
from urusilla_core.base.errors import InputError, ValidationError
from urusilla_core.lab.evidence import runcase, validation
from urusilla_core.lab.evidence.board import READERS, Listing, listings
from urusilla_core.lab.evidence.board_view import write_pages
from urusilla_core.lab.evidence.validation import LIBRARY_FORMAT, LibraryEntry
from urusilla_core.lab.records import (
    CHAIN_FORMAT,
)
from urusilla_core.running.journal.folder import RESULT_FILE, RUNS, locate
from urusilla_core.study.plan import PLAN_FILE


def _folder(chosen: str | Path | None) -> Path:
    import platformdirs

    default = platformdirs.user_data_path("urusilla-lab") / "library"
    return Path(chosen or os.environ.get("URUSILLA_LAB_LIBRARY") or default)


def import_files(
    *paths: str | Path, library: str | Path | None = None, schemas: str | Path | None = None
) -> list[dict[str, Any]]:
    """Validate, redact and store records, one copy a digest. If one fails, none is stored."""
    folder = _folder(library)
    entries = [(path, _entry(path, schemas)) for given in paths for path in _files_at(Path(given))]
    outcomes = []
    for path, entry in entries:
        target = folder / f"{entry.sha256.removeprefix('sha256:')}.json"
        if added := not target.exists():
            files.write_json(target, entry)
        outcomes.append(
            {
                "file": str(path),
                "sha256": entry.sha256,
                "added": added,
                "redactions": entry.redactions,
            }
        )
    return outcomes


def _files_at(path: Path) -> list[Path]:
    """A study or a run stands for its result, and any other folder for its JSON files."""
    if not path.is_dir():
        return [path]
    if (path / RUNS).is_dir() or (path / PLAN_FILE).exists():
        return [locate(path) / RESULT_FILE]
    if not (found := sorted(path.glob("*.json"))):
        raise InputError(f"{path} holds no run and no .json file. Name one that does.")
    return found


def _entry(path: Path, schemas: str | Path | None) -> LibraryEntry:
    with validation.naming(path):
        document = validation.read_record(path)
        name = validation.validate_record(document, schemas)
        if name not in (*READERS, *runcase.FORMATS):
            raise InputError(f"{path} is a {name}. Import results, Lab records or RunCase files.")
        document, redactions = redaction.mask_document(document)
        if name == CHAIN_FORMAT:
            _withhold_masked_content(document)
        try:
            validation.validate_record(document, schemas)
        except ValidationError as error:
            summary = "It is no longer valid once its secrets are masked. Remove them first."
            raise ValidationError(summary, error.problems) from None
    return LibraryEntry(LIBRARY_FORMAT, canonical.digest(document), redactions, document)


def _withhold_masked_content(chain: dict[str, Any]) -> None:
    """Masked text no longer hashes to its entry's digest, so the digest alone is kept."""
    for entry in (entry for hop in chain["hops"] for entry in hop["transcript"]):
        if canonical.sha256(entry["public_content"] or "") != entry["content_sha256"]:
            entry["public_content"] = None


def board(
    *, library: str | Path | None = None, html: str | Path | None = None
) -> list[dict[str, Any]]:
    """What each entry of the library claims."""
    return [each.as_json() for each in export_board(library, html)[0]]


def export_board(
    library: str | Path | None, html: str | Path | None
) -> tuple[list[Listing], Path | None]:
    """Also returns the index of the pages, if they were asked for."""
    entries = []
    for path in sorted(_folder(library).glob(f"{'[0-9a-f]' * 64}.json")):
        entry = files.read_stored(path, LibraryEntry, LIBRARY_FORMAT)
        if not canonical.digest(entry.document) == entry.sha256 == f"sha256:{path.stem}":
            raise InputError(f"{path} was changed after import. Delete it, and import it again.")
        entries.append(entry)
    listed = listings(entries)
    return listed, write_pages(Path(html), listed) if html else None
