"""Opens the runs that a study already has."""

from dataclasses import dataclass, field
from pathlib import Path

from urusilla_core.errors import UrusillaError
from urusilla_core.running.journal.folder import Run, open_run, run_folders
from urusilla_core.running.journal.lines import JOURNAL_FILE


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
