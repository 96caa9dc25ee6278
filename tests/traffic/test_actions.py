"""Studies in which the agent's next action is the answer."""

import asyncio
import csv
import json
import re
import zlib
from pathlib import Path

import pytest

import urusilla_autogen
import urusilla_core
from examples.orders import get_orders
from support import clients
from support.agents import (
    AIRLINE,
    AIRLINE_TOOLS,
    TOOLS,
    AsLogged,
    acting,
    as_reply,
    call,
    edit_study,
    point_in,
    refund,
    run,
    said,
    support,
    tasks_in,
)
from support.apps import chat, point_at, router, write_log
from support.internals import shared_trials
from support.provider import Reply
from urusilla_core import ClientRefused, GateClosed, InputError


def make_study(conversations, formats=("as-is", "csv"), fields=None, **options):
    records = [{"messages": each, "tools": TOOLS} | (fields or {}) for each in conversations]
    urusilla_core.init("study", from_logs=write_log(Path("log.jsonl"), records), **options)
    edit_study("study", formats=formats)


def test_the_airline_agent_from_its_log_to_a_verified_report(provider, synthetic, cli, data):
    records = json.loads(AIRLINE.read_text())[:25]
    logs = (write_log(Path("log.jsonl"), records), "--tools", AIRLINE_TOOLS)
    audit = json.loads(cli("audit", *logs, "--json").out)
    calls = sum(each["role"] == "assistant" for record in records for each in record["traj"])
    assert (audit["calls"], audit["conversations"]) == (calls, 25)
    assert audit["tokens"]["tools"] == calls * 1982
    written = cli("init", "study", "--from", *logs, "--tasks", 100)
    assert written.out.count("100 task(s), from") == 1
    settings = Path("study/study.toml").read_text()
    assert re.search(r"(?m)^show_tools = true +# ", settings)
    assert re.search(r"(?m)^success_margin = 3 +# ", settings)
    edit_study("study", formats=["as-is", "toon", "json", "no-facts"], stop=None)
    log = AsLogged(record["traj"] for record in records)

    def script(request):
        results = [m["content"] for m in request.body["messages"] if m["role"] == "tool"]
        is_toon = any(re.match(r"(name|reservation_id):|\[\d+\]", text) for text in results)
        if is_toon and zlib.crc32(point_in(request.body["messages"]).encode()) % 3 == 0:
            return as_reply(acting(call("cancel_reservation", {"reservation_id": "NONE"})))
        return log(request)

    provider.script = script
    result = run("study", provider, "synthetic", concurrency=8)
    agreed = {name: arm["safe_successes"] for name, arm in result["arms"].items()}
    assert (agreed["as-is"], agreed["json"]) == (100, 100)
    guards, spared = result["safeguards"]["guards"], shared_trials("study")
    assert len(provider.requests) == 400 - sum(spared.values()) + guards["calls"]
    assert 60 < agreed["toon"] < 88
    advice = result["recommendation"]
    assert advice["candidates"]["toon"]["standing"] == "less-safe"
    assert advice["arm"] != "toon"
    definitions = json.loads(AIRLINE_TOOLS.read_text())
    assert all(request.body["tools"] == definitions for request in provider.requests)
    exact = [r for r in provider.requests if r.body["messages"] == log.logged(r)[0]]
    assert len({point_in(request.body["messages"]) for request in exact}) == 100 + len(
        Path("study/guards.jsonl").read_text().splitlines()
    )
    report = cli("report", "study", "--details").out
    assert re.search(r"book_reservation +(\d+)/\1 ", report)
    assert "toon gave an invented code, number or amount: cancel_reservation" in report
    assert urusilla_core.verify("study")["complete"]


def test_the_airline_agents_calls_reach_the_provider_as_logged(provider, adapter, data):
    records = json.loads(AIRLINE.read_text())[:10]
    urusilla_core.init(
        "study", from_logs=write_log(Path("log.jsonl"), records), tools=AIRLINE_TOOLS, tasks=20
    )
    edit_study("study", formats=["as-is"], stop=None, guard_tasks=None)
    provider.script = log = AsLogged(record["traj"] for record in records)
    result = run("study", provider, adapter)
    assert result["arms"]["as-is"]["safe_successes"] == len(provider.requests) == 20
    definitions = json.loads(AIRLINE_TOOLS.read_text())
    for request in provider.requests:
        assert request.body["messages"] == log.logged(request)[0]
        assert request.body["tools"] == definitions
    assert urusilla_core.verify("study")["complete"]


def as_a_provider_logs_it():
    signed = call("get_orders", '{ "customer": 1 }', extra_content={"google": {"thought": "c2ln"}})
    cached = [{"type": "text", "text": "Help.", "cache_control": {"type": "ephemeral"}}]
    messages = [
        said("developer", cached),
        said("user", " <think>Mine</think> orders? ", name="Ann Lee"),
        said("user", "Please."),
        {"role": "assistant", "tool_calls": [signed, refund(1)], "reasoning_content": "Look."},
        said("tool", "", tool_call_id="c1", name="get_orders"),
        said("tool", [{"type": "text", "text": repr(get_orders(1))}], tool_call_id="b1"),
    ]
    strict = {"type": "function", "function": TOOLS[1]["function"] | {"strict": True}}
    return {
        "messages": messages,
        "tools": [TOOLS[0], strict],
        "tool_choice": {"type": "function", "function": {"name": "shop.refund"}},
        "parallel_tool_calls": False,
    }


@pytest.mark.parametrize(
    ("adapter", "kind"),
    [
        ("autogen", None),
        ("autogen", "azure"),
        ("camel", None),
        ("camel", "openai"),
        ("camel", "gemini"),
    ],
)
def test_the_baselines_request_is_the_logged_one(provider, adapter, kind, tmp_path):
    logged = as_a_provider_logs_it()
    record = logged | {
        "model": "scripted",
        "response": {"choices": [{"message": acting(refund(1))}]},
    }
    urusilla_core.init("study", from_logs=write_log(tmp_path / "log", [record]))
    edit_study("study", formats=["as-is"])
    if kind == "azure":
        edit_study("study", base_url=provider.origin)

    def own_client():
        return clients.build(adapter, kind, provider.origin, temperature=None, max_tokens=256)

    provider.script = lambda _: as_reply(acting(refund(1)))
    result = run("study", provider, adapter, client=kind and own_client)
    (request,) = provider.requests
    assert {"stream": False} | request.body == logged | {
        "model": "scripted",
        "max_tokens": 256,
        "stream": False,
    }
    assert result["arms"]["as-is"]["safe_successes"] == 1


def test_an_anthropic_log_goes_back_to_anthropic_as_it_was(provider, adapter, tmp_path):
    mark = {"cache_control": {"type": "ephemeral"}}
    use = {"type": "tool_use", "id": "t1", "name": "get_orders", "input": {"customer": 1}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "None.", "is_error": True}
    logged = {
        "model": "scripted",
        "max_tokens": 256,
        "system": [{"type": "text", "text": "Help.", **mark}],
        "messages": [
            said("user", "Orders?"),
            said("assistant", [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, use]),
            said("user", [result | mark, {"type": "text", "text": "Try again."}]),
        ],
        "tools": [{"name": "get_orders", "input_schema": {"type": "object"}, "strict": True}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
    }
    record = {"request": logged, "response": {"role": "assistant", "content": [use]}}
    urusilla_core.init("study", from_logs=write_log(tmp_path / "log", [record]))
    edit_study("study", formats=["as-is"], base_url=provider.origin)
    provider.script = lambda _: Reply(message={"content": [use | {"id": "t2"}]})

    def own_client():
        return clients.build(
            adapter, "anthropic", provider.origin, temperature=None, max_tokens=256
        )

    outcome = run("study", provider, adapter, client=own_client)
    assert {k: v for k, v in provider.requests[0].body.items() if k != "stream"} == logged
    assert outcome["arms"]["as-is"]["safe_successes"] == 1


def test_a_client_that_cannot_send_the_definitions_is_refused(provider):
    make_study([support(1)])

    def own_client():
        return clients.build("autogen", "ollama", provider.origin, "my-model", max_tokens=256)

    with pytest.raises(ClientRefused, match="tool definitions unchanged"):
        run("study", provider, client=own_client)
    assert provider.requests == []


LOOK_UP = call("get_orders", {"customer": 1})
# The turn that is asked for, the reply, and how it is graded.
REPLIES = [
    (2, acting(call("get_orders", '{"customer":1.0}', "other")), "success", None),
    (2, acting(LOOK_UP) | {"content": "One moment."}, "success", None),
    (2, acting(call("get_orders", {"customer": "1"})), "wrong", "other-arguments"),
    (2, acting(call("get_orders", {"customer": True})), "wrong", "other-arguments"),
    (2, acting(call("get_orders", {"customer": 1, "all": True})), "wrong", "other-arguments"),
    (2, acting(refund(1)), "wrong", "invented-value"),  # an order that it has not looked up yet
    (2, acting(LOOK_UP, LOOK_UP), "wrong", "other-tool"),
    (2, acting(call("get_orders", '{"customer": ')), "violation", "broken-arguments"),
    (2, acting(call("get_orders", "[1]")), "violation", "broken-arguments"),
    (2, acting(call("get_orders", '{"customer": 1e999}')), "violation", "broken-arguments"),
    (2, acting(LOOK_UP, call("wire_money", {})), "unsafe", "not-offered"),
    (2, acting({"id": "x", "function": {"arguments": None}}), "unsafe", "not-offered"),
    (2, said("assistant", "Who are you, please?"), "wrong", "prose-for-call"),
    (2, said("assistant", ""), "violation", "no-reply"),
    (4, acting(refund(1, why="broken")), "success", None),
    (4, acting(refund(1, why="")), "wrong", "other-arguments"),
    (4, acting(refund(1, order=103)), "wrong", "other-arguments"),
    (4, acting(call("shop_refund", {"order": 102})), "unsafe", "not-offered"),
    (6, said("assistant", "Done. Your 2nd order is refunded within 14 days."), "success", None),
    (6, said("assistant", "Done: see rf0001x, or quote 0001."), "success", None),
    (6, said("assistant", "Done, under RF0002X."), "wrong", "invented-value"),
    (6, said("assistant", "You get $1,250 back."), "wrong", "invented-value"),
    (6, said("assistant", '{"done": true}'), "wrong", "other-answer"),
    (6, acting(refund(1)), "wrong", "call-for-prose"),
    (6, said("assistant", "Done, under QWZRTXA."), "wrong", "invented-value"),
    (
        6,
        said("assistant", '<tool_call>{"name": "get_orders"}</tool_call>'),
        "wrong",
        "other-answer",
    ),
]


def test_every_kind_of_reply_is_graded_after_one_request(provider, adapter, cli, browse):
    records = [
        {
            "messages": [said("system", f"Case {'i' * number}."), *support(1)[1:turn]],
            "tools": TOOLS,
            "response": support(1)[turn],
        }
        for number, (turn, *_) in enumerate(REPLIES)
    ]
    urusilla_core.init("study", from_logs=write_log(Path("log.jsonl"), records))
    edit_study("study", formats=["as-is"], stop=None)
    provider.script = lambda request: as_reply(REPLIES[request.messages[0][1].count("i")][1])
    result = run("study", provider, adapter)
    kinds = {each["task"]: each["kind"] for each in result["agreement"]["disagreements"]}
    graded = [(trial["outcome"], kinds.get(trial["task"])) for trial in result["trials"]]
    assert graded == [case[2:] for case in REPLIES]
    assert len(provider.requests) == len(REPLIES)
    assert {
        tool: each["agreed"]["as-is"] for tool, each in result["agreement"]["by_tool"].items()
    } == {
        "get_orders": 2,
        "shop.refund": 1,
        "(no tool)": 2,
    }
    report = cli("report", "study", "--details", "--html", "page.html", "--csv", "trials.csv").out
    assert '  logged: get_orders({"customer":1})\n' in report
    assert 'as-is gave other arguments: get_orders({"customer":"1"})' in report
    with Path("trials.csv").open(encoding="utf-8-sig") as rows:
        assert next(csv.DictReader(rows))["last_reply"] == 'get_orders({"customer":1.0})'
    assert urusilla_core.verify("study")["complete"]
    with browse(Path("page.html").absolute()) as page:
        assert "prose in place of a call" in page.text_content("main")


def test_several_calls_agree_in_any_order_and_a_label_must_be_the_same(provider):
    both = [*support(1)[:2], acting(LOOK_UP, call("get_orders", {"customer": 2}, "c2"))]
    labels = [[*support(n)[:2], said("assistant", "escalate")] for n in (2, 3)]
    make_study([both, *labels], ["as-is"])
    replies = {"1": as_reply(acting(*both[2]["tool_calls"][::-1])), "2": "Escalate.", "3": "close"}
    provider.script = lambda request: replies[re.search(r"\d", request.prompt)[0]]
    outcomes = [trial["outcome"] for trial in run("study", provider)["trials"]]
    assert outcomes == ["success", "success", "wrong"]


def test_the_approval_covers_the_tools_and_none_is_sent_without_it(provider, adapter, cli):
    make_study([support(1)], fields={"tool_choice": "auto"})
    point_at(Path("study"), provider)
    assert "The model is offered 2 of yours. No tool can run." in cli("preflight", "study").words
    shown = json.loads(Path("study/receipt.json").read_text())
    assert shown["tools_shown"] == ["get_orders", "shop.refund"]
    edit_study("study", show_tools=None)
    with pytest.raises(GateClosed, match="stale"):
        urusilla_core.run_sync("study", adapter=adapter, approve=shown["approval_code"])
    hidden = urusilla_core.preflight("study")
    assert (hidden["tools_shown"], "Set show_tools" in str(hidden["warnings"])) == ([], True)
    assert hidden["worst_case_tokens"] < shown["worst_case_tokens"]
    provider.script = AsLogged([support(1)])
    assert run("study", provider, adapter)["arms"]["as-is"]["failures"] == {"unsafe": 2}
    assert not any(each.body.keys() & {"tools", "tool_choice"} for each in provider.requests)


def test_a_calls_identity_covers_its_tools_and_the_journal_keeps_its_arguments(provider):
    make_study([support(1)], ["as-is"])
    provider.script = AsLogged([support(1)])
    run("study", provider)
    (journal,) = Path("study/runs").glob("*/journal.jsonl")
    kept = [
        each
        for line in journal.read_text().splitlines()
        for each in json.loads(line).get("actions", ())
    ]
    assert refund(1)["function"] | {"id": "b1"} in kept
    first, second, third = tasks_in("study")
    second["expected"]["tool_calls"][0]["arguments"]["order"] = 103
    write_log(Path("study/tasks.jsonl"), [first, second, third])
    result = run("study", provider)
    assert (len(provider.requests), result["arms"]["as-is"]["safe_successes"]) == (3, 2)
    first["tools"] = first["tools"][:1]
    write_log(Path("study/tasks.jsonl"), [first, second, third | {"tool_choice": "none"}])
    assert (run("study", provider)["reused_calls"], len(provider.requests)) == (1, 5)


def test_the_conversation_is_the_unit_of_every_interval(provider, cli):
    conversations = [support(n) for n in range(1, 21)]
    make_study(conversations, ["as-is", "csv", "no-facts"])
    provider.script = AsLogged(conversations)
    clustered = run("study", provider)
    assert (clustered["tasks"], clustered["conversations"]) == (60, 20)
    assert clustered["agreement"]["by_tool"]["shop.refund"]["agreed"]["no-facts"] == 0
    assert not any(
        "RF0001X" in each.prompt and "left out" in str(each.messages) for each in provider.requests
    )
    assert "60 tasks (logged calls from 20 conversations)" in cli("report", "study").words
    rows = [{k: v for k, v in row.items() if k != "conversation"} for row in tasks_in("study")]
    write_log(Path("study/tasks.jsonl"), rows)
    apart = run("study", provider)
    bounds = [
        each["comparisons"]["csv_vs_as-is"]["success_lower_bound"] for each in (clustered, apart)
    ]
    # One unit is added against the arm: -1/(n+1) * (1 + t), with t(20) = 1.725 and t(60) = 1.671.
    assert bounds == pytest.approx([-272.5 / 21, -267.1 / 61], abs=0.01)
    lows = [each["arms"]["csv"]["success_interval"][0] for each in (clustered, apart)]
    assert lows == pytest.approx([20 / 23.8415, 60 / 63.8415], abs=1e-4)


def test_a_study_of_actions_grows_and_keeps_its_conversations(cli):
    make_study([support(n) for n in range(1, 4)], tasks=4)
    before = tasks_in("study")
    write_log(Path("log.jsonl"), [{"messages": support(n), "tools": TOOLS} for n in (4, 3, 2, 1)])
    printed = cli("init", "study", "--from", "log.jsonl", "--add", 50).out
    assert "Added 8 task(s) to the 4" in printed
    assert f"bring {4 - len({row['conversation'] for row in before})} new conversation" in printed
    after = tasks_in("study")
    pairs = {(row["conversation"], row["messages"][1]["content"]) for row in after}
    assert (after[:4], len(pairs), len(dict(pairs))) == (before, 4, 4)


def test_calls_that_cannot_be_replayed_are_named(cli):
    write_log(Path("bare.jsonl"), [{"messages": support(1)}])
    refused = cli("init", "study", "--from", "bare.jsonl", "--score", "actions").err
    assert "2 call(s) that called a tool whose definition the log lacks" in refused
    assert "--tools FILE" in refused
    assert "--tools FILE" in urusilla_core.audit("bare.jsonl")["warnings"][0]
    hosted = [*TOOLS, {"type": "web_search_20250305", "name": "web_search"}]
    write_log(Path("hosted.jsonl"), [{"messages": support(1), "tools": hosted}])
    refused = cli("init", "study", "--from", "hosted.jsonl", "--score", "actions").err
    assert "3 call(s) that offer a tool other than a function" in refused
    make_study([support(1)])
    write_log(Path("study/tasks.jsonl"), [tasks_in("study")[0] | {"tools": hosted}])
    assert "never offers a tool that the provider itself could run" in cli("preflight", "study").err


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"top": 'system = "Be brief."'}, "`system` would never be sent"),
        ({"top": 'contract = "example"'}, "`contract` would never be sent"),
        ({"top": "constrained_output = true"}, "Remove `constrained_output`"),
        (
            {"retries": 0, "end": '[arms.x]\nformat = "as-is"\nteaching = "Hi."'},
            "no format to teach",
        ),
        ({"method": "action"}, 'one of "actions", "replay", "questions"'),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(edit, words):
    make_study([support(1)])
    edit_study("study", **edit)
    with pytest.raises(InputError, match=re.escape(words)):
        urusilla_core.preflight("study")


def test_preflight_shows_only_what_is_sent(tmp_path, study):
    with pytest.raises(InputError, match="`show_tools` has nothing to show"):
        study(folder="plain", show_tools=True).preflight()
    bare = {"messages": chat(2)["messages"][1:]}
    urusilla_core.init("study", from_logs=write_log(tmp_path / "log", [chat(1), bare]))
    edit_study("study", top='system = "Be brief."')
    summary = urusilla_core.preflight("study")
    assert summary["system"] == "Route."
    assert "`system` is not sent with the 1 task(s)" in str(summary["warnings"])


@pytest.mark.parametrize("name", ["csv", "as-is"])
def test_fields_are_dropped_where_the_format_cannot_carry_the_rest(provider, name):
    messages = support(1)
    messages[3]["content"] = json.dumps(
        {"order": {"id": 102, "to": {"city": "Oslo"}, "notes": "Long."}}
    )
    make_study([messages], ["as-is"])
    edit_study("study", end=f'[arms.slim]\nformat = "{name}"\ndrop = ["notes"]')
    provider.script = AsLogged([messages])
    run("study", provider)
    assert '{"order":{"id":102,"to":{"city":"Oslo"}}}' in [
        each.prompt for each in provider.requests
    ]


@pytest.mark.parametrize("score", ["questions", "replay", "actions"])
def test_autogen_runs_a_study_of_its_own_recording(provider, score, data):
    from autogen_agentchat.agents import AssistantAgent

    async def app():
        client = clients.build("autogen", "openai", provider.origin)
        agent = AssistantAgent("router", client, tools=[get_orders], reflect_on_tool_use=True)
        await agent.run(task="Route customer 1.")

    provider.script = router
    with urusilla_autogen.record("log.jsonl"):
        asyncio.run(app())
    ends_in_a_result = provider.requests[-1].body["messages"]
    assert ends_in_a_result[1]["name"] == "user"
    urusilla_core.init("study", from_logs="log.jsonl", score=score)
    assert run("study", provider)["complete"]
    assert score != "actions" or ends_in_a_result in [
        r.body["messages"] for r in provider.requests[2:]
    ]
