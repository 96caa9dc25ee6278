"""An agent of each of four other frameworks, under `record` and a policy.

python benchmarks/other_frameworks.py VENV

VENV holds urusilla-core, pydantic-ai-slim[openai,anthropic], openai-agents, langchain,
langchain-openai, langchain-anthropic, and agent-framework-core with its -openai and -anthropic.
The provider is the tests' own, on loopback.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SYSTEM = "Route each order to the nearest depot, and never guess. " * 150
QUESTION, CONVERSATIONS = "Where do my orders go?", 5
MODELS = {"chat": "gpt-5", "responses": "gpt-5", "anthropic": "claude-sonnet-4-5"}
POLICY = 'cache = "5m"\nformat = "csv"\n'


def get_orders() -> str:
    """The customer's orders."""
    return json.dumps([{"id": n, "city": "Lyon", "state": "open"} for n in range(20)])


async def pydantic_ai(dialect: str, is_streamed: bool) -> None:
    from pydantic_ai import Agent

    kind = "anthropic" if dialect == "anthropic" else f"openai-{dialect}"
    agent = Agent(f"{kind}:{MODELS[dialect]}", instructions=SYSTEM, tools=[get_orders])
    if not is_streamed:
        await agent.run(QUESTION)
        return
    async with agent.run_stream(QUESTION) as reply:
        await reply.get_output()


async def openai_agents(dialect: str, is_streamed: bool) -> None:
    import agents

    agents.set_tracing_disabled(True)
    agents.set_default_openai_api("chat_completions" if dialect == "chat" else "responses")
    tools = [agents.function_tool(get_orders)]
    agent = agents.Agent("router", instructions=SYSTEM, model=MODELS[dialect], tools=tools)
    if not is_streamed:
        await agents.Runner.run(agent, QUESTION)
        return
    async for _ in agents.Runner.run_streamed(agent, QUESTION).stream_events():
        pass


async def langchain(dialect: str, is_streamed: bool) -> None:
    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model

    options = {} if dialect == "anthropic" else {"use_responses_api": dialect == "responses"}
    model = init_chat_model(MODELS[dialect], streaming=is_streamed, stream_usage=True, **options)
    agent = create_agent(model, tools=[get_orders], system_prompt=SYSTEM)
    await agent.ainvoke({"messages": [("user", QUESTION)]})


async def agent_framework(dialect: str, is_streamed: bool) -> None:
    from agent_framework import Agent, anthropic, openai

    clients = {
        "chat": openai.OpenAIChatCompletionClient,
        "responses": openai.OpenAIChatClient,
        "anthropic": anthropic.AnthropicClient,
    }
    address = os.environ["ANTHROPIC_BASE_URL" if dialect == "anthropic" else "OPENAI_BASE_URL"]
    client = clients[dialect](model=MODELS[dialect], base_url=address)
    # The tests' provider keeps no conversation, so the history must be sent.
    options = {"store": False} if dialect == "responses" else {}
    agent = Agent(client, SYSTEM, tools=[get_orders], default_options=options)
    if not is_streamed:
        await agent.run(QUESTION)
        return
    async for _ in agent.run(QUESTION, stream=True):
        pass


APPS = {each.__name__: each for each in (pydantic_ai, openai_agents, langchain, agent_framework)}


async def app(name: str, dialect: str) -> None:
    for number in range(CONVERSATIONS):
        await APPS[name](dialect, number % 2 == 1)


def measure(python: Path, name: str, dialect: str, folder: Path) -> str:
    import urusilla_core
    from support.hosted import Hosted
    from support.provider import Provider

    def answer(request):
        if "Lyon" in json.dumps(request.body):
            return "To Lyon."
        function = {"name": "get_orders", "arguments": "{}"}
        call = {"id": f"call_{request.number}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    said = []
    (folder / "policy.toml").write_text(POLICY)
    for log, flags in (("before.jsonl", []), ("after.jsonl", ["--policy", "policy.toml"])):
        with Provider(hosted := Hosted(answer)) as provider:
            loopback = {"OPENAI_BASE_URL": provider.url, "ANTHROPIC_BASE_URL": provider.origin}
            keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "unused")
            program = [python, Path(__file__).resolve(), name, dialect]
            subprocess.run(
                [python, "-m", "urusilla_core", "record", log, *flags, "--", *program],
                cwd=folder,
                env=os.environ | loopback | keys | {"LANGSMITH_TRACING": "false"},
                check=True,
            )
        audit = urusilla_core.audit(folder / log)
        rewritten = sum("id,city,state" in json.dumps(each.body) for each in provider.requests)
        said.append(
            f"{audit['calls']} of {len(provider.requests)} calls recorded, {rewritten} rewritten, "
            f"{len(hosted.refused)} refused, ${audit['cost']['total']:.4f} of ${hosted.ledger:.4f}"
        )
    return "; then ".join(said)


def main(environment: str) -> None:
    root = Path(__file__).resolve().parents[1]
    sys.path[:0] = [str(root), str(root / "tests")]
    for name in APPS:
        for dialect in MODELS:
            if (name, dialect) != ("openai_agents", "anthropic"):
                with tempfile.TemporaryDirectory() as folder:
                    found = measure(Path(environment, "bin/python"), name, dialect, Path(folder))
                print(f"{name}, {dialect}: {found}", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [name, dialect]:
            asyncio.run(app(name, dialect))
        case [environment]:
            main(environment)
