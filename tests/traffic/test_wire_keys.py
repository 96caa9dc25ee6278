"""A policy patches a body of any dialect. The provider takes it, and the app's own work stays."""

import copy
import itertools
import json

import pytest

from support import bodies
from support.agents import acting, call, said
from support.bodies import MARK, ROWS, text
from support.hosted import PATHS, Hosted, blocks_of
from support.provider import Request
from support.sdks import BODIES
from urusilla_core import InputError, Policy
from urusilla_core.formats import render

dialects = pytest.mark.parametrize("dialect", BODIES)
claudes = pytest.mark.parametrize("dialect", ["chat", "anthropic"])
CLAUDE = "claude-sonnet-4-5"
LONG = "Be brief. " * 2000
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
CSV = render("csv", json.loads(ROWS))
EVERY_KEY = {
    "format": "csv",
    "tool_definitions": "short",
    "drop_tools": ["ask"],
    "keep_results": 1,
    "system": "Time: 10:00\nNew.",
    "move_lines": ["Time:"],
    "tool_order": "sorted",
    "cache": "5m",
}


@pytest.fixture(autouse=True)
def no_fault(caplog):
    """A fault leaves a request as it was, which a provider would take too."""
    yield
    assert not [each for each in caplog.get_records("call") if "unchanged" in each.getMessage()]


def accepted(dialect, body):
    """The prompt, as the provider reads it."""
    (hosted := Hosted()).exchange(PATHS[dialect], body)
    assert hosted.refused == []
    return blocks_of(Request(0, PATHS[dialect], {}, body, 0, b""))


def marks(dialect, body):
    return [(block.role, block.mark) for block in accepted(dialect, body) if block.mark]


@dialects
def test_every_key_at_once_keeps_the_dialect_and_the_fields_that_it_does_not_know(dialect):
    body = BODIES[dialect]()
    kept, sent = copy.deepcopy(body), Policy(**EVERY_KEY).apply(body)
    assert (body, sent.keys(), sent["future"]) == (kept, body.keys(), body["future"])
    prompt = [
        (each.role, each.text) for each in accepted(dialect, sent) if each.role != "assistant"
    ]
    (_, definition), *rest = prompt
    assert ("look" in definition, "Its id." in definition) == (True, False)
    assert rest == [
        ("system", "New."),
        ("user", "Orders?"),
        ("tool", "[Old tool result left out]"),
        ("tool", CSV),
        ("user", "Time: 10:00"),
    ]
    for own in ('"own"', '"is_error"', '"citations"', '"sealed"'):
        assert json.dumps(sent).count(own) == json.dumps(body).count(own)


@claudes
@pytest.mark.parametrize("lifetime", ["5m", "1h"])
def test_the_cache_marks_the_tools_the_prompt_and_the_end_and_changes_no_text(dialect, lifetime):
    body = BODIES[dialect](model=CLAUDE)
    sent = Policy(cache=lifetime).apply(body)
    assert marks(dialect, sent) == [(role, lifetime) for role in ("tools", "system", "tool")]
    assert [e.text for e in accepted(dialect, sent)] == [e.text for e in accepted(dialect, body)]


@pytest.mark.parametrize("body", [bodies.chat(), bodies.responses(), bodies.chat(model="mine")])
def test_a_model_that_takes_no_marks_gets_none(body):
    assert Policy(cache="5m").apply(body) == body


@pytest.mark.parametrize("lifetime", ["5m", "1h"])
@pytest.mark.parametrize("own", [MARK, HOUR])
def test_no_key_loses_the_apps_marks_or_adds_a_fifth(own, lifetime):
    for places in itertools.product([{}, own], repeat=6):
        if not 0 < (count := sum(map(bool, places))) <= 4:
            continue
        tool, system, question, old, new, whole = places
        body = bodies.anthropic([text("Time: 1\n"), text("Old.", **system)]) | whole
        body["tools"][1] |= tool
        body["messages"][0]["content"] = [text("Orders?", **question)]
        body["messages"][2]["content"][0] |= old
        body["messages"][4]["content"][0] |= new
        uncached = Policy(**EVERY_KEY | {"cache": "as-is"}).apply(body)
        assert len(marks("anthropic", uncached)) + bool(whole) == count
        cached = Policy(**EVERY_KEY | {"cache": lifetime}).apply(body)
        assert len(marks("anthropic", cached)) + bool(whole) >= max(count, 3)


@pytest.mark.parametrize("mark", [MARK, {"prompt_cache_breakpoint": {"mode": "explicit"}}])
def test_a_mark_on_a_part_outlives_its_text(mark):
    body = bodies.chat([text("Old.", **mark)])
    body["messages"][3]["content"] = [text(ROWS, **mark)]
    sent = Policy(system="New.", keep_results=1).apply(body)["messages"]
    assert sent[0]["content"] == [text("New.", **mark)]
    assert sent[3]["content"] == [text("[Old tool result left out]", **mark)]


@pytest.mark.parametrize(
    "ending",
    [
        [said("user", [text(" ")])],
        [said("assistant", "")],
        [said("assistant", [{"type": "redacted_thinking", "data": "sealed"}])],
    ],
)
def test_no_mark_goes_on_an_empty_or_thinking_block(ending):
    body = bodies.anthropic(turns=0)
    sent = Policy(cache="5m").apply(body | {"messages": [*body["messages"], *ending]})
    assert sent["messages"] == [said("user", [text("Orders?", **MARK)]), *ending]


def test_a_step_of_many_calls_still_reads_the_cache():
    hosted, policy, body = Hosted(), Policy(cache="5m"), bodies.chat("Hi.", 0, CLAUDE)
    body["messages"][1]["content"] = LONG
    hosted.exchange(PATHS["chat"], policy.apply(body))
    body["messages"].append(acting(*(call("look", {}, f"c{n}") for n in range(12))))
    body["messages"] += [said("tool", "Fine.", tool_call_id=f"c{n}") for n in range(12)]
    usage = hosted.exchange(PATHS["chat"], policy.apply(body))["usage"]
    assert usage["cache_read_input_tokens"] > len(LONG) / 4


def test_signed_thinking_stays_valid_through_a_whole_conversation():
    hosted = Hosted(lambda request: acting(call("look", {}, f"c{len(request.messages)}")))
    policy = Policy(**EVERY_KEY)
    body = bodies.anthropic(turns=0) | {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    for _ in range(4):
        sent = policy.apply(body)
        content = hosted.exchange(PATHS["anthropic"], sent)["content"]
        result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": ROWS}
        body["messages"] += [said("assistant", content), said("user", [result])]
    assert [each.text for each in accepted("anthropic", sent) if each.role == "tool"] == [CSV] * 3


@dialects
def test_a_moved_clock_saves_most_of_the_bill(dialect):
    def bill(**settings):
        hosted, policy = Hosted(), Policy(**settings)
        for turns in range(10):
            body = BODIES[dialect](f"Current time: 10:0{turns}\n{LONG}", turns)
            hosted.exchange(PATHS[dialect], policy.apply(body))
        assert hosted.refused == []
        return hosted.ledger

    assert bill(cache="5m", move_lines=["Current time:"]) < 0.4 * bill() <= 0.4 * bill(cache="5m")


@pytest.mark.parametrize(
    "body",
    [
        bodies.anthropic("Time: 1"),
        bodies.anthropic("Time: 1\nHi.")
        | {"messages": [said("user", "?"), said("assistant", "{")]},
        bodies.responses("Time: 1\nHi.") | {"previous_response_id": "r"},
    ],
    ids=["the whole prompt", "a reply that is begun", "a history on the server"],
)
def test_lines_that_have_no_safe_place_stay(body):
    assert Policy(move_lines=["Time:"]).apply(body) == body


@dialects
def test_tools_in_any_order_are_sent_in_one(dialect):
    body, policy = BODIES[dialect](), Policy(tool_order="sorted")
    turned = body | {"tools": body["tools"][::-1]}
    assert policy.apply(body) == policy.apply(turned) == turned


@dialects
def test_dropping_every_tool_drops_the_settings_that_need_one(dialect):
    body = BODIES[dialect]()
    body["tool_choice"] = {"type": "any"} if dialect == "anthropic" else "required"
    sent = Policy(drop_tools=["look", "ask"]).apply(body)
    assert body.keys() - sent.keys() == {"tools", "tool_choice"}


def test_a_format_can_be_kept_to_results():
    body = bodies.chat(turns=1)
    body["messages"][1]["content"] = f"POST exactly this body: {ROWS}"
    sent = Policy(format="csv", format_applies_to="results").apply(body)["messages"]
    assert (sent[1], sent[3]["content"]) == (body["messages"][1], CSV)
    assert CSV in Policy(format="csv").apply(body)["messages"][1]["content"]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (bodies.anthropic(), "output_config"),
        (bodies.responses(), "reasoning"),
        (bodies.chat(), "reasoning"),  # as OpenRouter spells it
    ],
)
def test_an_effort_takes_the_place_of_the_apps_and_keeps_its_neighbours(body, field):
    sent = Policy(reasoning_effort="low").apply(body | {field: {"effort": "high", "own": 1}})
    assert sent == body | {field: {"effort": "low", "own": 1}}


def test_an_agents_keys_take_the_place_of_the_others():
    own = {"model": "gpt-5", "format": "as-is"}
    policy, body = Policy(model="gpt-5-nano", format="csv", agents={"planner": own}), bodies.chat()
    assert policy.apply(body, agent="planner") == body
    assert policy.apply(body, agent="worker") == Policy(model="gpt-5-nano", format="csv").apply(
        body
    )


def test_teaching_that_is_never_sent_loads_with_a_warning(caplog):
    assert Policy(format="as-is", teaching="Rows.").apply(bodies.chat()) == bodies.chat()
    assert "`teaching` is not sent" in caplog.text


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"cache": "10m"}, "cache"),
        ({"move_lines": "Time:"}, "move_lines"),
        ({"move_lines": [" "]}, "not blank"),
        ({"format_applies_to": "results"}, "needs a `format`"),
        ({"agents": {"a": {"modle": "x"}}}, r"agents.a.*modle"),
        ({"agents": {"a": {"agents": {}}}}, "cannot hold `agents`"),
    ],
)
def test_a_bad_setting_is_named_at_once(settings, complaint):
    with pytest.raises(InputError, match=complaint):
        Policy(**settings)
