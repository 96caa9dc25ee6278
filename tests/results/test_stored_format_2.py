"""What commit 224af0a stored must open, verify and resume. Never regenerate the fixtures."""

import json
import shutil

import pytest

import urusilla_core
from support.apps import router
from support.stored import fresh_approval_code, holds, later_release, receipt_of, resume_with
from support.studies import ROOT, always_right, lab_process

FINISHED = ("finished", "decided", "sender", "traffic")
# Preflight now gives these the safeguards that they lacked, and so a new code.
OF_A_LOG = ("traffic", "tool-results", "questions")
# The adapter, and how many calls are still to be made.
UNFINISHED = {
    "half-finished": ("camel", 3),
    "models": ("autogen", 13),
    "chain": ("autogen", 11),
    "chats": ("camel", 2),
    "tool-results": ("autogen", 5),
    "questions": ("camel", 5),
    "unused-system": ("camel", 5),
}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format-2", tmp_path / "stored")


def resume(study, adapter):
    is_traffic = "[traffic]" in (study / "study.toml").read_text()
    return resume_with(router if is_traffic else always_right(study), study, adapter)


@pytest.mark.parametrize("name", [*FINISHED, *UNFINISHED])
def test_a_stored_run_opens_and_verifies(stored, name):
    study = stored / name
    checked = urusilla_core.verify(study)
    assert (checked["complete"], checked["study_changed"]) == (name in FINISHED, False)
    for run in study.glob("runs/*/"):
        assert urusilla_core.verify(run)["checks"]
    assert urusilla_core.report(study, html="page.html", csv="trials.csv")["recommendation"]
    formats = {urusilla_core.validate(path) for path in study.glob("runs/*/*.json*")}
    assert formats >= {f"urusilla-lab-{each}/2" for each in ("plan", "journal", "result")}


@pytest.mark.parametrize("name", sorted({*FINISHED, *UNFINISHED} - {"unused-system", *OF_A_LOG}))
def test_the_same_files_give_the_same_approval_code(stored, name):
    code = receipt_of(stored / name)["approval_code"]
    assert urusilla_core.preflight(stored / name)["approval_code"] == code
    # Without its runs, a study with prices is a new one, which money decides.
    has_prices = name in ("finished", "decided", "models")
    assert (fresh_approval_code(stored / name) == code) != has_prices


def test_a_finished_study_keeps_its_code_and_pays_nothing_for_an_edit(stored):
    study = stored / "finished"
    result, sent = resume(study, "autogen")
    assert (sent, result["reused_calls"], len(result["revisions"])) == ([], 8, 2)
    (study / "study.toml").write_text("sealed = true\n" + (study / "study.toml").read_text())
    assert urusilla_core.preflight(study)["new_calls"]["autogen"] == 0


@pytest.mark.parametrize("name", UNFINISHED)
def test_a_run_that_a_quota_stopped_resumes_and_pays_only_for_the_rest(stored, name):
    adapter, left = UNFINISHED[name]
    result, sent = resume(stored / name, adapter)
    assert (result["complete"], len(sent)) == (True, left)
    assert not any("tools" in request.body for request in sent)
    assert urusilla_core.verify(stored / name)["complete"]


@pytest.mark.parametrize("framework", ["autogen", "camel"])
def test_a_stored_recording_gives_its_stored_audit(stored, framework, data):
    old = json.loads((stored / f"recordings/{framework}.audit.json").read_text())
    new = urusilla_core.audit(stored / f"recordings/{framework}.jsonl")
    assert old.keys() <= new.keys()
    for key in ("format", "calls", "reported", "payload_tokens", "heaviest_fields", "sources"):
        assert holds(new[key], old[key])
    assert holds(new["tokens"], {k: v for k, v in old["tokens"].items() if k != "tools"})
    assert new["applied"]["input_tokens_saved"] == old["applied"]["input_tokens_saved"] > 0


def test_a_stored_library_and_shared_ceiling_open(stored):
    assert len(urusilla_core.board(library=stored / "library", html="board")) == 3
    assert urusilla_core.validate(stored / "models/team.spent.json").endswith("shared-spend/1")


def test_a_later_scoring_setting_leaves_the_digest_of_the_tasks_alone(stored, tmp_path):
    later = later_release(tmp_path, {"\n    tolerance:": "\n    new: int = 2\n    tolerance:"})
    plan = stored / "decided/plan.json"
    before = json.loads(plan.read_text())
    lab_process("preflight", plan.parent, env=later)
    after = json.loads(plan.read_text())
    assert (after["scoring"]["new"], after["tasks_sha256"]) == (2, before["tasks_sha256"])


def test_a_new_preflight_of_an_old_study_of_a_log_reuses_its_calls(stored):
    study = stored / "traffic"
    old_code, paid = receipt_of(study)["approval_code"], urusilla_core.report(study)["calls"]
    assert urusilla_core.preflight(study)["approval_code"] != old_code
    result, sent = resume(study, "autogen")
    assert (result["complete"], sent, result["reused_calls"] > 0) == (True, [], True)
    assert result["calls"] <= paid
