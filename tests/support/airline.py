"""The airline agent again, in real frameworks, with a provider that bills a prefix cache."""

import asyncio
import functools
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

from support import clients, hosted
from support.agents import AIRLINE, AIRLINE_TOOLS, as_reply, said
from urusilla_core.base import tokens

PRICES = "input=2.5,cached_input=0.25,output=10"


def conversations(count):
    """Each starts differently, so that the provider can tell which one a request belongs to."""
    by_opening = {r["traj"][1]["content"]: r["traj"] for r in json.loads(AIRLINE.read_text())}
    return [each for each in by_opening.values() if 10 <= len(each) <= 18][:count]


@functools.cache
def _logged():
    return [each["traj"] for each in json.loads(AIRLINE.read_text())]


def calls(dialect, count=None, model=None, system=lambda text: text):
    """The request bodies of the log's first `count` conversations, in the order of the log.

    `dialect` is a key of `hosted.PATHS`. `system` may change the system prompt, call by call.
    Bodies share their parts, so copy one before changing it.
    """
    write = {"chat": _chat, "anthropic": _anthropic, "responses": _responses}[dialect]
    tools = json.loads(AIRLINE_TOOLS.read_text())
    model = model or ("claude-sonnet-4-5" if dialect == "anthropic" else "gpt-5")
    for first, *rest in _logged()[:count]:
        for turn, message in enumerate(rest):
            if message["role"] == "assistant":
                yield {"model": model} | write(system(first["content"]), rest[:turn], tools)


def _chat(system, messages, tools):
    kept = ("role", "content", "tool_calls", "tool_call_id")
    messages = [{key: m[key] for key in kept if m.get(key) is not None} for m in messages]
    return {"messages": [said("system", system), *messages], "tools": tools}


def _anthropic(system, messages, tools):
    turns = []
    for m in messages:
        if m["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": m["tool_call_id"]}
            turns.append(said("user", [result | {"content": m["content"]}]))
        elif m["role"] == "assistant":
            turns.append(said("assistant", hosted.as_content(m)))
        else:
            turns.append(said("user", m["content"]))
    tools = [
        {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
        for f in (each["function"] for each in tools)
    ]
    return {"max_tokens": 1024, "system": system, "messages": turns, "tools": tools}


def _responses(system, messages, tools):
    items = []
    for m in messages:
        if m["role"] == "tool":
            result = {"type": "function_call_output", "call_id": m["tool_call_id"]}
            items.append(result | {"output": m["content"]})
        elif m["content"]:
            items.append(said(m["role"], m["content"]))
        for call in m.get("tool_calls") or ():
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    tools = [{"type": "function", **each["function"]} for each in tools]
    return {"instructions": system, "input": items, "tools": tools}


def answer(request):
    """The logged reply, in any dialect. Of conversations that start alike, it takes the nearest."""
    blocks = hosted.blocks_of(request)
    opening = next(each.text for each in blocks if each.role == "user").strip()
    roles = [role for role, _ in itertools.groupby(each.role for each in blocks)]
    turn = roles.count("assistant")
    heard = {each.text.strip() for each in blocks} | {each.call for each in blocks}
    nearest, most = "Goodbye.", -1
    for messages in _logged():
        if not opening.startswith(messages[1]["content"].strip()):
            continue
        places = [n for n, m in enumerate(messages) if m["role"] == "assistant"]
        if turn < len(places):
            before = messages[: places[turn]]
            clues = [(m["content"] or "").strip() for m in before]
            clues += [m["tool_call_id"] for m in before if m["role"] == "tool"]
            if (shared := sum(clue in heard for clue in clues if clue)) > most:
                nearest, most = messages[places[turn]], shared
    return nearest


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
