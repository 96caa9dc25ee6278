"""`cache` learns where marks pay, held against the ledger of a provider that caches and charges."""

import json
from pathlib import Path

import pytest

import urusilla_core
from benchmarks import cache_marks
from benchmarks.cache_marks import CLAUDE, TRAFFIC, Call, asking, bill
from support import teams
from support.agents import said
from support.exchanges import play
from support.sdks import lines
from urusilla_core import Policy, use
from urusilla_core.runtime.policy.caching import planner
from urusilla_core.runtime.watching import watch

CACHE = Policy(cache="5m")
LOSING = ("questions-at-once", "long-pauses", "rare-calls", "key-for-each-tenant", "sliding-window")


def saved(calls, policy=CACHE, **options):
    return 100 * (1 - bill(calls, policy, **options) / bill(calls))


@pytest.mark.parametrize(
    "options", [{}, {"shares_the_clock": False}], ids=["seen", "pauses unseen"]
)
@pytest.mark.parametrize("traffic", LOSING)
def test_where_fixed_marks_lose_a_quarter_it_stops(traffic, options):
    assert saved(list(TRAFFIC[traffic]()), **options) > -2.5


@pytest.mark.parametrize("traffic", ["questions-at-once", "key-for-each-tenant"])
def test_marks_for_an_hour_stop_too_and_the_audit_promises_nothing(traffic):
    calls = list(TRAFFIC[traffic]())
    assert saved(calls, Policy(cache="1h")) > -2.5
    bill(calls, log=Path("log.jsonl"))
    assert urusilla_core.audit("log.jsonl")["advice"]["ship"] is None


def selector(runs=5):
    """One message that grows in its middle."""
    for run in range(runs):
        for turn in range(1, 13):
            thread = [f"agent: {teams.prose(100 * run + n)}" for n in range(turn)]
            prompt = "\n\n".join(["Pick a role.", *thread, f"Name one, but not agent {turn % 3}."])
            yield Call(asking(said("user", prompt)), 60 * run + 5 * turn)


@pytest.mark.parametrize(("calls", "least"), [(selector, 60), (cache_marks.new_documents, 23)])
def test_it_nears_the_floor_where_the_end_never_comes_back_and_the_audit_knows(calls, least):
    calls = list(calls())
    before = bill(calls, log=Path("log.jsonl"))
    truly = 100 * (1 - bill(calls, CACHE, log=Path("after.jsonl")) / before)
    assert max(least, 100 * cache_marks.floor(calls) / before - 4) < truly
    promise = urusilla_core.audit("log.jsonl")["policies"]["cache"]
    assert promise["bill_saving_percent"] == pytest.approx(truly, abs=2)
    assert 0.5 * truly < promise["bill_saving_percent_at_worst"] < 0.7 * truly
    assert urusilla_core.audit("after.jsonl")["advice"]["ship"] is None
    for call, line in zip(calls, lines("after.jsonl"), strict=True):
        assert text_of(line) == text_of(call.body)


def text_of(body):
    contents = (each["content"] for each in body["messages"])
    return [c if isinstance(c, str) else "".join(part["text"] for part in c) for c in contents]


def test_four_workers_that_never_see_a_conversation_twice_still_mark_its_ends():
    def talks():
        for n in range(120):
            turns = range(2 * (n % 4) + 1)
            history = [
                said(("user", "assistant")[k % 2], teams.prose(10 * (n // 4) + k, 900))
                for k in turns
            ]
            yield Call(asking(*history), 5 * n)

    calls = list(talks())
    assert saved(calls, workers=4) > saved(calls, is_fixed=True) - 12 > 15


def test_it_starts_again_when_the_traffic_begins_to_repeat():
    rare = list(TRAFFIC["rare-calls"]())[:60]
    busy = [each._replace(at=each.at + 10**6) for each in cache_marks.talks(5)]
    assert saved(rare + busy) > 50


@pytest.mark.parametrize("thinks", [{"thinking": {"type": "adaptive"}}, {"model": "claude-opus-5"}])
def test_no_block_is_cut_where_thinking_may_be_signed(thinks):
    with use(CACHE):
        sent = [play("http://127.0.0.1:1/v1/messages", call.body | thinks) for call in selector(1)]
    assert all(isinstance(c := body["messages"][0]["content"], str) or len(c) == 1 for body in sent)


def test_a_process_that_has_seen_nothing_marks_as_apply_does():
    body = next(cache_marks.talks(5)).body
    with use(CACHE):
        assert play("http://127.0.0.1:1/v1/chat/completions", body) == CACHE.apply(body) != body


def test_what_it_remembers_is_bounded_and_holds_no_text(monkeypatch):
    def words(value):
        if isinstance(value, str):
            return [value]
        if isinstance(value, dict):
            return words([*value, *value.values()])
        if isinstance(value, list | tuple):
            return [word for each in value for word in words(each)]
        return words(vars(value)) if hasattr(value, "__dict__") else []

    monkeypatch.setattr(planner, "_MOST_PREFIXES", 50)
    watch.forget()
    with use(CACHE):
        for call in selector():
            play("http://127.0.0.1:1/v1/messages", call.body | {"model": CLAUDE})
    remembered = vars(watch.planner._answered_at)
    assert 50 <= len(remembered["_recent"]) + len(remembered["_older"]) <= 100
    assert "crane" not in json.dumps(words(watch.planner))
