import asyncio
import importlib
import json
import logging
from pathlib import Path

import pytest

import urusilla_autogen
import urusilla_camel
from examples.orders import get_orders
from support import clients
from support.apps import heaviest, router
from urusilla_core import InputError
from urusilla_core.formats import render

TOON = render("toon", get_orders(1))
ASK = "Route customer 1."


def lines(path="log.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.fixture
def agent(provider, data):
    """Builds an agent with the tool. `format` applies one."""
    provider.script = router

    def build(adapter, name="router", stream=False, format=None, **options):
        if adapter == "autogen":
            from autogen_agentchat.agents import AssistantAgent

            return AssistantAgent(
                name,
                clients.build(adapter, "openai", provider.origin),
                tools=[get_orders],
                reflect_on_tool_use=True,
                model_client_stream=stream,
                model_context=format and urusilla_autogen.FormatContext(format, **options),
            )
        from camel.agents import ChatAgent

        backend = clients.build(
            adapter, "openai-compatible-model", provider.origin, stream=stream or None
        )
        backend = urusilla_camel.with_format(backend, format, **options) if format else backend
        return ChatAgent("Route.", backend, tools=[get_orders], agent_id=name)

    return build


async def ask(agent, text=ASK):
    if hasattr(agent, "astep"):
        return (await await_or_self(agent.astep(text))).msg.content
    return (await agent.run(task=text)).messages[-1].content


async def await_or_self(work):
    response = await work
    return await response if hasattr(response, "__await__") else response


@pytest.mark.parametrize("stream", [False, True])
def test_recording_changes_no_request_and_tells_concurrent_agents_apart(
    agent, provider, adapter, stream, caplog
):
    async def app():
        agents = {n: agent(adapter, f"router{n}", stream) for n in range(1, 5)}
        return await asyncio.gather(
            *(ask(each, f"Route customer {n}.") for n, each in agents.items())
        )

    def bodies():
        sent = sorted(json.dumps(each.body) for each in provider.requests)
        provider.requests.clear()
        return sent

    unrecorded = asyncio.run(app()), bodies()
    caplog.clear()
    with importlib.import_module(f"urusilla_{adapter}").record("log.jsonl") as recording:
        assert (asyncio.run(app()), bodies()) == unrecorded
    asyncio.run(app())
    assert (recording.calls, recording.lost, len(lines())) == (8, 0, 8)
    for line in lines():
        customer = int(line["agent"][-1])
        assert line["messages"][1]["content"] == f"Route customer {customer}."
        assert line["reply"].get("tool_calls") or line["reply"]["content"] == heaviest(customer)
        assert (line["usage"]["prompt_tokens"] is None) == stream
    assert clients.KEY not in Path("log.jsonl").read_text()
    assert not [each for each in caplog.records if each.levelno < logging.WARNING]


def test_a_full_disk_does_not_break_the_app(agent, adapter, caplog):
    with importlib.import_module(f"urusilla_{adapter}").record("/dev/full") as recording:
        assert asyncio.run(ask(agent(adapter))) == heaviest(1)
    assert (recording.calls, recording.lost) == (0, 2)
    assert caplog.text.count("No space left") == 1


def test_a_torn_line_and_overlapping_blocks(agent, adapter):
    record = importlib.import_module(f"urusilla_{adapter}").record
    Path("outer.jsonl").write_text('{"torn')
    with record("outer.jsonl"):
        with record("log.jsonl"):
            asyncio.run(ask(agent(adapter), f"{ASK} My key is sk-abcdefghij0123456789."))
        asyncio.run(ask(agent(adapter)))
    assert (len(lines()), len(Path("outer.jsonl").read_text().splitlines())) == (2, 5)
    assert "sk-abc" not in Path("log.jsonl").read_text()


@pytest.mark.parametrize("stream", [False, True])
def test_a_format_is_applied_on_the_way_and_earlier_messages_stay_the_same(
    agent, provider, adapter, stream
):
    async def app():
        made = agent(
            adapter, stream=stream, format="toon", teaching="Rows are TOON.", drop=["status"]
        )
        await ask(made)
        await ask(made, f"And these? {get_orders(2)!r}")
        return str(made.memory.get_context() if adapter == "camel" else await made.save_state())

    kept = asyncio.run(app())
    _, first, second = (each.body["messages"] for each in provider.requests)
    rows = [{k: v for k, v in row.items() if k != "status"} for row in get_orders(1)["orders"]]
    assert first[-1]["content"] == f"Rows are TOON.\n\n{render('toon', {'orders': rows})}"
    assert second[: len(first)] == first
    assert second[-1]["content"].startswith("And these?\norders[8]{order,city,weight_kg}:")
    assert ("'status': 'open'" in kept.replace("\\", ""), "TOON" in kept) == (True, False)


def test_autogen_keeps_the_users_context_through_a_reloaded_config(provider):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core.model_context import BufferedChatCompletionContext

    provider.script = lambda _: "Noted."
    context = urusilla_autogen.FormatContext("toon", BufferedChatCompletionContext(buffer_size=1))
    first = AssistantAgent(
        "a", clients.build("autogen", "openai", provider.origin), model_context=context
    )
    config = json.loads(first.dump_component().model_dump_json())
    config["config"]["model_client"]["config"]["api_key"] = clients.KEY
    reloaded = AssistantAgent.load_component(config)

    async def app():
        await ask(reloaded, "Hello.")
        await ask(reloaded, repr(get_orders(1)))

    asyncio.run(app())
    assert provider.requests[-1].messages[1:] == [("user", TOON)]


def test_camel_keeps_the_format_through_a_clone_and_leaves_the_backend_alone(agent, provider):
    assert agent("camel", format="toon").clone().step(ASK).msg.content == heaviest(1)
    assert provider.requests[-1].prompt == TOON
    backend = clients.build("camel", "openai", provider.origin)
    urusilla_camel.with_format(backend, "toon")
    messages = [{"role": "user", "content": repr(get_orders(1))}]
    assert backend.preprocess_messages(messages) == messages


def test_an_unknown_format_is_refused_before_any_call(agent, adapter):
    with pytest.raises(InputError, match="Did you mean 'toon'"):
        agent(adapter, format="tooon")


def test_camel_records_the_schema_that_the_provider_got(provider, data):
    from camel.agents import ChatAgent
    from pydantic import BaseModel

    class Route(BaseModel):
        city: str

    provider.script = lambda _: '{"city": "Oslo"}'
    backend = clients.build("camel", "openai-compatible-model", provider.origin)
    with urusilla_camel.record("log.jsonl"):
        ChatAgent("Route.", backend).step("Where?", response_format=Route)
    sent, (line,) = provider.requests[0].body["response_format"]["json_schema"], lines()
    assert sent["schema"]["additionalProperties"] is False
    assert line["response_format"]["json_schema"]["schema"] == sent["schema"]
