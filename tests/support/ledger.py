"""Logs of calls to the provider that caches and charges, whose ledger says what they truly cost."""

import contextlib
import itertools
import json
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest import mock

import httpx

import urusilla_core
from support import hosted
from support.agents import acting, call, said, tool
from support.apps import write_log
from support.studies import orders
from urusilla_core.runtime import changing, exchange
from urusilla_core.runtime.watching import watch

START = 1_790_000_000
RULES = " ".join(f"Rule {n}: confirm the order before you change it." for n in range(130))


def billed(calls, name="log.jsonl", *, apart=5, policy=None, dialect="chat", answer=None):
    """The log of these bodies, or pairs of an agent and a body, and the provider that billed them.

    `apart` is the seconds between two calls, or a function of the call's number that gives them.
    """
    provider, records = hosted.Hosted(*filter(None, [answer])), []
    watch.forget()
    for number, each in enumerate(calls):
        agent, body = each if isinstance(each, tuple) else (None, each)
        provider.now += apart(number) if callable(apart) else apart
        if policy:
            body, response = _through_the_hook(policy, provider, hosted.PATHS[dialect], agent, body)
        else:
            response = provider.exchange(hosted.PATHS[dialect], body)
        records.append(
            {
                "timestamp": START + provider.now,
                "agent": agent,
                "request": body,
                "response": response,
            }
        )
    assert provider.refused == []
    return write_log(Path(name), records), provider


def _through_the_hook(policy, provider, path, agent, body):
    """What was sent, and the reply. The hook runs on the provider's clock."""

    def serve(request):
        exchanged.append(sent := json.loads(request.content))
        exchanged.append(reply := provider.exchange(path, sent))
        return httpx.Response(200, json=reply)

    exchanged, clock = [], SimpleNamespace(time=lambda: START + provider.now)
    with contextlib.ExitStack() as blocks:
        for module in (changing, exchange):
            blocks.enter_context(mock.patch.object(module, "time", clock))
        blocks.enter_context(urusilla_core.use(policy))
        if agent:
            blocks.enter_context(urusilla_core.agent(agent))
        http = blocks.enter_context(httpx.Client(transport=httpx.MockTransport(serve)))
        http.post(f"http://127.0.0.1:1{path}", json=body)
    return exchanged


def lookups(model, conversations=6, turns=6, system=lambda: RULES, rows=20, tools=None, first=0):
    """Chat completions of an agent that looks up a table in each turn."""
    tools = tools or [tool("get_orders", customer="integer"), tool("hand_over", why="string")]
    for n in range(first, first + conversations):
        history = [said("user", f"I am customer {n}. Where are my orders?")]
        for turn in range(turns):
            messages = [said("system", system()), *history]
            yield {"model": model, "messages": messages, "tools": tools}
            result = json.dumps({"orders": orders(100 * n + turn, rows)})
            history += [
                acting(call(tools[0]["function"]["name"], {"customer": n}, f"c{n}-{turn}")),
                said("tool", result, tool_call_id=f"c{n}-{turn}"),
            ]


def with_clock(prompt=RULES, *, at_the_end=False):
    ticks = itertools.count()

    def system(text=prompt):
        line = "Current time: 09:{:02}:{:02}".format(*divmod(next(ticks), 60))
        return f"{text}\n{line}" if at_the_end else f"{line}\n{text}"

    return system


def team(name="team.jsonl", **options):
    """14 agents on three models. The dearest, the planner, sends the fewest tokens."""
    calls = []
    for n in range(13):
        agent = f"regional_fulfilment_specialist_{n:02}"
        model = "claude-haiku-4-5" if n % 4 == 3 else "gpt-5-mini"
        tools = [tool(f"look_up_the_orders_of_region_{n}", customer="integer")]
        prompt = f"You are specialist {n}. {RULES}"
        bodies = lookups(model, 2, 3, lambda prompt=prompt: prompt, tools=tools, first=2 * n)
        calls.append([(agent, body) for body in bodies])
    calls.append([("planner", body) for body in lookups("gpt-5", 2, 1, tools=tools, first=99)])
    Random(0).shuffle(calls)

    def answer(request):
        is_planning = request.body["model"] == "gpt-5"
        return "First look, and then answer. " * (400 if is_planning else 1)

    return billed(itertools.chain(*calls), name, answer=answer, **options)
