"""Logs that hold whole conversations, and telling which calls belong together."""

import json
from pathlib import Path
from random import Random

import pytest

import urusilla_core
from support.agents import TOOLS, acting, call, said, support, tasks_in
from support.apps import write_log
from urusilla_core import InputError
from urusilla_core.base import tokens
from urusilla_core.study.grading import prose


def counts(records, **options):
    found = urusilla_core.audit(write_log(Path("log.jsonl"), records), **options)
    return found["calls"], found["conversations"]


def legacy(n):
    messages = []
    for message in support(n):
        if message.get("tool_calls"):
            message = said("assistant", None, function_call=message["tool_calls"][0]["function"])
        elif message["role"] == "tool":
            message = said("function", message["content"], name=message["name"])
        messages.append(message)
    return {"messages": messages, "functions": [each["function"] for each in TOOLS]}


def greeted(n):
    return [said("user", "Hi"), said("assistant", "Hello."), *support(n)[1:]]


def copies(messages, last=1):
    """The history so far, written again at each of the assistant's turns."""
    turns = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    return [messages[: at + last] for at in turns]


SHAPES = {
    "messages": lambda n: [{"messages": greeted(n)}],
    "traj": lambda n: [{"traj": [*greeted(n), said("user", "###STOP###")], "reward": 1}],
    "a bare list": lambda n: [greeted(n)],
    "copies": lambda n: [{"messages": each} for each in copies(greeted(n))],
    "copies, newest first": lambda n: [{"messages": each} for each in copies(greeted(n))[::-1]],
    "requests alone": lambda n: [{"messages": each} for each in copies(greeted(n), 0)],
    "one call a record": lambda n: [
        {"messages": each[:-1], "response": each[-1]} for each in copies(greeted(n))
    ],
    "with usage": lambda n: [
        {"messages": each, "usage": {"prompt_tokens": 9, "completion_tokens": 1}}
        for each in copies(greeted(n))
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_turn_is_one_call_although_conversations_begin_alike(shape):
    each = [SHAPES[shape](n) for n in range(1, 6)]
    assert counts([record for records in each for record in records]) == (20, 5)
    assert counts([record for turn in zip(*each, strict=True) for record in turn]) == (20, 5)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", ["copies", "one call a record"])
def test_calls_in_any_order_find_their_conversation(shape, seed):
    records = [
        {"messages": each} if shape == "copies" else {"messages": each[:-1], "response": each[-1]}
        for n in range(1, 9)
        for each in copies(support(n))
    ]
    Random(seed).shuffle(records)
    assert counts(records) == (24, 8)


def test_a_sliding_window_stays_one_conversation():
    def talk(n):
        return [said(("user", "assistant")[at % 2], f"Line {at} of {n}.") for at in range(20)]

    windows = [each[-6:] for n in range(3) for each in copies(talk(n))]
    assert counts([{"messages": each[:-1], "response": each[-1]} for each in windows]) == (30, 3)
    assert counts([{"messages": each} for each in windows]) == (30, 3)


def test_what_is_no_call_is_not_counted_and_a_message_left_over_is_named(cli):
    example = [said("user", "An example."), said("assistant", "Its answer.", weight=0)]
    assert counts([{"messages": [*example, *support(n)[1:3]]} for n in (1, 2)]) == (2, 2)
    assert counts([{"messages": support(1)[:4], "tools": json.dumps(TOOLS)}]) == (1, 1)
    shown = cli("audit", "log.jsonl", "--details").out
    assert "1 conversation(s) end in a message that has no reply" in shown


def test_rows_as_a_result_and_a_legacy_call_as_a_reply_are_read_as_they_were_meant():
    rows = [{"id": 1, "type": "economy"}, {"id": 2, "type": "business"}]
    reply = said("assistant", "Once more.", function_call={"name": "get_orders", "arguments": "{}"})
    messages = [*support(1)[:3], said("tool", rows, tool_call_id="a1")]
    counts(
        [{"messages": messages, "tools": tools, "response": reply} for tools in (TOOLS, TOOLS[:1])]
    )
    urusilla_core.init("study", from_logs="log.jsonl")
    first, _ = tasks_in("study")
    assert json.loads(first["messages"][-1]["content"]) == rows
    assert first["expected"] == {"tool_calls": [{"name": "get_orders", "arguments": {}}]}


def test_legacy_functions_become_tools_and_each_result_keeps_its_call():
    assert counts([legacy(1), legacy(2)]) == (6, 2)
    urusilla_core.init("study", from_logs="log.jsonl")
    last = tasks_in("study")[2]
    asked = [each["id"] for message in last["messages"] for each in message.get("tool_calls", ())]
    answered = [each["tool_call_id"] for each in last["messages"] if each["role"] == "tool"]
    assert (last["tools"], len(set(asked))) == (TOOLS, 2)
    assert asked == answered


FUNCTIONS = [each["function"] for each in TOOLS]
TOOL_FILES = {
    "a list": TOOLS,
    "a request": {"model": "m", "tools": TOOLS},
    "bare functions": FUNCTIONS,
    **{
        key: {
            "tools": [
                {"name": f["name"], "description": f["description"], key: f["parameters"]}
                for f in FUNCTIONS
            ]
        }
        for key in ("input_schema", "inputSchema")
    },
}


@pytest.mark.parametrize("shape", TOOL_FILES)
def test_definitions_from_a_file_are_counted_minified(shape, data):
    Path("tools.json").write_text(json.dumps(TOOL_FILES[shape], indent=4), "utf-8-sig")
    found = urusilla_core.audit(write_log(Path("log"), [support(1)]), tools="tools.json")
    assert found["tokens"]["tools"] == 3 * sum(
        tokens.counter()(json.dumps(each, separators=",:")) for each in TOOLS
    )
    own = [{"messages": [*support(1)[:2], acting(call("f", {}))], "tools": TOOLS[:1]}]
    kept = urusilla_core.audit(write_log(Path("log"), own), tools="tools.json")
    assert "--tools was not used" in kept["warnings"][0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[]", "holds no tool definitions"),
        ('[{"function": {}}]', "tool 1 is not a function with a name"),
        ('["get_orders"]', "tool 1 is not a function with a name"),
        (json.dumps(TOOLS * 2), "defines 'get_orders' twice"),
        ("[{", "broken JSON"),
    ],
)
def test_a_bad_file_of_definitions_is_refused(content, words):
    Path("tools.json").write_text(content)
    with pytest.raises(InputError, match=words):
        counts([support(1)], tools="tools.json")


@pytest.mark.parametrize(
    ("text", "is_sentence"),
    [
        ("The customer wants a refund.", True),
        ("User wants to cancel reservation ZFA04Y and get $120 back", True),
        ("The total is $152 + $103 = $255, so the card must pay for the rest.", True),
        (
            "\u5ba2\u6237\u8981\u6c42\u5168\u989d\u9000\u6b3e\u5e76\u53d6\u6d88\u8ba2\u5355\u3002",
            True,
        ),
        ("(152 + 103) * 2 - 30 + 45", False),
        ("975 Sunset Drive, Suite 217, Austin, TX.", False),
        ("SELECT name FROM users WHERE active AND id IN (1, 2)", False),
        ("select name from users where the_id = 3 order by name", False),
        ("git commit -m fix the bug in the parser", False),
        ("cp -r build and more files to .", False),
        ("For row in rows: send(row); print(done) and stop.", False),
        ("The Lord Of The Rings Part Two", False),
        ("Delete from orders where id = 5", False),
        ("Main street 5, second floor, left door", False),
        ("User requested refund; item arrived broken.", True),
        ("customer wants a refund because the item came broken", True),
    ],
)
def test_only_a_sentence_is_excused_from_matching(text, is_sentence):
    assert prose.is_sentence(text) == is_sentence


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("field", ["conversation_id", "reward"])
def test_a_conversation_that_failed_early_is_no_copy_of_one_that_went_on(field, order):
    records = [{"messages": support(1), field: 1}, {"messages": support(1)[:5], field: 0}]
    assert counts(records[::order]) == (5, 2)


def test_adding_tasks_needs_no_tools_file_again():
    log = write_log(Path("log.jsonl"), [{"messages": support(n)} for n in (1, 2, 3)])
    Path("tools.json").write_text(json.dumps(TOOLS))
    urusilla_core.init("study", from_logs=log, tools="tools.json", tasks=4)
    urusilla_core.init("study", from_logs=log, add=3)
    assert [task["tools"] for task in tasks_in("study")] == [TOOLS] * 7
