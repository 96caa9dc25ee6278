"""What holds for each run of each release. The figures of one release have a file of their own."""

import json
import shutil
from pathlib import Path

import pytest

import urusilla_core
from support.stored import resume_with
from support.studies import ROOT, always_right, edit_json

FIXTURES = ROOT / "tests/fixtures"
RUNS = sorted(str(path.parent.relative_to(FIXTURES)) for path in FIXTURES.rglob("journal.jsonl"))
CORRECTED = ("28998e6/cache-outside-prompt/", "28998e6/finished/", "format-1/constrained/")


@pytest.fixture
def stored(tmp_path):
    return lambda name: (
        shutil.copytree(FIXTURES / name.split("/")[0], tmp_path / "stored")
        / (name.partition("/")[2])
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("result*.json")}


@pytest.mark.parametrize("name", RUNS)
def test_it_verifies_and_shows_its_trials_and_its_result_is_not_rewritten(stored, name):
    before = contents(run := stored(name))
    assert bool(urusilla_core.verify(run)["corrected"]) == name.startswith(CORRECTED)
    trials = urusilla_core.report(run, html="page.html", csv="trials.csv")["trials"]
    assert len(Path("trials.csv").read_text().splitlines()) > len(trials)
    assert all(trial["arm"] in Path("page.html").read_text() for trial in trials)
    assert contents(run) == before


def test_a_finished_run_that_is_run_again_keeps_its_staged_result(stored):
    before = contents(study := stored("28998e6/cache-outside-prompt"))
    result, sent = resume_with(None, study, "autogen")
    assert (sent, result["arms"]["raw"]["cost"], contents(study)) == ([], "0.0678", before)


def test_an_unfinished_run_that_is_resumed_keeps_what_was_staged(stored):
    (before,) = contents(study := stored("40298ed/matched-half")).values()
    resume_with(always_right(study), study, "camel")
    assert next(study.glob("runs/*/result.earlier-release.json")).read_bytes() == before
    assert urusilla_core.verify(study)["corrected"] == []


def test_a_figure_that_was_edited_in_an_old_result_is_not_passed_in_silence(stored):
    (path,) = contents(study := stored("40298ed/matched"))
    edit_json(path, lambda result: result["arms"]["urusilla"].update(total_tokens=1))
    (found,) = urusilla_core.verify(study)["corrected"]
    assert (found["figure"], found["was"]) == ("arms.urusilla.total_tokens", 1)


def test_every_stored_audit_and_comparison_validates():
    root = Path(__file__).parents[1] / "fixtures"
    stored = [*root.rglob("*audit*.json"), *root.rglob("*compare*.json")]
    kinds = {urusilla_core.validate(path) for path in stored}
    assert kinds == {"urusilla-lab-audit/1", "urusilla-lab-comparison/1"}
    broken = json.loads(stored[0].read_text()) | {"calls": 0}
    Path("broken.json").write_text(json.dumps(broken))
    with pytest.raises(urusilla_core.ValidationError, match="add up"):
        urusilla_core.validate("broken.json")
