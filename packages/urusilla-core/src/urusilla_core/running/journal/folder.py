"""Where runs live under a study, and how one is opened for reading."""

from dataclasses import dataclass, field
from pathlib import Path

from urusilla_core.base import files
from urusilla_core.base.errors import InputError, UrusillaError, VerificationError
from urusilla_core.base.files import Closed
from urusilla_core.running.journal.file import JOURNAL_FILE, read_journal
from urusilla_core.running.journal.index import JournalIndex
from urusilla_core.study.plan import PLAN_FILE, Plan
from urusilla_core.study.settings.study_file import STUDY_FILE
from urusilla_core.study.stored_plan import StoredPlan, read_plan

RUNS = "runs"
RESULT_FILE = "result.json"
EARLIER_RESULT_FILE = "result.earlier-release.json"  # of a run that has been resumed since
_LATEST_FILE = "latest.json"
LATEST_FORMAT = "urusilla-lab-latest/1"


class Latest(Closed, frozen=True):
    format: str
    run: str


@dataclass(frozen=True)
class Run:
    folder: Path
    stored: StoredPlan
    journal: JournalIndex
    torn_bytes: int = 0

    @property
    def plan(self) -> Plan:
        return self.stored.plan

    @property
    def started_at(self) -> str:
        return self.journal.starts[0][0].at

    @property
    def was_staged_by_an_earlier_release(self) -> bool:
        return self.journal.starts[-1][1].is_of_an_earlier_release

    @property
    def adapter(self) -> str:
        return self.journal.starts[0][1].clients[0].adapter


def run_folders(study: Path) -> list[Path]:
    return sorted(journal.parent for journal in study.glob(f"{RUNS}/*/{JOURNAL_FILE}"))


def has_run(study: Path, stored: StoredPlan) -> bool:
    return any(each.name.startswith(stored.revision) for each in run_folders(study))


def mark_latest(run_folder: Path) -> None:
    files.write_json(run_folder.parent / _LATEST_FILE, Latest(LATEST_FORMAT, run_folder.name))


def locate(path: Path) -> Path:
    """`path` if it is a run folder, or else the latest run of the study there."""
    path = path.parent if path.name in (STUDY_FILE, JOURNAL_FILE, RESULT_FILE) else path
    if (path / JOURNAL_FILE).exists():
        return path
    runs = {folder.name: folder / JOURNAL_FILE for folder in run_folders(path)}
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


def open_run(path: Path) -> Run:
    folder = locate(path)
    stored = read_plan(folder)
    journal, torn_bytes = read_journal(folder / JOURNAL_FILE)
    if not journal.starts:
        raise InputError(f"{folder / JOURNAL_FILE} has no entries yet. Run the study first.")
    for start in {(each.terms, each.plan_sha256): each for _, each in journal.starts}.values():
        if stored.sha256_under(start.stored_terms) != start.plan_sha256:
            raise VerificationError(
                f"{folder / PLAN_FILE} is not the plan that the journal's approval covers. "
                "Restore it from a copy."
            )
    for attempt in journal.attempts.values():
        if not 0 <= attempt.call.receiver < len(stored.plan.callees):
            raise VerificationError(
                f"{folder / JOURNAL_FILE}, entry {attempt.seq}: the plan has no such receiver."
            )
    return Run(folder, stored, journal, torn_bytes)


@dataclass
class EarlierRuns:
    runs: list[Run] = field(default_factory=list)  # oldest first
    problems: list[str] = field(default_factory=list)


def earlier_runs(study: Path, but: Path | None = None) -> EarlierRuns:
    found = EarlierRuns()
    for folder in run_folders(study):
        if folder == but or not (folder / JOURNAL_FILE).stat().st_size:
            continue
        try:
            found.runs.append(open_run(folder))
        except UrusillaError as error:
            found.problems.append(f"The calls in {folder} cannot be reused. {error}")
    found.runs.sort(key=lambda run: run.started_at)
    return found
