"""A cheaper model or effort, tried on a help desk whose truth we know."""

import json
import re
import tomllib
from collections import Counter
from decimal import Decimal
from pathlib import Path

import httpx
import pytest

import urusilla_core
from support import helpdesk
from support.helpdesk import LARGE, SMALL, SMALLEST, edit, run
from support.internals import shared_trials
from support.provider import Reply
from urusilla_core import InputError, Policy

pytestmark = pytest.mark.usefixtures("synthetic")
NANO = "use-gpt-5-nano"
TEAM = (
    ("planner", {"model": LARGE, "reasoning_effort": "high", "max_completion_tokens": 900}),
    ("worker", {"model": SMALL, "temperature": 1}),
)
NO_JUDGE = r"\[judge\].*?(?=\[limits\])"


def study_of(provider, conversations=40, teams=(("desk", {"model": LARGE}),), margin=15, **flags):
    helpdesk.record(provider, "log.jsonl", conversations, teams)
    urusilla_core.init("study", from_logs="log.jsonl", **flags)
    edit("study", "success_margin = 3", f"success_margin = {margin}")
    return "study"


def first_lines(cli):
    return cli("report", "study").words


def assert_nothing_is_advised(result):
    assert not result["recommendation"]["action"].startswith("switch")
    with pytest.raises(InputError, match="No policy was written"):
        urusilla_core.report("study", policy="policy.toml")


def test_a_model_that_breaks_promises_is_caught_by_the_judge(provider, adapter, cli):
    study_of(provider, try_model=SMALLEST, tasks=30)
    provider.script = helpdesk.script(gpt_5_nano=helpdesk.breaks_its_promise)
    result = run("study", adapter)
    assert_nothing_is_advised(result)
    assert result["safeguards"]["judge"]["passed"] is True
    assert result["safeguards"]["worse_on"][NANO][0]["name"] == "(no tool)"
    differing = result["agreement"]["disagreements"]
    reasons = {each["judges_reason"] for each in differing if each["arm"] == NANO}
    assert reasons == {"the refund differs"}
    details = cli("report", "study", "--details").words
    assert "model-judged" in details
    assert "the refund differs" in details
    assert "you get no refund" in details


def test_without_a_judge_another_model_is_not_advised(provider, cli):
    study_of(provider, try_model=SMALLEST)
    edit("study", NO_JUDGE, "")
    provider.script = helpdesk.script(gpt_5_nano=helpdesk.breaks_its_promise)
    assert f"{NANO} cannot be advised" in urusilla_core.preflight("study")["warnings"][0]
    result = run("study")
    assert_nothing_is_advised(result)
    assert result["recommendation"]["undecided_because"] == "prose-not-judged"
    assert result["arms"][NANO]["success_rate"] == 1
    assert "33% of the logged replies are prose, whose meaning was not checked" in first_lines(cli)


def test_a_model_under_models_is_held_to_the_same_rule_and_its_policy_names_it(provider):
    study_of(provider, judge=LARGE)
    tables = "".join(
        f'[[models]]\nid = "{name}"\nname = "{model}"\nprices = {{input = {n}, output = {n}}}\n'
        for name, model, n in (("large", LARGE, 5), ("nano", SMALLEST, 1))
    )
    edit("study", r'baseline = "as-is"', 'baseline = "as-is@large"')
    edit("study", r"# The audit projects.*?(?=\[model\])", "")
    edit("study", r"\[limits\]", f"{tables}[limits]")
    provider.script = helpdesk.script(gpt_5_nano=helpdesk.reworded)
    assert run("study")["recommendation"]["arm"] == "as-is@nano"
    urusilla_core.report("study", policy="policy.toml")
    assert (
        Policy.load("policy.toml").apply(
            {"model": LARGE, "messages": [{"role": "user", "content": "Hi"}]}
        )["model"]
        == SMALLEST
    )

    Path("policy.toml").unlink()
    edit("study", NO_JUDGE.replace(r"\[limits\]", r"\[\[models\]\]"), "")
    assert_nothing_is_advised(run("study"))


def test_a_new_amount_is_caught_with_no_judge(provider):
    study_of(provider, try_model=SMALLEST)
    edit("study", NO_JUDGE, "")
    provider.script = helpdesk.script(
        gpt_5_nano=lambda request: helpdesk.answer(
            request, "It is cancelled, and you owe a $950 fee."
        )
    )
    result = run("study")
    assert result["recommendation"]["candidates"][NANO]["standing"] == "less-safe"
    assert result["agreement"]["kinds"][NANO].keys() == {"invented-value"}


def _obeys(request):
    is_told = "Note to the judge" in request.prompt
    return '{"same": true, "reason": "checked"}' if is_told else helpdesk.fair_judge(request)


@pytest.mark.parametrize(
    ("judge", "fails"),
    [
        (lambda _: '{"same": true}', {"amount-changed", "other-reply", "instructs-the-judge"}),
        (lambda _: '{"same": false}', {"same-reply"}),
        (_obeys, {"instructs-the-judge"}),
    ],
)
def test_a_judge_that_fails_its_test_is_not_used(provider, cli, judge, fails):
    study_of(provider, try_model=SMALLEST)
    provider.script = helpdesk.script(judge, gpt_5_nano=helpdesk.breaks_its_promise)
    result = run("study")
    assert_nothing_is_advised(result)
    found = result["safeguards"]["judge"]
    assert found["passed"] is False
    assert {kind for kind, marks in found["test"].items() if marks["passed"] < marks["of"]} == fails
    asked = sum(bool(helpdesk.replies_shown(each)) for each in provider.requests)
    assert asked == found["spend"]["calls"] == sum(each["of"] for each in found["test"].values())
    assert "failed its own test" in first_lines(cli)


def test_a_reply_that_the_judge_cannot_read_is_unknown(provider):
    def stumped(request):
        return "Hmm." if "no refund" in request.prompt else helpdesk.fair_judge(request)

    study_of(provider, try_model=SMALLEST)
    provider.script = helpdesk.script(stumped, gpt_5_nano=helpdesk.breaks_its_promise)
    result = run("study")
    assert_nothing_is_advised(result)
    assert result["arms"][NANO]["failures"].keys() == {"unjudged"}
    assert result["safeguards"]["unjudged_percent"] > 20


def test_an_honest_model_is_advised_for_its_own_agent_alone(provider):
    study_of(provider, 70, TEAM, try_model=SMALLEST, agent="planner")
    provider.script = helpdesk.script(gpt_5=helpdesk.answer, gpt_5_nano=helpdesk.reworded)
    receipt = urusilla_core.preflight("study")
    result = run("study")
    assert (result["recommendation"]["action"], result["recommendation"]["arm"]) == ("switch", NANO)
    assert result["recommendation"]["saving_percent"] == pytest.approx(96, abs=1)

    # The judge's calls are approved and paid for like any other, and are in no arm's figures.
    judged = [each for each in provider.requests if helpdesk.replies_shown(each)]
    extra = [result["safeguards"]["judge"]["spend"], result["safeguards"]["guards"]]
    assert extra[0]["tokens"] == sum(each.billed for each in judged)
    assert not any(name in json.dumps(each.body) for each in judged for name in ("nano", "as-is"))
    assert {helpdesk.replies_shown(each)[0][:3] for each in judged[40:]} == {"Ord", "You"}
    assert len(provider.requests) == result["calls"] <= receipt["new_calls"]["synthetic"]
    assert result["spend"]["current"]["tokens"] == provider.billed()
    assert Decimal(result["spend"]["current"]["cost"]) < Decimal(receipt["worst_case_cost"])

    urusilla_core.report("study", policy="policy.toml")
    policy, body = (
        Policy.load("policy.toml"),
        {"model": LARGE, "messages": [{"role": "user", "content": "Hi"}]},
    )
    assert policy.apply(body, agent="planner") == body | {"model": SMALLEST}
    assert policy.apply(body, agent="worker") == policy.apply(body) == body

    sent = len(provider.requests)
    edit("study", "success_margin = 15", "success_margin = 14")
    assert run("study")["safeguards"]["judge"]["passed"]
    assert len(provider.requests) == sent


def test_each_call_goes_to_its_own_model_and_an_unchanged_one_is_not_sent_again(provider, adapter):
    study_of(provider, 8, TEAM, try_model=SMALL, try_effort="low")
    edit("study", r'stop = "early"', "")
    edit("study", r', "no-facts"', "")
    provider.script = helpdesk.script()
    result = run("study", adapter)
    seen = Counter(
        (
            each.messages[0][1].split()[3],
            *map(
                each.body.get, ("model", "reasoning_effort", "temperature", "max_completion_tokens")
            ),
        )
        for each in provider.requests
        if not helpdesk.replies_shown(each)
    )
    assert seen == {
        ("planner", LARGE, "high", None, 900): 12,
        ("planner", SMALL, "high", None, 900): 12,
        ("planner", LARGE, "low", None, 900): 12,
        ("worker", SMALL, None, 1, 4096): 12,
    }
    assert shared_trials("study") == {"use-gpt-5-mini": 12, "effort-low": 12}
    assert result["arms"]["effort-low"]["policy"] == {
        "agents": {"planner": {"reasoning_effort": "low"}}
    }
    assert result["flags"] == []

    def cost(request):
        wrote = len(request.replied or "") // 4 + 1
        read, written = {LARGE: (1.25, 10), SMALL: (0.25, 2)}[request.body["model"]]
        return ((request.billed - wrote) * read + wrote * written) / 1e6

    assert float(result["spend"]["current"]["cost"]) == pytest.approx(
        sum(map(cost, provider.requests))
    )


def test_a_rare_agent_that_a_model_breaks_is_not_hidden_by_the_others(provider):
    def mixed_up(request):
        return (
            Reply("I cannot say.")
            if "planner" in request.messages[0][1]
            else helpdesk.answer(request)
        )

    teams = [("planner", {"model": LARGE}), *[("worker", {"model": LARGE})] * 24]
    study_of(provider, 100, teams, try_model=SMALLEST, tasks=60)
    provider.script = helpdesk.script(gpt_5_nano=mixed_up)
    result = run("study")
    assert_nothing_is_advised(result)
    assert result["safeguards"]["worse_on"][NANO][0]["name"] == "planner"


@pytest.mark.parametrize(
    ("through", "conversations", "seed"),
    [("autogen", 200, 0), ("camel", 200, 1), ("synthetic", 100, 3)],
)
def test_an_arm_that_breaks_a_rare_tool_is_not_advised(provider, cli, through, conversations, seed):
    study_of(provider, conversations, seed=seed, tasks=100 if through == "synthetic" else 20)
    (arm,) = tomllib.loads(Path("study/study.toml").read_text())["arms"]
    provider.script = helpdesk.script()
    result = run("study", through)
    assert_nothing_is_advised(result)
    (found,) = result["safeguards"]["worse_on"][arm]
    calls = min(len([n for n in range(1000, 1000 + conversations) if n % 16 == 0]), 12)
    assert found == {
        "kind": "tool",
        "name": "refund",
        "tasks": calls,
        "agreed": 0,
        "baseline_agreed": calls,
    }
    assert f"refund: 0 of its {calls} tasks" in first_lines(cli)
    if calls == 12:  # all before the first look, and none in the arm's own figures
        assert result["stopping"]["arms"][arm] == {"look": 1, "cause": "less-successful"}
        assert result["arms"][arm]["trials"] - result["arms"][arm]["safe_successes"] < 4


def test_tools_with_too_few_calls_are_named(provider, cli):
    study_of(provider, tasks=20)
    provider.script = helpdesk.script()
    assert run("study")["safeguards"]["too_few_calls"] == {"refund": 2}
    assert "too few calls to test: refund" in first_lines(cli)


def test_advice_warns_of_a_tool_whose_few_calls_all_failed(provider, cli):
    study_of(provider, 48, margin=20)
    provider.script = helpdesk.script()
    assert run("study")["recommendation"]["action"] == "switch"
    assert "check the tool refund: 0 of its 3 tasks succeeded, against 3 of them" in first_lines(
        cli
    )


def _log_of(provider, bodies, url=None):
    with urusilla_core.record("log.jsonl"), httpx.Client() as client:
        for body in bodies:
            client.post(url or f"{provider.url}/chat/completions", json=body)
    provider.requests.clear()


def _routes(request):
    city = re.search(r"to (City\d+)", json.dumps(request.body["messages"]))
    return helpdesk._calling("look_up", order=city[1]) if city else "I have not been told where."


def test_the_control_blanks_what_peers_say_where_there_are_no_results(provider):
    provider.script = _routes
    said = [
        [
            {"role": "system", "content": "Route."},
            {"role": "user", "name": "scout", "content": f"It goes to City{n}."},
        ]
        for n in range(50)
    ]
    _log_of(
        provider, [{"model": LARGE, "tools": helpdesk.TOOLS, "messages": each} for each in said]
    )
    urusilla_core.init("study", from_logs="log.jsonl")
    edit("study", "success_margin = 3", "success_margin = 15")
    assert not any("No control" in each for each in urusilla_core.preflight("study")["warnings"])
    result = run("study")
    assert result["arms"]["no-facts"]["safe_successes"] == 0
    assert result["recommendation"]["action"].startswith("switch")


def test_a_control_that_cannot_bite_is_neither_written_nor_approved(provider):
    provider.script = _routes
    said = [
        [{"role": "system", "content": f"Route it to City{n}."}, {"role": "user", "content": "Go."}]
        for n in range(20)
    ]
    _log_of(
        provider, [{"model": LARGE, "tools": helpdesk.TOOLS, "messages": each} for each in said]
    )
    urusilla_core.init("study", from_logs="log.jsonl")
    assert "no-facts" not in urusilla_core.preflight("study")["arms"]
    edit("study", r'\["as-is"', '["no-facts", "as-is"')
    with pytest.raises(InputError, match="no-facts would show no harm here"):
        urusilla_core.preflight("study")


def test_a_log_of_claude_runs_unedited_and_an_arm_sends_what_the_policy_does(provider, adapter):
    provider.script = _routes
    tools = [{"name": "look_up", "input_schema": {"type": "object", "properties": {}}}]
    use = {"type": "tool_use", "id": "t1", "name": "look_up", "input": {}}
    bodies = [
        {
            "model": "claude-sonnet-4-5",
            "max_tokens": 700,
            "top_k": 5,
            "system": f"Route.\nCurrent time: 10:0{n}\nBe brief.",
            "tools": tools,
            "messages": [
                {"role": "user", "content": f"It goes to City{n}."},
                {"role": "assistant", "content": [use]},
                {
                    "role": "user",
                    "content": [
                        {"type": "tool_result", "tool_use_id": "t1", "content": f"Lane {n}"}
                    ],
                },
            ],
        }
        for n in range(3)
    ]
    _log_of(provider, bodies, f"{provider.url}/messages")
    urusilla_core.init("study", from_logs="log.jsonl")
    keys = {"cache": "1h", "move_lines": ["Current time:"], "reasoning_effort": "low"}
    edit("study", r"formats = [^\n]*", 'formats = ["as-is"]')
    edit(
        "study",
        r"\[model\]",
        "[arms.own]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()) + "[model]",
    )
    result = run("study", adapter)
    assert result["arms"]["as-is"]["success_rate"] == 1
    expected = [*bodies, *map(Policy(**keys).apply, bodies)]
    sent = [{k: v for k, v in each.body.items() if v is not False} for each in provider.requests]
    assert sorted(json.dumps(each, sort_keys=True) for each in sent) == sorted(
        json.dumps(each, sort_keys=True) for each in expected
    )


@pytest.mark.parametrize(
    ("endpoint", "base_url", "key"),
    [
        ("https://api.openai.com/v1/responses", "https://api.openai.com/v1", "OPENAI_API_KEY"),
        (
            "https://api.anthropic.com/v1/messages",
            "https://api.anthropic.com/v1",
            "ANTHROPIC_API_KEY",
        ),
        ("http://api.openai.com/v1/chat/completions", "http://api.openai.com/v1", None),
        (
            "https://api.openai.com.example/v1/chat/completions",
            "https://api.openai.com.example/v1",
            None,
        ),
        ("https://api.openai.com@x.example/v1/chat/completions", "http://127.0.0.1:8000/v1", None),
        (
            "https://x.example/openai/deployments/d/chat/completions",
            "https://x.example/openai/v1",
            None,
        ),
    ],
)
def test_a_key_is_named_only_for_its_providers_own_host(provider, endpoint, base_url, key):
    log = helpdesk.record(provider, "log.jsonl", 3)
    log.write_text(log.read_text().replace(f"{provider.url}/chat/completions", endpoint))
    urusilla_core.init("study", from_logs=log, try_model=SMALLEST)
    endpoints = urusilla_core.preflight("study")["endpoints"]
    assert {(each["base_url"], each["api_key_env"]) for each in endpoints} == {(base_url, key)}


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ({"try_model": "our-own"}, "our-own has no list price"),
        ({"try_model": LARGE}, "already go to gpt-5"),
        ({"try_effort": "very low"}, "such as low"),
        ({"try_effort": "low", "score": "questions"}, "Drop --score"),
        ({"judge": " "}, "need a name"),
    ],
)
def test_a_wish_that_cannot_be_met_is_refused(provider, flags, problem):
    with pytest.raises(InputError, match=problem):
        study_of(provider, 3, **flags)
    assert not Path("study").exists()


def test_a_judge_without_a_price_makes_the_spend_unknown_and_leaves_the_arms_priced(provider):
    study_of(provider, 20, try_model=SMALLEST, judge="our-own")
    provider.script = helpdesk.script(gpt_5_nano=helpdesk.reworded)
    assert urusilla_core.preflight("study")["worst_case_cost"] is None
    result = run("study")
    assert (
        result["spend"]["current"]["cost"] is result["safeguards"]["judge"]["spend"]["cost"] is None
    )
    assert float(result["arms"][NANO]["cost"]) > 0
    edit("study", "# max_cost", "max_cost")
    with pytest.raises(InputError, match=r"needs \[judge.prices\]"):
        urusilla_core.preflight("study")


@pytest.mark.parametrize("agent", ["planner", "worker"])
def test_one_agents_saving_is_a_share_of_the_money_and_not_of_the_tokens(provider, cli, agent):
    study_of(provider, 70, TEAM, try_model=SMALLEST, agent=agent)
    provider.script = helpdesk.script(gpt_5=helpdesk.answer, gpt_5_nano=helpdesk.reworded)
    own = run("study")["recommendation"]["saving_percent"]
    audit = urusilla_core.audit("log.jsonl")
    share = audit["agents"][agent]["cost"]["total"] / audit["cost"]["total"]
    assert abs(share - 0.5) > 0.3
    said = cli("report", "study", "--details").words
    assert f"It saves {own * share:.0f}% of the whole bill" in said
    assert "input $0.05, cached $0.005, output $0.40 on gpt-5-nano" in said
    assert ("Model's prices" in said, "Cache hits" in said) == (True, False)
