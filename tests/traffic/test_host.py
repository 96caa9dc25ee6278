"""Whatever an app does, the hook does it no harm, and loses no call without counting it."""

import asyncio
import contextlib
import gc
import gzip
import json
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest

from support import bodies, sdks
from support.agents import said
from support.provider import error, wait_until
from support.sdks import BODIES, lines
from urusilla_core import Policy, agent, conversation, record, use
from urusilla_core.runtime import recording as recorder
from urusilla_core.runtime.patching import patches

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated", "ignore:.*multi-threaded")
FORKED = multiprocessing.get_context("fork")


def saying(words):
    return {"model": "gpt-5", "messages": [said("user", words)]}


@pytest.fixture
def post(provider):
    """Quicker than an SDK."""
    provider.script = lambda _: "Hi."
    with httpx.Client(base_url=provider.url, headers={"Connection": "close"}) as http:
        yield lambda body: http.post("/chat/completions", json=body)


def test_threads_keep_their_own_conversation_agent_and_policy(post, provider):
    def serve(n):
        with conversation(n), agent(f"agent{n}"), use(Policy(system=f"Prompt {n}.")):
            for _ in range(3):
                post(saying(str(n)))

    with record("log.jsonl") as recording, ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(16)))
    assert (recording.calls, len(lines())) == (48, 48)
    for line in lines():
        system, n = (each["content"] for each in line["messages"])
        assert (system, line["agent"], line["conversation"]) == (f"Prompt {n}.", f"agent{n}", n)


def test_a_task_that_is_dropped_leaves_anothers_conversation_alone(post):
    async def dropped():
        with conversation("dropped"):
            await asyncio.sleep(0)

    task = dropped()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(task.send, None).result()
    with record("log.jsonl"), conversation("mine"):
        task.close()
        post(saying("Hello."))
    assert lines()[0]["conversation"] == "mine"


def test_a_retry_sends_the_same_bytes_and_is_one_call(provider):
    provider.script = lambda r: error(429, retry_after_ms=1) if r.number == 1 else "Hi."
    sdk = sdks.client("chat", provider.origin, max_retries=1)
    with sdk, record("log.jsonl") as recording, use(Policy(format="csv", teaching="Rows are CSV.")):
        sdks.create(sdk, bodies.chat())
    first, second = provider.requests
    assert (first.raw, first.raw.count(b"Rows are CSV.")) == (second.raw, 1)
    assert (recording.calls, recording.failed) == (1, 1)


def test_a_cancelled_call_and_a_timeout_reach_the_app_as_they_would(provider):
    async def app():
        async with sdks.client("chat", provider.origin, is_async=True) as sdk:
            call = asyncio.create_task(sdks.create(sdk, saying("Hello.")))
            await asyncio.to_thread(wait_until, lambda: provider.requests)
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call
            impatient = sdk.with_options(timeout=openai.Timeout(60, read=0.05))
            with pytest.raises(openai.APITimeoutError):
                await sdks.create(impatient, saying("Hello."))

    def too_late(_):
        has_ended.wait(60)
        return "Late."

    provider.script, has_ended = too_late, threading.Event()
    with record("log.jsonl"), use(Policy(system="New.")):
        asyncio.run(app())
    has_ended.set()
    assert [line["failure"] for line in lines()] == ["CancelledError", "ReadTimeout"]


@pytest.mark.parametrize("dialect", BODIES)
@pytest.mark.parametrize("ending", ["closed", "closed unread", "dropped", "dropped unread", "kept"])
def test_a_stream_that_the_app_gives_up_is_one_call(provider, dialect, ending):
    provider.script = lambda _: "A long reply. " * 20_000
    with sdks.client(dialect, provider.origin) as sdk, record("log.jsonl") as recording:
        stream = sdks.create(sdk, BODIES[dialect]() | {"stream": True})
        if "unread" not in ending:
            next(stream)
        if "closed" in ending:
            stream.close()
        if "dropped" in ending:
            del stream
            gc.collect(1)
    assert (recording.calls, recording.failed, recording.lost) == (1, 0, 0)
    assert lines()[0]["reply"] is None


@pytest.mark.parametrize("stream", [False, True])
def test_a_compressed_reply_is_read_by_both(stream):
    said_whole = {"index": 0, "delta" if stream else "message": said("assistant", "Grüß dich.")}
    reply = json.dumps({"choices": [said_whole | {"finish_reason": "stop"}]})
    reply = f"data: {reply}\n\ndata: [DONE]\n\n" if stream else reply
    packed = gzip.compress(reply.encode())

    def serve(request):
        pieces = (packed[at : at + 7] for at in range(0, len(packed), 7))
        return httpx.Response(200, headers={"Content-Encoding": "gzip"}, content=pieces)

    http = httpx.Client(transport=httpx.MockTransport(serve), base_url="http://127.0.0.1:1")
    body = saying("Hello.") | {"stream": stream}
    with record("log.jsonl"), http.stream("POST", "/chat/completions", json=body) as response:
        assert "".join(response.iter_text()) == reply
    assert lines()[0]["reply"]["content"] == "Grüß dich."


def test_a_wrapper_that_another_package_lays_on_ours_stays_and_doubles_nothing(post, monkeypatch):
    monkeypatch.setattr(httpx.Client, "send", httpx.Client.send)  # to be put back
    seen = []
    with record("log.jsonl"):
        ours = httpx.Client.send
        httpx.Client.send = lambda *given, **more: seen.append(1) or ours(*given, **more)
        post(saying("First."))
    post(saying("Between."))
    with record("log.jsonl"):
        post(saying("Second."))
    assert [line["messages"][0]["content"] for line in lines()] == ["First.", "Second."]
    assert len(seen) == 3


@pytest.mark.parametrize("rotate", [Path.unlink, lambda path: path.rename("old.jsonl")])
def test_a_log_that_is_deleted_or_rotated_gets_the_later_calls(post, rotate):
    with record("log.jsonl") as recording:
        post(saying("Before."))
        rotate(Path("log.jsonl"))
        post(saying("After."))
    assert [line["messages"][0]["content"] for line in lines()] == ["After."]
    assert (recording.calls, Path("log.jsonl").stat().st_mode & 0o777) == (2, 0o600)


def test_a_log_may_be_a_pipe(post):
    reading, writing = os.pipe()
    with os.fdopen(reading) as pipe:
        with os.fdopen(writing), record(f"/dev/fd/{writing}"):
            post(saying("Hello."))
        assert json.loads(pipe.read())["reply"]["content"] == "Hi."


def test_a_stream_that_is_open_at_a_fork_is_the_parents_to_record(provider):
    provider.script = lambda _: "Hi."
    with sdks.client("chat", provider.origin) as sdk, contextlib.ExitStack() as blocks:
        blocks.enter_context(record("log.jsonl"))
        stream = sdks.create(sdk, saying("Hello.") | {"stream": True})
        (process := FORKED.Process(target=blocks.close)).start()
        process.join()
        list(stream)
    assert [line["reply"]["content"] for line in lines()] == ["Hi."]


def test_a_child_forked_while_another_thread_holds_our_lock_does_not_hang(post):
    def child():
        with use(Policy()):
            post(saying("Child."))

    def hold_the_lock():
        with patches._lock:
            is_held.set()
            has_ended.wait(120)

    is_held, has_ended = threading.Event(), threading.Event()
    with record("log.jsonl"):
        threading.Thread(target=hold_the_lock).start()
        assert is_held.wait(60)
        (process := FORKED.Process(target=child)).start()
        process.join(60)
        status = process.exitcode
        process.kill()
        has_ended.set()
    assert (status, len(lines())) == (0, 1)


def test_a_call_that_cannot_be_masked_in_time_keeps_its_figures_and_says_so(post, monkeypatch):
    monkeypatch.setattr(recorder, "_MOST_MASKING_S", -1)
    with record("log.jsonl") as recording:
        post(saying("A text that nobody has masked yet: password=hunter2"))
    (line,) = lines()
    assert (line["text_left_out"], recording.calls, "hunter2" in str(line)) == (
        "too-large",
        1,
        False,
    )
    assert line["usage"]["prompt_tokens"] > 0


def test_a_block_in_code_leaves_another_kind_of_file_alone_and_warns(post, caplog):
    Path("notes.txt").write_text("Mine.")
    with record("notes.txt") as recording:
        post(saying("Hello."))
    assert (Path("notes.txt").read_text(), recording.lost) == ("Mine.", 1)
    assert "is not a recording" in caplog.text
