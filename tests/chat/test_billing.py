"""One usage has one price, wherever it is priced."""

from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import urusilla_core
from support.agents import TOOLS, AsLogged, run, said, support
from support.apps import write_log
from support.provider import Reply
from support.studies import sums
from urusilla_core.chat import Usage
from urusilla_core.chat.billing import Bill, read_bill
from urusilla_core.running.journal.entries import Settled
from urusilla_core.running.journal.index import bill_of
from urusilla_core.traffic.price_list import PriceList

CLAUDE = "input=3,cached_input=0.3,cache_write=3.75,output=15"
RULES = "Follow the rules. " * 400
counts = st.integers(0, 30_000)
maybe = st.none() | counts
amounts = st.decimals(0, 100, places=3)
price_lists = st.fixed_dictionaries(
    {"input": amounts, "output": amounts},
    optional={"cached_input": amounts, "cache_write": amounts},
)


def record(messages, usage=None, **more):
    response = {"choices": [{"message": said("assistant", "Done.")}], "usage": usage}
    return {"messages": messages, "response": response, **more}


def audit(records, price=CLAUDE):
    return urusilla_core.audit(write_log(Path("log.jsonl"), records), price=price)


def conversation(usage):
    messages = [said("system", RULES), *support(1)[1:]]
    return [record(messages[:end], usage, tools=TOOLS) for end in (2, 4, 6)]


def test_a_cache_that_only_the_total_counts_costs_the_same_in_a_study_and_an_audit():
    usage = {"prompt_tokens": 10_000, "completion_tokens": 100, "total_tokens": 18_100}
    usage["cache_read_input_tokens"] = 8000
    reply, tariff = Settled(1, "reply", "openai", text="x", usage=usage), PriceList(CLAUDE).for_all
    assert tariff.tariff(Decimal).cost(bill_of(reply)) == Decimal("0.0339")
    assert audit([record([said("user", "Hi")], usage)])["cost"]["total"] == 0.0339


@pytest.mark.parametrize(
    ("price", "per_million"),
    [
        (CLAUDE, 6),
        (f"{CLAUDE},cache_write_1h=7", 7),
        ("input=3,output=15", 3),
        ("input=3,cache_write=3,output=15", 3),
        ("input=3,cache_write=1,output=15", 1),
    ],
)
def test_an_hours_write_costs_twice_the_input_by_default_where_writes_cost_extra(
    study, provider, synthetic, price, per_million
):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "cache_creation_input_tokens": 1000}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 1000}
    cost = Decimal(1000 * per_million + 10 * 15) / 10**6
    assert audit([record([said("user", "Hi")], usage)], price)["cost"]["total"] == float(cost)

    prices = dict(each.split("=") for each in price.split(","))
    made = study(sums(1), model={"prices": prices})
    provider.script = lambda request: Reply(made.answer(request), usage=usage)
    assert Decimal(made.run("synthetic")["arms"]["raw"]["cost"]) == cost


def test_a_projected_cache_is_written_at_the_price_of_a_write(data):
    found = audit([record([said("user", RULES)])] * 2)
    once = found["input_tokens"] / 2
    reading = found["cost"]["total"] - found["cost"]["by_part"]["replies"]
    assert reading == pytest.approx(once * (3.75 + 0.3) / 1e6, abs=1e-6)


def test_a_provider_that_wrote_nothing_is_saved_no_writes(data):
    usage = {"prompt_tokens": 9000, "completion_tokens": 1, "cached_tokens": 0}
    saving = audit(conversation(usage))["policies"]["shortest"]
    assert saving["cost_saved"] == pytest.approx(saving["input_tokens_saved"] * 3e-6, abs=1e-6)


@pytest.mark.parametrize(("models", "cached"), [("aa", 50), ("ab", 0)])
def test_each_model_has_a_cache_of_its_own(models, cached):
    found = audit([record([said("user", RULES)], model=name) for name in models])
    assert found["cache"]["cacheable_percent"] == cached


@given(price_lists, counts, counts, counts, counts)
def test_no_call_costs_more_than_its_reservation(prices, fresh, cached, written, output):
    tariff, prompt = PriceList(prices).for_all.tariff(Decimal), fresh + cached + written
    cost = tariff.cost(Bill(prompt, output, cached, written))
    assert 0 <= cost <= tariff.worst_cost(prompt, output)


def test_a_study_reserves_each_prompt_as_a_write_and_each_reply_at_its_limit(study):
    prices = {"input": 3, "cache_write": 30, "output": 1000}
    worst = study(model={"prices": prices, "max_output_tokens": 50}).preflight()
    replies = 50 * worst["max_calls"]
    millionths = 30 * (worst["worst_case_tokens"] - replies) + 1000 * replies
    assert Decimal(worst["worst_case_cost"]) == Decimal(millionths) / 10**6


def test_a_studys_projected_bill_pays_to_write_what_the_cache_did_not_hold(provider, synthetic):
    logged = [[said("system", RULES), *support(n)[1:]] for n in (1, 2, 3)]
    log = write_log(Path("log.jsonl"), [{"messages": each, "tools": TOOLS} for each in logged])
    urusilla_core.init("study", from_logs=log, price=CLAUDE)
    provider.script = AsLogged(logged)
    arm = run("study", provider, "synthetic")["arms"]["as-is"]
    prompt, cached = arm["projected"]["prompt_tokens"], arm["projected"]["cached_tokens"]
    millionths = 3.75 * (prompt - cached) + 0.3 * cached + 15 * (arm["total_tokens"] - prompt)
    assert cached > prompt / 2
    assert arm["projected"]["written_tokens"] == pytest.approx(prompt - cached, abs=10)
    assert float(arm["projected"]["cost"]) == pytest.approx(millionths / 1e6, rel=0.001)


@given(maybe, maybe, maybe, maybe, maybe, maybe)
def test_any_usage_is_unknown_or_splits_into_parts_that_are_not_negative(a, b, c, d, e, f):
    if bill := read_bill(Usage(a, b, c, d, e, f)):
        assert bill.total == (c or a + b)
        assert min(bill.visible, bill.unclassified) >= 0
        assert (bill.cached or 0) + (bill.written or 0) <= bill.prompt


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(price_lists, st.lists(st.tuples(maybe, maybe, maybe, maybe), min_size=3, max_size=3))
def test_parts_add_up_and_no_saving_exceeds_the_bill(prices, usages):
    names = ("prompt_tokens", "completion_tokens", "cached_tokens", "cache_write_tokens")
    records = conversation(None)
    for n, (each, usage) in enumerate(zip(records, usages, strict=True)):
        each["agent"], each["response"]["usage"] = f"a{n % 2}", dict(zip(names, usage, strict=True))
    found = audit(records, prices)
    total, parts = found["cost"]["total"], found["cost"]["by_part"].values()
    assert min(parts) >= 0
    assert sum(parts) == pytest.approx(total, abs=1e-5)
    agents = [each["cost"]["total"] for each in found["agents"].values()]
    assert sum(agents) == pytest.approx(total, abs=1e-5)
    assert all(each["cost_saved"] <= total for each in found["policies"].values())
    tools = [each["definition_cost"] + each["result_cost"] for each in found["tools"].values()]
    assert sum(tools) <= total + 1e-5
