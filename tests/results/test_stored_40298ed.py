"""What commit 40298ed stored must keep its figures. Never regenerate the fixtures."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import urusilla_core
from support import bodies, helpdesk, sdks
from support.stored import fresh_approval_code, receipt_of, resume_with
from support.studies import ROOT, always_right
from urusilla_core import Policy

FIXTURES = ROOT / "tests/fixtures/40298ed"
FINISHED = {"matched": "autogen", "from-log": "camel"}
HALF_FINISHED = {"matched-half": "camel", "from-log-half": "autogen"}
STUDIES = (*FINISHED, *HALF_FINISHED)
PRICES = "input=3,cached_input=0.3,cache_write=3.75,output=15"

OF_AN_ARM = ("trials", "safe_successes", "calls", "total_tokens", "tokens_per_safe_task", "cost")
OF_A_SAVING = ("saving_percent", "saving_interval")
OF_A_COMPARISON = (*OF_A_SAVING, "success_interval", "verdict")
OF_THE_ADVICE = (*OF_A_SAVING, "action", "arm", "baseline", "success_points_at_worst")
OF_A_TRIAL = ("task", "arm", "outcome", "tokens")
OF_A_SIDE = ("conversations", "calls", "tokens", "successes", "failed_calls")


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "stored")


def document(pattern):
    (path,) = FIXTURES.glob(pattern)
    return json.loads(path.read_text())


def result_of(study):
    return document(f"{study}/runs/*/result.json")


def only(keys, fields):
    return {key: fields[key] for key in keys}


def figures(result):
    return {
        "calls": result["calls"],
        "arms": {name: only(OF_AN_ARM, arm) for name, arm in result["arms"].items()},
        "comparisons": {
            name: only(OF_A_COMPARISON, each) for name, each in result["comparisons"].items()
        },
        "recommendation": only(OF_THE_ADVICE, result["recommendation"]),
        "trials": [only(OF_A_TRIAL, trial) for trial in result["trials"]],
        "stopped_arms": (result.get("stopping") or {}).get("arms"),
    }


def as_it_answered(study):
    if study.startswith("from-log"):
        return helpdesk.script(gpt_5_mini=helpdesk.reworded)
    # Its one wrong answer was in the half that is stored.
    return always_right(FIXTURES / study)


@pytest.mark.parametrize("name", STUDIES)
def test_a_stored_run_verifies_and_reports_its_stored_figures(stored, name):
    checked = urusilla_core.verify(stored / name)
    assert (checked["complete"], checked["study_changed"]) == (name in FINISHED, False)
    assert figures(urusilla_core.report(stored / name)) == figures(result_of(name))


@pytest.mark.parametrize("name", STUDIES)
def test_a_stored_run_shows_its_trials(stored, cli, name):
    assert cli("report", stored / name, "--html", "page.html", "--csv", "trials.csv").status == 0
    rows = list(csv.DictReader(Path("trials.csv").read_text(encoding="utf-8-sig").splitlines()))
    trials, keys = result_of(name)["trials"], ("task", "arm", "outcome")
    assert [only(keys, row) for row in rows] == [only(keys, trial) for trial in trials] != []
    page = Path("page.html").read_text()
    assert [trial for trial in trials if trial["arm"] not in page] == []


@pytest.mark.parametrize("name", STUDIES)
def test_the_same_files_give_the_same_approval_code(stored, name):
    code = receipt_of(stored / name)["approval_code"]
    assert fresh_approval_code(stored / name) == code


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_study_pays_nothing_when_run_again(stored, name):
    result, sent = resume_with(as_it_answered(name), stored / name, FINISHED[name])
    assert (sent, figures(result)) == ([], figures(result_of(name)))


@pytest.mark.parametrize("name", HALF_FINISHED)
def test_a_half_finished_study_pays_for_the_rest_and_ends_as_an_unbroken_one_did(stored, name):
    whole, paid = document(f"{name}.whole.json"), result_of(name)["calls"]
    result, sent = resume_with(as_it_answered(name), stored / name, HALF_FINISHED[name])
    assert (result["complete"], paid + len(sent)) == (True, whole["calls"])
    assert figures(result) == figures(whole)
    assert urusilla_core.verify(stored / name)["complete"]


def test_a_study_of_a_log_keeps_its_judge_and_its_guard_tasks(stored):
    new = urusilla_core.report(stored / "from-log")["safeguards"]
    old = result_of("from-log")["safeguards"]
    assert new["judge"]["passed"] is True
    assert only(("test", "spend"), new["judge"]) == only(("test", "spend"), old["judge"])
    keys = ("guards", "worse_on", "too_few_calls")
    assert only(keys, new) == only(keys, old)


def test_a_stored_study_still_writes_its_policy(stored):
    urusilla_core.report(stored / "from-log", policy="policy.toml")
    assert repr(Policy.load("policy.toml")) == repr(Policy.load(stored / "policies/reported.toml"))


@pytest.mark.parametrize(
    ("log", "calls", "conversations", "prompt_tokens", "completion_tokens"),
    [
        ("chat", 4, 2, 496, 12),
        ("responses", 4, 2, 474, 12),
        ("anthropic", 4, 2, 292, 12),
        ("rollout", 24, 12, 3172, 120),
        ("team", 8, 2, 10_230, 40),
    ],
)
def test_a_stored_recording_is_read_whole(
    log, calls, conversations, prompt_tokens, completion_tokens
):
    found = urusilla_core.audit(FIXTURES / f"recordings/{log}.jsonl", price=PRICES)
    assert (found["calls"], found["conversations"]) == (calls, conversations)
    reported = [found["reported"][key] for key in ("calls", "prompt_tokens", "completion_tokens")]
    assert reported == [calls, prompt_tokens, completion_tokens]


@pytest.mark.parametrize(("log", "tokens"), [("chat", 508), ("responses", 486), ("anthropic", 304)])
def test_a_stored_recording_keeps_its_outcomes_and_its_failed_calls(log, tokens):
    """One conversation is streamed and one is not. Each has two calls and a third that failed."""
    logs = [FIXTURES / f"recordings/{name}.jsonl" for name in (log, "team")]
    side = urusilla_core.compare(*logs, price=PRICES)["before"]
    assert [side[key] for key in OF_A_SIDE] == [2, 4, tokens, 1, 2]
    assert side["unknown_outcomes"] == 0


@pytest.mark.parametrize("log", ["chat", "responses", "anthropic"])
def test_a_study_of_a_stored_recording_knows_that_the_app_had_a_policy(log):
    path = FIXTURES / f"recordings/{log}.jsonl"
    urusilla_core.init("study", from_logs=path, try_model=helpdesk.SMALL)
    assert "had_a_policy = true" in Path("study/study.toml").read_text()


def test_a_stored_recording_gives_its_stored_audit(data):
    old = document("recordings/team.audit.json")
    new = urusilla_core.audit(FIXTURES / "recordings/team.jsonl", price=PRICES)
    keys = ("format", "calls", "conversations", "input_tokens")
    assert only(keys, new) == only(keys, old)
    assert new["tokens"] == pytest.approx(old["tokens"], abs=2)  # what a peer re-reads is history
    assert new["cost"]["total"] == pytest.approx(old["cost"]["total"])
    assert new["applied"]["input_tokens_saved"] == old["applied"]["input_tokens_saved"] > 0
    for name in ("planner", "router"):
        keys = ("calls", "input_tokens", "model")
        assert only(keys, new["agents"][name]) == only(keys, old["agents"][name])


def test_a_stored_rollout_gives_its_stored_comparison(data):
    old = document("recordings/rollout.compare.json")
    new = urusilla_core.compare(FIXTURES / "recordings/rollout.jsonl", price=PRICES)
    keys = ("saving_percent", "verdict", "format", "randomised", "shares")
    assert only(keys, new) == only(keys, old)
    for side in ("before", "after"):
        assert only((*OF_A_SIDE, "cost"), new[side]) == only((*OF_A_SIDE, "cost"), old[side])


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("audited", {"cache": "5m"}),
        ("audited-in-use", {"cache": "5m", "agents": {"router": {"format": "csv"}}}),
    ],
)
def test_a_policy_that_an_audit_wrote_does_what_its_keys_do(name, keys):
    loaded, body = Policy.load(FIXTURES / f"policies/{name}.toml"), bodies.anthropic()
    for agent in ("planner", "router"):
        assert loaded.apply(body, agent=agent) == Policy(**keys).apply(body, agent=agent) != body


@pytest.mark.parametrize(
    ("agent", "share", "model", "tools"),
    [
        ("desk", 1, "gpt-5-mini", ["ask", "look"]),
        ("desk", 0, "gpt-5", ["ask", "look"]),
        ("clerk", 1, "gpt-5", ["ask", "look"]),
        ("another", 1, "gpt-5", ["look", "ask"]),
    ],
)
def test_a_policy_that_a_report_wrote_treats_each_agent_and_side_as_it_did(
    provider, agent, share, model, tools
):
    provider.script = lambda _: "Done."
    applied = urusilla_core.use(Policy.load(FIXTURES / "policies/reported.toml"), share=share)
    with applied, urusilla_core.conversation("one"), urusilla_core.agent(agent):
        sdks.send("chat", provider.origin, bodies.chat())
    sent = provider.requests[0].body
    assert (sent["model"], [each["function"]["name"] for each in sent["tools"]]) == (model, tools)


def test_a_stored_library_lists_its_entry_and_knows_it_again(stored):
    (entry,) = urusilla_core.board(library=stored / "library")
    assert (entry["experiment"], entry["outcome"]) == ("matched", "REGRESSION")
    (result,) = stored.glob("matched/runs/*/result.json")
    assert not urusilla_core.import_files(result, library=stored / "library")[0]["added"]
