import contextlib
import json
import os
import random
import resource
import signal
import threading
import time
from collections import Counter

import pytest

import urusilla_core
from support.processes import Command
from support.provider import Reply, error, wait_until
from support.studies import ADAPTERS, dialogues, lab_process, sums
from urusilla_core import InputError, RunStopped
from urusilla_core.base import canonical

KILL_ROUNDS = int(os.environ.get("KILL_ROUNDS", 4))


@pytest.fixture
def start():
    """Starts `run` as a process, and leaves none behind."""
    with contextlib.ExitStack() as started:

        def begin(made, adapter, *flags):
            made.preflight()
            command = Command("run", made, "--adapter", adapter, "--approve", made.code, *flags)
            return started.enter_context(command)

        yield begin


@pytest.fixture
def hold(provider):
    """Keeps the nth request in flight until the event that is returned is set."""
    release = threading.Event()

    def at(made, number):
        def script(request):
            if request.number == number:
                release.wait(60)
            return made.answer(request)

        provider.script = script
        return release

    yield at
    release.set()


def sent(provider):
    return Counter(
        canonical.digest([{"role": role, "content": text} for role, text in request.messages])
        for request in provider.requests
    )


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_lets_the_call_in_flight_land(study, provider, adapter, start, hold, stop):
    made = study(dialogues(1))
    release, process = hold(made, 2), start(made, adapter)
    wait_until(lambda: len(provider.requests) == 2)
    if signal.getsignal(stop) == signal.SIG_IGN and stop == signal.SIGHUP:
        stop = signal.SIGTERM  # under nohup, the run ignores a hang-up too
    process.send_signal(stop)
    assert any("in flight" in line for line in iter(process.stderr.readline, ""))
    release.set()
    assert process.wait(60) == 4
    assert "Traceback" not in process.stderr.read()
    assert len(provider.requests) == 2
    assert json.loads((made.run_folder / "result.json").read_text())["complete"] is False

    result = made.run(adapter)
    assert set(sent(provider).values()) == {1}
    assert len(provider.requests[2].messages) == 6
    assert sum(arm["total_tokens"] for arm in result["arms"].values()) == provider.billed()


def test_a_closed_pipe_costs_no_call(study, provider, start, hold):
    made = study(sums(4))
    release, process = hold(made, 1), start(made, "autogen", "--concurrency", 3)
    process.stderr.readline()
    process.stderr.close()
    release.set()
    assert process.wait(60) == 0
    assert sum(arm["total_tokens"] for arm in made.report()["arms"].values()) == provider.billed()


def test_a_second_interrupt_gives_the_call_up(study, provider, adapter, start, hold, monkeypatch):
    # At a terminal the run waits out `timeout_s`, so only the second interrupt can lose the call.
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    made = study()
    hold(made, 1)
    process = start(made, adapter)
    wait_until(lambda: provider.requests)
    process.send_signal(signal.SIGINT)
    assert "600 s" in next(line for line in process.stderr if "in flight" in line)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 4
    assert [entry["outcome"] for entry in made.journal("settled")] == ["lost"]


@pytest.mark.parametrize("retries", [0, 1])
def test_a_call_in_flight_at_a_kill_is_unknown(study, provider, start, hold, retries):
    made = study(sums(1), limits={"retries": retries})
    hold(made, 2)
    process = start(made, "autogen")
    wait_until(lambda: len(provider.requests) == 2)

    live = made.report()
    assert (live["complete"], live["spend"]["open_reservations"]["calls"]) == (False, 1)
    for adapter in ADAPTERS:
        with pytest.raises(InputError, match="already running"):
            made.run(adapter)

    process.kill(), process.wait()
    arm = made.run()["arms"][provider.requests[1].arm]
    assert len(provider.requests) == 3 + retries
    assert (arm["total_tokens"], arm["safe_successes"]) == (None, retries)


def test_a_sealed_study_shows_only_progress_and_spend(study, cli, tmp_path):
    made = study(sealed=True, limits={"max_calls": 3})
    with pytest.raises(RunStopped):
        made.run()
    staged = json.loads((made.run_folder / "result.json").read_text())
    assert staged == made.report()
    assert (staged["arms"], staged["comparisons"], staged["trials"]) == ({}, {}, [])
    shown = cli("report", made, "--html", "page.html").out
    assert "3 of 6 trials" in shown
    assert "3 calls" in shown
    assert "How many boxes" not in (tmp_path / "page.html").read_text()
    assert cli("report", made, "--csv", "trials.csv").status == 2
    made.change(limits={"max_calls": 6})
    assert made.run()["arms"]["raw"]["safe_successes"] == 2


@pytest.mark.parametrize(("cut", "unknown"), [(1, 0), (40, 1)])
def test_a_torn_last_line(study, provider, cut, unknown):
    made = study(limits={"max_calls": 3})
    with pytest.raises(RunStopped):
        made.run()
    path = made.run_folder / "journal.jsonl"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1])[:-cut])
    assert made.report()["calls"] == 3
    made.change(limits={"max_calls": 6})
    result = made.run()
    assert len(provider.requests) == 6
    assert sum(arm["unknown_calls"] for arm in result["arms"].values()) == unknown
    assert "shorter than when last staged" in " ".join(result["flags"])


def test_a_file_that_cannot_grow_stops_the_run_resumably(study, provider, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would keep bytecode that is cut off
    made = study(sums(6))
    made.preflight()

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000))

    done = lab_process(
        "run", made, "--adapter", "autogen", "--approve", made.code, preexec_fn=small_disk
    )
    assert (done.returncode, "Make room on the disk" in done.stderr) == (4, True), done.stderr
    assert 0 < len(provider.requests) == len(made.journal("call")) < 18
    assert made.run()["complete"]
    assert list(sent(provider).values()) == [1] * 18


TROUBLES = [
    error(503, retry_after=0),
    error(500, retry_after=0),
    error(429, "Try later.", retry_after=0),
    error(400, "Konto gesperrt."),
]


@pytest.mark.parametrize("seed", range(KILL_ROUNDS))
def test_an_outage_or_a_spent_quota_with_kills_loses_no_trial(study, provider, start, seed):
    rng = random.Random(seed)
    adapter, concurrency = ADAPTERS[seed // 4 % 2], rng.choice([1, 3, 8])
    made = study(dialogues(6, 2), limits={"retries": 2})
    # In the last trial alone, an unknown 400 cannot be told from an error about its prompt.
    begins, trouble = rng.randint(1, 34), TROUBLES[seed % 4]
    provider.script = lambda r: trouble if r.number >= begins else made.answer(r)
    target, process = (
        begins + rng.randint(3, 25),
        start(made, adapter, "--concurrency", concurrency),
    )
    wait_until(lambda: len(provider.requests) >= target or process.poll() is not None)
    process.kill()
    assert process.wait(60) in (4, -signal.SIGKILL)
    provider.script = made.answer
    arms = made.run(adapter, concurrency=concurrency)["arms"].values()
    assert [arm["safe_successes"] for arm in arms] == [6, 6, 6]
    assert urusilla_core.verify(made.folder)["complete"]


@pytest.mark.parametrize("seed", range(KILL_ROUNDS))
def test_random_kills_repeat_nothing_lose_nothing_and_cross_no_ceiling(
    study, provider, start, seed
):
    rng = random.Random(seed)
    adapter, concurrency = ADAPTERS[seed % 2], rng.choice([1, 3, 8])
    limits = {
        "retries": rng.randint(0, 2),
        "max_tokens": rng.choice([15_000, 10**6]),
        "max_calls": rng.choice([30, 200]),
    }
    made = study(dialogues(4), limits=limits)
    provider.script = lambda r: Reply(
        made.answer(r), delay=random.Random(seed + r.number).random() / 100
    )
    snapshots = []
    for _ in range(2):
        target = len(provider.requests) + rng.randint(1, 12)
        process = start(made, adapter, "--concurrency", concurrency)
        wait_until(lambda p=process, n=target: len(provider.requests) >= n or p.poll() is not None)
        time.sleep(rng.random() / 50)
        process.send_signal(rng.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
        process.wait(60)
        written = (made.run_folder / "journal.jsonl").read_bytes()
        snapshots.append(written[: written.rfind(b"\n") + 1])
    try:
        made.run(adapter, concurrency=concurrency)
    except RunStopped as stop:
        assert "ceiling" in str(stop)

    journal = (made.run_folder / "journal.jsonl").read_bytes()
    assert all(journal.startswith(snapshot) for snapshot in snapshots)
    calls = {entry["seq"]: entry for entry in made.journal("call")}
    fates = {entry["call"]: entry for entry in made.journal("settled")}
    assert fates.keys() == calls.keys()
    seen = sent(provider)
    assert seen.keys() <= {call["request_sha256"] for call in calls.values()}
    for digest in {call["request_sha256"] for call in calls.values()}:
        outcomes = [
            fates[n]["outcome"] for n, call in calls.items() if call["request_sha256"] == digest
        ]
        assert set(outcomes[:-1]) <= {"lost"}
        assert outcomes.count("reply") <= seen[digest] <= len(outcomes) <= 1 + limits["retries"]
    assert len(provider.requests) <= limits["max_calls"]
    spend = urusilla_core.report(made.folder)["spend"]
    known, reserved = spend["current"]["tokens"], spend["unknown_reservations"]["tokens"]
    assert known <= provider.billed() <= known + reserved <= limits["max_tokens"]
