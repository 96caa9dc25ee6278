"""A recording is what the server received, without its credentials, and never harms the app."""

import asyncio
import contextlib
import importlib
import json
import logging
import re
import stat
from pathlib import Path

import pytest
from pydantic import BaseModel

import urusilla_autogen
import urusilla_camel
import urusilla_core
from examples.orders import get_orders
from support import clients
from support.apps import heaviest, router
from support.provider import Reply, error
from urusilla_core import InputError
from urusilla_core.base.masking import masked
from urusilla_core.formats import render
from urusilla_core.runtime.policy.policy import Policy

pytestmark = pytest.mark.usefixtures("data")  # CAMEL's agents need a tokenizer
DETAILS = {
    "prompt_tokens_details": {"cached_tokens": 8},
    "completion_tokens_details": {"reasoning_tokens": 1},
}
CLIENTS = [
    (a, kind) for a in ("autogen", "camel") for kind in ("openai", "azure", "anthropic", "ollama")
]


def record(adapter, path="log.jsonl"):
    return importlib.import_module(f"urusilla_{adapter}").record(path)


def lines(path="log.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def backend(provider, kind="openai", **settings):
    from urusilla_camel.adapter import _NoCounter

    made = clients.build("camel", kind, provider.origin, **settings)
    made._token_counter = _NoCounter()  # Anthropic's would call the provider
    return made


def ask(adapter, provider, kind="openai", stream=False, format=None, tool=get_orders):
    if adapter == "camel":
        from camel.agents import ChatAgent

        usage = {"include_usage": True} if stream and kind != "anthropic" else None
        model = backend(provider, kind, stream=stream or None, stream_options=usage)
        model = urusilla_camel.with_format(model, format) if format else model
        agent = ChatAgent("Route.", model, tools=[tool], agent_id="router")
        return agent.step("Route customer 1.").msg.content
    from autogen_agentchat.agents import AssistantAgent

    usage = {"include_usage": True} if stream and kind in ("openai", "azure") else None
    agent = AssistantAgent(
        "router",
        clients.build(adapter, kind, provider.origin, stream_options=usage),
        system_message="Route.",
        tools=[tool],
        max_tool_iterations=2,
        model_client_stream=stream,
        model_context=format and urusilla_autogen.FormatContext(format),
    )
    return asyncio.run(agent.run(task="Route customer 1.")).messages[-1].content


def with_details(request):
    reply = router(request)
    reply = reply if isinstance(reply, Reply) else Reply(reply)
    reply.details = DETAILS
    return reply


@pytest.mark.parametrize("format", [None, "csv"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("adapter", "kind"), CLIENTS)
def test_a_recording_is_what_the_server_received(provider, adapter, kind, stream, format):
    provider.script = with_details
    logging.disable()
    try:
        with record(adapter) as recording:
            answer = ask(adapter, provider, kind, stream, format)
    finally:
        logging.disable(logging.NOTSET)
    assert (heaviest(1).endswith(answer), recording.calls, len(provider.requests)) == (True, 2, 2)
    is_native_ollama = (adapter, kind) == ("autogen", "ollama")
    for line, request in zip(lines(), provider.requests, strict=True):
        body = request.body
        assert (line["agent"], line["model"], bool(line["at"])) == ("router", body["model"], True)
        assert line["settings"]["temperature"] == 0
        assert line["messages"][0] == {"role": "system", "content": "Route."}
        if kind == "anthropic":
            assert line["tools"][0]["function"]["parameters"] == body["tools"][0]["input_schema"]
        else:
            assert line["tools"] == body["tools"]
        if kind != "anthropic" and not is_native_ollama:
            assert line["messages"] == body["messages"]
        usage = line["usage"]
        assert usage["prompt_tokens"] + usage["completion_tokens"] == request.billed
        assert usage["cached_tokens"] == (None if is_native_ollama else 8)
        assert usage["reasoning_tokens"] == (None if is_native_ollama or kind == "anthropic" else 1)
    first, second = lines()
    (called,) = first["reply"]["tool_calls"]
    assert json.loads(called["function"]["arguments"]) == {"customer": 1}
    assert second["reply"]["content"] == heaviest(1)
    result = render("csv", get_orders(1)) if format else repr(get_orders(1))
    assert second["messages"][-1]["content"] == result
    assert second["rewritten"] == ([[3, "csv", repr(get_orders(1))]] if format else [])
    assert clients.KEY not in Path("log.jsonl").read_text()


def test_overlapping_blocks_write_each_call_once_to_a_file_of_the_owners_alone(provider, adapter):
    provider.script = lambda request: error(500) if request.number == 1 else router(request)
    Path("log.jsonl").touch(0o644)
    with contextlib.ExitStack() as blocks:
        recordings = [blocks.enter_context(record(adapter)) for _ in range(10)]
        ask(adapter, provider)
    ask(adapter, provider)
    assert [line.get("failure") for line in lines()] == ["HTTP 500", None, None]
    assert {(each.calls, each.failed) for each in recordings} == {(2, 1)}
    assert stat.S_IMODE(Path("log.jsonl").stat().st_mode) == 0o600
    Path("twice.jsonl").write_text(Path("log.jsonl").read_text() * 2)
    assert urusilla_core.audit("log.jsonl", "twice.jsonl")["calls"] == 2


def test_calls_that_had_a_format_applied_become_no_tasks(provider, adapter):
    provider.script = router
    with record(adapter):
        ask(adapter, provider, format="json")
    with pytest.raises(InputError, match=r"1 call.s. that already had a format applied"):
        urusilla_core.init("study", from_logs="log.jsonl", score="replay")


class Route(BaseModel):
    city: str


def test_camels_streams_schemas_and_delegating_backends(provider):
    from camel.models import BaseModelBackend

    class Delegating(type(backend(provider))):
        def _run(self, *arguments):
            return backend(provider).run(*arguments)

    class WithoutHttp(BaseModelBackend):
        token_counter = _arun = None

        def _run(self, messages, *_):
            return inner._run(messages)

    provider.script, hello = lambda _: '{"city": "Oslo"}', [{"role": "user", "content": "Hi."}]
    inner = backend(provider, stream=True)
    with urusilla_camel.record("log.jsonl"):
        backend(provider, response_format={"type": "json_object"}).run(hello)
        Delegating("scripted", api_key="unused", url=provider.url).run(hello)
        for model in (backend(provider, stream=True), WithoutHttp("scripted")):
            with model.run(hello) as stream:
                assert list(stream)
        with backend(provider, stream=True).run(hello, Route) as stream:
            assert stream.get_final_completion().choices[0].message.parsed == Route(city="Oslo")
    assert [line["reply"]["content"] for line in lines()] == ['{"city": "Oslo"}'] * 5
    sent = [request.body.get("response_format") for request in provider.requests]
    assert [line["response_format"] for line in lines()] == sent


def test_a_selectors_prompt_is_audited_as_data_and_shows_its_saving(provider):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import SelectorGroupChat

    def audit(name, context=None):
        client = clients.build("autogen", "openai", provider.origin)
        client._model_info = clients.INFO | {"family": "gpt-4o"}
        agents = [AssistantAgent(each, client) for each in ("a", "b")]
        team = SelectorGroupChat(agents, client, max_turns=1, model_context=context)
        with urusilla_autogen.record(name):
            asyncio.run(team.run(task=repr(get_orders(1))))
        return urusilla_core.audit(name)

    provider.script = lambda _: "a"
    before = audit("before")
    assert [role for role, _ in provider.requests[0].messages] == ["system"]
    selector = before["agents"]["SelectorGroupChatManager"]
    assert (selector["tokens"]["system"], selector["input_saving_percent"] > 25) == (0, True)
    after = audit("after", urusilla_autogen.FormatContext("csv"))
    assert (
        after["applied"]["input_tokens_saved"] == before["input_tokens"] - after["input_tokens"] > 0
    )


def get_users(customer: int) -> list:
    """List a customer's users.

    Args:
        customer (int): The customer's number.
    """
    return [{"user": f"u{n}", "city": "Lyon", "password": f"hunter{n}"} for n in (2, 3)]


@pytest.mark.parametrize("format", ["csv", "markdown", "shortest"])
def test_a_format_hides_no_password_from_the_mask(provider, adapter, format):
    def script(request):
        reply = router(request)
        if isinstance(reply, Reply):
            reply.message["tool_calls"][0]["function"]["name"] = "get_users"
        return reply

    provider.script = script
    with record(adapter):
        ask(adapter, provider, format=format, tool=get_users)
    assert provider.requests[-1].prompt == render(format, get_users(1))
    assert "hunter" not in Path("log.jsonl").read_text()
    assert lines()[1]["messages"][-1]["content"].count("[REDACTED]") == 2


def test_each_recorded_call_has_its_own_messages_and_no_password(provider):
    from autogen_core.models import SystemMessage, UserMessage

    def asking(content):
        return UserMessage(content=content, source="user")

    def client(kind="openai", **settings):
        made = clients.build("autogen", kind, provider.origin)
        made._model_info = clients.INFO | {"vision": True}
        return urusilla_autogen.with_policy(made, Policy(format="csv", **settings))

    async def drain(stream):
        return [piece async for piece in stream]

    async def calls():
        users = json.dumps(get_users(1))
        await client(system="First.").create([asking(users)])
        await client().create([SystemMessage(content="Second."), asking(users), asking("Who?")])
        for kind in ("ollama", "openai"):
            await client(kind).create([asking(["Look.", users, "Who?"])])
        shared = client()
        streams = [shared.create_stream([asking(users.replace("u2", n))]) for n in ("x", "y")]
        await asyncio.gather(*map(drain, streams))

    provider.script = lambda _: "Done."
    with record("autogen"):
        asyncio.run(calls())
    assert "hunter" not in Path("log.jsonl").read_text()
    for index in (0, 1, 3):
        received = json.dumps(provider.requests[index].body["messages"])
        assert lines()[index]["messages"] == json.loads(re.sub("hunter.", "[REDACTED]", received))
    assert [len(line["rewritten"]) for line in lines()[4:]] == [1, 1]


def test_after_any_fault_the_original_goes_out_with_one_warning(
    provider, adapter, caplog, monkeypatch
):
    provider.script = router
    monkeypatch.setattr(Policy, "rewrite", lambda *_: 1 / 0)
    Path("file").touch()
    with record(adapter, "file/log.jsonl") as recording:
        assert ask(adapter, provider, format="csv") == heaviest(1)
    assert (provider.requests[-1].prompt, recording.lost) == (repr(get_orders(1)), 2)
    ours = [each.getMessage() for each in caplog.records if each.name == "urusilla_core"]
    assert ["recorded" in ours[0], "sent unchanged" in ours[1], len(ours)] == [True, True, 2]


SECRET = 'hun "ter\\2'
# Joined here, so that no scanner takes this file for a leak.
KEYS = ["sk_live" + "_a1B2".ljust(20, "c"), "xoxb" + "-12-ab".ljust(20, "c"), "AKIA" + "A" * 16]
KEYS += ["AIza" + "b" * 35, ".".join(["eyJ" + "a" * 12, "b" * 12, "c" * 12])]


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("spell", [json.dumps, lambda value: json.dumps(value, indent=1), repr])
def test_data_is_masked_at_any_depth_of_quoting_and_still_parses(spell, depth):
    def quoted(value):
        text = spell(value)
        for _ in range(depth):
            text = json.dumps({"body": text})
        return text

    kept = {
        "token": "USDC",
        "next_page_token": "CiAKGjB1234",
        "max_tokens": 5,
        "cookie": "oat",
        "secret": None,
    }
    names = (
        "password",
        "dbPassword",
        "X-Api-Key",
        "access_token",
        "token",
        "aws_secret_access_key",
    )
    secrets = dict.fromkeys(names, "abc123xyz") | {"pwd": SECRET, "passcode": 1234}
    given = kept | secrets | {"keys": KEYS, "api_keys": ["a", "b"]}
    wanted = kept | dict.fromkeys(secrets, "[REDACTED]")
    wanted |= {"keys": ["[REDACTED]"] * 5, "api_keys": ["[REDACTED]"] * 2}
    assert masked(quoted(given)) == quoted(wanted)


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        ('"password" : "hunter2"', True),
        ("User(name='a', password='hunter2')", True),
        ("(password=hunter2)", True),
        ("password: hunter2\nuser: a", True),
        ("export DB_PASSWORD=hunter2", True),
        ("postgres://app:hunter2@db/x", True),
        ("Authorization: Basic hunter2==", True),
        ("password: p@ss(hunter2)x", True),
        ("DB_PASSWORD=Xy7[hunter2", True),
        ("password: str = 'hunter2'", True),
        ('os.environ["DB_PASSWORD"] = "hunter2"', True),
        ('password := "hunter2"', True),
        ("**Password:** hunter2", True),
        ("<password>hunter2</password>", True),
        ('[{"name": "DB_PASSWORD", "value": "hunter2"}]', True),
        ('{"Private Key": "hunter2"}', True),
        ('{"api_key_prod": "hunter2"}', True),
        ("OPENAI_KEY=hunter2hunter2hunter2", True),
        ("Cookie: theme=dark; id=hunter2", True),
        ("Authorization: Token hunter2", True),
        ("postgres://app:p@hunter2@db/x", True),
        ('user,password\n"Lee, A",hunter2', True),
        ("| user | password |\n|---|---|\n| ann | hunter2 |", True),
        ("users[1]{id,password}:\n  7,hunter2", True),
        ("SESSION_COOKIE=hunter2hunter2", True),
        ("postgres://app:a?hunter2@db/x", True),
        ('{"__password__": "hunter2"}', True),
        ('{"password__c": "hunter2"}', True),
        (f"password={'x' * 300}hunter2", True),
        ("<auth:password>hunter2</auth:password>", True),
        ('<label for="password">hunter2</label>', False),
        ("f(password=x).hunter2()", False),
        ("http://host:80?to=hunter2@b.org", False),
        ("user,password\nhunter2,x", False),
        ("Server=db;Password=x1;User Id=hunter2", False),
        ('{"paid_token": "hunter2"}', False),
        ('{"has_password": "hunter2"}', False),
        ("PWD=/home/hunter2", False),
        ("The bearer presented hunter2", False),
        ("?page_token=hunter2000&x=1", False),
        ("Forgot your password: ask hunter2", False),
        ("password = hunter2(user)", False),
    ],
)
def test_other_spellings(text, is_secret):
    assert ("hunter2" not in masked(text)) == is_secret
    assert is_secret or "assword" in text or masked(text) == text


def test_a_bearer_value_of_letters_is_masked_and_a_signature_is_kept():
    assert masked('{"X-Id": "Bearer mysecret"}') == '{"X-Id": "Bearer [REDACTED]"}'
    assert masked(code := "def login(password: str = None):") == code


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_that_is_sent_after_run_returned_keeps_its_original(provider, is_async):
    class Answer(BaseModel):
        count: int

    provider.script = lambda _: '{"count": 2}'
    model = urusilla_camel.with_format(backend(provider, stream=True), "toon")
    messages = [{"role": "user", "content": json.dumps(get_users(1))}]

    async def read():
        async with await model.arun(messages, Answer) as stream:
            return await stream.get_final_completion()

    with record("camel"):
        if is_async:
            reply = asyncio.run(read())
        else:
            with model.run(messages, Answer) as stream:
                reply = stream.get_final_completion()
    assert reply.choices[0].message.parsed == Answer(count=2)
    assert len(lines()[0]["rewritten"]) == 1
    assert "hunter" not in Path("log.jsonl").read_text()
