"""Stock teams, with no line of ours in them, and logs of teams whose truth is known."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import urusilla_core
from support import clients, teams
from support.agents import run, said
from support.apps import write_log
from support.hosted import Hosted
from support.ledger import billed
from support.sdks import lines
from support.studies import ROOT, lab
from urusilla_core import Policy, conversation, record

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CLAUDE, SELECTOR = "claude-sonnet-4-5", "SelectorGroupChatManager"
AGENTS = {
    "round-robin": {*teams.NAMES},
    "selector": {*teams.NAMES, SELECTOR},
    "swarm": {*teams.NAMES},
    "magentic-one": {*teams.NAMES, "MagenticOneOrchestrator"},
    "role-play": {"Mason", "Site manager", "Task Specifier"},
    "workforce": {*teams.NAMES, "coordinator", "planner"},
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", teams.TEAMS)
def test_a_stock_team_goes_round_the_loop(kind, provider, data):
    def recorded(log, runs, *flags):
        provider.script = hosted = Hosted(teams.Model(turns=12))
        app = [sys.executable, "-m", "support.teams", kind, provider.origin, CLAUDE, runs, 12, 3]
        paths = os.pathsep.join(map(str, (ROOT, ROOT / "tests")))
        done = subprocess.run(
            lab("record", log, *flags, "--", *app),
            env=os.environ | {"PYTHONPATH": paths},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, hosted.refused) == (0, []), done.stderr
        return hosted.ledger

    before = recorded("before.jsonl", 6)
    found = urusilla_core.audit("before.jsonl", write_policy="policy.toml")
    assert (found["conversations"], found["agents"].keys()) == (6, AGENTS[kind])
    assert found["cost"]["total"] == pytest.approx(before)
    assert found["loops"]["calls"] == 0
    saved = 100 * (1 - recorded("after.jsonl", 6, "--policy", "policy.toml") / before)
    assert 5 < saved == pytest.approx(found["policies"]["cache"]["bill_saving_percent"], abs=4)
    recorded("rollout.jsonl", 16, "--policy", "policy.toml", "--share", 0.5)
    compared = urusilla_core.compare("rollout.jsonl")
    assert compared["before"]["conversations"] + compared["after"]["conversations"] == 16
    assert compared["saving_percent"] > 0


def conversations():
    return list(Counter(line.get("conversation") for line in lines()).values())


@pytest.fixture
def origin(provider):
    provider.script = Hosted(teams.Model(turns=6, words=30))
    return provider.origin


@pytest.mark.parametrize("kind", teams.TEAMS)
def test_runs_in_parallel_are_counted_with_their_names_and_without(kind, origin, data):
    with record("log.jsonl"):
        teams.run_all(kind, origin, "gpt-5", 3, turns=6, at_once=3)
    assert (len(conversations()), len(set(conversations()))) == (3, 1)
    assert {line["agent"] for line in lines()} == AGENTS[kind]
    bare = [{k: v for k, v in line.items() if k != "conversation"} for line in lines()]
    found = urusilla_core.audit(write_log(Path("bare.jsonl"), bare))
    # The call that plans a CAMEL run shares no message with the calls that follow.
    assert found["conversations"] == 3 or kind in ("role-play", "workforce")


def test_a_team_goes_on_with_its_conversation_until_it_is_reset_and_the_apps_own_outranks_it(
    origin,
):
    async def app():
        team = teams.autogen_team("round-robin", origin, "gpt-5", turns=2)
        await team.run(task="One.")
        await team.run(task="Two.")
        await team.reset()
        await team.run(task="Three.")
        with conversation("mine"):
            await team.run(task="Four.")

    with record("log.jsonl"):
        asyncio.run(app())
    assert (conversations(), lines()[-1]["conversation"]) == ([4, 2, 2], "mine")


def test_a_nested_team_on_the_apps_own_runtime_is_part_of_the_outer_run(origin):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import RoundRobinGroupChat
    from autogen_core import SingleThreadedAgentRuntime

    async def app():
        (runtime := SingleThreadedAgentRuntime()).start()
        for _ in range(2):
            chief = AssistantAgent("chief", clients.build("autogen", "openai", origin, "gpt-5"))
            inner = teams.autogen_team("round-robin", origin, "gpt-5", turns=2)
            await RoundRobinGroupChat([inner, chief], max_turns=2, runtime=runtime).run(task="Go.")
        await runtime.stop()

    with record("log.jsonl"):
        asyncio.run(app())
    assert conversations() == [3, 3]


def test_the_shared_logs_read_as_their_readme_says(data, cli):
    def audited(name, **options):
        found = urusilla_core.audit(data / "teams" / name, **options)
        return found, lambda cost: 100 * cost / found["cost"]["total"]

    found, share = audited("titan-analysis.jsonl")
    assert share(found["reread"]["cost"]) == pytest.approx(60, abs=5)
    assert 5 <= len(found["agents"]) <= 7
    assert (
        "check first that this is not real work"
        in cli("audit", data / "teams/titan-analysis.jsonl").words
    )
    assert "project_manager" in found["reread"]["by_author"]
    found, share = audited("selector.jsonl")
    assert (found["conversations"], share(found["reread"]["cost"])) == (1, pytest.approx(80, abs=3))
    assert share(found["cost"]["by_part"]["history"]) == pytest.approx(80, abs=3)
    found, share = audited("idle-loop.jsonl")
    assert (found["loops"]["calls"], share(found["loops"]["cost"])) == (
        17,
        pytest.approx(83, abs=1),
    )
    assert "planner is sent an empty message" in cli("audit", data / "teams/idle-loop.jsonl").words
    found, share = audited("autogen-0.2-runtime.log")
    assert list(found["agents"]) == ["planner"]
    assert share(found["cost"]["by_part"]["replies"]) == pytest.approx(8, abs=1.5)
    assert found["skipped"] == []


def test_what_is_read_again_is_charged_to_its_writer_however_it_is_embedded(provider, data, cli):
    """Of six turns, the researcher's first is read by five agents and by five selections."""
    provider.script = Hosted(teams.Model())
    with record("log.jsonl"):
        teams.run_all("selector", provider.origin, CLAUDE, 2, turns=6)
    found = urusilla_core.audit("log.jsonl")
    message = len(lines()[1]["reply"]["content"]) / 4
    again = {"researcher": 9 + 3, "writer": 7 + 1, "critic": 5}
    for name, readings in again.items():
        assert found["reread"]["by_author"][name] == pytest.approx(
            2 * readings * message * 3e-6, rel=0.1
        )
    researcher = found["agents"]["researcher"]
    assert researcher["readings"] == pytest.approx(7, abs=0.3)
    assert researcher["message_cost"] == pytest.approx(message * (15 + 7 * 3) / 1e6, rel=0.1)
    screen = cli("audit", "log.jsonl")
    assert (
        f"The manager, {SELECTOR}, costs" in screen.words,
        len(screen.out.splitlines()) <= 30,
    ) == (True, True)


def test_a_managers_study_runs_unedited_and_its_policy_reaches_a_caller_without_a_name(
    provider, data
):
    provider.script = Hosted(teams.Model(words=40))
    with record("named.jsonl"):
        teams.run_all("selector", provider.origin, "gpt-5", 30, turns=4)
    bare = [line | {"agent": None} for line in lines("named.jsonl")]
    for log in ("named.jsonl", write_log(Path("bare.jsonl"), bare)):
        (manager,) = (
            name for name, each in urusilla_core.audit(log)["agents"].items() if each["is_manager"]
        )
        urusilla_core.init(
            study := Path(log).stem, from_logs=log, agent=manager, try_model="gpt-5-mini"
        )
        assert not [
            each for each in urusilla_core.preflight(study)["warnings"] if "control" in each
        ]
        assert run(study, provider)["recommendation"]["action"].startswith("switch")
    urusilla_core.report("bare", policy="policy.toml")
    sent = [Policy.load("policy.toml").apply(each.body)["model"] for each in provider.requests[:4]]
    assert sent == ["gpt-5-mini", "gpt-5"] * 2


def test_the_next_command_tests_what_may_be_worth_most_and_at_most_holds_on_two_models(data):
    def asking(model, n):
        rows = json.dumps([{"id": k, "city": "Lyon"} for k in range(n, n + 30)], indent=1)
        return {"model": model, "messages": [said("user", f"{teams.prose(n, 900)}\n{rows}")]}

    calls = [("chooser", asking(("gpt-5", "gpt-4o")[n % 2], n)) for n in range(20)]
    log, before = billed([*calls, ("other", asking("gpt-5-nano", 99))])
    found = urusilla_core.audit(log)
    smaller = found["agents"]["chooser"]["smaller_model"]
    assert found["advice"]["test"]
    assert shlex.split(found["next_command"])[-4:] == [
        "--agent",
        "chooser",
        "--try-model",
        smaller["name"],
    ]
    policy = Policy(agents={"chooser": {"model": smaller["name"]}})
    _, after = billed([*calls, ("other", asking("gpt-5-nano", 99))], "after.jsonl", policy=policy)
    assert smaller["cost_saved"] == pytest.approx(before.ledger - after.ledger, rel=0.01)


def test_tools_that_are_dropped_for_a_reflection_are_named_as_the_cause_of_a_miss(data):
    from support.ledger import lookups

    calls = [
        {key: value for key, value in body.items() if key != "tools" or n % 2 == 0}
        for n, body in enumerate(lookups("gpt-5", 6, 2))
    ]
    (found,) = urusilla_core.audit(billed(calls)[0])["cache"]["breaks"]
    assert ("reflect_on_tool_use" in found["cause"], found["now"]) == (True, "no tools")


@pytest.mark.parametrize(("same", "calls"), [(True, 4), (False, 0)])
def test_a_tool_is_in_a_loop_only_if_the_same_call_gets_the_same_result(same, calls):
    from support.agents import acting, call

    messages = [said("user", "Go.")]
    for n in range(6):
        messages += [
            acting(call("look", {"page": 0 if same else n}, f"c{n}")),
            said("tool", "", tool_call_id=f"c{n}"),
        ]
    log = write_log(Path("log.jsonl"), [{"messages": [*messages, said("assistant", "Done.")]}])
    assert urusilla_core.audit(log)["loops"]["calls"] == calls
