"""Writes a new study that passes preflight as it is."""

import re
from importlib.resources import files as package_files
from pathlib import Path
from string import Template

from urusilla_core import downloads, files
from urusilla_core.errors import InputError
from urusilla_core.settings.study_file import STUDY_FILE


def scaffold(folder: Path, *, lab: bool) -> list[Path]:
    templates = package_files("urusilla_core.settings") / "templates"
    has_capsule = downloads.CAPSULE.cached.exists()
    study = Template((templates / ("lab.toml" if lab else STUDY_FILE)).read_text("utf-8"))
    contents = {
        folder / STUDY_FILE: study.substitute(
            id=re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")[:48] or "study",
            teaching="capsule" if has_capsule else "primer",
            teaching_note=""
            if has_capsule
            else '        # to submit, run `urusilla-lab fetch` and make this "capsule"',
        )
    }
    if not lab:
        contents[folder / "tasks.jsonl"] = (templates / "tasks.jsonl").read_text("utf-8")
    if (folder / STUDY_FILE).exists():
        raise InputError(f"{folder / STUDY_FILE} exists, and was left as it is. Name a new folder.")
    written = [path for path in contents if not path.exists()]
    for path in written:
        files.write(path, contents[path])
    return written
