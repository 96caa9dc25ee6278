"""One conversation in each dialect, with the fields that no policy knows."""

import json

ROWS = json.dumps([{"order": n, "city": "Lyon", "crates": n + 3} for n in range(8)], indent=2)
SCHEMA = {"type": "object", "properties": {"id": {"type": "string", "description": "Its id."}}}
MARK = {"cache_control": {"type": "ephemeral"}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def chat(system="Be brief.", turns=2, model="gpt-5"):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Orders?"}]
    for n in range(turns):
        call = {"id": f"c{n}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [call], "own": n},
            {"role": "tool", "tool_call_id": f"c{n}", "content": ROWS},
        ]
    tools = [
        {"type": "function", "function": {"name": name, "parameters": SCHEMA}}
        for name in ("look", "ask")
    ]
    return {"model": model, "messages": messages, "tools": tools, "future": {"a": [1]}}


def anthropic(system="Be brief.", turns=2, model="claude-sonnet-4-5"):
    messages = [{"role": "user", "content": "Orders?"}]
    for n in range(turns):
        use = {"type": "tool_use", "id": f"c{n}", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": ROWS, "is_error": False}
        messages += [
            {"role": "assistant", "content": [text("Looking.", citations=None), use]},
            {"role": "user", "content": [result]},
        ]
    tools = [{"name": name, "input_schema": SCHEMA} for name in ("look", "ask")]
    body = {"model": model, "max_tokens": 100, "system": system, "messages": messages}
    return body | {"tools": tools, "future": {"a": [1]}}


def responses(system="Be brief.", turns=2, model="gpt-5"):
    items = [{"role": "user", "content": [{"type": "input_text", "text": "Orders?"}]}]
    for n in range(turns):
        items += [
            {"type": "reasoning", "id": f"r{n}", "summary": [], "encrypted_content": "sealed"},
            {"type": "function_call", "call_id": f"c{n}", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": f"c{n}", "output": ROWS},
        ]
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in ("look", "ask")]
    body = {"model": model, "instructions": system, "input": items}
    return body | {"tools": tools, "future": {"a": [1]}}


DIALECTS = [chat, anthropic, responses]
