"""The demo's study: what `init --from` writes, with the edits that a user would then make."""

import json
import re
import tempfile
from pathlib import Path

from urusilla_core.api.from_logs import TASKS_FILE, Wishes, scaffold_from_traffic
from urusilla_core.base import files
from urusilla_core.base.errors import InputError
from urusilla_core.cli.demo.demo_app import MAX_OUTPUT_TOKENS
from urusilla_core.cli.demo.process import CONTEXT_TOKENS
from urusilla_core.study.settings.study_file import STUDY_FILE
from urusilla_core.traffic.price_list import PriceList
from urusilla_core.traffic.readers import Logs

BEFORE, AFTER, POLICY = "before.jsonl", "after.jsonl", "policy.toml"
PRICES = "input=2.5,cached_input=0.25,output=10"
_MARK = "# Written by `urusilla-lab demo`, which rewrites this file each time."
_FORMATS = ["as-is", "raw", "json", "csv", "urusilla", "no-facts"]


def claim_folder(folder: Path) -> None:
    """Mark the folder as the demo's, and clear the recordings of its last time."""
    study = folder / STUDY_FILE
    if not (study.exists() and files.read_text(study).startswith(_MARK)):
        for path in (folder / name for name in (STUDY_FILE, TASKS_FILE, BEFORE, AFTER, POLICY)):
            if path.exists():
                raise InputError(
                    f"{path} is not the demo's, and was left as it is. Name another folder."
                )
        files.write(study, _MARK + "\n")
    for name in (BEFORE, AFTER):
        (folder / name).unlink(missing_ok=True)


def write_study(folder: Path, base_url: str, tasks: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "demo")
        scaffold_from_traffic(
            draft, Logs([folder / BEFORE]), Wishes(tasks, method="replay"), PriceList(PRICES)
        )
        settings, rows = (files.read_text(draft / name) for name in (STUDY_FILE, TASKS_FILE))
    edits = {
        "formats": _FORMATS,
        "stop": "never",
        "constrained_output": True,
        "base_url": base_url,
        "temperature": 0,
        "max_output_tokens": MAX_OUTPUT_TOKENS,
        "context_tokens": CONTEXT_TOKENS,
    }
    for name, value in edits.items():
        settings = re.sub(rf"(?m)^(# )?{name} = .*", f"{name} = {json.dumps(value)}", settings)
    files.write(folder / TASKS_FILE, rows)
    files.write(folder / STUDY_FILE, f"{_MARK}\n{settings}")
