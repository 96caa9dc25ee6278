"""What an earlier release stored must open, verify and resume. Never regenerate the fixtures."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import urusilla_core
from support.provider import Provider, error
from support.stored import holds, later_release
from support.studies import ROOT, always_right, lookups
from urusilla_core.base import canonical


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
    "untaught": False,
    "python-cells": False,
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
        result = urusilla_core.run_sync(study, adapter="autogen,camel", approve=code)
    assert holds(result["arms"], staged["arms"])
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
    assert "cost the least in this run" in json.dumps(urusilla_core.board(library=library))
    result = next(stored.glob("finished/runs/*/result.json"))
    assert not urusilla_core.import_files(result, library=library)[0]["added"]


@pytest.mark.parametrize("name", [name for name, complete in COMPLETE.items() if complete])
def test_a_stored_run_reports_its_staged_trials_and_converts(stored, name):
    (result,) = (stored / name).glob("runs/*/result.json")
    staged, rebuilt = read(result), urusilla_core.report(stored / name)
    assert holds(rebuilt["arms"], staged["arms"]) == (name != "constrained")  # which is corrected
    urusilla_core.convert(stored / name, to="runcase", output="out")
    assert len(list(Path("out").iterdir())) == 2 * len(staged["trials"])


def test_a_stored_task_keeps_its_runcase_id(stored):
    urusilla_core.convert(stored / "fallback", to="runcase", output="out")
    assert read(min(Path("out").iterdir()))["case_id"] == "c9512fba-9bed-545d-8c3a-2f46bf5b11ff"


def serving(study):
    return Provider(
        always_right(study), urlsplit(read(study / "receipt.json")["endpoints"][0]["base_url"]).port
    )


def test_a_study_without_the_primer_resumes_on_its_code_and_keeps_it(stored):
    study = stored / "untaught"
    code = read(study / "receipt.json")["approval_code"]
    assert urusilla_core.verify(study)["study_changed"] is False
    assert urusilla_core.preflight(study)["approval_code"] == code
    with serving(study) as provider:
        assert urusilla_core.run_sync(study, adapter="autogen", approve=code)["complete"]
    assert len(provider.requests) == 2


def test_a_study_whose_cells_are_now_read_otherwise_resumes_unless_it_changed_since(stored):
    study = stored / "python-cells"
    code, tasks = read(study / "receipt.json")["approval_code"], study / "tasks.csv"
    as_stored = tasks.read_bytes()
    tasks.write_bytes(re.sub(rb"\d+", b"77", as_stored))
    with pytest.raises(urusilla_core.GateClosed, match="stale"):
        urusilla_core.run_sync(study, adapter="autogen", approve=code)
    tasks.write_bytes(as_stored)
    with serving(study) as provider:
        assert urusilla_core.run_sync(study, adapter="autogen", approve=code)["complete"]
    assert (len(provider.requests), urusilla_core.verify(study)["study_changed"]) == (2, False)


def test_a_leaked_contract_resumes_on_its_code_and_is_mended_by_preflight(stored):
    study = stored / "leaked-contract"
    code = read(study / "receipt.json")["approval_code"]
    with serving(study) as provider:
        assert urusilla_core.run_sync(study, adapter="autogen", approve=code)["complete"]
    assert len(provider.requests) == 2
    assert "The contract changed in 6" in " ".join(urusilla_core.preflight(study)["warnings"])


@pytest.mark.parametrize(
    "name", ["own-format", "fallback", "adaptive", "extra-arms", "constrained"]
)
def test_an_edited_study_sends_the_first_releases_prompts_so_reuses_its_calls(stored, name):
    study = stored / name
    before = urusilla_core.report(study)
    (adapter,) = before["adapters"]
    (study / "study.toml").write_text("sealed = true\n" + (study / "study.toml").read_text())
    with pytest.raises(urusilla_core.GateClosed, match="stale"):
        urusilla_core.run_sync(
            study, adapter=adapter, approve=read(study / "receipt.json")["approval_code"]
        )
    code = urusilla_core.preflight(study)["approval_code"]
    with serving(study) as provider:
        after = urusilla_core.run_sync(study, adapter=adapter, approve=code)
    assert (provider.requests, after["reused_calls"]) == ([], before["calls"])
    assert after["format"] == "urusilla-lab-result/3"
    # A cost that was unknown may be known under today's billing rules, and then has no bounds.
    assert {key for key in keys(before) if not re.search("_bounds.|unsettled", key)} <= keys(after)
    assert urusilla_core.verify(study)["complete"]


def keys(value, path=""):
    if isinstance(value, list):
        return set().union(*(keys(item, path) for item in value))
    items = value.items() if isinstance(value, dict) and not path.endswith("failures") else ()
    return {path}.union(*(keys(item, f"{path}.{key}") for key, item in items))


def test_a_stored_shared_ceiling_goes_on_counting(stored):
    study = stored / "shared-ceiling/second"
    (study.parent / "team.toml").write_text("max_calls = 12")
    code = urusilla_core.preflight(study)["approval_code"]
    with serving(study) as provider:
        result = urusilla_core.run_sync(study, adapter="autogen", approve=code)
    assert (len(provider.requests), result["spend"]["earlier_commitments"]["calls"]) == (3, 6)


@pytest.mark.parametrize(
    ("family", "digest"),
    {
        "lookup": "90cd76142caf",
        "aggregate": "86cb1f78a5f2",
        "plans": "012d517b472e",
        "handoff": "33911b07089b",
    }.items(),
)
def test_a_built_in_family_keeps_the_first_releases_prompts(study, provider, family, digest):
    study(f"builtin:{family}").run()
    sent = [provider.requests[0].messages[0][1], *(each.prompt for each in provider.requests)]
    assert canonical.short(canonical.digest(sent)) == digest


PLAN = "class Plan(Closed, frozen=True, kw_only=True):\n"
LATER_RELEASE = {
    PLAN: f"{PLAN}    colour: str = 'red'\n",
    "\n    timeout_s:": "\n    region: str = 'eu'\n    timeout_s:",
    "\n    tolerance:": "\n    rounding: int = 2\n    tolerance:",
    "\n    baseline: str | None = None\n": "\n    baseline: str | None = None\n    mood: int = 0\n",
    "it is not one valid JSON object": "that was no JSON",
    "it answered {": "it said {",
    "it costs more": "it is dearer",
    "A rate limit ended": "Throttling ended",
    "That reply broke": "This reply broke",
    '",".join': '";".join',
}
EACH_COMMAND = """
import json, sys
from urusilla_core.cli import main
sys.exit(max(map(main, json.loads(sys.argv[1]))))
"""


def test_runs_of_both_formats_outlive_new_fields_and_new_words(stored, study, provider, tmp_path):
    made = study(lookups(3), formats=["json", "csv"], limits={"repairs": 1})
    replies = {1: "no", 3: '{"city": "x"}', 6: error(401)}
    provider.script = lambda request: replies.get(request.number) or made.answer(request)
    with pytest.raises(urusilla_core.RunStopped):
        made.run()
    later = later_release(tmp_path, LATER_RELEASE)
    commands = [("verify", each) for each in (made, *(stored / name for name in COMPLETE))]
    commands += [("run", made, "--adapter", "autogen", "--approve", made.code), ("verify", made)]
    program = [sys.executable, "-c", EACH_COMMAND, json.dumps(commands, default=str)]
    done = subprocess.run(program, capture_output=True, text=True, env=later)
    assert done.returncode == 0, done.stderr
    assert made.report()["complete"]
    assert "mood" in read(made.run_folder / "result.json")
