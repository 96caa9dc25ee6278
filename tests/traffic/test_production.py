"""Real processes that fork, die, are signalled or are wrapped, while they are being recorded."""

import gzip
import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import urusilla_core
from support.agents import TOOLS, AsLogged, run, support
from support.apps import write_log
from support.sdks import lines
from support.studies import lab

PRELUDE = """
import os, signal, sys, time
import httpx, urusilla_core
def request(words="Hello.", **more):
    body = {"model": "gpt-5", "messages": [{"role": "user", "content": words}], **more}
    return httpx.Request("POST", os.environ["PROVIDER"], json=body)
http = httpx.Client(headers={"Connection": "close"})
def ask(words="Hello."):
    return http.send(request(words)).raise_for_status()
LARGE = "A row of a large result.\\n" * 8000
"""


@pytest.fixture
def command(provider, monkeypatch):
    def of(source, *, log="log.jsonl", flags=(), wrapper=(), first=""):
        Path("app.py").write_text(first + PRELUDE + source)
        return lab("record", log, *flags, "--", *wrapper, sys.executable, "app.py")

    provider.script = lambda _: "Hi."
    monkeypatch.setenv("PROVIDER", f"{provider.url}/chat/completions")
    return of


def finished(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_under_gevent_large_calls_are_all_recorded_and_none_hangs(command):
    app = """
import gevent
def serve(n):
    with urusilla_core.conversation(n):
        for _ in range(10):
            httpx.Client().send(request("A row.\\n" * 140_000 + str(n)))
gevent.joinall([gevent.spawn(serve, n) for n in range(7)], raise_error=True)
"""
    done = finished(command(app, first="from gevent import monkey; monkey.patch_all()"))
    assert (done.returncode, len(lines())) == (0, 70), done.stderr
    assert all(line["messages"][0]["content"][-1] == line["conversation"] for line in lines())


@pytest.mark.parametrize(
    "end", ["os._exit(0)", "os.kill(os.getpid(), 15)", "os.kill(os.getpid(), 9)"]
)
def test_a_worker_that_forks_for_each_job_loses_no_call_however_it_ends(command, end):
    app = f"""
for job in range(10):
    if not os.fork():
        if job % 2:
            ask(LARGE)
        else:
            for chunk in http.send(request(LARGE, stream=True), stream=True).iter_bytes():
                if b"[DONE]" in chunk:
                    {end}
        {end}
    os.wait()
"""
    assert "Recorded 10 call(s)" in finished(command(app)).stderr
    assert [line["reply"]["content"] for line in lines()] == ["Hi."] * 10


def test_a_signal_to_every_process_reaches_the_app_once(command):
    app = """
seen = []
signal.signal(signal.SIGTERM, lambda *_: seen.append(1))
print(os.getpid(), flush=True)
sys.stdin.readline()
print(len(seen))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(app), start_new_session=True, **pipes) as process:
        assert int(process.stdout.readline()) == process.pid  # so nothing is left to pass it on
        os.killpg(process.pid, signal.SIGTERM)
        assert (process.communicate("\n")[0], process.returncode) == ("1\n", 0)


def test_a_pipe_whose_reader_has_left_neither_hangs_nor_ends_the_app(command):
    reading, writing = os.pipe()
    os.close(reading)
    app = "signal.signal(signal.SIGPIPE, signal.SIG_DFL)\nfor _ in range(20): ask(LARGE)"
    done = finished(command(app, log=f"/dev/fd/{writing}"), pass_fds=[writing])
    os.close(writing)
    assert (done.returncode, done.stderr.count("its reader has left")) == (0, 1)


def test_a_pipe_that_is_not_read_in_time_costs_text_and_no_call(command):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert finished(command("for _ in range(20): ask(LARGE)", log="pipe")).returncode == 0
        read = [json.loads(line).get("text_left_out") for line in pipe]
    assert (len(read), read[0], read[-1]) == (20, None, "slow-reader")


def test_a_program_that_opentelemetry_wraps_is_recorded_and_gets_its_policy(command, provider):
    Path("policy.toml").write_text('model = "gpt-5-mini"')
    wrapper = [Path(sys.executable).with_name("opentelemetry-instrument")]
    silent = {f"OTEL_{kind}_EXPORTER": "none" for kind in ("TRACES", "METRICS", "LOGS")}
    app = "ask(); print('opentelemetry.instrumentation' in sys.modules)"
    done = finished(
        command(app, flags=["--policy", "policy.toml"], wrapper=wrapper), env=os.environ | silent
    )
    assert (done.stdout, done.stderr.count("Recorded 1 call(s)")) == ("True\n", 1), done.stderr
    assert provider.requests[0].body["model"] == lines()[0]["model"] == "gpt-5-mini"


@pytest.mark.parametrize(
    "content", [gzip.compress(b"{}", mtime=0), b"print(1)\n", b'{"messages": []}\n']
)
def test_another_kind_of_file_is_refused_before_the_program_starts(command, provider, content):
    Path("log.jsonl").write_bytes(content)
    done = finished(command("ask()"))
    assert (done.returncode, "is not a recording" in done.stderr, provider.requests) == (
        2,
        True,
        [],
    )
    assert Path("log.jsonl").read_bytes() == content


def test_interleaved_generators_each_keep_their_conversation_and_leave_none_behind(command):
    app = """
import contextlib
@contextlib.contextmanager
def ticket(name):
    with urusilla_core.conversation(name):
        yield
def chat(name):
    with urusilla_core.conversation(name):
        ask(name)
        yield
        ask(name)
        with ticket("inner"):
            ask("inner")
for _ in zip(chat("a"), chat("b"), chat("c")):
    pass
ask("None")
"""
    assert finished(command(app)).returncode == 0
    said = [(line["messages"][0]["content"], str(line.get("conversation"))) for line in lines()]
    assert said == [(each, each) for each in ("a", "b", "c", "a", "inner", "None")]


def test_an_outcome_that_no_recording_can_keep_is_warned_of_once():
    app = """
import urusilla_core
for n in (1, 2):
    with urusilla_core.conversation(n) as ticket:
        ticket.success = True
"""
    assert finished([sys.executable, "-c", app]).stderr.count("it was not saved") == 1


def test_a_streamed_response_can_be_pickled(command):
    app = """
import pickle
response = http.send(request(stream=True), stream=True)
response.read()
print(pickle.loads(pickle.dumps(response)).text == response.text)
"""
    assert (finished(command(app)).stdout, len(lines())) == ("True\n", 1)


def test_the_command_can_leave_all_text_out(command):
    assert finished(command("ask('Parsnip.')", flags=["--no-text"])).returncode == 0
    assert ("Parsnip" in str(lines()), "Hi." in str(lines())) == (False, False)
    assert lines()[0]["text_left_out"] == "not-asked-for"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_whatever_holds_a_logs_text_is_for_its_owner_alone(provider, synthetic):
    logged = [support(n) for n in range(1, 5)]
    log = write_log(Path("log.jsonl"), [{"messages": each, "tools": TOOLS} for each in logged])
    urusilla_core.init("study", from_logs=log, tasks=3)
    provider.script = AsLogged(logged)
    run("study", provider, "synthetic")
    urusilla_core.report("study", html="study/page.html", csv="study/trials.csv")
    urusilla_core.audit(log, html="study/audit.html")
    written = [path for path in Path("study").rglob("*") if path.is_file() and path.stat().st_size]
    assert {"tasks.jsonl", "plan.json", "journal.jsonl"} < {path.name for path in written}
    assert {mode(path) for path in written} == {0o600}
    (tasks := Path("study/tasks.jsonl")).chmod(0o640)
    urusilla_core.init("study", from_logs=log, add=1)
    assert mode(tasks) == 0o640


def test_a_key_that_is_a_fields_name_stays_off_the_audits_page():
    key = "sk-" + "a1B2" * 8
    messages = support(1)
    result = next(each for each in messages if each["role"] == "tool")
    result["content"] = json.dumps({"usage": {key: "a long text of many words " * 9}})
    found = urusilla_core.audit(
        write_log(Path("log.jsonl"), [{"messages": messages}]), html="p.html"
    )
    assert found["heaviest_fields"]
    assert key not in str(found) + Path("p.html").read_text()
