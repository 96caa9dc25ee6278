"""Runs of format 2 must open, verify and resume. Never regenerate the fixtures."""

import json
import shutil
from urllib.parse import urlsplit

import pytest

import urusilla_core
from support.provider import Provider
from support.studies import ROOT, always_right


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format-2", tmp_path / "stored")


def resume(study, adapter):
    receipt = json.loads((study / "receipt.json").read_text())
    port = urlsplit(receipt["endpoints"][0]["base_url"]).port
    with Provider(always_right(study), port) as provider:
        result = urusilla_core.run_sync(study, adapter=adapter, approve=receipt["approval_code"])
    return result, provider.requests


@pytest.mark.parametrize("name", ["finished", "half-finished", "sender", "traffic"])
def test_a_stored_run_opens_and_verifies(stored, name):
    study = stored / name
    checked = urusilla_core.verify(study)
    assert (checked["complete"], checked["study_changed"]) == (name != "half-finished", False)
    for run in study.glob("runs/*/"):
        assert urusilla_core.verify(run)["checks"]
    assert urusilla_core.report(study, html="page.html", csv="trials.csv")["recommendation"]
    formats = {urusilla_core.validate(path) for path in study.glob("runs/*/*.json*")}
    assert formats >= {f"urusilla-lab-{each}/2" for each in ("plan", "journal", "result")}


def test_a_finished_study_keeps_its_code_and_pays_nothing_for_an_edit(stored):
    study = stored / "finished"
    result, sent = resume(study, "autogen")
    assert (sent, result["reused_calls"], len(result["revisions"])) == ([], 8, 2)
    (study / "study.toml").write_text("sealed = true\n" + (study / "study.toml").read_text())
    assert urusilla_core.preflight(study)["new_calls"]["autogen"] == 0


def test_a_run_that_a_quota_stopped_resumes(stored):
    result, sent = resume(stored / "half-finished", "camel")
    assert (result["complete"], len(sent)) == (True, 3)
    assert [arm["safe_successes"] for arm in result["arms"].values()] == [3, 3]
    assert urusilla_core.verify(stored / "half-finished")["complete"]


def test_a_stored_recording_is_read(stored):
    assert urusilla_core.audit(stored / "traffic/recording.jsonl")["reported"]["calls"] == 2
