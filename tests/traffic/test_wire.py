"""The hook records and rewrites what the providers' own SDKs send, and nothing else."""

import asyncio
import json
from pathlib import Path

import anthropic
import httpx
import httpx2
import openai
import pytest

import urusilla_autogen
import urusilla_camel
from support import bodies, clients, sdks
from support.agents import said
from support.bodies import ROWS
from support.hosted import Hosted
from support.provider import Reply, error
from support.sdks import BODIES, lines, send
from urusilla_core import Policy, agent, audit, compare, conversation, record, use

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")
dialects = pytest.mark.parametrize("dialect", BODIES)
LONG = "Be brief. " * 500
HELLO = {"model": "gpt-5", "messages": [said("user", "Hello.")]}


@pytest.fixture
def hosted(provider):
    provider.script = Hosted()
    yield provider.script
    assert provider.script.refused == []


@dialects
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_a_call_is_rewritten_and_recorded_with_its_bill(
    provider, hosted, dialect, is_async, stream
):
    body, policy = BODIES[dialect](LONG), Policy(format="csv", cache="1h", tool_order="sorted")
    with record("log.jsonl") as recording, use(policy), agent("clerk"):
        for _ in range(2):
            send(dialect, provider.origin, body, is_async, stream)
    send(dialect, provider.origin, body)
    rewritten, _, after = (each.body for each in provider.requests)
    assert {name: rewritten[name] for name in body} == policy.apply(body) != body == after
    assert (recording.calls, recording.failed, recording.lost) == (2, 0, 0)
    first, second = lines()
    assert (first["agent"], first["reply"]["content"]) == ("clerk", "Noted.")
    assert [original for _, _, original in first["rewritten"]] == [ROWS, ROWS]
    assert second["usage"]["cached_tokens"] > 1024
    assert first["endpoint"] == provider.origin + provider.requests[0].path
    hosted.forget()
    for each in provider.requests[:2]:
        hosted.exchange(each.path, each.body)
    assert audit("log.jsonl")["cost"]["total"] == pytest.approx(hosted.ledger, rel=0.001)


@pytest.mark.parametrize("stream", [False, True])
def test_the_model_and_tier_that_answered_are_kept_and_no_credential_of_the_url(provider, stream):
    provider.script = lambda _: Reply("Hi.", model="gpt-5-mini", fields={"service_tier": "flex"})
    sdk = openai.AzureOpenAI(
        azure_endpoint=provider.origin.replace("//", "//ann:hunter2@"),
        api_key=clients.KEY,
        api_version="2024-10-21",
        default_query={"code": "hunter2"},
    )
    with sdk, record("log.jsonl"):
        list(sdks.create(sdk, HELLO | {"model": "mine", "stream": stream}))
    (line,) = lines()
    assert (line["model"], line["served_model"], line["service_tier"]) == (
        "mine",
        "gpt-5-mini",
        "flex",
    )
    assert line["endpoint"] == f"{provider.origin}/openai/deployments/mine/chat/completions"
    assert "hunter2" not in Path("log.jsonl").read_text()


def test_the_key_of_a_remote_tool_server_is_not_recorded(provider):
    provider.script = lambda _: "Hi."
    server = {"type": "mcp", "server_label": "crm", "authorization": "hunter2hunter2"}
    server["headers"] = {"X-Api-Key": "hunter2"}
    claudes = {"mcp_servers": [{"name": "crm", "authorization_token": "hunter2hunter2"}]}
    with record("log.jsonl"):
        send("responses", provider.origin, bodies.responses() | {"tools": [server]})
        send("anthropic", provider.origin, bodies.anthropic() | claudes)
    assert (len(lines()), "hunter2" in Path("log.jsonl").read_text()) == (2, False)


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_other_traffic_is_neither_changed_nor_recorded(provider, library, caplog):
    provider.script = lambda _: Reply(body={"ok": True})
    chat = [said("user", ROWS)]
    others = [
        ("/channels/7/messages", {"content": ROWS}),
        ("/channels/7/messages", {"messages": chat}),
        ("/cars/messages", {"model": "Golf", "messages": chat}),
        ("/forms/responses", {"input": ROWS}),
        ("/v1/messages/count_tokens", bodies.anthropic()),
        ("/v1/embeddings", {"model": "m", "input": ROWS}),
        ("/agents/invoke", {"model": "m", "messages": chat, "max_tokens": 1}),
    ]
    http, policy = library.Client(base_url=provider.origin), Policy(format="csv", model="other")
    with http, record("log.jsonl") as recording, use(policy):
        for path, body in others:
            assert http.post(path, content=json.dumps(body, indent=1)).json() == {"ok": True}
    assert [each.raw.decode() for each in provider.requests] == [
        json.dumps(body, indent=1) for _, body in others
    ]
    assert (recording.calls, recording.failed, recording.lost, lines()) == (0, 0, 0, [])
    assert caplog.messages == [caplog.messages[0]]
    assert caplog.messages[0].startswith("No model call was recorded to log.jsonl.")


def test_a_request_that_cannot_be_read_is_sent_and_its_figures_are_kept(provider, caplog):
    provider.script = lambda _: "Hi."
    body = HELLO | {"messages": [said("critic", "Hello.")]}
    with record("log.jsonl") as recording, use(Policy(system="New.")):
        send("chat", provider.origin, body)
    assert (provider.requests[0].body, recording.calls, recording.lost) == (body, 1, 0)
    assert (len(caplog.messages), lines()[0]["text_left_out"]) == (1, "unreadable")


def test_nothing_stays_wrapped_after_the_last_block():
    before = httpx.Client.send, httpx2.AsyncClient.send
    with use(Policy()):
        with use(Policy()):
            pass
        assert httpx.Client.send is not before[0]
    assert (httpx.Client.send, httpx2.AsyncClient.send) == before


@dialects
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (error(400, "Refused: my prompt."), "HTTP 400"),
        (Reply(reset=True), "Error"),
        (Reply("Half", stream_error="Overloaded."), "an error in place of a reply"),
    ],
)
def test_a_failed_call_is_recorded_with_its_side(provider, dialect, is_async, reply, failure):
    def outcome():
        try:
            return len(send(dialect, provider.origin, BODIES[dialect](), is_async, stream=True))
        except (openai.APIError, anthropic.APIError) as raised:
            return type(raised)

    provider.script, policy = lambda _: reply, Policy(format="csv")
    unrecorded = outcome()
    with record("log.jsonl") as recording, use(policy, share=0.999), conversation("a"):
        assert outcome() == unrecorded
    (line,) = lines()
    assert (recording.calls, recording.failed, line["format"]) == (0, 1, "urusilla-lab-failure/1")
    assert (line["conversation"], line["side"], line["share"]) == ("a", "policy", 0.999)
    assert (line["policy"], line["failure"].endswith(failure)) == (policy.digest, True)
    assert "Refused" not in json.dumps(line)


@dialects
def test_a_stream_that_stops_short_of_its_end_has_failed(provider, dialect):
    first = {
        "chat": {"choices": [{"index": 0, "delta": {"content": "Ha"}}]},
        "anthropic": {"type": "message_start", "message": {"content": [], "usage": {}}},
        "responses": {"type": "response.created", "response": {}},
    }[dialect]
    provider.script = lambda _: Reply(body=f"data: {json.dumps(first)}\n\n")
    with record("log.jsonl"):
        send(dialect, provider.origin, BODIES[dialect](), stream=True)
    assert [line["failure"] for line in lines()] == ["the stream broke off"]


def test_a_rollout_whose_first_calls_fail_and_are_rated_later_is_worse(provider):
    def refusing(request):
        is_refused = request.body["model"] == "gpt-5-mini" and request.number % 2
        return error(500) if is_refused else "Done."

    provider.script, outcomes = refusing, {}
    sdk = sdks.client("chat", provider.origin)
    with sdk, record("log.jsonl"), use(Policy(model="gpt-5-mini"), share=0.5):
        for ticket in range(100):
            with conversation(ticket):
                try:
                    outcomes[ticket] = bool(sdks.create(sdk, HELLO))
                except openai.InternalServerError:
                    outcomes[ticket] = False
    with record("log.jsonl"):
        for ticket, success in outcomes.items():
            with conversation(ticket) as rated:
                rated.success = success
    assert compare("log.jsonl")["verdict"] == "worse"


EFFORT = {
    "chat": {"reasoning_effort": "low"},
    "anthropic": {"output_config": {"effort": "low"}},
    "responses": {"reasoning": {"effort": "low"}},
}


@dialects
def test_a_model_and_an_effort_go_to_their_agent_in_a_share_of_conversations(
    provider, hosted, dialect
):
    body, small = BODIES[dialect](), "claude-haiku-4-5" if dialect == "anthropic" else "gpt-5-mini"
    policy = Policy(agents={"worker": {"model": small, "reasoning_effort": "low"}})
    with record("log.jsonl"), use(policy, share=0.5), sdks.client(dialect, provider.origin) as sdk:
        for ticket in range(6):
            for name in ("planner", "worker", "worker"):
                with conversation(ticket), agent(name):
                    sdks.create(sdk, body)
    changed = body | {"model": small} | EFFORT[dialect]
    for line, request in zip(lines(), provider.requests, strict=True):
        is_changed = (line["agent"], line["side"]) == ("worker", "policy")
        assert request.body == (changed if is_changed else body)
        assert line["model"] == request.body["model"]
        assert line["settings"].items() <= request.body.items()
        assert line.get("original_model") == (body["model"] if is_changed else None)
    sides = {(line["conversation"], line["side"]) for line in lines()}
    assert (len(sides), {side for _, side in sides}) == (6, {"policy", "unchanged"})


def test_a_conversation_keeps_its_model_when_the_rest_of_a_policy_fails(provider, caplog):
    provider.script = lambda _: "Hi."
    policy, with_tools = Policy(model="gpt-5.4", reasoning_effort="low"), bodies.chat()
    with use(policy):
        send("chat", provider.origin, HELLO)
        send("chat", provider.origin, with_tools)
    first, second = (each.body for each in provider.requests)
    assert first == HELLO | {"model": "gpt-5.4", "reasoning_effort": "low"}
    assert second == with_tools | {"model": "gpt-5.4"} == policy.apply(with_tools)
    (warning,) = caplog.messages
    assert "unchanged but for its model (gpt-5.4 takes tools with reasoning only in" in warning


def test_a_model_in_the_url_and_a_signed_request_are_left_alone(provider, caplog):
    provider.script = lambda _: Reply(body={"content": [bodies.text("Hi.")]})
    body = bodies.anthropic(LONG) | {"anthropic_version": "bedrock-2023-05-31"}
    del body["model"]
    path = "/model/us.anthropic.claude-sonnet-4-5-v1:0/invoke"
    with record("log.jsonl"), httpx.Client(base_url=provider.origin) as http:
        with use(Policy(cache="5m")):
            http.post(path, json=body)
            http.post(path, json=body, headers={"Authorization": "AWS4-HMAC-SHA256 Signature=0"})
        with use(Policy(model="claude-haiku-4-5")):
            http.post(path, json=body)
    marked, *others = (each.body for each in provider.requests)
    assert (marked.keys(), "cache_control" in marked["system"][0]) == (body.keys(), True)
    assert others == [body, body]
    assert ["AWS" in caplog.messages[0], "URL" in caplog.messages[1]] == [True, True]
    assert {line["model"] for line in lines()} == {"us.anthropic.claude-sonnet-4-5-v1:0"}


@pytest.mark.parametrize("dialect", ["chat", "anthropic"])
@pytest.mark.parametrize("turns", [0, 2])
def test_a_policy_that_is_applied_twice_sends_what_it_sends_once(provider, hosted, dialect, turns):
    body = BODIES[dialect](f"Time: 10:00\n{LONG}", turns, "claude-sonnet-4-5")
    policy = Policy(cache="5m", move_lines=["Time:"], format="csv", teaching="Rows are CSV.")
    with use(policy):
        send(dialect, provider.origin, policy.apply(body))
    assert provider.requests[0].body == policy.apply(body)


def frameworks_client(adapter, provider, kind="anthropic", model="claude-sonnet-4-5"):
    made = clients.build(adapter, kind, provider.origin, model)
    if adapter == "camel":
        from urusilla_camel.adapter import _NoCounter

        made._token_counter = _NoCounter()  # Anthropic's would call the provider
    return made


def ask_an_agent(adapter, client, name, system=LONG, tools=()):
    if adapter == "camel":
        from camel.agents import ChatAgent

        return ChatAgent(system, client, tools=list(tools), agent_id=name).step("Hello.")
    from autogen_agentchat.agents import AssistantAgent

    made = AssistantAgent(name, client, system_message=system, tools=list(tools))
    return asyncio.run(made.run(task="Hello."))


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_frameworks_agents_name_themselves_and_get_the_cache(provider, hosted, adapter, is_wrapped):
    policy = Policy(cache="5m", agents={"worker": {"model": "claude-opus-5"}})
    wrap = {"autogen": urusilla_autogen, "camel": urusilla_camel}[adapter].with_policy
    with record("log.jsonl"), use(Policy() if is_wrapped else policy):
        for name in ("planner", "worker", "planner"):
            client = frameworks_client(adapter, provider)
            ask_an_agent(adapter, wrap(client, policy) if is_wrapped else client, name)
    assert [(e["agent"], e["served_model"], e["usage"]["cached_tokens"] > 0) for e in lines()] == [
        ("planner", "claude-sonnet-4-5", False),
        ("worker", "claude-opus-5", False),
        ("planner", "claude-sonnet-4-5", True),
    ]


def test_dropping_every_tool_on_autogens_claude_sends_no_other_agents_tools(provider, hosted):
    from support.shop import close_account, get_orders

    policy = Policy(drop_tools=["close_account"])
    client = urusilla_autogen.with_policy(frameworks_client("autogen", provider), policy)

    async def app():
        from autogen_agentchat.agents import AssistantAgent

        for tool in (get_orders, close_account):
            await AssistantAgent("a", client, tools=[tool]).run(task="Hello.")

    asyncio.run(app())
    assert [len(each.body.get("tools", ())) for each in provider.requests] == [1, 0]


@pytest.mark.parametrize("is_cached", [False, True])
def test_autogens_second_system_message_outlives_a_new_prompt(provider, hosted, is_cached):
    from autogen_core.models import SystemMessage, UserMessage
    from autogen_ext.models.cache import ChatCompletionCache

    client = frameworks_client("autogen", provider)
    policy = Policy(
        system=f"Time: 1\n{LONG}", move_lines=["Time:"], cache="5m", model="claude-opus-4-8"
    )
    client = urusilla_autogen.with_policy(
        ChatCompletionCache(client) if is_cached else client, policy
    )
    prompts = [SystemMessage(content=text) for text in ("Old.", "Ann likes tea.")]
    with record("log.jsonl"):
        asyncio.run(client.create([*prompts, UserMessage(content="Hello.", source="user")]))
    (body,) = (each.body for each in provider.requests)
    assert body["system"] == [bodies.text(f"{LONG.strip()}\nAnn likes tea.", **bodies.MARK)]
    assert body["messages"] == [
        said("user", [bodies.text("Hello.", **bodies.MARK)]),
        said("user", "Time: 1"),
    ]
    assert (body["model"], len(lines())) == ("claude-opus-4-8", 1)


def test_a_client_of_the_apps_own_is_recorded_once_whatever_it_speaks(provider):
    from autogen_core.logging import LLMCallEvent
    from autogen_ext.models.replay import ReplayChatCompletionClient

    class Own(ReplayChatCompletionClient):
        __hash__ = None  # as a dataclass has none

        async def create(self, is_over_http):
            if is_over_http:
                send("chat", provider.origin, HELLO)
            reply = {"choices": [{"message": said("assistant", "Hi.")}]}
            LLMCallEvent(
                messages=HELLO["messages"], response=reply, prompt_tokens=1, completion_tokens=1
            )

    provider.script = lambda _: "Hi."
    with urusilla_autogen.record("log.jsonl"):
        for is_over_http in (True, False):
            asyncio.run(Own([]).create(is_over_http))
    assert [(bool(e["endpoint"]), e["framework"]) for e in lines()] == [
        (True, "autogen"),
        (False, "autogen"),
    ]
