"""From an app's traffic to a format applied in that app."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import urusilla_core
from examples.orders import ROUTING, get_orders
from support import clients
from support.agents import run, tasks_in
from support.apps import chat, heaviest, router, write_log
from support.studies import ROOT, lab
from urusilla_core import InputError
from urusilla_core.formats import render


@pytest.mark.slow
def test_record_audit_study_apply_and_audit_again(provider, adapter, cli, data):
    def app(*arguments):
        start = len(provider.requests)
        command = [
            sys.executable,
            ROOT / "examples" / f"{adapter}_team.py",
            provider.url,
            "scripted",
        ]
        subprocess.run(lab("record", *arguments, "--", *command), check=True, capture_output=True)
        return provider.requests[start:]

    provider.script = router
    original = app("before.jsonl")
    before = urusilla_core.audit("before.jsonl")
    assert before["calls"] == before["reported"]["calls"] == len(original)
    assert (
        before["reported"]["prompt_tokens"] + before["reported"]["completion_tokens"]
        == provider.billed()
    )
    assert (next(iter(before["formats"])), before["applied"]) == ("csv", None)

    said = cli(
        "init", "study", "--from", "before.jsonl", "--score", "replay", "--agent", "router"
    ).out
    assert "40 task(s), from 40 conversation(s)" in said
    assert "now holds your app's traffic" in said
    start = len(provider.requests)
    advice = run("study", provider, adapter)["recommendation"]
    studied = provider.requests[start:]
    assert (advice["arm"], advice["baseline"]) == ("csv", "as-is")
    assert not any(request.body.get("tools") for request in studied)
    report = cli("report", "study", "--details").words
    for words in ("not correctness", "choice of tools", "of all your tokens"):
        assert words in report
    assert f"urusilla_{adapter}.with_policy(" in report
    assert "Policy(agents={'router': {'format': 'csv'" in report
    assert report.endswith("urusilla-lab report study --policy policy.toml")
    cli("report", "study", "--policy", "policy.toml")
    assert urusilla_core.verify("study")["complete"]

    def with_orders(requests):
        return {
            json.dumps(each.messages)
            for each in requests
            if each.messages[0][1] == ROUTING and "Lyon" in str(each.messages[1:])
        }

    applied = app("after.jsonl", "--policy", "policy.toml")
    assert len(with_orders(applied)) == 40
    assert with_orders(original) | with_orders(applied) <= with_orders(studied)
    assert any(render("csv", get_orders(1)) in each.prompt for each in applied)
    after = urusilla_core.audit("after.jsonl")
    saved = before["input_tokens"] - after["input_tokens"]
    assert after["applied"]["input_tokens_saved"] == saved > 0
    assert "The policy in use saved" in cli("audit", "after.jsonl").words


def with_tool(customer):
    call = {
        "id": "c1",
        "type": "function",
        "function": {"name": "get_orders", "arguments": '{"n": 1}'},
    }
    return {
        "messages": [
            {"role": "system", "content": " Route.\n"},
            {"role": "user", "content": f"For customer {customer}."},
            {"role": "assistant", "content": "Fetching.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": repr(get_orders(customer))},
            {"role": "assistant", "content": heaviest(customer)},
        ]
    }


def test_a_replay_sends_the_logged_call_and_nothing_of_ours(provider, adapter, tmp_path):
    records = [with_tool(1), chat(2, None, ("system", "Mind."), ("user", "<think>x</think> Now."))]
    urusilla_core.init("study", from_logs=write_log(tmp_path / "log", records))
    provider.script = router
    arms = run("study", provider, adapter)["arms"]
    sent = [request.body["messages"] for request in provider.requests]
    assert records[0]["messages"][:-1] in sent
    assert records[1]["messages"] in sent
    assert not any("response_format" in request.body for request in provider.requests)
    assert (arms["as-is"]["safe_successes"], arms["no-facts"]["safe_successes"]) == (2, 0)


@pytest.mark.parametrize(
    ("adapter", "kind"), [("autogen", "anthropic"), ("camel", "anthropic"), ("autogen", "ollama")]
)
def test_a_tools_result_is_replayed_through_other_apis(provider, adapter, kind, tmp_path):
    record = with_tool(1)
    record["messages"][0]["content"] = "Route."
    urusilla_core.init("study", from_logs=write_log(tmp_path / "log", [record]))
    provider.script = lambda _: heaviest(1)
    result = run(
        "study",
        provider,
        adapter,
        client=lambda: clients.build(
            adapter, kind, provider.origin, "my-model", temperature=None, max_tokens=256
        ),
    )
    assert {trial["outcome"] for trial in result["trials"]} == {"success"}


def test_a_correction_is_scored_again_at_no_cost(provider, cli, tmp_path):
    urusilla_core.init("study", from_logs=write_log(tmp_path / "log", [chat(1, "Paris"), chat(2)]))
    provider.script = router
    assert run("study", provider)["arms"]["as-is"]["safe_successes"] == 1
    tasks, sent = tasks_in("study"), len(provider.requests)
    assert re.search(
        rf"Replies that differ from the log {tasks[0]['id']}, .*not .*Paris",
        cli("report", "study", "--details").words,
    )
    write_log(tmp_path / "study/tasks.jsonl", [tasks[0] | {"expected": heaviest(1)}, tasks[1]])
    result = run("study", provider)
    assert (result["arms"]["as-is"]["safe_successes"], result["corrected_answers"]) == (2, 1)
    assert len(provider.requests) == sent


def test_a_label_that_dominates_is_found_by_the_control(provider, cli, tmp_path):
    log = write_log(tmp_path / "log", [chat(n, "approve") for n in range(40)])
    urusilla_core.init("study", from_logs=log)
    provider.script = lambda _: "Approve."
    advice = run("study", provider)["recommendation"]
    assert (advice["action"], advice["undecided_because"]) == ("undecided", "message-not-tested")
    assert "These tasks do not test the message" in cli("report", "study").out


def solve(question, orders):
    """Answers a generated question from its words alone."""
    condition = re.search(r'whose "(\w+)" is (.+?)[.?]( |$)', question)
    rows = [row for row in orders if row[condition[1]] == json.loads(condition[2])]
    if asked := re.search(r'What is its "(\w+)"', question):
        return rows[0][asked[1]]
    if listed := re.search(r'list the "(\w+)"', question):
        return [row[listed[1]] for row in rows]
    summed = re.search(r'add up "(\w+)"', question)
    return sum(row[summed[1]] for row in rows) if summed else len(rows)


def test_free_text_agents_get_questions_with_computed_answers(provider, cli, tmp_path):
    log = write_log(
        tmp_path / "log", [chat(n, "It has all been sent on its way.") for n in range(24)]
    )
    assert "generated question" in cli("init", "study", "--from", log).out
    tasks = tasks_in("study")
    for task in tasks:
        customer = int(re.search(r"customer (\d+)", task["messages"][1]["content"])[1])
        assert [*task["expected"].values()] == [
            solve(task["instruction"], get_orders(customer)["orders"])
        ]
    assert {key for task in tasks for key in task["expected"]} == {
        "value",
        "number",
        "count",
        "numbers",
        "total",
    }
    provider.script = lambda _: "{}"
    assert run("study", provider)["scored_by"] == "questions"
    assert {len(request.messages) for request in provider.requests} == {2}
    assert "question that we generate" in cli("report", "study").words


def test_one_call_is_drawn_from_each_conversation(tmp_path, cli):
    def conversation(n):
        turns = [
            ("assistant", "Lyon"),
            ("user", "Sure?"),
            ("assistant", "Oslo"),
            ("user", "Really?"),
        ]
        return [chat(n, None, *turns[:length]) for length in (4, 0, 2, 0)]

    log = write_log(tmp_path / "log", [call for n in range(9) for call in conversation(n)])
    assert "27 call(s) that repeat a call, or share" in cli("init", "all", "--from", log).out
    assert (
        len({task["messages"][1]["content"] for task in tasks_in("all")})
        == len(tasks_in("all"))
        == 9
    )
    for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
        urusilla_core.init(folder, from_logs=log, tasks=4, seed=seed)
    assert (len(tasks_in("a")), tasks_in("a") == tasks_in("b") != tasks_in("c")) == (4, True)


def test_credentials_are_masked_and_free_text_fields_set_aside(tmp_path):
    secrets = ["sk-abcdefghij0123456789", "hunter2"]
    reply = json.dumps({"city": "Oslo", "why": "it is by far the heaviest order of them all"})
    record = chat(1, reply, ("user", f"Use {secrets[0]} and {{'password': '{secrets[1]}'}}"))
    urusilla_core.init("study", from_logs=write_log(tmp_path / "log", [record]))
    urusilla_core.preflight("study")
    written = "".join(path.read_text() for path in Path("study").iterdir())
    assert not any(secret in written for secret in secrets)
    assert 'ignore_fields = ["why"]' in written


def test_logs_that_give_no_task_say_why(tmp_path):
    plain = {
        "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi"}]
    }
    log = write_log(tmp_path / "log", [plain | {"agent": "greeter"}])
    with pytest.raises(InputError, match=r"1 call.s. that hold no JSON or Python data"):
        urusilla_core.init("study", from_logs=log)
    with pytest.raises(InputError, match=r"no agent named 'x'. They have: greeter"):
        urusilla_core.init("study", from_logs=log, agent="x")
    assert not Path("study").exists()


def test_the_projected_saving_allows_for_tool_definitions(provider, cli, tmp_path, data):
    tool = {"type": "function", "function": {"name": "f", "description": "Does much. " * 1000}}
    log = write_log(tmp_path / "log", [chat(n) | {"tools": [tool]} for n in range(1, 41)])
    urusilla_core.init("study", from_logs=log)
    provider.script = router
    assert run("study", provider)["recommendation"]["arm"] == "csv"
    projected = re.search(r"saves ([\d.]+)% of all your tokens", cli("report", "study").words)
    audited = urusilla_core.audit(log)["formats"]["csv"]["input_saving_percent"]
    assert audited < 10
    assert float(projected[1]) == pytest.approx(audited, abs=2)


def test_a_study_grows_from_a_longer_log_and_pays_only_for_the_new_tasks(provider, cli, tmp_path):
    def conversation(n):
        calls = [chat(n), chat(n, None, ("assistant", "Let me see."), ("user", f"Well, {n}?"))]
        return json.loads(json.dumps(calls).replace("Which city?", "'token': 'abc' Which city?"))

    log = write_log(tmp_path / "log", [call for n in range(1, 5) for call in conversation(n)])
    urusilla_core.init("study", from_logs=log)
    provider.script = router
    arms, first = len(run("study", provider)["arms"]), tasks_in("study")
    assert "init study --from more.jsonl --add" in cli("report", "study").out
    assert "no further conversation" in cli("init", "study", "--from", log, "--add", 9).err

    write_log(log, [call for n in range(7, 0, -1) for call in conversation(n)])
    assert "Added 3 task(s) to the 4" in cli("init", "study", "--from", log, "--add", 9).out
    assert tasks_in("study")[:4] == first
    assert (run("study", provider)["reused_calls"], len(provider.requests)) == (4 * arms, 7 * arms)
    urusilla_core.init("sample")
    assert "cannot grow it" in cli("init", "sample", "--from", log, "--add", 1).err


def test_a_question_says_which_data_it_means_where_more_follows(tmp_path):
    later = ("assistant", "Noted."), ("user", '{"urgent": true}')
    log = write_log(tmp_path / "log", [chat(1, "It has all been sent on its way.", *later)])
    urusilla_core.init("study", from_logs=log)
    assert "the last data above that has the field" in tasks_in("study")[0]["instruction"]


def test_a_baseline_that_seldom_agrees_is_not_called_noise(provider, cli, tmp_path):
    log = write_log(tmp_path / "log", [chat(n, '{"city": "Oslo"}') for n in (1, 2)])
    assert "set constrained_output = true" in cli("init", "study", "--from", log).words
    provider.script = lambda _: "I would say Oslo."
    run("study", provider)
    assert "does not call the model as your app does" in cli("report", "study").words


def test_results_that_arrive_together_are_all_new(provider, tmp_path, data):
    record = with_tool(1)
    *start, calls, result, reply = record["messages"]
    calls["tool_calls"].append(calls["tool_calls"][0] | {"id": "c2"})
    record["messages"] = [
        *start,
        calls,
        result,
        {**result, "tool_call_id": "c2", "content": "OK"},
        reply,
    ]
    urusilla_core.init("study", from_logs=write_log(tmp_path / "log", [record]))
    provider.script = router
    parts = run("study", provider)["arms"]["as-is"]["tokens_by_part"]
    assert parts["message"] > 8 * parts["history"] > 0
