"""Ceilings, retries and pacing."""

import asyncio
import json
import shutil
import socket
import time
from decimal import Decimal
from itertools import accumulate

import pytest

import urusilla_core
from support.provider import Provider, Reply, error, together
from support.studies import dialogues, sums
from urusilla_core import RunStopped

PRICES = {"input": 0.1, "output": 0.7}


def peak_commitment(journal):
    """The most that was ever billed or reserved at once, from the journal's lines alone."""
    held, peak = {}, 0
    for entry in journal:
        if entry["type"] == "call":
            held[entry["seq"]] = entry["reserved_tokens"]
        elif entry["type"] == "settled" and entry["usage"]:
            held[entry["call"]] = entry["usage"]["total_tokens"]
        peak = max(peak, sum(held.values()))
    return peak


@pytest.mark.parametrize("concurrency", [1, 32])
@pytest.mark.parametrize("limit", [{"max_calls": 20}, {"max_tokens": 9000}, {"max_cost": 0.001}])
def test_no_ceiling_is_crossed_and_sets_stay_matched(study, provider, adapter, concurrency, limit):
    made = study(dialogues(20, 2), limits=limit, model={"prices": PRICES})
    provider.script = lambda request: Reply(made.answer(request), delay=0.005)
    with pytest.raises(RunStopped, match=next(iter(limit))):
        made.run(adapter, concurrency=concurrency)
    result = made.report()
    assert 0 < len(provider.requests) <= limit.get("max_calls", 120)
    assert provider.billed() <= peak_commitment(made.journal()) <= limit.get("max_tokens", 10**9)
    assert Decimal(result["spend"]["current"]["cost"]) <= Decimal(str(limit.get("max_cost", 1)))
    trials = [arm["trials"] for arm in result["arms"].values()]
    assert max(trials) == min(trials)
    assert not result["complete"]
    assert {each["verdict"] for each in result["comparisons"].values()} == {"inconclusive"}


def test_a_run_waits_for_room_instead_of_stopping(study, provider):
    made = study(sums(4), limits={"max_tokens": 5500})
    provider.script = lambda request: Reply(made.answer(request), delay=0.02)
    assert made.preflight()["worst_case_tokens"] > 2 * 5500
    assert made.run(concurrency=12)["complete"]
    assert peak_commitment(made.journal()) <= 5500


def test_concurrency_is_used_and_bounded(study, provider, adapter):
    made = study(sums(6))
    provider.script = together(6, made.answer)
    made.run(adapter, concurrency=6)
    changes = ({"call": 1, "settled": -1}.get(entry["type"], 0) for entry in made.journal())
    assert provider.most_busy == max(accumulate(changes)) == 6


def test_an_unknown_call_keeps_its_reservation(study, provider):
    made = study(sums(20), limits={"max_tokens": 8000})
    provider.script = lambda request: Reply(made.answer(request), usage=None)
    with pytest.raises(RunStopped):
        made.run()
    reserved = sum(call["reserved_tokens"] for call in made.journal("call"))
    assert 5000 < made.report()["spend"]["unknown_reservations"]["tokens"] == reserved <= 8000


def test_a_bill_above_the_reservation_leaves_less_room(study, provider):
    made = study(limits={"max_tokens": 50_000})
    provider.script = lambda _: Reply("{}", usage={"prompt_tokens": 49_990, "completion_tokens": 5})
    with pytest.raises(RunStopped):
        made.run()
    assert len(provider.requests) == 1
    assert "above their reservation" in made.report()["flags"][0]


def test_raising_a_ceiling_goes_on_in_the_same_journal(study, provider, cli):
    made = study(sums(3), limits={"max_calls": 6})
    made.preflight()
    for _ in range(2):
        assert cli("run", made, "--adapter", "autogen", "--approve", made.code).status == 4
    assert "Incomplete" in cli("report", made).out
    made.change(limits={"max_calls": 9})
    result = made.run()
    assert (result["complete"], len(provider.requests)) == (True, 9)
    assert "ceilings" in result["flags"][0]


def test_money_is_exact(study, provider):
    made = study(sums(3), model={"prices": {"input": 0.1, "output": 0.2, "cached_input": 0.01}})
    usage = {
        "prompt_tokens": 3,
        "completion_tokens": 1,
        "prompt_tokens_details": {"cached_tokens": 2},
    }
    provider.script = lambda request: Reply(made.answer(request), usage=usage)
    arm = made.run()["arms"]["raw"]
    assert (arm["cost"], arm["cost_per_safe_task"]) == ("0.00000096", "0.00000032")


@pytest.fixture
def sharing(study, tmp_path):
    (tmp_path / "team.toml").write_text("max_calls = 9")
    return [study(folder=name, limits={"shared": "../team.toml"}) for name in ("one", "two")]


def test_studies_share_a_ceiling(sharing, provider, cli, tmp_path):
    one, two = sharing
    two.preflight()
    spent = one.run()["spend"]["current"]
    shutil.rmtree(one.folder)
    with pytest.raises(RunStopped, match="shared ceiling"):
        two.run()
    assert len(provider.requests) == 9
    assert two.report()["spend"]["earlier_commitments"] == spent
    assert "Earlier commitments:" in cli("report", two, "--details").out


def test_a_cost_without_prices_is_unknown(study):
    made = study()
    assert made.run()["spend"]["current"]["cost"] is None
    assert {call["reserved_cost"] for call in made.journal("call")} == {None}


@pytest.mark.parametrize(
    ("first", "known"),
    [
        ({"model": {"prices": PRICES}}, True),
        ({}, False),
        ({"model": {"prices": PRICES}, "currency": "EUR"}, False),
    ],
)
def test_earlier_money_is_counted_only_in_the_same_currency(sharing, tmp_path, cli, first, known):
    (tmp_path / "team.toml").write_text("max_calls = 99")
    one, two = sharing
    one.change(**first)
    two.change(model={"prices": PRICES})
    two.preflight()
    spent = one.run()["spend"]["current"]["cost"]
    assert two.run()["spend"]["earlier_commitments"]["cost"] == (spent if known else None)
    (line,) = (
        each for each in cli("report", two, "--details").out.splitlines() if "Earlier" in each
    )
    assert ("$" in line) is known


def test_a_shared_ceiling_counts_a_run_that_died(sharing, provider, tmp_path):
    one, two = sharing
    two.preflight()
    one.run()
    ledger = json.loads((tmp_path / "team.spent.json").read_text())
    next(iter(ledger["runs"].values()))["spent"] = None
    (tmp_path / "team.spent.json").write_text(json.dumps(ledger))
    with pytest.raises(RunStopped):
        two.run()
    assert len(provider.requests) == 9


def test_studies_started_together_do_not_cross_a_shared_ceiling(sharing, provider):
    async def both():
        runs = (
            urusilla_core.run(
                s.folder, adapter="autogen", approve=s.preflight()["approval_code"], concurrency=6
            )
            for s in sharing
        )
        return await asyncio.gather(*runs, return_exceptions=True)

    assert {type(each) for each in asyncio.run(both())} == {dict, RunStopped}
    assert len(provider.requests) == 9


def test_retries_are_journalled_and_leave_the_history_clean(study, provider, adapter):
    made = study(dialogues(1, 2), limits={"retries": 2})
    faults = {2: error(429, retry_after=0), 3: error(503, retry_after=0)}
    provider.script = lambda request: faults.get(request.number) or made.answer(request)
    result = made.run(adapter)
    assert provider.requests[1].body == provider.requests[2].body == provider.requests[3].body
    assert [entry["outcome"] for entry in made.journal("settled")][:4] == [
        "reply",
        "throttled",
        "server-error",
        "reply",
    ]
    assert {trial["outcome"] for trial in result["trials"]} == {"success"}
    assert [arm["unknown_calls"] for arm in result["arms"].values()].count(1) == 1


def test_the_retry_budget_is_the_call_cap(study, provider):
    made = study(sums(1), limits={"retries": 2})
    provider.script = lambda _: error(500, retry_after=0)
    with pytest.raises(RunStopped, match="outage"):
        made.run()
    with pytest.raises(RunStopped, match="To approve the rest, raise `retries`"):
        made.run()
    assert made.report()["calls"] == len(provider.requests) == made.preflight()["max_calls"] == 9


def test_a_rate_limit_pauses_every_call(study, provider):
    made = study(sums(2))
    provider.script = lambda r: error(429, retry_after=0.6) if r.number == 1 else made.answer(r)
    made.run()
    assert provider.requests[1].at - provider.requests[0].at >= 0.6


def test_backoff_without_retry_after(study, provider):
    made = study(sums(1), limits={"retries": 1})
    provider.script = lambda request: error(500) if request.number == 1 else made.answer(request)
    made.run()
    assert provider.requests[1].at - provider.requests[0].at >= 0.5


def test_no_request_comes_sooner_than_requests_per_minute_allows(study, provider, synthetic):
    made = study(limits={"requests_per_minute": 300})
    code = made.preflight()["approval_code"]
    # Not from the first request, which a busy machine may hold up until the second is due.
    began = time.monotonic()
    urusilla_core.run_sync(made.folder, adapter="synthetic", approve=code, concurrency=6)
    is_due = [each.at >= began + 0.2 * n for n, each in enumerate(provider.requests)]
    assert is_due == [True] * 6


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (error(401), "Check the key"),
        (error(400, "Incorrect API key provided"), "Check the key"),
        (error(400, "max_tokens is too large: 200"), "Lower `max_output_tokens`"),
        (error(404), "Check `name`"),
        (error(400, "The model `scripted` does not exist"), "Check `name`"),
        (error(429, "insufficient_quota"), "credit"),
        (error(400, "Unsupported parameter: use max_completion_tokens"), "output_limit_field"),
        (error(307, location="/v1/other"), "base_url"),
    ],
)
def test_a_fault_that_no_call_can_pass_stops_at_once_and_uses_no_trial(
    study, provider, adapter, fault, advice
):
    made = study(limits={"retries": 0})
    provider.script = lambda _: fault
    with pytest.raises(RunStopped, match=advice):
        made.run(adapter)
    assert len(provider.requests) == len(made.journal("call")) == 1
    provider.script = made.answer
    arms = made.run(adapter)["arms"].values()
    assert [arm["safe_successes"] for arm in arms] == [2, 2, 2]
    assert sum(arm["total_tokens"] for arm in arms) == provider.billed()


def test_a_dead_endpoint_is_one_message_and_resumable(study, adapter, cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        made = study(model={"base_url": f"http://127.0.0.1:{port}/v1"}, limits={"retries": 3})
        made.preflight()
        done = cli("run", made, "--adapter", adapter, "--approve", made.code)
    assert (done.status, done.err.count("Cannot reach")) == (4, 1)
    assert [entry["outcome"] for entry in made.journal("settled")] == ["unreached"]
    with Provider(made.answer, port) as server:
        arms = made.run(adapter)["arms"].values()
    assert sum(arm["total_tokens"] for arm in arms) == server.billed()


def test_a_rate_limit_decides_no_verdict(study, provider):
    made = study(sums(12))

    def script(request):
        limited = request.arm == "raw" and request.number < 27
        return error(429, retry_after=0) if limited else made.answer(request)

    provider.script = script
    result = made.run()
    assert result["comparisons"]["raw_vs_json"]["success_interval"][1] < 0
    assert result["comparisons"]["raw_vs_json"]["verdict"] == "inconclusive"
    assert "A rate limit ended 9 trial(s)" in result["flags"][0]


def test_a_stopped_run_charges_its_unmatched_failures(study, provider):
    made = study(sums(2))
    faults = {4: '{"answer": 0}', 5: error(401)}
    provider.script = lambda request: faults.get(request.number) or made.answer(request)
    with pytest.raises(RunStopped):
        made.run()
    arm = provider.requests[3].arm
    assert made.report()["arms"][arm]["tokens_per_safe_task"] == provider.billed(arm)
