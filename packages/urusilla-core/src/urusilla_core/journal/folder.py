"""Where runs live under a study, and how one is opened for reading."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from urusilla_core import canonical, files
from urusilla_core.errors import InputError, UrusillaError, VerificationError
from urusilla_core.journal.book import Book
from urusilla_core.journal.chain import JOURNAL_FILE, read_journal
from urusilla_core.journal.entries import Finish
from urusilla_core.study.plan import PLAN_FILE, Plan, digest_of, read_plan, work_digest
from urusilla_core.study.settings import Closed
from urusilla_core.study.study_file import STUDY_FILE

RUNS = "runs"
RESULT_FILE = "result.json"
_LATEST_FILE = "latest.json"
LATEST_FORMAT = "urusilla-lab-latest/1"


class Latest(Closed, frozen=True):
    format: str
    run: str


@dataclass(frozen=True)
class Run:
    folder: Path
    plan: Plan
    book: Book
    torn_bytes: int = 0


def mark_latest(run_folder: Path) -> None:
    files.write_json(run_folder.parent / _LATEST_FILE, Latest(LATEST_FORMAT, run_folder.name))


def locate(path: Path) -> Path:
    """`path` if it is a run folder, or else the latest run of the study there."""
    path = path.parent if path.name in (STUDY_FILE, JOURNAL_FILE, RESULT_FILE) else path
    if (path / JOURNAL_FILE).exists():
        return path
    runs = {journal.parent.name: journal for journal in path.glob(f"{RUNS}/*/{JOURNAL_FILE}")}
    if not runs:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Name a study or one of its runs.")
        raise InputError(
            f"{path} holds no {JOURNAL_FILE} and no run. Start one with: "
            f"urusilla-lab run {path} --adapter NAME"
        )
    pointer = path / RUNS / _LATEST_FILE
    latest = files.read_stored(pointer, Latest, LATEST_FORMAT).run if pointer.exists() else ""
    return (runs.get(latest) or max(runs.values(), key=lambda each: each.stat().st_mtime)).parent


def left_behind(study: Path) -> Path | None:
    """The latest run, if it has made calls that the study's plan would not go on from."""
    with contextlib.suppress(UrusillaError):
        folder = locate(study)
        if not folder.name.startswith(canonical.short(work_digest(read_plan(study)))):
            book, _ = read_journal(folder / JOURNAL_FILE)
            paid = any(attempt.counts for attempt in book.attempts.values())
            if paid and not isinstance(book.ending, Finish):
                return folder
    return None


def open_run(path: Path) -> Run:
    folder = locate(path)
    plan = read_plan(folder)
    book, torn_bytes = read_journal(folder / JOURNAL_FILE)
    if not book.starts:
        raise InputError(f"{folder / JOURNAL_FILE} has no entries yet. Run the study first.")
    for terms, sha256 in {(start.terms, start.plan_sha256) for _, start in book.starts}:
        if digest_of(replace(plan, terms=terms)) != sha256:
            raise VerificationError(
                f"{folder / PLAN_FILE} is not the plan that the journal's approval covers. "
                "Restore it from a copy."
            )
    for attempt in book.attempts.values():
        if not 0 <= attempt.call.receiver < len(plan.models):
            raise VerificationError(
                f"{folder / JOURNAL_FILE}, entry {attempt.seq}: the plan has no such receiver."
            )
    return Run(folder, plan, book, torn_bytes)
