"""Studies that stop once the answer is known, and one decision across models."""

import json
import math
import re
import shutil
import threading
import zlib
from collections import Counter
from pathlib import Path
from statistics import NormalDist

import pytest
from msgspec.structs import replace

import urusilla_core
from support.agents import (
    AIRLINE,
    AIRLINE_TOOLS,
    TOOLS,
    AsLogged,
    edit_study,
    point_in,
    run,
    support,
)
from support.apps import point_at, write_log
from support.internals import shared_trials
from support.processes import Command
from support.provider import error, wait_until
from urusilla_core import InputError, RunStopped, VerificationError
from urusilla_core.analysis import looks
from urusilla_core.analysis.decision import stopping
from urusilla_core.analysis.decision.standing import TaskRecord, Weighing
from urusilla_core.study.plan import Contest

pytestmark = pytest.mark.usefixtures("synthetic")
HARMFUL = '[arms.harmful]\nformat = "csv"\nsystem = "Be careless."'


def is_unlucky(request):
    return zlib.crc32(point_in(request.body["messages"]).encode()) % 3 == 0


def careless(log):
    def script(request):
        is_careless = request.body["messages"][0]["content"] == "Be careless."
        is_wrong = (is_careless or request.body["model"] == "bad") and is_unlucky(request)
        return "Your code is ZZ9999." if is_wrong else log(request)

    return script


def make_study(
    provider, conversations=160, end=HARMFUL, formats=("as-is", "csv", "no-facts"), **settings
):
    logged = [support(n) for n in range(1, conversations + 1)]
    records = [{"messages": each, "tools": TOOLS, "model": "large"} for each in logged]
    urusilla_core.init(
        "study", from_logs=write_log(Path("log.jsonl"), records), tasks=conversations
    )
    edit_study("study", end=end, formats=formats, **{"success_margin": 15} | settings)
    provider.script = careless(AsLogged(logged))


def trials_sent(result, provider, study="study"):
    """Guards are no trials, and a trial that shares the baseline's reply is no request."""
    guards = result["safeguards"]["guards"]["calls"]
    return len(provider.requests) - guards + shared_trials(study).total()


def test_on_the_airline_log_a_harmful_arm_stops_and_a_harmless_one_wins(provider, cli, data):
    records = json.loads(AIRLINE.read_text())[:60]
    log = write_log(Path("log.jsonl"), records)
    urusilla_core.init("study", from_logs=log, tools=AIRLINE_TOOLS, tasks=100)
    harmless = '[arms.slim]\nformat = "shortest"\ntool_definitions = "short"'
    edit_study(
        "study", end=f"{HARMFUL}\n{harmless}", formats=["as-is", "no-facts"], success_margin=25
    )
    provider.script = careless(AsLogged(each["traj"] for each in records))
    result = run("study", provider, "synthetic", concurrency=8)
    stopped, advice = result["stopping"]["arms"], result["recommendation"]
    assert (stopped["harmful"]["cause"], stopped["no-facts"]["cause"]) == (
        "less-successful",
        "harm-is-seen",
    )
    assert stopped["harmful"]["look"] <= 3
    assert (advice["action"], advice["arm"], stopped["slim"]["cause"]) == (
        "switch-with-risk",  # since it leaves something out, and nothing judges its prose
        "slim",
        "decided",
    )
    assert stopped["slim"]["look"] < 5
    assert result["stopping"]["trials_not_sent"] == 4 * 100 - trials_sent(result, provider) > 100


def test_a_resume_and_another_concurrency_reach_the_same_decision(provider, cli):
    make_study(provider, success_margin=6)
    point_at(Path("study"), provider)
    shutil.copytree("study", "other")
    assert re.search(r"How sure: .* \d+\.\d percentage points", cli("preflight", "study").words)
    whole, calls = run("study", provider, "synthetic", concurrency=1), len(provider.requests)
    spared = 4 * 160 - trials_sent(whole, provider)
    assert spared > 0
    script = provider.script
    provider.script = lambda r: error(401) if r.number in (calls + 30, calls + 170) else script(r)
    for _ in range(2):
        with pytest.raises(RunStopped):
            run("other", provider, concurrency=7)
        assert urusilla_core.report("other")["recommendation"]["undecided_because"] == "incomplete"
    resumed = run("other", provider, concurrency=16)
    assert len(provider.requests) == 2 * calls + 2
    assert resumed["recommendation"] == whole["recommendation"]
    assert resumed["stopping"] == whole["stopping"]
    assert whole["recommendation"]["arm"] == "csv"
    assert urusilla_core.verify("other")["complete"]

    trials = {
        arm: {t["task"]: t["outcome"] for t in whole["trials"] if t["arm"] == arm}
        for arm in whole["arms"]
    }
    assert trials["harmful"].keys() < trials["as-is"].keys()
    lost = Counter(trials["harmful"].values())["wrong"] / len(trials["harmful"])
    assert whole["recommendation"]["candidates"]["harmful"]["success_points"] == pytest.approx(
        -100 * lost
    )
    assert (
        f"Stopping early saved {spared} of the study's 640 trials"
        in cli("report", "study", "--details").words
    )


def test_a_kill_between_looks_leaves_the_decision_as_it_was(provider):
    make_study(provider, 60)
    point_at(Path("study"), provider)
    shutil.copytree("study", "killed")
    whole, calls = run("study", provider, "synthetic"), len(provider.requests)
    script, release = provider.script, threading.Event()

    def holding(request):
        if request.number == 2 * calls - 5:
            release.wait(60)
        return script(request)

    provider.script = holding
    code = urusilla_core.preflight("killed")["approval_code"]
    command = ("run", "killed", "--adapter", "autogen", "--approve", code, "--concurrency", 1)
    with Command(*command) as process:
        wait_until(lambda: len(provider.requests) == 2 * calls - 5)
        process.kill()
    release.set()
    assert urusilla_core.report("killed")["stopping"]["looks"] == whole["stopping"]["looks"] - 1 > 0
    resumed = run("killed", provider, concurrency=8)
    assert len(provider.requests) == 2 * calls + 1
    assert resumed["stopping"]["arms"] == whole["stopping"]["arms"]
    assert resumed["recommendation"] == whole["recommendation"]
    assert whole["recommendation"]["arm"] == "csv"
    assert None in [arm["total_tokens"] for arm in resumed["arms"].values()]
    assert urusilla_core.verify("killed")["complete"]


def test_the_likely_cost_is_near_the_bill_and_far_under_the_worst_case(provider, data):
    make_study(provider, 20, end="", stop=None)
    likely = urusilla_core.preflight("study")
    result = run("study", provider, "synthetic")
    spent = result["spend"]["current"]["tokens"]
    assert likely["likely_tokens"] == pytest.approx(spent, rel=0.35)
    assert likely["likely_tokens"] < likely["worst_case_tokens"] / 2
    assert trials_sent(result, provider) == 60


def test_added_tasks_are_a_further_look_and_nothing_is_paid_twice(provider):
    make_study(provider, 60)
    first = run("study", provider, "synthetic")
    urusilla_core.init("study", from_logs="log.jsonl", add=60)
    second = run("study", provider, "synthetic")
    assert (len(first["revisions"]), len(second["revisions"])) == (1, 2)
    asked = Counter(
        json.dumps(each.body) for each in provider.requests if len(each.body["messages"]) > 2
    )
    assert set(asked.values()) == {1}
    assert urusilla_core.verify("study")["complete"]


def test_verify_refuses_a_look_that_does_not_follow_from_the_trials(provider, monkeypatch):
    make_study(provider, 20)
    honest = looks.next_look

    def biased(run, state):
        look = honest(run, state)
        return replace(look, stopped=look.stopped | {"csv": "dearer"}) if look.number == 2 else look

    monkeypatch.setattr(looks, "next_look", biased)
    run("study", provider, "synthetic")
    with pytest.raises(VerificationError, match="its look does not follow"):
        urusilla_core.verify("study")


def test_the_bounds_are_those_of_obrien_and_fleming_and_exact_for_rare_losses():
    tails = (0.05 / stopping.at_look(Weighing(0.1, 1), number).tests for number in range(1, 6))
    bounds = [-NormalDist().inv_cdf(tail) for tail in tails]
    assert bounds == pytest.approx([5.48, 3.47, 2.45, 2.00, 1.73], abs=0.01)
    # An arm that fails a tenth of its tasks passes all of 28 more than one time in twenty.
    ours, theirs = [TaskRecord(50, 1, 1)] * 28, [TaskRecord(100, 1, 1)] * 28
    assert stopping.at_look(Weighing(0.1, 1), 5).weigh(ours, theirs).success_at_worst < -0.1


def losing(lost, tasks):
    return [TaskRecord(50, n >= lost, 1) for n in range(tasks)], [TaskRecord(100, 1, 1)] * tasks


@pytest.mark.parametrize("stop", ["never", "early"])
@pytest.mark.parametrize("candidates", [1, 3])
def test_an_arm_on_the_margin_passes_no_more_often_than_allowed_at_any_size(stop, candidates):
    weighing = Weighing(0.1, candidates)
    weighing = stopping.at_look(weighing, 5) if stop == "early" else weighing
    for tasks in range(20, 100):
        passing = [n for n in range(6) if weighing.weigh(*losing(n, tasks)).standing == "switch"]
        chance = sum(math.comb(tasks, n) * 0.1**n * 0.9 ** (tasks - n) for n in passing)
        assert chance <= 0.05 / candidates, tasks
    assert passing


@pytest.mark.parametrize(("lost", "cause"), [(6, None), (7, "less-successful")])
def test_seven_losses_and_no_gain_drop_an_arm(lost, cause):
    records = dict(zip("ab", losing(lost, 30), strict=True))
    stopped = stopping.arms_to_stop(Contest("b", ["a"], []), records, Weighing(0.03, 1), 1)
    assert stopped.get("a") == cause


def test_calls_that_the_provider_left_unanswered_drop_no_arm():
    ours, theirs = losing(15, 30)
    records = {"a": [r._replace(unanswered=1 - r.successes) for r in ours], "b": theirs}
    assert not stopping.arms_to_stop(Contest("b", ["a"], []), records, Weighing(0.03, 1), 1)


def flawless(tokens):
    return [TaskRecord(tokens, 1, 1)] * 300


@pytest.mark.parametrize(("cheapest_loses", "is_decided"), [(0, True), (5, False)])
def test_a_winner_ends_a_study_only_if_no_cheaper_arm_is_still_open(cheapest_loses, is_decided):
    cheapest, baseline = losing(cheapest_loses, 300)
    records = {"a": cheapest, "b": baseline, "c": flawless(70)}
    stopped = stopping.arms_to_stop(Contest("b", ["a", "c"], []), records, Weighing(0.03, 2), 4)
    assert stopped == (dict.fromkeys("abc", "decided") if is_decided else {})


@pytest.mark.parametrize(
    ("control_loses", "stopped"),
    [(0, {}), (20, {}), (100, {"a": "decided", "b": "decided", "c": "harm-is-seen"})],
)
def test_a_winner_waits_until_the_control_has_shown_harm(control_loses, stopped):
    control, baseline = losing(control_loses, 300)
    records = {"a": flawless(50), "b": baseline, "c": control}
    contest = Contest("b", ["a"], ["c"])
    assert stopping.arms_to_stop(contest, records, Weighing(0.03, 1), 4) == stopped


def two_models(name, prices=True):
    lines = [
        '[[models]]\nid = "mini"',
        f'name = "{name}"',
        "prices = { input = 0.2, output = 0.8 }",
    ]
    lines += ['[[models]]\nid = "big"', "prices = { input = 2.5, output = 10 }" if prices else ""]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("name", "stop", "action", "arm"),
    [
        ("good", "early", "switch", "csv@big"),
        ("bad", "early", "keep", "as-is@big"),
        ("bad", None, "keep", "as-is@big"),
    ],
)
def test_one_decision_across_models_in_money(provider, cli, name, stop, action, arm):
    formats = ["as-is", "csv", "no-facts"] if name == "good" else ["as-is"]
    make_study(provider, 100, two_models(name), formats, baseline="as-is@big", stop=stop)
    advice = run("study", provider, "synthetic")["recommendation"]
    assert (advice["action"], advice["arm"], advice["baseline"]) == (action, arm, "as-is@big")
    assert advice["objective"] == "money"
    report = cli("report", "study", "--html", "report.html").words
    assert "This test favours the logged model, large" in report
    assert "noise" not in report + Path("report.html").read_text()
    if action == "switch":
        assert advice["candidates"]["as-is@mini"]["saving_percent"] == pytest.approx(92)
        assert advice["candidates"]["csv@mini"]["standing"] == "unjudged"
    assert urusilla_core.verify("study")["complete"]


@pytest.mark.parametrize(
    ("baseline", "prices", "complaint"),
    [("as-is@big", False, "prices are needed"), ("as-is@huge", True, "'huge'")],
)
def test_a_baseline_on_one_model_needs_that_model_and_prices(provider, baseline, prices, complaint):
    make_study(provider, 2, two_models("good", prices), baseline=baseline)
    with pytest.raises(InputError, match=complaint):
        urusilla_core.preflight("study")


def test_preflight_foresees_the_risk_that_a_flawless_arm_keeps(provider):
    make_study(provider, 80, end="", formats=["as-is", "csv"], success_margin=3)
    preview = urusilla_core.preflight("study")
    assert any("even an arm that never fails" in each for each in preview["warnings"])
    advice = run("study", provider, "synthetic")["recommendation"]
    assert advice["action"] == "switch-with-risk"
    assert round(-advice["success_points_at_worst"], 1) == preview["smallest_loss_points"]
    assert advice["tasks_needed"] > 80


def test_the_tasks_asked_for_settle_the_risk_if_they_bring_new_conversations(provider, cli):
    make_study(provider, 60, end="", formats=["as-is", "csv"], success_margin=5)
    first = run("study", provider, "synthetic")["recommendation"]
    assert first["action"] == "switch-with-risk"
    assert "new conversations" in cli("report", "study").out
    more = [support(n) for n in range(100, 400)]
    records = [{"messages": each, "tools": TOOLS} for each in more]
    added = first["tasks_needed"] - 60
    urusilla_core.init("study", from_logs=write_log(Path("more.jsonl"), records), add=added)
    provider.script = AsLogged([*map(support, range(1, 61)), *more])
    assert run("study", provider, "synthetic")["recommendation"]["action"] == "switch"
