"""Each dialect reads a body, and writes changes back into that same body."""

import copy
import json

import pytest
from msgspec.structs import replace

from support import bodies
from support.bodies import MARK, ROWS, text
from urusilla_core import Policy
from urusilla_core.chat import shapes
from urusilla_core.formats import render

each_dialect = pytest.mark.parametrize("make", bodies.DIALECTS)
TABLE = render("csv", json.loads(ROWS))


def swapped(body, old, new):
    return json.loads(json.dumps(body).replace(json.dumps(old), json.dumps(new)))


def odd_anthropic():
    body = bodies.anthropic([text("Be brief.", **MARK)])
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    body["messages"][1]["content"][:0] = [thought, search, found]
    image = {"type": "image", "source": {"type": "url", "url": "x"}}
    body["messages"][2]["content"][0] |= {"content": [text(ROWS), image], **MARK}
    body["messages"][4]["content"].append(text(ROWS, **MARK))
    body["tools"].append({"type": "web_search_20250305", "name": "web_search"})
    return body


def odd_responses():
    body = bodies.responses()
    parts = [{"type": "input_text", "text": ROWS, "own": 1}, {"type": "input_image", "url": "x"}]
    body["input"] += [{"type": "item_reference", "id": "i"}, {"role": "user", "content": parts}]
    return body | {"tools": [*body["tools"], {"type": "web_search"}]}


def bare_responses():
    return {"model": "gpt-5", "input": ROWS}


every_body = pytest.mark.parametrize(
    "make", [*bodies.DIALECTS, odd_anthropic, odd_responses, bare_responses]
)


@every_body
def test_reading_and_writing_with_no_change_gives_the_same_json(make):
    api = shapes.dialect_of(body := make())
    read = api.read_request(body)
    assert json.dumps(api.write_back(body, read, api.read_request(make()))) == json.dumps(make())
    rewritten = body | api.write_messages(body, read.messages, read.messages)
    assert json.dumps(rewritten) == json.dumps(make())


@every_body
def test_a_format_changes_the_data_and_nothing_else(make):
    before = copy.deepcopy(body := make())
    assert Policy(format="csv").apply(body) == swapped(before, ROWS, TABLE) != before
    assert body == before


@each_dialect
def test_the_system_prompt_is_replaced_where_the_dialect_keeps_it(make):
    assert Policy(system="Be kind.").apply(make()) == make("Be kind.")


@pytest.mark.parametrize(
    ("make", "field"), [(bodies.anthropic, "system"), (bodies.responses, "instructions")]
)
def test_a_missing_system_prompt_is_added_there_too(make, field):
    del (body := make())[field]
    assert Policy(system="Be kind.").apply(body) == make("Be kind.")


@each_dialect
def test_tools_keep_their_dialects_shape(make):
    wanted = swapped(make(), bodies.SCHEMA["properties"], {"id": {"type": "string"}})
    del wanted["tools"][1]
    assert Policy(tool_definitions="short", drop_tools=["ask"]).apply(make()) == wanted


@each_dialect
def test_what_is_written_reads_back(make):
    api = shapes.dialect_of(body := make())
    read = api.read_request(body)
    choice = {"type": "function", "function": {"name": "ask"}}
    changed = replace(Policy(keep_results=0).rewrite(read), tool_choice=choice)
    assert changed.messages != read.messages
    assert api.read_request(api.write_back(body, read, changed)) == changed
