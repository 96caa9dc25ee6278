"""The study that the demo runs: look-ups, which so small a model can often solve."""

from pathlib import Path

from urusilla_core import files
from urusilla_core.errors import InputError
from urusilla_core.localmodel.process import CONTEXT_TOKENS, MODEL
from urusilla_core.settings.study_file import STUDY_FILE

_MARK = "# Written by `urusilla-lab demo`, which rewrites this file each time."


def check_folder(folder: Path) -> None:
    path = folder / STUDY_FILE
    if path.exists() and not files.read_text(path).startswith(_MARK):
        raise InputError(f"{path} is not the demo's, and was left as it is. Name another folder.")


def write_study(folder: Path, base_url: str, tasks: int) -> None:
    files.write(
        folder / STUDY_FILE,
        f"""{_MARK}
id = "demo"
tasks = "builtin:lookup"
task_count = {tasks}
teaching = "primer"
constrained_output = true

[model]
name = "{MODEL}"
base_url = "{base_url}"
temperature = 0
max_output_tokens = 32
context_tokens = {CONTEXT_TOKENS}
""",
    )
