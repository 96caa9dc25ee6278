"""What an earlier release stored must open, verify and resume. Never regenerate the fixtures."""

import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import urusilla_core
from support.provider import Provider
from support.studies import ROOT, always_right


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "stored"))


def read(path):
    return json.loads(path.read_text())


COMPLETE = {
    "finished": True,
    "half-finished": False,
    "own-format": True,
    "fallback": True,
    "adaptive": True,
    "extra-arms": True,
    "constrained": True,
    "shared-ceiling/first": True,
    "shared-ceiling/second": False,
    "leaked-contract": False,
}


@pytest.mark.parametrize(("name", "complete"), COMPLETE.items())
def test_a_stored_run_opens_and_verifies(stored, name, complete):
    study = stored / name
    assert urusilla_core.verify(study)["complete"] is complete
    assert urusilla_core.report(study, html="page.html", csv="trials.csv")["complete"] is complete
    formats = {
        urusilla_core.validate(path) for path in study.rglob("*.json*") if "tasks" not in path.name
    }
    assert formats >= {
        f"urusilla-lab-{each}/1" for each in ("plan", "receipt", "journal", "latest")
    }


def test_a_finished_study_keeps_its_code_and_its_result(stored):
    study = stored / "finished"
    code = read(study / "receipt.json")["approval_code"]
    staged = read(next(study.glob("runs/*/result.json")))
    assert urusilla_core.preflight(study)["approval_code"] == code
    with Provider(port=urlsplit(read(study / "plan.json")["model"]["base_url"]).port) as provider:
        assert urusilla_core.run_sync(study, adapter="autogen,camel", approve=code) == staged
    assert provider.requests == []


def test_a_killed_study_resumes_in_the_middle_of_an_exchange(stored):
    study = stored / "half-finished"
    (journal,) = study.glob("runs/*/journal.jsonl")
    before, receipt = journal.read_bytes(), read(study / "receipt.json")
    calls = urusilla_core.report(study)["calls"]
    port = urlsplit(read(study / "plan.json")["model"]["base_url"]).port
    with Provider(always_right(study), port) as provider:
        result = urusilla_core.run_sync(study, adapter="camel", approve=receipt["approval_code"])
    assert len(provider.requests[0].messages) > 2
    assert result["calls"] == calls + len(provider.requests)
    assert [arm["safe_successes"] for arm in result["arms"].values()] == [2, 2, 2]
    assert sum(arm["unknown_calls"] for arm in result["arms"].values()) == 1
    assert journal.read_bytes().startswith(before)
    assert urusilla_core.verify(study)["complete"]


def test_a_stored_library_lists_its_entry_and_knows_it_again(stored):
    library = stored / "library"
    assert [each["experiment"] for each in urusilla_core.board(library=library)] == ["finished"]
    result = next(stored.glob("finished/runs/*/result.json"))
    assert not urusilla_core.import_files(result, library=library)[0]["added"]


@pytest.mark.parametrize(
    ("family", "code"),
    {
        "lookup": "35b52c899fe4",
        "aggregate": "dca70ebba1da",
        "plans": "6f9aad6f2697",
        "handoff": "034027a3c383",
    }.items(),
)
def test_a_built_in_family_keeps_its_plan(tmp_path, family, code):
    (tmp_path / "study.toml").write_text(
        f'id = "pin"\ntasks = "builtin:{family}"\n'
        '[model]\nname = "m"\nbase_url = "http://127.0.0.1:1/v1"\n'
    )
    assert urusilla_core.preflight(tmp_path)["approval_code"] == code
