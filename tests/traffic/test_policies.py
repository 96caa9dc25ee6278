"""What each key of a policy does to a request."""

import copy
import json
from pathlib import Path

import pytest

import urusilla_core
from support.agents import TOOLS, acting, call, said, support, tool
from support.apps import write_log
from urusilla_core import InputError, Policy
from urusilla_core.reporting.views import changes
from urusilla_core.runtime.policy.settings import LOSSES, PolicySettings

NOTE = "[Old tool result left out]"


def request(results=2, **fields):
    messages = [said("system", "Help."), said("user", "Go.")]
    for n in range(results):
        name = "get_orders" if n % 2 == 0 else "shop.refund"
        messages += [
            acting(call(name, {}, f"c{n}")),
            said("tool", f"Result {n}.", tool_call_id=f"c{n}"),
        ]
    return {"model": "m", "messages": messages, "tools": TOOLS, **fields}


def results(body):
    return [each["content"] for each in body["messages"] if each["role"] == "tool"]


def with_result(value):
    body = request(1)
    body["messages"][-1]["content"] = json.dumps(value)
    return body


def test_the_callers_request_and_its_other_fields_are_left_as_they_are():
    body = {"model": "m", "seed": 4, "messages": support(1)[:6], "tools": TOOLS}
    kept = copy.deepcopy(body)
    new = Policy(format="csv", tool_definitions="short", system="Be brief.").apply(body)
    assert body == kept
    assert (new["model"], new["seed"], new["messages"][0]) == ("m", 4, said("system", "Be brief."))
    assert len(results(new)[0]) < len(results(body)[0]) / 2
    assert Policy().apply(body) == body


def test_a_short_definition_accepts_the_same_arguments():
    words = {"title": "T", "description": "D"}
    data = {"enum": [words], "default": words}

    def schema(extra):
        text = {"type": "string", "maxLength": 9} | extra
        properties = {"title": text, "description": text, "kind": data | extra}
        properties["list"] = {"items": {"anyOf": [text, {"$ref": "#/$defs/title"}]}}
        return {"properties": properties, "required": ["title"], "$defs": {"title": text}} | extra

    def offering(parameters):
        function = {"name": "f", "description": "Files it.", "parameters": parameters}
        return request(tools=[{"type": "function", "function": function}])

    assert Policy(tool_definitions="short").apply(offering(schema(words))) == offering(schema({}))


def test_tool_choice_never_names_a_dropped_tool():
    forced = {"type": "function", "function": {"name": "get_orders"}}
    both = Policy(drop_tools=["get_orders", "shop.refund"])
    assert both.apply(request(tool_choice=forced)) == request(tool_choice=forced, tools=TOOLS[:1])
    bare = both.apply(request(tool_choice="required", parallel_tool_calls=True))
    assert bare == {"model": "m", "messages": request()["messages"]}


@pytest.mark.parametrize(
    ("settings", "count", "masked"),
    [
        ({"keep_results": 3}, 3, []),
        ({"keep_results": 3}, 5, [0, 1]),
        ({"keep_results": 0}, 3, [0, 1]),  # the model has not yet seen the last
        ({"keep_results": 1, "mask_batch": 4}, 4, []),
        ({"keep_results": 1, "mask_batch": 4}, 8, [0, 1, 2, 3]),
        ({"keep_results": 1, "tools": {"get_orders": {"keep": True}}}, 6, [1, 3]),
    ],
)
def test_old_results_become_a_note_and_every_call_keeps_one(settings, count, masked):
    expected = [NOTE if n in masked else f"Result {n}." for n in range(count)]
    assert results(Policy(**settings).apply(request(count))) == expected


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({"drop": ["notes"]}, {"orders": [{"id": 1}], "user": {"id": 2}}),
        ({"drop": ["orders.notes"]}, {"orders": [{"id": 1}], "user": {"id": 2, "notes": "b"}}),
        ({"drop": ["*.id"]}, {"orders": [{"notes": "a"}], "user": {"notes": "b"}}),
        ({"tools": {"get_orders": {"drop": ["orders"]}}}, {"user": {"id": 2, "notes": "b"}}),
        ({"tools": {"shop.refund": {"drop": ["orders"]}}}, None),
    ],
)
def test_dropping_by_name_by_path_and_for_one_tool(settings, left):
    value = {"orders": [{"id": 1, "notes": "a"}], "user": {"id": 2, "notes": "b"}}
    (result,) = results(Policy(**settings).apply(with_result(value)))
    assert json.loads(result) == (left or value)


def test_a_file_holds_the_same_keys_and_reads_its_prompt_from_beside_it():
    Path("conf").mkdir()
    Path("conf/prompt.txt").write_text("Be brief.\n")
    Path("conf/p.toml").write_text('keep_results = 1\nsystem_file = "prompt.txt"\n')
    same = Policy(keep_results=1, system="Be brief.")
    assert Policy.load("conf/p.toml").apply(request()) == same.apply(request()) != request()
    Path("conf/p.toml").write_text("")
    with pytest.raises(InputError, match="is empty"):
        Policy.load("conf/p.toml")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"keep_result": 1}, "keep_result"),
        ({"keep_results": -1}, "keep_results"),
        ({"mask_batch": 4}, "needs `keep_results`"),
        ({"tools": {"f": {"keep": True}}}, "`keep` needs `keep_results`"),
        ({"teaching": "Rows follow."}, "needs the `format`"),
        ({"format": "tooon"}, "tooon"),
        ({"transforms": ["absent"]}, "No transform named 'absent'"),
        ({"tools": {"f": {"formats": "csv"}}}, "formats"),
    ],
)
def test_a_bad_setting_is_named_at_once(settings, complaint):
    with pytest.raises(InputError, match=complaint):
        Policy(**settings)


PLUGIN = """
def squeeze(body):
    body["messages"][0]["content"] = body["messages"][0]["content"][:4]
    return body

def orphan(body):
    del body["messages"][-1]
    return body

def crash(body):
    raise RuntimeError("out of memory")
"""
ENTRY_POINTS = """
[urusilla_lab.transforms]
squeeze = squeezer:squeeze
orphan = squeezer:orphan
crash = squeezer:crash
"""


def test_an_installed_transform_is_applied_and_priced_and_cannot_break_a_call(monkeypatch, caplog):
    (installed := Path("site/squeezer-1.dist-info")).mkdir(parents=True)
    (installed / "METADATA").write_text("Name: squeezer\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(ENTRY_POINTS)
    Path("site/squeezer.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(Path("site").resolve())

    body = request()
    assert Policy(transforms=["squeeze"]).apply(body)["messages"][0] == said("system", "Help")
    assert body == request()
    for name, cause in ("orphan", "parted a tool call"), ("crash", "out of memory"):
        policy = Policy(transforms=[name])
        assert policy.apply(body) == policy.apply(body) == body
        assert caplog.text.count(cause) == 1

    Path("mine.toml").write_text('transforms = ["squeeze"]')
    log = write_log(Path("log.jsonl"), [{"messages": support(1), "tools": [tool("f")]}])
    mine = urusilla_core.audit(log, policy="mine.toml")["policies"]["mine"]
    assert mine["input_tokens_saved"] > 0
    assert mine["leaves_out"] == ["whatever the transform squeeze removes"]


def test_no_system_prompt_is_added_before_a_later_system_message():
    body = {
        "messages": [{"role": "user", "content": "Hi."}, {"role": "system", "content": "Notes."}]
    }
    assert Policy(system="New.").apply(body) == body


def test_messages_keep_their_spelling_when_a_prompt_is_added_and_may_come_from_a_generator():
    messages = [
        {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": "{}"}},
        {"role": "function", "name": "f", "content": "1"},
    ]
    sent = Policy(system="New.").apply({"messages": iter(messages)})
    assert sent["messages"] == [{"role": "system", "content": "New."}, *messages]


def test_a_blank_system_prompt_is_refused(tmp_path):
    (tmp_path / "empty.txt").write_text("\n")
    for settings in ({"system": " "}, {"system_file": tmp_path / "empty.txt"}):
        with pytest.raises(InputError, match=r"blank|empty"):
            Policy(**settings)


def test_every_policy_key_is_described_and_says_what_it_loses():
    assert set(PolicySettings.__struct_fields__) == set(changes.STEPS) == set(LOSSES)
