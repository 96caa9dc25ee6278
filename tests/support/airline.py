"""The airline agent again, in real frameworks, with a provider that bills a prefix cache."""

import asyncio
import functools
import json
from concurrent.futures import ThreadPoolExecutor

from support import clients
from support.agents import AIRLINE, AIRLINE_TOOLS, as_reply, said
from urusilla_core.base import tokens

PRICES = "input=2.5,cached_input=0.25,output=10"


def conversations(count):
    """Each starts differently, so that the provider can tell which one a request belongs to."""
    by_opening = {r["traj"][1]["content"]: r["traj"] for r in json.loads(AIRLINE.read_text())}
    return [each for each in by_opening.values() if 10 <= len(each) <= 18][:count]


class CachingProvider:
    """Replies as the log did. It counts its own spelling of each request, roles and all."""

    def __init__(self, logged):
        self._replies = {
            each[1]["content"].strip(): [m for m in each if m["role"] == "assistant"]
            for each in logged
        }
        self._count = functools.cache(tokens.counter())
        self.forget()

    def forget(self):
        self._prefixes, self.input_bill = set(), 0

    def __call__(self, request):
        messages = request.body["messages"]
        if "[data left out]" in json.dumps(messages):
            message = said("assistant", "Sorry, I cannot see record XX9999.")
        else:
            replies = self._replies[messages[1]["content"].strip()]
            turn = sum(each["role"] == "assistant" for each in messages)
            message = replies[turn] if turn < len(replies) else said("assistant", "Goodbye.")
        reply = as_reply(message)
        reply.usage = self._bill(request.body)
        return reply

    def _bill(self, body):
        lines = [json.dumps(tool, separators=(",", ":")) for tool in body.get("tools", ())]
        for message in body["messages"]:
            calls = [json.dumps(call["function"]) for call in message.get("tool_calls") or ()]
            lines.append(" ".join([message["role"], message.get("content") or "", *calls]))
        prefix = prompt = held = 0
        for line in lines:
            prefix, prompt = hash((prefix, line)), prompt + self._count(line)
            held = prompt if prefix in self._prefixes else held
            self._prefixes.add(prefix)
        cached = held if held >= 1024 else 0
        self.input_bill += (2.5 * (prompt - cached) + 0.25 * cached) / 1e6
        counts = {"prompt_tokens": prompt, "completion_tokens": 20, "total_tokens": prompt + 20}
        return counts | {"prompt_tokens_details": {"cached_tokens": cached}}


def run_apart(work):
    """CAMEL inspects its whole stack at each step, which is slow under pytest's deep one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, work).result()


def model(adapter, provider):
    return clients.build(adapter, "openai", provider.origin, "gpt-4o", max_tokens=None)


async def reenact(adapter, client, messages):
    """Says the customer's lines to a new agent, whose tools give the logged results."""
    results = iter(each["content"] for each in messages if each["role"] == "tool")
    build = {"autogen": _autogen_agent, "camel": _camel_agent}[adapter]
    say = build(client, messages[0]["content"], json.loads(AIRLINE_TOOLS.read_text()), results)
    for each in messages[:-1]:
        if each["role"] == "user":
            await say(each["content"])


def _autogen_agent(client, system, definitions, results):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core.tools import BaseTool
    from pydantic import BaseModel

    class Lookup(BaseTool):
        def __init__(self, function):
            super().__init__(type("Arguments", (BaseModel,), {}), str, function["name"], "")
            self._function = function

        @property
        def schema(self):
            return self._function

        async def run(self, args, cancellation_token):
            return next(results)

    tools = [Lookup(each["function"]) for each in definitions]
    agent = AssistantAgent(
        "airline", client, tools=tools, system_message=system, max_tool_iterations=50
    )
    return lambda text: agent.run(task=text)


def _camel_agent(backend, system, definitions, results):
    from camel.agents import ChatAgent
    from camel.toolkits import FunctionTool

    async def lookup(**arguments):
        return next(results)

    tools = [FunctionTool(lookup, openai_tool_schema=each) for each in definitions]
    return ChatAgent(system, backend, tools=tools, agent_id="airline").astep
