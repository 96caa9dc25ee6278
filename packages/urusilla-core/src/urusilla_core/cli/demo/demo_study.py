"""The demo's two studies: the one that `init` writes, and the one that `init --from` does."""

import re
import tempfile
import tomllib
from pathlib import Path

from urusilla_core.api.from_logs import TASKS_FILE
from urusilla_core.api.new_study import init
from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError
from urusilla_core.formats.registry import LAB_FORMATS
from urusilla_core.study.settings.scaffold import template
from urusilla_core.study.settings.study_file import STUDY_FILE
from urusilla_core.study.tasks.task import MAX_TASKS

BEFORE, AFTER, POLICY = "before.jsonl", "after.jsonl", "policy.toml"
MATCHED = "matched"  # the default study's folder, inside the demo's
PRICES = "input=2.5,cached_input=0.25,output=10"
_MARK = "# Written by `urusilla-lab demo`, which rewrites this file each time."


def _is_the_demos(folder: Path) -> bool:
    return (study := folder / STUDY_FILE).exists() and files.read_text(study).startswith(_MARK)


def claim_folder(folder: Path) -> None:
    """Mark the folder as the demo's, and clear the recordings of its last time."""
    unmarked = [each for each in (folder, folder / MATCHED) if not _is_the_demos(each)]
    for each in unmarked:
        for path in (each / name for name in (STUDY_FILE, TASKS_FILE, BEFORE, AFTER, POLICY)):
            if path.exists():
                raise InputError(
                    f"{path} is not the demo's, and was left as it is. Name another folder."
                )
    for each in unmarked:
        files.write(each / STUDY_FILE, _MARK + "\n")
    for name in (BEFORE, AFTER):
        (folder / name).unlink(missing_ok=True)


def write_matched_study(folder: Path, model: str, base_url: str) -> None:
    """The default study, on the demo's model, which is too small to keep to a shape by itself."""
    text = template(STUDY_FILE).substitute(id=MATCHED)
    edits = {
        "name": f"name = {canonical.toml(model)}",
        "base_url": f"base_url = {canonical.toml(base_url)}",
        "# temperature": "temperature = 0",
        "# constrained_output": "constrained_output = true",
    }
    for key, line in edits.items():
        text = re.sub(rf"(?m)^{key} = .*", line.replace("\\", r"\\"), text)
    files.write(folder / TASKS_FILE, template(TASKS_FILE).template)
    files.write(folder / STUDY_FILE, f"{_MARK}\n{text}")


def write_study(folder: Path) -> None:
    """Every recorded call is a task. `init` overwrites nothing, so it writes elsewhere first."""
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "demo")
        init(draft, from_logs=folder / BEFORE, tasks=MAX_TASKS, price=PRICES)
        settings, rows = (files.read_text(draft / name) for name in (STUDY_FILE, TASKS_FILE))
    formats = dict.fromkeys([*tomllib.loads(settings)["formats"], *LAB_FORMATS])
    settings = re.sub(r"(?m)^formats = .*", f"formats = {canonical.toml([*formats])}", settings)
    files.write(folder / TASKS_FILE, rows)
    files.write(folder / STUDY_FILE, f"{_MARK}\n{settings}")
