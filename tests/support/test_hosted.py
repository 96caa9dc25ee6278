"""The hosted provider judges the product, so it is held to sums worked by hand and to the SDKs."""

import json

import anthropic
import openai
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from support import airline, bodies
from support.agents import AIRLINE, acting, call, said
from support.bodies import MARK, text
from support.hosted import PATHS, Hosted
from support.provider import Reply

HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
SYSTEM = "s" * 8000  # 2,000 tokens. "Noted." is one.
ACTING = acting(call("look", {"id": "7"})) | {"content": "Looking."}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


def charge(hosted, dialect, body):
    """In millionths of a dollar."""
    before = hosted.ledger
    hosted.exchange(PATHS[dialect], body)
    assert hosted.refused == []
    return round((hosted.ledger - before) * 1e6, 3)


def claude(*parts, system=SYSTEM, **more):
    messages = [said("user", list(parts))]
    body = {"model": "claude-sonnet-4-5", "max_tokens": 9, "system": system, "messages": messages}
    return body | more


@pytest.mark.parametrize(("dialect", "key"), [("chat", "messages"), ("responses", "input")])
def test_openai_caches_in_steps_inside_a_message(dialect, key):
    def ask(words, **more):
        return charge(hosted, dialect, {"model": "gpt-5", key: [said("user", words)]} | more)

    hosted = Hosted()
    assert ask(SYSTEM) == 2000 * 1.25 + 10
    assert ask(SYSTEM) == 1920 * 0.125 + 80 * 1.25 + 10
    assert ask("s" * 5000 + "x" * 3000) == 1152 * 0.125 + 848 * 1.25 + 10
    assert ask("s" * 4000 + "x" * 4000) == 2510
    assert ask(SYSTEM, model="gpt-5-mini", service_tier="flex") == (2000 * 0.25 + 2) / 2
    hosted.now = 86_401
    assert ask(SYSTEM) == 2510
    assert hosted.by_model["gpt-5-mini"] == pytest.approx(251e-6)


def test_claude_caches_by_marks_alone():
    def ask(*parts, **more):
        return charge(hosted, "anthropic", claude(*parts, **more))

    hosted, word, marked = Hosted(), text("word"), text("word", **MARK)
    assert ask(word) == ask(word) == 2001 * 3 + 15
    assert ask(marked) == 2001 * 3.75 + 15
    hosted.now = 299
    assert ask(word, **MARK, system=[text(SYSTEM)]) == 615.3  # 2,001 read
    hosted.now = 598
    assert ask(*[word] * 20, marked) == 2021 * 3.75 + 15  # too far to look back
    assert ask(*[word] * 19, marked) == 686.55  # 2,001 read and 19 written
    assert ask(marked, **THINKING) == 2001 * 3.75 + 4 * 15
    assert ask(marked, model="claude-haiku-4-5") == 2001 + 5  # under its least prefix
    hosted.now = 899
    assert ask(marked, system=[text(SYSTEM, **HOUR)]) == 2000 * 6 + 3.75 + 15
    hosted.now = 4000
    assert ask(marked, system=[text(SYSTEM, **HOUR)]) == 600 + 3.75 + 15
    gateway = [said("system", [text(SYSTEM, **HOUR)]), said("user", "else")]
    assert charge(hosted, "chat", {"model": "claude-sonnet-4-5", "messages": gateway}) == 618


RESULT = {"type": "tool_result", "tool_use_id": "c", "content": [text("a", **MARK)]}
REFUSED = [
    ("anthropic", claude(*[text("a", **MARK)] * 4, text("b"), **MARK), "more than four"),
    ("anthropic", claude(text("", **MARK)), "empty text"),
    ("anthropic", claude(RESULT), "inside a tool_result"),
    ("anthropic", claude(text("a", **MARK), text("b", **HOUR)), "1h mark after"),
    ("anthropic", claude(text("a"), tools=bodies.chat()["tools"]), "OpenAI-shaped"),
    ("anthropic", claude(messages=[said("system", "a")]), "system-role"),
    ("anthropic", claude(text("a"), tool_choice={"type": "auto"}), "tool_choice with no"),
    ("anthropic", claude(messages=bodies.anthropic()["messages"][:-1]), "without its result"),
    ("chat", bodies.chat([text("a", **MARK)]), "OpenAI model"),
    ("chat", bodies.chat() | {"tools": [], "parallel_tool_calls": False}, "with no tools"),
    ("chat", bodies.chat() | {"messages": [ACTING, said("user", "a")]}, "without its result"),
    ("responses", bodies.responses() | {"input": bodies.responses()["input"][:-1]}, "without its"),
]


@pytest.mark.parametrize(("dialect", "body", "reason"), REFUSED)
def test_refusals_cost_nothing(dialect, body, reason):
    hosted = Hosted()
    assert reason in hosted.exchange(PATHS[dialect], body)["error"]["message"]
    assert (len(hosted.refused), hosted.ledger) == (1, 0)


def test_thinking_is_bound_to_all_before_it_but_marks():
    def resend(first, thought, **more):
        turns = [said("user", [first]), said("assistant", [thought, words]), said("user", "So?")]
        return hosted.exchange("/v1/messages", claude(messages=turns, **more)).get("error")

    hosted = Hosted()
    thought, words = hosted.exchange("/v1/messages", claude(text("a"), **THINKING))["content"]
    assert resend(text("a", **MARK), thought) is None
    assert "signed" in resend(text("b"), thought)["message"]
    assert "signed" in resend(text("a"), thought, system="Other.")["message"]
    assert "on a thinking block" in resend(text("a"), thought | MARK)["message"]


def through_the_sdk(provider, dialect, stream):
    """The reply as the SDK puts it together, checked against the SDK's own types."""
    if dialect == "anthropic":
        with anthropic.Anthropic(base_url=provider.origin, api_key="unused") as client:
            body = claude(text("a", **MARK), model="claude-opus-5", thinking={"type": "adaptive"})
            if not stream:
                return anthropic.types.Message(**client.messages.create(**body).to_dict())
            with client.messages.stream(**body) as events:
                return anthropic.types.Message(**events.get_final_message().to_dict())
    with openai.OpenAI(base_url=provider.url, api_key="unused") as client:
        if dialect == "chat":
            body = {"model": "gpt-5", "messages": [said("user", SYSTEM)]}
            if not stream:
                return ChatCompletion(**client.chat.completions.create(**body).to_dict())
            usage = {"include_usage": True}
            with client.chat.completions.stream(**body, stream_options=usage) as events:
                return events.get_final_completion()
        if not stream:
            return Response(**client.responses.create(model="gpt-5", input=SYSTEM).to_dict())
        for event in client.responses.create(model="gpt-5", input=SYSTEM, stream=True):
            TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
            if event.type == "error":
                raise openai.OpenAIError(event.message)
        with client.responses.stream(model="gpt-5", input=SYSTEM) as events:
            return events.get_final_response()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", PATHS)
def test_the_sdks_accept_every_reply(provider, dialect, stream):
    provider.script = Hosted(lambda _: ACTING)
    first, reply = (through_the_sdk(provider, dialect, stream) for _ in range(2))
    if dialect == "anthropic":
        thought, words, use = reply.content
        assert first.usage.cache_creation.ephemeral_5m_input_tokens == 2000
        assert len(thought.signature) == 64
        found = words.text, use.input, reply.usage.cache_read_input_tokens
    elif dialect == "chat":
        message = reply.choices[0].message
        arguments = json.loads(message.tool_calls[0].function.arguments)
        found = message.content, arguments, reply.usage.prompt_tokens_details.cached_tokens
    else:
        arguments = json.loads(reply.output[1].arguments)
        found = reply.output_text, arguments, reply.usage.input_tokens_details.cached_tokens
    assert found == ("Looking.", {"id": "7"}, 2000 if dialect == "anthropic" else 1920)
    assert first.id != reply.id


@pytest.mark.parametrize("dialect", PATHS)
def test_a_stream_can_end_in_an_error(provider, dialect):
    provider.script = lambda _: Reply("Half", stream_error="Overloaded.")
    with pytest.raises((openai.OpenAIError, anthropic.APIError), match="Overloaded"):
        through_the_sdk(provider, dialect, stream=True)


@pytest.mark.parametrize("dialect", PATHS)
def test_the_airline_agent_gets_its_logged_replies(data, dialect):
    def answer(request):
        replies.append(airline.answer(request))
        return replies[-1]

    hosted, replies = Hosted(answer), []
    for body in airline.calls(dialect, 3):
        charge(hosted, dialect, body)
    logged = json.loads(AIRLINE.read_text())[:3]
    assert replies == [m for each in logged for m in each["traj"] if m["role"] == "assistant"]
