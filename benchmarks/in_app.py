"""What recording and a policy add to each of the airline agent's calls, and what the policy saves.

python benchmarks/in_app.py AIRLINE_FOLDER

It needs the tokenizer in the cache (`urusilla-lab fetch`).
"""

import asyncio
import contextlib
import gc
import itertools
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import httpx

from urusilla_core import Policy, record, use
from urusilla_core.base import tokens

POLICIES = {
    "shortest": {"format": "shortest"},
    "shortest, short definitions": {"format": "shortest", "tool_definitions": "short"},
}
WITHOUT_TEXT = "recording without text"
IN_AN_APP = {
    WITHOUT_TEXT: None,
    "recording": None,
    "recording, cache": Policy(cache="5m"),
    "recording, cache, shortest, short definitions": Policy(
        cache="5m", format="shortest", tool_definitions="short"
    ),
}
RUNS = 7  # of which the fastest counts, since other work on a machine only slows them
URL = "http://127.0.0.1:1/v1/chat/completions"
USAGE = {"prompt_tokens": 1, "completion_tokens": 1}


def airline_calls(folder: Path) -> list[tuple[dict, dict]]:
    """Each request's body, with its reply."""
    tools = json.loads((folder / "tools.constructed.json").read_text())
    return [
        ({"model": "claude-sonnet-4-5", "messages": record["traj"][:turn], "tools": tools}, message)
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


@contextlib.contextmanager
def hooked(name: str, calls: int) -> Iterator[None]:
    applying = use(policy) if (policy := IN_AN_APP[name]) else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as scratch:
        with record(Path(scratch, "log"), text=name != WITHOUT_TEXT) as recording, applying:
            yield
        assert recording.calls == calls


def answering(replies: Iterable[dict]) -> httpx.MockTransport:
    """From memory, so that only our work is timed."""
    bodies = (json.dumps({"choices": [{"message": each}], "usage": USAGE}) for each in replies)
    contents = itertools.cycle(list(bodies))
    return httpx.MockTransport(lambda _: httpx.Response(200, content=next(contents)))


def each_call(name: str) -> tuple[float, float]:
    """The milliseconds that a call takes without our hook, and with it."""
    calls = AIRLINE
    http = httpx.Client(transport=answering(reply for _, reply in calls))
    requests = [http.build_request("POST", URL, json=body) for body, _ in calls]
    bare = milliseconds_each(http.send, requests)
    with hooked(name, len(calls)):
        return bare, milliseconds_each(http.send, requests)


async def large_result(name: str) -> None:
    body, reply = next(each for each in AIRLINE if each[0]["messages"][-1]["role"] == "tool")
    rows = [
        {"id": n, "user": f"user{n}", "password": f"pw{n}", "kg": n / 2} for n in range(113_000)
    ]
    *history, last = body["messages"]
    body = body | {"messages": [*history, last | {"content": json.dumps(rows)}]}
    http = httpx.AsyncClient(transport=answering([reply]))
    request = http.build_request("POST", URL, json=body)
    with hooked(name, 1):
        started = time.perf_counter()
        await http.send(request)
        added = time.perf_counter() - started
    print(f"  and {added:.2f} s to one of {len(request.content) / 1e6:.0f} MB", flush=True)


def with_a_large_result(name: str) -> None:
    asyncio.run(large_result(name))


if __name__ == "__main__":
    AIRLINE = airline_calls(Path(sys.argv[1]))
    gc.freeze()  # the calls that are held here are no app's
    # Each run has a process of its own, which remembers no text that another has masked.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for setting in IN_AN_APP:
            bare, hooked_in = map(min, zip(*pool.map(each_call, [setting] * RUNS, 1), strict=True))
            print(f"{setting}: adds {hooked_in - bare:.2f} ms a call", flush=True)
            pool.apply(with_a_large_result, [setting])
    policies([body for body, _ in AIRLINE])
