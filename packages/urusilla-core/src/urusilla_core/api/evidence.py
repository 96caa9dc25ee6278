"""The commands that check a run, convert it, or keep it in the library."""

from pathlib import Path
from typing import Any

from urusilla_core.api import PathLike
from urusilla_core.lab.evidence import conversion, runcase, validation
from urusilla_core.lab.evidence import library as stored
from urusilla_core.lab.evidence.board import Listing, listings
from urusilla_core.lab.evidence.board_view import write_pages
from urusilla_core.lab.evidence.trace import TraceContract, check_trace
from urusilla_core.lab.records.source import Publication


def convert(
    path: PathLike,
    *,
    to: str,
    output: PathLike,
    public_text: bool = False,
    preregistration_uri: str | None = None,
    artifacts_uri: str | None = None,
) -> list[Path]:
    """Write a run as `chain`, `agent-result`, `hf-result`, `submission` or `runcase`."""
    publication = Publication(public_text, preregistration_uri, artifacts_uri)
    return conversion.convert(Path(path), to, Path(output), publication)


def checklist(
    path: PathLike,
    *,
    public_text: bool = False,
    preregistration_uri: str | None = None,
    artifacts_uri: str | None = None,
) -> list[dict[str, str]]:
    """The board's ten criteria, each `met`, `missing` or for a `reviewer`."""
    publication = Publication(public_text, preregistration_uri, artifacts_uri)
    return [each._asdict() for each in conversion.criteria(Path(path), publication)]


def validate(record: Any, *, schemas: PathLike | None = None) -> str:
    """Return the format of a record, or of the file at a path, or raise with every problem."""

    def check(document: Any) -> str:
        return runcase.validate_any(document, Path(schemas) if schemas else None)

    if isinstance(record, str | Path):
        return validation.validate_file(Path(record), check)
    return check(record)


def trace(
    file: PathLike,
    *,
    trigger: str,
    response: str,
    within: int,
    tail: int | None = None,
    table: bool = False,
    bound: int = 2,
) -> dict[str, Any]:
    """Search for a future that tells a shortened trace from the full one."""
    contract = TraceContract(trigger, response, within)
    return check_trace(Path(file), contract, tail=tail, table=table, bound=bound)


def import_files(
    *paths: PathLike, library: PathLike | None = None, schemas: PathLike | None = None
) -> list[dict[str, Any]]:
    """Validate, redact and store records in the evidence library, one copy a digest."""
    return stored.import_files(
        map(Path, paths), stored.library_folder(library), Path(schemas) if schemas else None
    )


def board(*, library: PathLike | None = None, html: PathLike | None = None) -> list[dict[str, Any]]:
    """What each entry of the library claims."""
    return [each.as_json() for each in export_board(library, html)[0]]


def export_board(
    library: PathLike | None, html: PathLike | None
) -> tuple[list[Listing], Path | None]:
    """Also returns the index of the pages, if they were asked for."""
    listed = listings(stored.read_library(stored.library_folder(library)))
    return listed, write_pages(Path(html), listed) if html else None
