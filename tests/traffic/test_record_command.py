"""`record LOG -- COMMAND` runs a program as it is, and records all of its Python processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.hosted import Hosted
from support.sdks import lines
from support.studies import lab

PRELUDE = """
import os, subprocess, sys

def ask(words="Hello."):
    import httpx
    body = {"model": "claude-sonnet-4-5", "max_tokens": 9, "system": "Be brief. " * 500}
    body["messages"] = [{"role": "user", "content": words}]
    httpx.post(os.environ["PROVIDER"], json=body).raise_for_status()
"""


@pytest.fixture
def record(provider, monkeypatch, capfd):
    """Gives the command's exit status, its output and its errors."""

    def run(source, *flags):
        Path("app.py").write_text(PRELUDE + source)
        program = [sys.executable, "app.py", "--", "-h"]
        status = subprocess.call(lab("record", "log.jsonl", *flags, "--", *program))
        out, err = capfd.readouterr()
        return status, out, " ".join(err.split())

    provider.script = Hosted()
    monkeypatch.setenv("PROVIDER", f"{provider.url}/messages")
    Path("policy.toml").write_text('cache = "5m"')
    return run


def test_output_status_and_child_processes_pass_and_all_get_the_policy(record):
    app = """
if sys.argv[1] == "child":
    ask("Child.")
else:
    print(sys.argv[1:])
    print("Mine.", file=sys.stderr)
    ask("Parent.")
    subprocess.run([sys.executable, os.path.abspath("app.py"), "child"], cwd="/")
    sys.exit(7)
"""
    said = "Mine. Recorded 2 call(s) to log.jsonl. Next: urusilla-lab audit log.jsonl"
    assert record(app, "--policy", "policy.toml") == (7, "['--', '-h']\n", said)
    assert [line["usage"]["cached_tokens"] > 0 for line in lines()] == [False, True]


def test_a_large_call_is_written_although_the_program_ends_at_once(record):
    status, _, err = record('ask("password=hunter2\\n" + "A row.\\n" * 150_000)\n1 / 0')
    assert (status, "ZeroDivisionError" in err, "Recorded 1 call(s)" in err) == (1, True, True)
    assert lines()[0]["messages"][1]["content"].startswith("password=[REDACTED]")


def test_a_program_without_a_call_is_told_so_once_and_keeps_its_own_start(record, monkeypatch):
    Path("log.jsonl").write_text('{"format":"urusilla-lab-traffic/1","model":"older"}\n')
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("WHOSE = 'own'")
    monkeypatch.setenv("PYTHONPATH", "own", os.pathsep)
    app = "import sitecustomize; print(sitecustomize.WHOSE, {'ssl', 'httpx'} & set(sys.modules))"
    status, out, err = record(app)
    assert (status, out, err.count("No model call was recorded")) == (0, "own set()\n", 1)


def test_a_share_needs_conversations_and_another_process_may_rate_them(record):
    flags = "--policy", "policy.toml", "--share", "0.5"
    assert "The app named no conversation" in record("ask()", *flags)[2]
    assert "marked_messages" not in lines()[0]
    each = "import urusilla_core\nfor n in range(4):\n  with urusilla_core.conversation(n) as c: "
    assert record(f"{each}ask()", *flags)[2].endswith("Next: urusilla-lab compare log.jsonl")
    sides = {(line["side"], "marked_messages" in line) for line in lines()[1:]}
    assert sides == {("policy", True), ("unchanged", False)}
    assert record(f"{each}c.success = n > 0")[2] == "Recorded 4 outcome(s) to log.jsonl."
    assert [line["success"] for line in lines()[5:]] == [False, True, True, True]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["log.jsonl"], "Name the program"),
        (["log.jsonl", "--", "./absent"], "Cannot run ./absent"),
        (["log.jsonl", "--share", "0.5", "--", "touch", "ran"], "needs the --policy"),
        (["log.jsonl", "--policy", "policy.toml", "--share", "10", "--", "touch", "ran"], "0 to 1"),
        (["log.jsonl", "--policy", "absent.toml", "--", "touch", "ran"], "absent.toml"),
        ([".", "--", "touch", "ran"], "directory"),
    ],
)
def test_a_mistake_is_named_before_the_program_starts(cli, arguments, complaint):
    Path("policy.toml").write_text('cache = "5m"')
    done = cli("record", *arguments)
    assert (done.status > 0, complaint in done.err, Path("ran").exists()) == (True, True, False)


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 5), (signal.SIGTERM, -signal.SIGTERM)]
)
def test_input_and_signals_reach_the_program_and_its_end_is_the_commands(number, status):
    program = "trap 'exit 5' INT; read line; echo $line; while :; do sleep 0.02; done"
    with subprocess.Popen(
        lab("record", "log.jsonl", "--", "sh", "-c", program),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background job ignores it
    ) as command:
        try:
            command.stdin.write(b"Ready.\n")
            command.stdin.flush()
            assert command.stdout.readline() == b"Ready.\n"
            command.send_signal(number)
            assert command.wait(60) == status
        except BaseException:
            os.killpg(command.pid, signal.SIGKILL)
            raise
