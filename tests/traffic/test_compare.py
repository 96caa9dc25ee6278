"""Whole conversations before and after a change, and rollouts in a real app."""

import asyncio
import importlib
import json
import math
import subprocess
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest

import urusilla_core
from support import airline, clients
from support.agents import AIRLINE, AIRLINE_TOOLS, TOOLS, said, support
from support.apps import write_log
from urusilla_core import InputError, Policy, conversation
from urusilla_core.api.logs import open_logs
from urusilla_core.traffic.comparison.deciding import judge
from urusilla_core.traffic.comparison.sides import tally
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.price_list import PriceList

POLICY = Policy(format="csv")


def ask(n):
    return f"Customer {n} has these: {support(n)[3]['content']}"


def new_agent(adapter, client):
    if adapter == "autogen":
        from autogen_agentchat.agents import AssistantAgent

        agent = AssistantAgent("helper", client)
        return lambda text: agent.run(task=text)
    from camel.agents import ChatAgent

    return ChatAgent("Help.", client).astep


def rolled_out(adapter, provider, share=0.5, policy=POLICY):
    provider.script = lambda request: "Noted."
    client = clients.build(adapter, "openai", provider.origin, "gpt-4o")
    package = importlib.import_module(f"urusilla_{adapter}")
    return package, package.with_policy(client, policy, share=share)


def sides_seen(provider):
    """By customer, whether each of its calls reached the server rewritten."""
    seen = defaultdict(list)
    for request in provider.requests:
        first = request.messages[1][1]
        seen[first.split()[1]].append('{"orders"' not in first)
    return seen


def test_a_rollout_of_200_concurrent_conversations(provider, adapter, cli, data):
    package, client = rolled_out(adapter, provider)

    # All at once would overflow the provider's queue on a busy machine.
    at_once = asyncio.Semaphore(16)

    async def serve(n):
        async with at_once:
            with conversation(f"ticket-{n}") as ticket:
                say = new_agent(adapter, client)
                await say(ask(n))
                await say("Thanks.")
                ticket.success = True

    async def serve_all():
        await asyncio.gather(*map(serve, range(1, 201)))

    with package.record("log.jsonl"):
        airline.run_apart(serve_all())
    seen = Counter(map(tuple, sides_seen(provider).values()))
    assert seen.keys() == {(True, True), (False, False)}
    assert 80 < seen[True, True] < 120
    found = json.loads(cli("compare", "log.jsonl", "--json").out)
    assert (found["action"], found["randomised"]) == ("widen-with-risk", True)
    for side, has_policy in ("before", False), ("after", True):
        count = seen[has_policy, has_policy]
        billed = sum(
            r.billed
            for r in provider.requests
            if ('{"orders"' not in r.messages[1][1]) == has_policy
        )
        assert (found[side]["conversations"], found[side]["successes"]) == (count, count)
        assert found[side]["tokens_per_success"] == pytest.approx(billed / count)


def test_camels_own_threads_keep_the_conversation_and_a_late_outcome_is_recorded(provider, data):
    from camel.agents import ChatAgent

    package, backend = rolled_out("camel", provider)

    def serve(n):
        with conversation(n) as ticket:
            ChatAgent("Help.", backend).step(ask(n))
        return ticket

    with package.record("log.jsonl"), ThreadPoolExecutor(8) as pool:
        tickets = list(pool.map(serve, range(1, 21)))
    for ticket in tickets[:15]:
        ticket.success = int(ticket.id) > 5
    found = urusilla_core.compare("log.jsonl")
    totals = [
        found["before"][key] + found["after"][key] for key in ("successes", "unknown_outcomes")
    ]
    assert totals == [10, 5]
    rewritten = sorted(
        int(n) for n, (is_rewritten,) in sides_seen(provider).items() if is_rewritten
    )
    assert found["after"]["conversations"] == len(rewritten) > 0
    program = (
        "from urusilla_core.runtime.rollout import Conversation as C;"
        "print([n for n in range(1, 21) if C(n).gets_policy(0.5)])"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", program])) == rewritten


def test_conversations_outside_the_share_get_what_is_under_otherwise(provider, adapter, data):
    policy = Policy(system="New.", otherwise={"system": "Old."})
    package, client = rolled_out(adapter, provider, policy=policy)
    sides = []

    async def serve():
        for n in range(1, 9):
            with conversation(n) as ticket:
                await new_agent(adapter, client)(ask(n))
            sides.append(ticket.side)
        await new_agent(adapter, client)(ask(9))

    with package.record("log.jsonl"):
        asyncio.run(serve())
    prompts = [request.messages[0][1] for request in provider.requests]
    assert set(sides) == {"policy", "unchanged"}
    assert prompts == ["New." if side == "policy" else "Old." for side in (*sides, None)]


@pytest.mark.parametrize(
    "settings",
    [
        {"otherwise": {"otherwise": {"cache": "5m"}}},
        {"agents": {"desk": {"otherwise": {"cache": "5m"}}}},
        {"otherwise": {"cash": "5m"}},
    ],
)
def test_an_otherwise_that_could_not_be_used_is_refused(settings):
    with pytest.raises(InputError, match="otherwise"):
        Policy(**settings)


def test_outside_a_conversation_a_share_changes_nothing_and_warns_once(
    provider, adapter, caplog, data
):
    package, client = rolled_out(adapter, provider, share=0.99)

    async def serve():
        for n in (1, 2):
            await new_agent(adapter, client)(ask(n))

    with package.record("log.jsonl"):
        asyncio.run(serve())
    assert sides_seen(provider) == {"1": [False], "2": [False]}
    assert caplog.text.count("outside one was sent without it") == 1
    with pytest.raises(InputError, match="holds no rollout"):
        urusilla_core.compare("log.jsonl")
    with pytest.raises(InputError, match="from 0 to 1"):
        package.with_policy(client, POLICY, share=10)


def log(name, count=400, tokens=1000, success=lambda n: True, **fields):
    """One call a conversation, of a size that varies by a tenth."""
    rng = Random(name)
    records = [
        {
            "messages": [said("system", "Help."), said("user", f"Question {n}.")],
            "response": "Done.",
            "usage": {
                "prompt_tokens": round(tokens * rng.uniform(0.9, 1.1)),
                "completion_tokens": 10,
            },
            "success": success(n),
        }
        | fields
        for n in range(count)
    ]
    return write_log(Path(name), records)


@pytest.mark.parametrize(
    ("after", "verdict", "words"),
    [
        ({"tokens": 800}, "better", "Better: keep the change."),
        ({"tokens": 1200}, "worse", "Worse: undo the change."),
        ({"tokens": 500, "success": lambda n: n % 10 > 0}, "worse", "by -10.0 percentage"),
        ({"tokens": 500, "count": 20}, "unclear", "cheaper, but success is not yet shown"),
        (
            {"tokens": 800, "success": lambda n: n % 2 > 0 or None},
            "worse",
            "counts as one that did",
        ),
        ({"tokens": 800, "success": lambda n: False}, "worse", "-100.0 percentage"),
    ],
)
def test_verdicts(cli, after, verdict, words):
    logs = log("before"), log("after", **after)
    assert urusilla_core.compare(*logs)["verdict"] == verdict
    shown = " ".join(cli("compare", *logs).out.split())
    assert shown.startswith(verdict.capitalize())
    assert words in shown
    assert "not randomised" in shown


def test_without_outcomes_only_cost_is_judged_and_the_first_line_says_so(cli):
    logs = [log(name, 50, tokens, lambda n: None) for name, tokens in (("a", 1000), ("b", 800))]
    found = urusilla_core.compare(*logs, price="input=2,output=10")
    assert (
        found["verdict"],
        found["before"]["successes"],
        found["before"]["cost_per_success"],
    ) == ("better", None, None)
    prompt = sum(
        json.loads(line)["usage"]["prompt_tokens"] for line in logs[0].read_text().splitlines()
    )
    assert found["before"]["cost"] == pytest.approx((2 * prompt + 10 * 10 * 50) / 1e6)
    assert cli("compare", *logs).out.startswith("Better, on cost alone")


def test_the_interval_of_success_is_newcombes_at_the_width_for_any_look():
    found = urusilla_core.compare(log("a", 30, success=lambda n: False), log("b", 30))
    squared = 2 * (math.log(2) + 2 * math.log(20))  # Robbins's bound at 30 conversations
    each_side = squared / (30 + squared)  # Wilson's interval of no event
    assert found["success_interval"][0] == pytest.approx(100 - 100 * each_side * 2**0.5, abs=0.01)


def test_the_conversations_asked_for_do_settle_it():
    needed = urusilla_core.compare(log("a", 30), log("b", 30, 800))["conversations_needed"]
    assert 60 < needed < 200
    for action in "widen-with-risk", "widen":
        found = urusilla_core.compare(log("a", needed // 2 + 1), log("b", needed // 2 + 1, 800))
        assert found["action"] == action
        needed = found["conversations_needed"]


def test_max_growth_guards_a_build_and_the_change_is_named(cli):
    before = [{"agent": "shop", "messages": support(n), "tools": TOOLS} for n in range(1, 9)]
    after = json.loads(json.dumps(before))
    for record in after:
        record["messages"][3]["content"] *= 2
    logs = write_log(Path("a"), before), write_log(Path("b"), after)
    assert cli("compare", *logs, "--max-growth", 500).status == 0
    done = cli("compare", *logs, "--max-growth", 5, "--json")
    assert (done.status, "over --max-growth 5" in done.err) == (1, True)
    changes = json.loads(done.out)["changes"]
    grown = [
        sum(c["after"] - c["before"] for c in changes if c["kind"] == kind)
        for kind in ("agent", "part")
    ]
    assert grown[0] == pytest.approx(grown[1], abs=0.2)
    named = [(each["kind"], each["name"]) for each in changes if each["after"] != each["before"]]
    assert named == [("agent", "shop"), ("part", "tools' results"), ("tool", "get_orders")]


def test_empty_one_sided_and_unrelated_logs(cli):
    Path("empty").touch()
    done = cli("compare", log("a"), "empty")
    assert (done.status, "empty" in done.err) == (2, True)
    assert "only one side" in cli("compare", log("b", side="policy")).err
    other = log("d", tokens=100, agent="poet", messages=[said("user", "A poem, please.")])
    assert cli("compare", log("c", agent="shop"), other).out.startswith(
        "Unclear: hold. Do not undo the change, or give it to everyone, yet. These logs seem"
    )


def test_the_airline_agent_against_itself(data):
    records = json.loads(AIRLINE.read_text())
    halves = [
        write_log(Path(f"{n}.jsonl"), [r for r in records if r["trial"] % 2 == n]) for n in (0, 1)
    ]
    found = urusilla_core.compare(*halves, tools=AIRLINE_TOOLS)
    assert (found["verdict"], found["paired_tasks"]) == ("unclear", 50)
    even = [each for each in records if each["trial"] % 2 == 0]
    calls = sum(message["role"] == "assistant" for each in even for message in each["traj"])
    counts = [found["before"][key] for key in ("conversations", "calls", "successes")]
    assert counts == [100, calls, sum(each["reward"] for each in even)]

    logs = open_logs(AIRLINE, AIRLINE_TOOLS, None)
    spent, rng = tally(logs, Meter(), PriceList(), by_conversation=False).conversations, Random(0)
    for stage in ("as logged", "unpaired", "without outcomes"):
        verdicts = Counter()
        for _ in range(60):
            rng.shuffle(spent)
            verdicts[judge(spent[:100], spent[100:], 3, in_money=False).verdict] += 1
        assert verdicts["unclear"] >= 59, stage
        for each in spent:
            each.task_id, each.success = None, each.success if stage == "as logged" else None


def test_a_task_id_pairs_however_its_number_is_written():
    assert (
        urusilla_core.compare(log("a", 2, task_id=7), log("b", 2, task_id=7.0))["paired_tasks"] == 1
    )


def edited(path, change):
    """`change` gives the fields that a record gets, or None to leave it out."""
    records = enumerate(map(json.loads, path.read_text().splitlines()))
    changes = ((record, change(n)) for n, record in records)
    return write_log(path, [record | fields for record, fields in changes if fields is not None])


def usage(prompt, **more):
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": 10, **more}}


def test_a_run_that_stopped_after_its_cheap_tasks_is_judged_on_those(cli):
    before = edited(log("a"), lambda n: {"task_id": n} | usage(990 if n < 200 else 5000))
    after = edited(log("b"), lambda n: {"task_id": n} | usage(1190) if n < 200 else None)
    found = urusilla_core.compare(before, after)
    assert (found["verdict"], found["growth_percent"]) == ("worse", 20)
    assert found["warnings"][0].startswith("200 conversation(s) are of tasks that only one")
    assert cli("compare", before, after, "--max-growth", 5).status == 1


def test_the_same_calls_with_and_without_usage_do_not_differ():
    found = urusilla_core.compare(log("a"), edited(log("b"), lambda _: {"usage": None}))
    assert (found["verdict"], found["growth_percent"]) == ("unclear", 0)
    assert "our own count" in found["warnings"][0]


@pytest.mark.parametrize("price", [None, "input=2,output=10"])
@pytest.mark.parametrize("counts", [{}, {"prompt_tokens": 9, "completion_tokens": 1}])
def test_replies_that_one_log_lacks_are_no_saving(price, counts):
    before = log("a", usage={}, response="A long reply. " * 20)
    found = urusilla_core.compare(before, log("b", usage=counts, response=None), price=price)
    assert (found["verdict"], found["growth_percent"]) == ("unclear", 0)
    assert "input alone" in found["warnings"][-1]
    assert found["after"]["calls_without_output"] == (0 if counts else 400)


def test_max_growth_does_not_pass_a_growth_that_is_unknown(cli):
    blank = log("a", usage={}, messages=[said("user", "")], response=None)
    done = cli("compare", blank, log("b", usage={}), "--max-growth", 5)
    assert (done.status, "cannot be checked" in done.err) == (2, True)


def test_each_model_needs_its_own_prices(cli):
    logs = log("a", model="big-2026-01-05"), log("b", tokens=1100, model="mini")
    price = "input=2,output=0"
    assert urusilla_core.compare(*logs, price=price)["unclear_because"] == "other-model"
    assert "add --price MODEL:" in cli("compare", *logs, "--price", price).out
    found = urusilla_core.compare(*logs, price=price, price_after="input=0.2,output=0")
    assert (found["verdict"], round(found["saving_percent"])) == ("better", 89)
    same = urusilla_core.compare(logs[0], log("c", tokens=800, model="big"), price=price)
    assert same["verdict"] == "better"
    assert "needs two logs" in cli("compare", *logs, "--price-after", price).err


def test_a_saving_that_unknown_outcomes_eat_up_is_none():
    def success(n):
        return n % 4 > 0 or None

    after = edited(log("b", 800, success=success), lambda n: usage(800 if n % 4 else 5000))
    found = urusilla_core.compare(log("a", 800, success=success), after)
    assert (found["verdict"], found["worse_because"]) == ("worse", "dearer")


@pytest.mark.parametrize(("common", "others"), [(200, None), (5, "new")])
def test_dear_conversations_are_not_left_out_for_want_of_a_pair(common, others):
    def after(n):
        task = n if n < common else others and f"{others}{n}"
        return {"task_id": task} | usage(800 if n < common else 5000)

    before = edited(log("a"), lambda n: {"task_id": n} | usage(990) if n < 2 * common else None)
    found = urusilla_core.compare(before, edited(log("b"), after))
    assert found["verdict"] == "worse"
    assert found["growth_percent"] > 100
