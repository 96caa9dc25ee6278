"""Logs of agents that use tools, and a provider that answers as the log did."""

import json
import re
from pathlib import Path

import urusilla_core
from support.apps import point_at
from support.provider import Reply
from support.studies import DATA, orders

AIRLINE = DATA / "airline/gpt-4o-airline.json"
AIRLINE_TOOLS = DATA / "airline/tools.constructed.json"


def tool(name, **parameters):
    properties = {
        key: {"type": kind, "description": f"The {key} that is meant, as the customer gave it."}
        for key, kind in parameters.items()
    }
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    function = {"name": name, "description": f"Does {name}.", "parameters": schema}
    return {"type": "function", "function": function}


TOOLS = [tool("get_orders", customer="integer"), tool("shop.refund", order="integer", why="string")]


def call(name, arguments, identifier="c1", **extra):
    spelled = arguments if isinstance(arguments, str) else json.dumps(arguments)
    function = {"name": name, "arguments": spelled}
    return {"id": identifier, "type": "function", "function": function, **extra}


def acting(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def said(role, text, **fields):
    return {"role": role, "content": text, **fields}


def refund(n, **changes):
    arguments = {"order": 100 * n + 2, "why": "The customer says that it came broken."}
    return call("shop.refund", arguments | changes, f"b{n}")


def support(n):
    """One conversation of three calls: a look-up, a refund and a reply in prose."""
    return [
        said("system", "Help the customer."),
        said("user", f"I am customer {n}. My second order came broken."),
        acting(call("get_orders", {"customer": n}, f"a{n}")),
        said(
            "tool", json.dumps({"orders": orders(n, 20)}), tool_call_id=f"a{n}", name="get_orders"
        ),
        acting(refund(n)),
        said("tool", f"Refund RF{n:04}X made.", tool_call_id=f"b{n}", name="shop.refund"),
        said("assistant", f"I have refunded that order for you, under RF{n:04}X."),
    ]


def point_in(messages):
    """Names a call by what no policy changes."""
    kept = [
        (m.get("content") or "", m.get("tool_calls")) for m in messages if m["role"] != "system"
    ]
    roles = [m["role"] for m in messages if m["role"] != "system"]
    return json.dumps(
        [role == "tool" or each for role, each in zip(roles, kept, strict=True)], sort_keys=True
    )


def replies_shown(request):
    return re.findall(r"<reply-[ab]-\w+>\n(.*?)\n</reply", request.prompt, re.S)


class AsLogged:
    """Gives the logged reply. Without the tools' results it can only apologise."""

    def __init__(self, conversations):
        self.calls = {}
        for messages in conversations:
            for turn, message in enumerate(messages):
                if message["role"] == "assistant":
                    self.calls.setdefault(point_in(messages[:turn]), (messages[:turn], message))

    def logged(self, request):
        return self.calls[point_in(request.body["messages"])]

    def __call__(self, request):
        if shown := replies_shown(request):  # as a judge, which knows only equal texts to be alike
            return json.dumps({"same": shown[0] == shown[1], "reason": "compared"})
        if "[data left out]" in json.dumps(request.body["messages"]):
            return "Sorry, I cannot see that record."
        return as_reply(self.logged(request)[1])


def as_reply(message):
    calls = {"tool_calls": message["tool_calls"]} if message.get("tool_calls") else {}
    return Reply(message.get("content"), message=calls)


def edit_study(folder, top="", end="", **settings):
    path = Path(folder, "study.toml")
    text = path.read_text()
    if "formats" in settings:  # which then are all the arms
        text = re.sub(r"(?m)^\[(arms\.|judge).*\n(.+\n)*", "", text)
    for name, value in settings.items():
        line = "" if value is None else f"{name} = {json.dumps(value)}"
        text, count = re.subn(rf"(?m)^{name} = .*", lambda _, line=line: line, text)
        assert count == 1, name
    path.write_text(f"{top}\n{text}\n{end}\n")


def run(folder, provider, adapter="autogen", **options):
    point_at(Path(folder), provider)
    code = urusilla_core.preflight(folder)["approval_code"]
    options = {"concurrency": 4} | options
    return urusilla_core.run_sync(folder, adapter=adapter, approve=code, **options)


def tasks_in(folder):
    return [json.loads(line) for line in Path(folder, "tasks.jsonl").read_text().splitlines()]
