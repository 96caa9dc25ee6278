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
from support.sdks import BODIES, lines, send
from urusilla_core import Policy, agent, conversation, record, use
from urusilla_core.runtime import recording as recorder
from urusilla_core.runtime.patching import patches

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated", "ignore:.*multi-threaded")
FORKED = multiprocessing.get_context("fork")


def saying(words):
    return {"model": "gpt-5", "messages": [said("user", words)]}


def large(number=0):
    return saying(f"Call {number}. password=hunter2\n" + "A row of a large result.\n" * 8000)


@pytest.fixture
def post(provider):
    """Quicker than an SDK."""
    provider.script = lambda _: "Hi."
    with httpx.Client(base_url=provider.url, headers={"Connection": "close"}) as http:
        yield lambda body: http.post("/chat/completions", json=body)


@pytest.fixture
def slow_masking(monkeypatch):
    """Holds up the masking of every large call until the test lets it go."""
    begun, released = threading.Event(), threading.Event()
    mask = recorder.originals.safe_to_record

    def held_up(call, *others):
        if threading.current_thread().name == "urusilla-record":
            begun.set()
            released.wait(120)
        return mask(call, *others)

    monkeypatch.setattr(recorder.originals, "safe_to_record", held_up)
    yield begun, released
    released.set()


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


def test_a_large_call_is_masked_apart_and_written_in_order_by_the_end(post, slow_masking):
    def release_once_the_block_ends():
        wait_until(lambda: not recorder.is_open())
        released.set()

    begun, released = slow_masking
    with record("log.jsonl") as recording:
        post(large())
        post(saying("Small."))
        assert (begun.wait(60), lines()) == (True, [])
        threading.Thread(target=release_once_the_block_ends).start()
    assert [line["messages"][0]["content"][:6] for line in lines()] == ["Call 0", "Small."]
    assert (recording.calls, "hunter2" in Path("log.jsonl").read_text()) == (2, False)


def test_calls_wait_for_a_full_backlog_while_the_event_loop_runs(
    provider, post, slow_masking, monkeypatch
):
    async def app():
        async with httpx.AsyncClient(base_url=provider.url) as http:
            await http.post("/chat/completions", json=large())
            waiting = asyncio.create_task(http.post("/chat/completions", json=large()))
            await asyncio.to_thread(wait_until, lambda: answers.count(True) > 2 or waiting.done())
            meanwhile = len(provider.requests), lines()
            slow_masking[1].set()
            await waiting
            assert meanwhile == (1, [])

    def watched():
        answers.append(is_behind())
        return answers[-1]

    answers, is_behind = [], recorder.is_behind
    monkeypatch.setattr(recorder, "is_behind", watched)
    monkeypatch.setattr(recorder, "_MOST_BYTES_WAITING", 100_000)
    with record("log.jsonl"):
        asyncio.run(app())
    assert len(lines()) == 2


def test_a_child_forked_while_other_threads_record_neither_hangs_nor_repeats_them(
    post, slow_masking
):
    def child():
        with use(Policy()):
            post(saying("Child."))

    def hold_every_lock():
        with recorder._backlog.lock, patches._lock:
            is_held.set()
            slow_masking[1].wait(120)

    is_held = threading.Event()
    with record("log.jsonl"):
        post(large())
        assert slow_masking[0].wait(60)
        threading.Thread(target=hold_every_lock).start()
        assert is_held.wait(60)
        (process := FORKED.Process(target=child)).start()
        process.join(60)
        status = process.exitcode
        process.kill()
        slow_masking[1].set()
    assert status == 0
    assert [line["messages"][0]["content"][:6] for line in lines()] == ["Child.", "Call 0"]


def test_a_stream_that_is_open_at_a_fork_is_the_parents_to_record(provider):
    provider.script = lambda _: "Hi."
    with sdks.client("chat", provider.origin) as sdk, contextlib.ExitStack() as blocks:
        blocks.enter_context(record("log.jsonl"))
        stream = sdks.create(sdk, saying("Hello.") | {"stream": True})
        (process := FORKED.Process(target=blocks.close)).start()
        process.join()
        list(stream)
    assert [line["reply"]["content"] for line in lines()] == ["Hi."]


def test_a_pools_worker_has_written_its_large_call_before_it_is_ended(provider, slow_masking):
    provider.script = lambda _: "Hi."
    with record("log.jsonl"), FORKED.Pool(1) as pool:
        pool.apply(send, ("chat", provider.origin, large()))
    assert len(lines()) == 1
