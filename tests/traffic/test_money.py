"""The audit in money: the bill, the tools, the cache and the candidates."""

import json
from pathlib import Path
from random import Random

import pytest

import urusilla_core
from support.agents import AIRLINE, AIRLINE_TOOLS, TOOLS, said, support, tool
from support.airline import PRICES
from support.apps import write_log
from urusilla_core import InputError

RULES = "Follow the rules. " * 400


def calls(conversations=6, change=lambda record, number: record, usage=None):
    """One record a call, each passed through `change`."""
    records = []
    for n in range(1, conversations + 1):
        messages = [said("system", RULES), *support(n)[1:]]
        for end in (2, 4, 6):
            response = {"choices": [{"message": messages[end]}], "usage": usage}
            record = {"agent": "support", "messages": messages[:end], "tools": TOOLS}
            records.append(change(record | {"response": response}, len(records)))
    return write_log(Path("log.jsonl"), records)


def test_the_airline_logs_figures_are_those_worked_out_independently(data):
    audit = urusilla_core.audit(AIRLINE, tools=AIRLINE_TOOLS)
    at_a_half = urusilla_core.audit(
        AIRLINE, tools=AIRLINE_TOOLS, price="input=2,cached_input=1,output=0"
    )
    # Tokens saved, and money saved with cached tokens at a half and at a tenth of the price.
    published = {
        "shortest": (6.3, 6.8, 9.6),
        "short-definitions": (17.6, 17.0, 13.2),
        "shortest-and-definitions": (24.0, 23.8, 22.8),
        "keep-last-1": (16.2, 15.1, 8.7),
        "keep-last-3": (10.6, 6.6, -16.8),
        "keep-3-by-4": (7.2, 6.0, -1.0),
    }
    for name, figures in published.items():
        found = audit["policies"][name]
        in_money = [
            each["policies"][name]["input_cost_saving_percent"] for each in (at_a_half, audit)
        ]
        assert [found["input_saving_percent"], *in_money] == pytest.approx(figures, abs=1), name
    assert audit["policies"]["keep-last-3"]["calls_losing_a_value"] == 157
    assert audit["cache"]["repeat_percent"] == pytest.approx(96, abs=1)
    assert audit["cache"]["breaks"] == []
    assert (audit["cost"], audit["reported"]["cached_tokens"]) == (None, None)


def test_a_clock_in_the_airline_agents_prompt_is_named(data, cli):
    records = []
    for each in json.loads(AIRLINE.read_text())[:10]:
        system, *rest = each["traj"]
        for turn in (n for n, message in enumerate(rest) if message["role"] == "assistant"):
            clock = said("system", f"Now: 09:{len(records):04}. {system['content']}")
            response = {"choices": [{"message": rest[turn]}]}
            records.append(
                {"agent": "air", "messages": [clock, *rest[:turn]], "response": response}
            )
    log = write_log(Path("log.jsonl"), records)
    (found,) = urusilla_core.audit(log, tools=AIRLINE_TOOLS)["cache"]["breaks"]
    assert (found["agent"], found["part"], found["calls"]) == ("air", "system", len(records) - 1)
    assert "Now: 09:0001" in " ".join(cli("audit", log, "--tools", AIRLINE_TOOLS).out.split())


@pytest.mark.parametrize("lacking", [0, 6, 18])
def test_output_that_a_log_lacks_is_unknown_and_not_free(cli, lacking):
    def change(record, number):
        return record | ({"response": None, "usage": {}} if number < lacking else {})

    log = calls(change=change)
    audit = urusilla_core.audit(log, price=PRICES)
    assert (audit["calls"], audit["cost"]["calls_without_output"]) == (18, lacking)
    seen_in_replies = [
        audit["cost"]["by_part"]["replies"],
        audit["tools"]["get_orders"]["calls"],
        *(each["calls_losing_a_value"] for each in audit["policies"].values()),
    ]
    assert {each is None for each in seen_in_replies} == {lacking == 18}
    shown = " ".join(cli("audit", log, "--price", PRICES, "--html", "a.html").out.split())
    assert ("cost at least" in shown) == ("lacks the output" in shown) == bool(lacking)


def shuffled(record, number):
    tools = [*TOOLS, *(tool(f"t{n}") for n in range(6))]
    return record | {"tools": Random(number).sample(tools, len(tools))}


def windowed(record, number):
    system, *rest = record["messages"]
    return record | {"messages": [system, *rest[-4:]]}


@pytest.mark.parametrize(
    ("change", "part", "cause"),
    [(shuffled, "tools", "another order"), (windowed, "history", "sliding window")],
)
def test_other_breaks_are_told_apart(change, part, cause):
    (found,) = urusilla_core.audit(calls(change=change))["cache"]["breaks"]
    assert (found["agent"], found["part"]) == ("support", part)
    assert cause in found["cause"]


def usage(cached):
    counts = {"prompt_tokens": 2000, "completion_tokens": 10}
    return counts | {"prompt_tokens_details": {"cached_tokens": cached}}


def test_the_bill_is_the_providers_counts_at_the_given_prices():
    audit = urusilla_core.audit(calls(usage=usage(1600)), price=PRICES)
    bill = 18 * (400 * 2.5 + 1600 * 0.25 + 10 * 10) / 1e6
    assert audit["cost"]["total"] == audit["agents"]["support"]["cost"]["total"] == bill
    assert audit["cost"]["per_conversation"] == pytest.approx(bill / 6)
    assert sum(audit["cost"]["by_part"].values()) == pytest.approx(bill, abs=1e-5)
    assert audit["cache"]["reported_percent"] == 80


def test_a_cache_that_is_not_switched_on_is_priced(data, cli):
    log = calls(usage=usage(0))
    audit = urusilla_core.audit(log, price=PRICES)
    cached = audit["cache"]["cacheable_percent"] / 100
    assert cached > 0.7
    saving = 18 * 2000 * cached * (2.5 - 0.25) / 1e6
    assert audit["cache"]["lost"] == pytest.approx(saving, rel=0.01)
    assert "Cache misses cost $0.06" in cli("audit", log, "--price", PRICES).out


def test_each_tool_is_counted_and_one_that_was_never_called_is_named():
    audit = urusilla_core.audit(calls(change=lambda r, _: r | {"tools": [*TOOLS, tool("idle")]}))
    assert {name: each["calls"] for name, each in audit["tools"].items()} == {
        "get_orders": 6,
        "shop.refund": 6,
        "idle": 0,
    }
    assert audit["never_called"] == ["idle"]
    unused = audit["policies"]["no-unused-tools"]
    assert unused["settings"] == {"drop_tools": ["idle"]}
    assert unused["input_tokens_saved"] == audit["tools"]["idle"]["definition_tokens"] > 0


@pytest.mark.parametrize(
    "price", ["2.5", "input=2.5", "input=-1,output=1", "input=1,output=x", "input=1,output=1,c=1"]
)
def test_a_price_that_cannot_be_used_is_refused(price):
    with pytest.raises(InputError, match="--price"):
        urusilla_core.audit(calls(1), price=price)


def test_a_cache_that_the_provider_did_not_use_discounts_nothing(data):
    log = calls(usage=usage(0))
    audit = urusilla_core.audit(log, price=PRICES)
    for each in audit["policies"].values():
        assert each["input_cost_saving_percent"] == pytest.approx(
            each["input_saving_percent"], abs=1
        )
    # In the provider's tokens, of which there are more than ours.
    tool, token = audit["tools"]["get_orders"], 2.5e-6 * 18 * 2000 / audit["input_tokens"]
    assert tool["definition_cost"] == pytest.approx(tool["definition_tokens"] * token, rel=0.02)
    urusilla_core.init("study", from_logs=log, price=PRICES)
    assert "cache" not in Path("study/tasks.jsonl").read_text()


def with_clock(record, number):
    return record | {"messages": [said("system", f"{RULES}{number}"), *record["messages"][1:]]}


def test_a_break_costs_what_mending_it_saves(data, cli):
    mended = urusilla_core.audit(calls(), price=PRICES)["cost"]["total"]
    broken = urusilla_core.audit(log := calls(change=with_clock), price=PRICES)
    saving = broken["cost"]["total"] - mended
    assert broken["cache"]["breaks"][0]["cost"] == pytest.approx(saving, rel=0.03)
    assert "because the system prompt changes" in " ".join(cli("audit", log).out.split())


@pytest.mark.parametrize(("total", "cached", "hidden"), [(4010, 0, 2000), (2510, 500, 0)])
def test_reasoning_that_only_the_total_shows_is_billed(total, cached, hidden):
    audit = urusilla_core.audit(calls(usage=usage(cached) | {"total_tokens": total}), price=PRICES)
    parts = audit["cost"]["by_part"]
    assert parts["replies"] == pytest.approx(18 * 10 * 10 / 1e6)
    assert parts.get("reasoning", 0) == pytest.approx(18 * hidden * 10 / 1e6)


def test_one_price_for_two_models_is_warned_of():
    log = calls(change=lambda record, number: record | {"model": f"m{number % 2}"})
    assert "calls to 2 models" in urusilla_core.audit(log, price=PRICES)["warnings"][-1]


def test_a_break_costs_nothing_where_the_provider_cached_past_it(data):
    audit = urusilla_core.audit(calls(change=with_clock, usage=usage(1990)), price=PRICES)
    assert audit["cache"]["breaks"][0]["cost"] == 0
