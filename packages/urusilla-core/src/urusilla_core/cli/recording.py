"""The `record` command: it runs a program as it is, with the hook in its Python processes."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from urusilla_core.base.errors import InputError
from urusilla_core.runtime import startup
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.recording import (
    FAILURE_FORMAT,
    OUTCOME_FORMAT,
    TRAFFIC_FORMAT,
    append_line,
)
from urusilla_core.runtime.rollout import AppliedPolicy

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_COUNTED = (TRAFFIC_FORMAT, FAILURE_FORMAT, OUTCOME_FORMAT, '"side":')
_HEAD_BYTES = 2000  # of a line, where its labels stand


def run_recorded(arguments: Namespace) -> tuple[int, list[str]]:
    """The program's exit status, which is negative for a signal, and what to say of the log."""
    log, policy, share = Path(arguments.log), arguments.policy, arguments.share
    if not arguments.program:
        raise InputError(f"Name the program after two dashes: record {log} -- python app.py")
    if share is not None and not policy:
        raise InputError("--share needs the --policy that it rolls out.")
    applied = policy and AppliedPolicy(Policy.load(policy), 1 if share is None else share)
    append_line(log, b"")
    job = {
        "log": str(log.absolute()),
        "policy": policy and str(Path(policy).absolute()),
        "share": applied and applied.share,
    }
    paths = [str(Path(startup.__file__).parent), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "URUSILLA_LAB_RECORD": json.dumps(job),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
    before = log.stat()
    status = _run(arguments.program, environment)
    return status, list(_summary(log, _count_new_lines(log, before), share))


def _run(program: list[str], environment: dict[str, str]) -> int:
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if not child:
            early.append(number)
        elif not (signal.Signals(number).name in _PASSED_ON[:2] and _is_in_the_foreground()):
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so for the program.
    handlers = {
        n: signal.signal(n, pass_on) for n in numbers if signal.getsignal(n) != signal.SIG_IGN
    }
    try:
        child = subprocess.Popen(program, env=environment, close_fds=False)
        for number in early:
            child.send_signal(number)
        return child.wait()
    except OSError as error:
        raise InputError(f"Cannot run {program[0]}: {error.strerror}.") from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _is_in_the_foreground() -> bool:
    """Where a terminal sends Ctrl-C to the program itself."""
    with contextlib.suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return os.name == "nt"


def _count_new_lines(log: Path, before: os.stat_result) -> Counter[str]:
    counts: Counter[str] = Counter()
    if not log.is_file():
        return counts
    with log.open("rb") as file:
        now = log.stat()
        if now.st_ino == before.st_ino and now.st_size >= before.st_size:  # or it was rotated
            file.seek(before.st_size)
        for line in file:
            head = line[:_HEAD_BYTES].decode(errors="replace")
            labels = head.partition('"model":')[0]
            counts.update(mark for mark in _COUNTED if mark in labels)
    return counts


def _summary(log: Path, counts: Counter[str], share: float | None) -> Iterator[str]:
    calls, failed = counts[TRAFFIC_FORMAT], counts[FAILURE_FORMAT]
    if counts[OUTCOME_FORMAT] and not (calls or failed):
        yield f"Recorded {counts[OUTCOME_FORMAT]:,} outcome(s) to {log}."
        return
    if not (calls or failed):
        yield (
            f"No model call was recorded to {log}. A call is seen if a Python process that has "
            "urusilla-core installed makes it through httpx or httpx2, as the OpenAI and Anthropic "
            "SDKs do. Python's -I, -E and -S flags keep the recorder out."
        )
        return
    yield f"Recorded {calls:,} call(s) to {log}." + (f" {failed:,} more failed." if failed else "")
    is_rollout = share is not None and share < 1
    if is_rollout and not counts['"side":']:
        yield (
            "The app named no conversation, so --share gave the policy to none. Put each in "
            "`with urusilla_core.conversation(id):`."
        )
    elif calls:
        yield f"Next: urusilla-lab {'compare' if is_rollout else 'audit'} {shlex.quote(str(log))}"
