"""What recording and a policy add to each of the airline agent's calls, and what the policy saves.

python benchmarks/in_app.py AIRLINE_FOLDER

It needs the tokenizer in the cache (`urusilla-lab fetch`).
"""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import openai
from urusilla_core.runtime.http_tap import Taps

from urusilla_core import Policy
from urusilla_core.base import tokens
from urusilla_core.runtime import recording

POLICIES = {
    "shortest": {"format": "shortest"},
    "shortest, short definitions": {"format": "shortest", "tool_definitions": "short"},
}


def airline_calls(folder: Path) -> list[tuple[dict, dict]]:
    """Each request's body, with its reply."""
    tools = json.loads((folder / "tools.constructed.json").read_text())
    return [
        ({"model": "gpt-4o", "messages": record["traj"][:turn], "tools": tools}, message)
        for record in json.loads((folder / "gpt-4o-airline.json").read_text())
        for turn, message in enumerate(record["traj"])
        if message["role"] == "assistant"
    ]


def milliseconds_each(function: Callable, items: list) -> float:
    started = time.process_time()
    for item in items:
        function(item)
    return 1000 * (time.process_time() - started) / len(items)


def input_tokens(bodies: list[dict]) -> int:
    count = tokens.remembering(tokens.counter(), {})
    texts = []
    for body in bodies:
        texts += [json.dumps(tool, separators=",:") for tool in body["tools"]]
        for message in body["messages"]:
            calls = (call["function"] for call in message.get("tool_calls", ()))
            texts += [message["content"] or "", *(f"{f['name']} {f['arguments']}" for f in calls)]
    return sum(map(count, texts))


def policies(bodies: list[dict]) -> None:
    for name, settings in POLICIES.items():
        added = milliseconds_each(Policy(**settings).apply, bodies)
        saved = 1 - input_tokens(list(map(Policy(**settings).apply, bodies))) / input_tokens(bodies)
        print(f"{name}: saves {saved:.1%} of the input, for {added:.2f} ms a call")


def recorder(calls: list[tuple[dict, dict]]) -> None:
    """The SDK's own HTTP client answers from memory, so that only our work is timed."""
    sdk = openai.OpenAI(base_url="http://127.0.0.1:1/v1", api_key="unused")
    http = sdk._client
    library = sys.modules[type(http.build_request("GET", "/")).__module__.partition(".")[0]]
    usage = {"prompt_tokens": 1, "completion_tokens": 1}
    exchanges = [
        (
            http.build_request("POST", "/v1/chat/completions", json=body),
            library.Response(200, json={"choices": [{"message": reply}], "usage": usage}),
        )
        for body, reply in calls
    ]
    http.send = lambda _, reply: reply
    taps = Taps("bench", lambda: "agent")
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(taps):
        with recording.recording(Path(scratch, "log"), "bench", lambda _: None) as opened:
            taps.call_on(type("Client", (), {"_client": sdk}))
            added = milliseconds_each(lambda each: http.send(each[0], reply=each[1]), exchanges)
        assert opened.calls == len(calls)
    print(f"recording: {added:.2f} ms a call")


if __name__ == "__main__":
    airline = airline_calls(Path(sys.argv[1]))
    policies([body for body, _ in airline])
    recorder(airline)
