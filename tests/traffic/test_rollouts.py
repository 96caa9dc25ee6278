"""Rollouts that do harm, recorded at the wire, and how often a verdict is false."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random

import openai
import pytest

import urusilla_core
from support.agents import said
from support.apps import write_log
from support.provider import Reply, error
from urusilla_core import Policy, conversation, record, use
from urusilla_core.runtime.calls import Rollout
from urusilla_core.traffic.comparison import fairness
from urusilla_core.traffic.comparison.deciding import judge
from urusilla_core.traffic.comparison.sides import Amounts, Spent

POLICY = Policy(system="Be brief.")


class App:
    """Its provider bills `tokens(has_policy, ticket)`, or replies with what that gives."""

    def __init__(self, provider):
        self.client = openai.OpenAI(base_url=provider.url, api_key="none", max_retries=0)
        self.tokens = lambda has_policy, ticket: 600 if has_policy else 1000
        provider.script = self._reply

    def _reply(self, request):
        (_, system), (_, ticket) = request.messages
        tokens = self.tokens(system == "Be brief.", int(ticket))
        if isinstance(tokens, Reply):
            return tokens
        prompt = round(tokens * Random(ticket).uniform(0.95, 1.05))
        return Reply("Done.", usage={"prompt_tokens": prompt, "completion_tokens": 5})

    def ask(self, ticket, model="gpt-4o-mini", **options):
        messages = [said("system", "Help the customer."), said("user", str(ticket))]
        return self.client.chat.completions.create(model=model, messages=messages, **options)


@pytest.fixture
def app(provider):
    made = App(provider)
    with made.client:
        yield made


@pytest.mark.parametrize("is_rated", [True, False])
@pytest.mark.parametrize("failure", [error(500), Reply("Do", stream_error="overloaded")])
def test_conversations_whose_first_call_fails_count_against_the_policy(app, failure, is_rated):
    def tokens(has_policy, ticket):
        return (failure if ticket % 10 < 3 else 600) if has_policy else 1000

    app.tokens, failed = tokens, 0
    with record("log.jsonl"), use(POLICY, share=0.5):
        for n in range(120):
            with conversation(n) as ticket:
                try:
                    list(app.ask(n, stream=True, stream_options={"include_usage": True}))
                    outcome = True
                except openai.APIError:
                    outcome, failed = False, failed + 1
                if is_rated:
                    ticket.success = outcome
    found = urusilla_core.compare("log.jsonl")
    assert (found["verdict"], found["after"]["failed_calls"]) == ("worse", failed)
    assert found["before"]["conversations"] + found["after"]["conversations"] == 120


RATE_LATER = """
import sys, urusilla_core
with urusilla_core.record(sys.argv[1]):
    for n in range(120):
        with urusilla_core.conversation(n) as ticket:
            ticket.success = str(n) not in sys.argv[2:]
"""


@pytest.mark.parametrize("where", ["here", "log/calls.jsonl", "log/ratings.jsonl"])
def test_an_outcome_may_be_set_later_in_a_block_or_process_of_its_own(app, where):
    unhappy = []
    with record("log/calls.jsonl"), use(POLICY, share=0.5):
        for n in range(120):
            with conversation(n) as ticket:
                app.ask(n)
            unhappy += [str(n)] * (ticket.side == "policy" and n % 3 == 0)
        assert urusilla_core.compare("log")["verdict"] == "better"
        for n in range(120) if where == "here" else ():
            with conversation(n) as ticket:
                ticket.success = str(n) not in unhappy
    if where != "here":
        subprocess.run([sys.executable, "-c", RATE_LATER, where, *unhappy], check=True)
    found = urusilla_core.compare("log")
    assert (found["verdict"], found["after"]["unknown_outcomes"]) == ("worse", 0)
    assert found["after"]["conversations"] - found["after"]["successes"] == len(unhappy)


def test_a_share_that_rises_while_traffic_gets_easier_hides_no_loss(app, cli):
    app.tokens = lambda has_policy, n: (3000 if n < 150 else 1000) * (1.1 if has_policy else 1)
    for share, tickets in (0.1, range(150)), (0.9, range(150, 300)):
        with record("log.jsonl"), use(POLICY, share=share):
            for n in tickets:
                with conversation(n) as ticket:
                    app.ask(n)
                    ticket.success = True
    found = urusilla_core.compare("log.jsonl")
    assert (found["verdict"], found["shares"]) == ("worse", [0.1, 0.9])
    assert found["saving_percent"] == pytest.approx(-10, abs=2)
    assert found["after"]["cost_per_success"] > found["before"]["cost_per_success"]
    for side in ("before", "after"):
        parts = sum(each[side] for each in found["changes"] if each["kind"] == "part")
        assert parts == pytest.approx(found[side]["tokens_per_conversation"], abs=0.5)

    lines = map(json.loads, Path("log.jsonl").read_text().splitlines())
    older = [{k: v for k, v in each.items() if k not in ("share", "policy")} for each in lines]
    found = urusilla_core.compare(write_log(Path("older.jsonl"), older))
    assert found["verdict"] != "better"
    assert "drifts over time" in cli("compare", "older.jsonl").out


def test_fewer_tokens_on_a_dearer_model_are_no_saving(app, cli):
    app.tokens = lambda has_policy, _: 590 if has_policy else 1000
    with record("log.jsonl"), use(POLICY, share=0.5):
        for n in range(600):
            with conversation(n) as ticket:
                app.ask(n)
                if n % 100 < (15 if ticket.side == "policy" else 2):
                    app.ask(n, "gpt-4o")
                ticket.success = True
    found = urusilla_core.compare("log.jsonl")
    assert found["growth_percent"] == pytest.approx(-33, abs=3)
    assert (found["verdict"], found["judged_by"]) == ("worse", "money")
    alike = urusilla_core.compare("log.jsonl", price="input=1,output=1")
    assert (alike["verdict"], alike["unclear_because"]) == ("unclear", "other-model")
    assert cli(*alike["next_command"].split()[1:]).out.startswith("Worse")
    Path("own.jsonl").write_text(Path("log.jsonl").read_text().replace("gpt-4o", "house"))
    assert urusilla_core.compare("own.jsonl")["unclear_because"] == "other-model"


def test_a_policy_that_was_replaced_does_not_vouch_for_the_next(app):
    app.tokens = lambda has_policy, n: (300 if n < 200 else 1100) if has_policy else 1000
    other = Policy(system="Be brief.", tool_order="sorted")
    for policy, tickets in (POLICY, range(200)), (other, range(200, 260)):
        with record("log.jsonl"), use(policy, share=0.5):
            for n in tickets:
                with conversation(n):
                    app.ask(n)
    found = urusilla_core.compare("log.jsonl")
    assert found["verdict"] == "worse"
    assert "they are: better, worse" in found["warnings"][0]


def simulated(rng, *, is_share_logged):
    """The policy does nothing, while its share grows and the traffic gets cheaper and easier."""
    spent = []
    for share, size, rate in (0.1, 3000, 0.6), (0.5, 2000, 0.75), (0.9, 1000, 0.9):
        for _ in range(120):
            spent.append(
                Spent(
                    calls=1,
                    billed=Amounts(input=size * rng.lognormvariate(0, 0.6)),
                    success=rng.random() < rate,
                    side="policy" if rng.random() < share else "unchanged",
                    rollout=Rollout("p", share) if is_share_logged else None,
                    at=len(spent),
                )
            )
    (group,), has_drifted = fairness.by_rollout(spent)
    assert has_drifted != is_share_logged  # which rules out `better`
    return [[c for c in group if c.side == side] for side in ("unchanged", "policy")]


@pytest.mark.parametrize("is_share_logged", [True, False])
def test_false_verdicts_are_rare_while_the_share_changes(is_share_logged):
    rng = Random(0)
    verdicts = Counter(
        judge(*simulated(rng, is_share_logged=is_share_logged), 3, in_money=False).verdict
        for _ in range(100)
    )
    assert verdicts["unclear"] >= 97
    assert verdicts["better" if is_share_logged else "worse"] <= 1


@pytest.mark.parametrize("tasks_differ", [True, False])
def test_more_tasks_are_asked_for_where_more_conversations_cannot_settle_it(cli, tasks_differ):
    rng = Random(1)

    def log(name, change):
        records = [
            {
                "task_id": task,
                "messages": [said("user", f"Task {task}, trial {trial}.")],
                "response": "Done.",
                "usage": {"prompt_tokens": round(1000 * change(task)), "completion_tokens": 1},
            }
            for task in range(12)
            for trial in range(10)
        ]
        return write_log(Path(name), records)

    def later(task):
        return (1.3 if task % 2 else 0.6) if tasks_differ else rng.uniform(0.1, 1.8)

    logs = log("a", lambda _: 1), log("b", later)
    found, shown = urusilla_core.compare(*logs), " ".join(cli("compare", *logs).out.split())
    assert found["verdict"] == "unclear"
    assert (
        ("different tasks in all" in shown) == ((found["tasks_needed"] or 0) > 12) == tasks_differ
    )
