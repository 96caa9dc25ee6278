"""Each call at its own model's price."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import urusilla_core
from support.agents import said, tool
from support.apps import write_log
from support.ledger import RULES, START, billed, lookups, team
from urusilla_core import InputError, Policy


def test_every_case_from_the_field(data, subtests, cli):
    for case in json.loads((data / "field/bill-cases.json").read_text()):
        with subtests.test(case["name"]):
            log = write_log(Path("log.jsonl"), case["records"])
            flags = [word for each in case.get("price", ()) for word in ("--price", each)]
            found, cost = (
                json.loads(cli("audit", log, "--json", *flags).out),
                case["expected"]["cost"],
            )
            assert found["calls"] == case["expected"]["calls"]
            assert found["cost"]["total"] == (cost and pytest.approx(cost, rel=0.01))
            compared = json.loads(cli("compare", log, log, "--json", *flags).out)
            assert compared["before"]["cost"] == (cost and pytest.approx(cost, rel=0.01))
            assert (
                urusilla_core.audit(log, price="input=1,cached_input=0,output=0")["cost"]["total"]
                >= 0
            )


def call(model, *, answered_by=None, usage=None, tier=None, **fields):
    counts = usage or {"prompt_tokens": 10_000, "completion_tokens": 1000}
    message = {"choices": [{"message": said("assistant", "Done.")}]}
    return {
        "timestamp": START,
        "request": {"model": model, "messages": [said("user", f"Ask {model}.")]},
        "response": message
        | {"model": answered_by or model, "service_tier": tier, "usage": counts},
    } | fields


def audit(*records, **options):
    return urusilla_core.audit(write_log(Path("log.jsonl"), records), **options)


def claudes(fresh, read=0, written=0, hourly=0):
    return {
        "input_tokens": fresh,
        "output_tokens": 1000,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written + hourly,
        "cache_creation": {
            "ephemeral_5m_input_tokens": written,
            "ephemeral_1h_input_tokens": hourly,
        },
    }


# Each with its cost in millionths of a dollar.
CASES = {
    "plain": (call("gpt-5-mini"), 2500 + 2000),
    "priority": (call("gpt-5", tier="priority"), 2 * (12_500 + 10_000)),
    "flex": (call("gpt-5-mini", tier="flex"), (2500 + 2000) / 2),
    "a batch": (call("claude-haiku-4-5", tier="batch"), (10_000 + 5000) / 2),
    "a deployment": (call("gpt-4o", answered_by="gpt-4o-mini-2024-07-18"), 1500 + 600),
    "azure's prefix": (call("azure/gpt-4o-mini"), 1500 + 600),
    "two prefixes": (call("openrouter/anthropic/claude-sonnet-4.5"), 30_000 + 15_000),
    "a maker's prefix": (call("google/gemini-3-pro-preview"), 20_000 + 12_000),
    "google's own name": (call("models/gemini-2.5-flash"), 3000 + 2500),
    "bedrock": (call("bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0"), 45_000),
    "vertex": (call("vertex_ai/claude-sonnet-4-5@20250929"), 45_000),
    "an unknown host": (call("gpt-5", endpoint="https://llm.example/v1/responses"), 22_500),
    "after a price cut": (call("o3"), 20_000 + 8000),
    "before it": (call("o3", timestamp="2025-05-01T12:00:00Z"), 100_000 + 40_000),
    "both kinds of write": (
        call("claude-sonnet-4-5", usage=claudes(1000, 10_000, 4000, 2000)),
        3000 + 3000 + 15_000 + 12_000 + 15_000,
    ),
    "long with its cache": (
        call("claude-sonnet-4-5", usage=claudes(1000, 200_000)),
        6000 + 120_000 + 22_500,
    ),
    "a stated cost": (call("gpt-5", cost=0.01), 10_000),
    "a stated cost of nothing": (call("gpt-5", cost=0), 22_500),
    "a stated cost of an unknown model": (call("house", cost=0.01), 10_000),
}


@pytest.mark.parametrize("name", CASES)
def test_a_call_costs(name):
    record, millionths = CASES[name]
    assert audit(record)["cost"]["total"] == pytest.approx(millionths / 1e6)


@pytest.mark.parametrize("model", ["house", "gpt-oss-20b", "ollama/llama3", "my-gpt-5-tune"])
def test_a_model_without_a_price_is_named_and_is_not_free(cli, model):
    found = audit(call("gpt-5"), call(model))
    assert (found["cost"]["total"], found["cost"]["known"]) == (None, 0.0225)
    assert found["models"][model] == {"calls": 1, "cost": None, "priced_by": None}
    shown = cli("audit", "log.jsonl").out
    assert ("cost at least" in shown, f"no price for {model}" in shown) == (True, True)


def test_yours_comes_before_the_logs_which_comes_before_the_list(cli):
    records = call("gpt-5-2025-08-07", cost=5), call("gpt-5-mini", cost=0.5), call("gpt-5-nano")
    found = audit(*records, price=["gpt-5:input=100,output=0", "gpt-6:input=1,output=1"])
    assert [(each["cost"], each["priced_by"]) for each in found["models"].values()] == [
        (1, "yours"),
        (0.5, "log"),
        (0.0009, "list"),
    ]
    assert "--price for gpt-6 was not used" in found["warnings"][0]
    assert audit(call("llama3:8b"), price="llama3:8b:input=1,output=0")["cost"]["total"] == 0.01
    shown = cli("audit", write_log(Path("l"), records), "--price", "input=1,output=1").out
    assert "calls to 3 models" in shown.splitlines()[1] + shown.splitlines()[2]


def test_reasoning_is_a_part_of_its_own():
    details = {"completion_tokens_details": {"reasoning_tokens": 900}}
    usage = {"prompt_tokens": 10, "completion_tokens": 1000, **details}
    parts = audit(call("gpt-5", usage=usage))["cost"]["by_part"]
    assert (parts["reasoning"], parts["replies"]) == (0.009, 0.001)


def test_usage_inside_a_conversations_messages_is_read():
    usage = {"prompt_tokens": 10_000, "completion_tokens": 1000}
    messages = [
        said("user", "One?"),
        said("assistant", "One.", usage=usage, model="gpt-5"),
        said("user", "Two?"),
        said(
            "assistant",
            "Two.",
            response_metadata={"token_usage": usage, "model_name": "gpt-5-mini"},
        ),
    ]
    assert audit({"messages": messages})["cost"]["total"] == 0.0225 + 0.0045


def test_agents_models_and_tools_are_ranked_by_money(data, cli):
    log, provider = team()
    found = urusilla_core.audit(log)
    costs = {name: each["cost"] for name, each in found["models"].items()}
    assert costs == pytest.approx(provider.by_model)
    assert list(costs) == ["gpt-5", "claude-haiku-4-5", "gpt-5-mini"]
    by_tokens = sorted(found["agents"], key=lambda name: found["agents"][name]["input_tokens"])
    assert next(iter(found["agents"])) == by_tokens[0] == "planner"
    assert {name[-2:] for name in list(found["tools"])[:3]} == {"_3", "_7", "11"}  # Claude's
    assert "Costliest agent: planner" in cli("audit", log).out
    for selected in ({"agent": "planner"}, {"model": "gpt-5"}):
        cost = urusilla_core.audit(log, **selected)["cost"]["total"]
        assert cost == pytest.approx(provider.by_model["gpt-5"])
    with pytest.raises(InputError, match=r"Their agents are: .*Their models are: .*gpt-5-mini"):
        urusilla_core.audit(log, model="gpt-4")


def test_a_bill_projected_without_usage_pays_for_its_writes(data):
    log, _ = billed(lookups("claude-sonnet-4-5", 1, 1), policy=Policy(cache="1h"))
    record = json.loads(log.read_text())
    record["response"]["usage"] = None
    found = audit(record)
    reading = found["cost"]["total"] - found["cost"]["by_part"]["replies"]
    assert reading == pytest.approx(found["input_tokens"] * 6e-6)


def test_input_that_the_log_lacks_is_not_taken_for_a_cached_prefix():
    records = [call("gpt-5"), call("gpt-5")]
    for n, each in enumerate(records):
        each["request"]["messages"] = [said("system", "Read the scan."), said("user", f"{n}.png")]
    found = audit(*records)
    assert (found["cost"]["total"], found["cache"]["lost"]) == (2 * 0.0225, 0)


def test_one_models_cache_does_not_serve_another(data):
    records = [
        {"model": model, "messages": [said("system", RULES), said("user", "Hi")], "response": "Hi"}
        for model in ("gpt-5", "gpt-5-mini", "gpt-5-nano")
    ]
    cost = audit(*records)["cost"]
    assert cost["total"] == cost["without_cache"]


@pytest.mark.parametrize(("factor", "is_warned_of"), [(1.05, False), (0.6, True)])
def test_our_count_of_definitions_is_held_against_the_providers(data, factor, is_warned_of):
    record = call("gpt-5")
    record["request"]["tools"] = [tool(f"tool_{n}", why="string") for n in range(30)]
    ours = audit(record)["tokens"]["tools"]
    record["response"]["usage"]["prompt_tokens"] = round(factor * ours) + 12
    found = audit(record)
    assert any("for tool definitions" in each for each in found["warnings"]) == is_warned_of


def test_list_prices_need_no_socket():
    program = (
        "import sys, urusilla_core\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') "
        "and sys.exit(event))\n"
        "print(urusilla_core.audit('log.jsonl')['cost']['total'])"
    )
    write_log(Path("log.jsonl"), [call("gpt-5")])
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0.0225\n"
