"""Writes a new study that passes preflight as it is."""

import re
from importlib.resources import files as package_files
from pathlib import Path
from string import Template

from urusilla_core.base import downloads, files
from urusilla_core.base.errors import InputError
from urusilla_core.study.settings.study_file import STUDY_FILE


class NewStudy(list[Path]):
    """The files that were written, with what the command says about them."""

    def __init__(self, paths: list[Path], notes: list[str]) -> None:
        super().__init__(paths)
        self.notes = notes


def template(name: str) -> Template:
    return Template((package_files(__package__) / "templates" / name).read_text("utf-8"))


def study_id(folder: Path) -> str:
    return re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")[:48] or "study"


def check_is_new(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists, and was left as it is. Name a new folder.")


def write_new(contents: dict[Path, str]) -> list[Path]:
    written = [path for path in contents if not path.exists()]
    for path in written:
        files.write(path, contents[path])
    return written


def scaffold(folder: Path, *, lab: bool) -> NewStudy:
    check_is_new(folder / STUDY_FILE)
    has_capsule = downloads.CAPSULE.cached.exists()
    contents = {
        folder / STUDY_FILE: template("lab.toml" if lab else STUDY_FILE).substitute(
            id=study_id(folder),
            teaching="capsule" if has_capsule else "primer",
            teaching_note=""
            if has_capsule
            else '        # to submit, run `urusilla-lab fetch` and make this "capsule"',
        )
    }
    if not lab:
        contents[folder / "tasks.jsonl"] = template("tasks.jsonl").template
    return NewStudy(write_new(contents), [])
