"""A process under the `record` command. The outermost one says at its exit what was recorded."""

import atexit
import contextlib
import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from urusilla_core.base import canonical, files
from urusilla_core.runtime.hook import record, use
from urusilla_core.runtime.lines import FAILURE_FORMAT, OUTCOME_FORMAT, TRAFFIC_FORMAT
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.startup import VARIABLE

_COUNTED = (TRAFFIC_FORMAT, FAILURE_FORMAT, OUTCOME_FORMAT, '"side":')
_HEAD_BYTES = 2000  # of a line, where its labels stand
_MOST_COUNTED_BYTES = 100 * files.MIB  # so that the app's exit is not held up


class Job(msgspec.Struct):
    """What the command was asked for."""

    log: str
    log_as_named: str
    text: bool
    policy: str | None
    share: float
    launcher: int  # the id of the command's process, which the program takes over
    outermost: int | None = None  # of the first Python process

    def as_variable(self) -> str:
        return canonical.minified(msgspec.to_builtins(self))


def record_this_process() -> None:
    job = msgspec.convert(canonical.parse(os.environ[VARIABLE]), Job)
    policy = Policy.load(job.policy) if job.policy else None
    job.outermost = job.outermost or os.getpid()
    os.environ[VARIABLE] = job.as_variable()
    blocks, log = contextlib.ExitStack(), Path(job.log)
    if log.is_file():
        blocks.callback(_say_what_was_recorded, job, log.stat())
    blocks.enter_context(record(log, text=job.text)).may_be_empty = True
    if policy:
        blocks.enter_context(use(policy, share=job.share))
    atexit.register(blocks.close)


def _say_what_was_recorded(job: Job, before: os.stat_result) -> None:
    if os.getpid() == job.outermost:
        with contextlib.suppress(OSError, ValueError):
            counts = _count_new_lines(Path(job.log), before)
            # A tool that a script runs on the way has nothing to say.
            if counts is None or counts or job.launcher in (os.getpid(), os.getppid()):
                print(*_summary(job.log_as_named, counts, job.share), sep="\n", file=sys.stderr)


def _count_new_lines(log: Path, before: os.stat_result) -> Counter[str] | None:
    """None if there are too many."""
    counts: Counter[str] = Counter()
    with log.open("rb") as file:
        now = log.stat()
        if now.st_ino == before.st_ino and now.st_size >= before.st_size:  # or it was rotated
            file.seek(before.st_size)
        if now.st_size - file.tell() > _MOST_COUNTED_BYTES:
            return None
        for line in file:
            labels = line[:_HEAD_BYTES].decode(errors="replace").partition('"model":')[0]
            counts.update(mark for mark in _COUNTED if mark in labels)
    return counts


def _summary(log: str, counts: Counter[str] | None, share: float) -> Iterator[str]:
    if counts is None:
        yield f"Recorded over {_MOST_COUNTED_BYTES // files.MIB} MiB of calls to {log}."
        return
    calls, failed = counts[TRAFFIC_FORMAT], counts[FAILURE_FORMAT]
    if counts[OUTCOME_FORMAT] and not (calls or failed):
        yield f"Recorded {counts[OUTCOME_FORMAT]:,} outcome(s) to {log}."
        return
    if not (calls or failed):
        yield (
            f"No model call was recorded to {log}. A call is seen if a Python process that has "
            "urusilla-core installed makes it through httpx or httpx2, as the OpenAI and Anthropic "
            "SDKs do."
        )
        return
    yield f"Recorded {calls:,} call(s) to {log}." + (f" {failed:,} more failed." if failed else "")
    is_rollout = share < 1
    if is_rollout and not counts['"side":']:
        yield (
            "The app named no conversation, so --share gave the policy to none. Put each in "
            "`with urusilla_core.conversation(id):`."
        )
    elif calls:
        yield f"Next: urusilla-lab {'compare' if is_rollout else 'audit'} {shlex.quote(log)}"
