"""From a recording to a policy in the app, and what it does to the bill."""

import asyncio
import copy
import importlib
import json
import re
import shutil
from pathlib import Path

import pytest

import urusilla_autogen
import urusilla_camel
import urusilla_core
from support import airline, clients, helpdesk
from support.agents import TOOLS, AsLogged, acting, as_reply, call, edit_study, run, said, support
from support.apps import write_log
from support.provider import error
from urusilla_core import InputError, Policy


def sent(requests):
    """The order of a message's keys never reaches a model. That of a definition's does."""
    return {
        (json.dumps(each.body["messages"], sort_keys=True), json.dumps(each.body.get("tools")))
        for each in requests
    }


@pytest.mark.parametrize("adapter", ["autogen", pytest.param("camel", marks=pytest.mark.slow)])
def test_the_bytes_shipped_were_studied_and_the_bill_falls_as_predicted(
    provider, adapter, cli, data
):
    package, logged = importlib.import_module(f"urusilla_{adapter}"), airline.conversations(32)
    provider.script = billing = airline.CachingProvider(logged)

    def serve_customers(log, policy=None):
        async def serve():
            client = airline.model(adapter, provider)
            client = package.with_policy(client, policy) if policy else client
            for messages in logged:
                await airline.reenact(adapter, client, messages)

        billing.forget()
        provider.requests.clear()
        with package.record(log):
            airline.run_apart(serve())
        return billing.input_bill

    before = serve_customers("before.jsonl")
    calls = len(provider.requests)
    audit = urusilla_core.audit("before.jsonl", price=airline.PRICES)
    assert audit["cost"]["total"] == pytest.approx(before + calls * 20 * 10 / 1e6, abs=1e-6)
    assert audit["cache"]["reported_percent"] == pytest.approx(
        audit["cache"]["cacheable_percent"], abs=2
    )

    cli("init", "study", "--from", "before.jsonl", "--price", airline.PRICES)
    assert 'objective = "money"' in Path("study/study.toml").read_text()
    edit_study("study", success_margin=15)  # all that so few conversations can show
    helpdesk.edit("study", r"\[judge\].*?\n\n", "")
    provider.requests.clear()
    result = run("study", provider, adapter, concurrency=8)
    studied, winner = sent(provider.requests), result["recommendation"]["arm"]
    report = cli("report", "study", "--policy", "policy.toml", "--details").words
    assert f"urusilla_{adapter}.with_policy(" in report
    assert 'Policy.load("policy.toml")' in report
    assert re.search(rf"{winner} is lossy.*descriptions of tools' parameters", report)

    after = serve_customers("after.jsonl", Policy.load("policy.toml"))
    assert len(provider.requests) == calls == result["tasks"]
    assert sent(provider.requests) <= studied
    fall = 100 * (1 - after / before)
    assert fall > 15
    assert audit["policies"][winner]["input_cost_saving_percent"] == pytest.approx(fall, abs=2)
    applied = urusilla_core.audit("after.jsonl", price=airline.PRICES)["applied"]
    assert applied["input_cost_saving_percent"] == pytest.approx(fall, abs=2)


def long_conversation(n):
    """Look-ups between long turns of talk, which a masked result puts out of the cache."""
    messages = [said("system", "Follow the rules. " * 400), said("user", f"I am customer {n}.")]
    for turn in range(8):
        messages += [
            acting(call("get_orders", {"customer": n}, f"c{turn}")),
            said("tool", f"Order {n}-{turn} is late. " * 50, tool_call_id=f"c{turn}"),
            said("assistant", f"I have looked at order {turn}. " * 40),
            said("user", "And the next one? " * 60),
        ]
    return [*messages, said("assistant", "That is all of them.")]


@pytest.mark.parametrize("objective", ["money", "tokens"])
def test_an_arm_that_saves_tokens_and_raises_the_bill(provider, synthetic, cli, objective):
    logged = [long_conversation(n) for n in range(100 if objective == "tokens" else 40)]
    log = write_log(Path("log.jsonl"), [{"messages": each, "tools": TOOLS} for each in logged])
    urusilla_core.init(
        "study", from_logs=log, price=airline.PRICES, tasks=200 if objective == "tokens" else 40
    )
    arm = "[arms.forgetful]\nkeep_results = 3"
    edit_study("study", end=arm, formats=["as-is"], objective=objective, success_margin=15)
    provider.script = AsLogged(logged)
    advice = run("study", provider, "synthetic")["recommendation"]
    if objective == "money":
        assert (advice["action"], advice["candidates"]["forgetful"]["standing"]) == (
            "keep",
            "dearer",
        )
        assert "advises no change" in cli("report", "study", "--policy", "policy.toml").err
        assert not Path("policy.toml").exists()
    else:
        assert advice["arm"] == "forgetful", advice["candidates"]
        assert "Money disagrees" in cli("report", "study").words


def test_a_call_of_unknown_cost_leaves_its_arm_priced_with_the_cache(provider, synthetic, cli):
    logged = [long_conversation(n) for n in range(5)]
    log = write_log(Path("log.jsonl"), [{"messages": each, "tools": TOOLS} for each in logged])
    urusilla_core.init("study", from_logs=log, price=airline.PRICES, tasks=40)
    edit_study("study", end="[arms.forgetful]\nkeep_results = 3", formats=["as-is"])
    shutil.copytree("study", "troubled")
    provider.script = script = AsLogged(logged)
    whole, calls = run("study", provider, "synthetic")["arms"], len(provider.requests)
    provider.script = lambda r: error(500) if r.number == calls + 5 else script(r)
    troubled = run("troubled", provider, "synthetic")["arms"]
    (name,) = (name for name, arm in troubled.items() if arm["unknown_calls"])
    low, high = map(float, troubled[name]["projected"]["cost_bounds"])
    assert low == float(whole[name]["projected"]["cost"]) < high
    assert troubled[name]["projected"]["cost"] is troubled[name]["cost_per_safe_task"] is None
    details = cli("report", "troubled", "--details").words
    assert f"{low * 1e6 / whole[name]['safe_successes']:,.2f} to" in details


@pytest.mark.parametrize(
    ("arm", "complaint"),
    [
        ("keep_result = 3", "keep_result"),
        ('otherwise.cache = "5m"', "is for a rollout"),
        ('drop_tools = ["get_order"]', "get_order"),
        ('tools.get_order.format = "csv"', "get_order"),
    ],
)
def test_an_unknown_key_or_tool_is_named_at_preflight(arm, complaint):
    records = [{"messages": support(n), "tools": TOOLS} for n in (1, 2)]
    urusilla_core.init("study", from_logs=write_log(Path("log.jsonl"), records))
    edit_study("study", end=f"[arms.mine]\n{arm}", formats=["as-is"])
    with pytest.raises(InputError, match=rf"{complaint}\b"):
        urusilla_core.preflight("study")


def get_orders(customer: int) -> str:
    """Gives a customer's orders.

    Args:
        customer (int): The number on the customer's card.
    """
    return support(customer)[3]["content"]


def look_up_then_answer(request):
    if request.body["messages"][-1]["role"] == "tool":
        return "Done."
    return as_reply(acting(call("get_orders", {"customer": 1})))


def assert_applied(provider):
    last = provider.requests[-1].body
    assert "description" not in json.dumps(last["tools"][0]["function"]["parameters"])
    assert len(last["messages"][-1]["content"]) < len(get_orders(1)) / 2


POLICY = Policy(format="shortest", tool_definitions="short")


@pytest.mark.parametrize("stream", [False, True])
def test_autogen_applies_it_after_a_reloaded_config_and_keeps_the_originals(provider, stream):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core.models import ChatCompletionClient

    provider.script = look_up_then_answer
    client = urusilla_autogen.with_policy(
        clients.build("autogen", "openai", provider.origin), POLICY
    )
    reloaded = ChatCompletionClient.load_component(client.dump_component())
    agent = AssistantAgent(
        "a", reloaded, tools=[get_orders], max_tool_iterations=2, model_client_stream=stream
    )
    assert asyncio.run(agent.run(task="Go.")).messages[-1].content == "Done."
    assert_applied(provider)
    assert asyncio.run(agent.model_context.get_messages())[2].content[0].content == get_orders(1)


@pytest.mark.parametrize("stream", [False, True])
def test_camel_applies_it_after_a_clone_and_keeps_the_originals(provider, stream, data):
    from camel.agents import ChatAgent

    provider.script = look_up_then_answer
    backend = clients.build("camel", "openai", provider.origin, "gpt-4o", stream=stream or None)
    agent = ChatAgent("Help.", urusilla_camel.with_policy(backend, POLICY), tools=[get_orders])
    agent = agent.clone()
    assert "Done.".endswith(agent.step("Go.").msg.content)  # a stream ends in its last piece
    assert_applied(provider)
    assert get_orders(1) in [each["content"] for each in agent.memory.get_context()[0]]


def test_camels_wrapper_follows_its_own_settings_and_stacks(provider, data):
    provider.script = lambda _: "Done."
    backend = clients.build("camel", "openai", provider.origin, "gpt-4o", tool_choice="required")
    inner = urusilla_camel.with_format(backend, "csv")
    wrapped = urusilla_camel.with_policy(inner, Policy(drop_tools=["get_orders"]))
    wrapped.model_type = "other"
    wrapped.run([said("user", get_orders(1))], tools=TOOLS[:1])
    body = provider.requests[0].body
    assert (body["model"], body.keys() & {"tools", "tool_choice"}) == ("other", set())
    assert len(body["messages"][0]["content"]) < len(get_orders(1)) / 2


def test_autogen_sends_no_setting_for_tools_once_all_are_dropped(provider):
    from autogen_agentchat.agents import AssistantAgent

    provider.script = lambda _: "Done."
    client = clients.build("autogen", "openai", provider.origin, parallel_tool_calls=False)
    wrapped = urusilla_autogen.with_policy(client, Policy(drop_tools=["get_orders"]))
    asyncio.run(AssistantAgent("a", wrapped, tools=[get_orders]).run(task="Go."))
    assert not provider.requests[0].body.keys() & {"tools", "tool_choice", "parallel_tool_calls"}


def test_a_cache_gets_no_setting_that_it_cannot_store(provider):
    from autogen_core.models import UserMessage
    from autogen_ext.models.cache import ChatCompletionCache

    provider.script = lambda _: "Done."
    cache = ChatCompletionCache(clients.build("autogen", "openai", provider.origin))
    wrapped = urusilla_autogen.with_policy(cache, Policy(drop_tools=["get_orders"]))
    options = {"tools": [TOOLS[0]["function"]], "extra_create_args": {"parallel_tool_calls": False}}
    asyncio.run(wrapped.create([UserMessage(content="Go.", source="user")], **options))
    assert not provider.requests[0].body.keys() & {"tools", "parallel_tool_calls"}


def test_a_copy_of_camels_wrapper_has_its_own_settings_and_keeps_the_apps_guard(provider, data):
    provider.script = lambda _: "Done."
    backend = clients.build("camel", "openai", provider.origin, "gpt-4o", temperature=0)
    copied = copy.copy(urusilla_camel.with_format(backend, "csv"))
    copied.model_config_dict = {"temperature": 1}
    guarded, send = [], copied.run
    copied.run = lambda messages, **options: guarded.append(1) or send(messages, **options)
    urusilla_camel.with_policy(copied, Policy()).run([said("user", get_orders(1))])
    body = provider.requests[0].body
    assert (guarded, body["temperature"]) == ([1], 1)
    assert len(body["messages"][0]["content"]) < len(get_orders(1)) / 2


def test_what_a_policy_hides_is_shown_before_it_is_approved(cli, data):
    def looking_up(n):
        messages = [said("system", "Help."), said("user", f"I am customer {n}.")]
        for turn in range(6):
            first_order = {"order": f"ORDER{n}A0"} if turn == 5 else {"customer": n}
            messages += [
                acting(call("get_orders", first_order, f"c{turn}")),
                said("tool", f"ORDER{n}A{turn} is late. " * 10, tool_call_id=f"c{turn}"),
            ]
        return {"messages": [*messages, said("assistant", "Done.")], "tools": TOOLS}

    log = write_log(Path("log.jsonl"), [looking_up(n) for n in range(3)])
    assert re.search(r"(?m)\(keep-last-1\) .* 3$", cli("audit", log, "--details").out)
    urusilla_core.init("study", from_logs=log)
    assert "3 logged call(s) used a value" in Path("study/study.toml").read_text()
    edit_study("study", end="[arms.late]\nkeep_results = 4")
    preview = urusilla_core.preflight("study")["arms"]["late"]["first_prompt"]
    assert preview["message"] == "[Old tool result left out]"
