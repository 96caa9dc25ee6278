"""Writes an app's model calls to a file. Nothing that goes wrong here may reach the app."""

import contextlib
import errno
import hashlib
import logging
import os
import stat
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec

from urusilla_core.base import canonical, files
from urusilla_core.chat import Body, openai
from urusilla_core.runtime import originals, rollout
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.masking import masked, masked_message
from urusilla_core.runtime.rollout import Conversation, Rewrite, Scope

TRAFFIC_FORMAT = "urusilla-lab-traffic/1"
OUTCOME_FORMAT = "urusilla-lab-outcome/1"
FAILURE_FORMAT = "urusilla-lab-failure/1"

# A call of up to this size is written at once, so that even a killed app has recorded it.
_MOST_BYTES_AT_ONCE = 128 * 1024
_MOST_BYTES_WAITING = 64 * files.MIB

_logger = logging.getLogger("urusilla_core")
_open: list["Recording"] = []
_said_to_be_empty: set[Path] = set()


class Recording:
    """What a `record` block yields. It counts the `calls` that it wrote, those that `failed`, and
    those that were `lost`.
    """

    def __init__(self, path: Path, framework: str | None = None) -> None:
        self.path = path
        self.framework = framework
        self.calls = self.failed = self.lost = 0
        self.may_be_empty = False
        self.file = path
        self._has_warned = False
        try:
            self.file = path.absolute()
            append_line(self.file, b"")
            if self.file.is_file():  # and no pipe, such as /dev/stdout
                self.file = self.file.resolve()
        except (OSError, ValueError) as error:
            self.warn(error)

    def warn(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            _logger.warning(
                "Calls are not being recorded to %s (%s). The app goes on.", self.path, cause
            )


def append_line(path: Path, line: bytes) -> None:
    """The file is opened for each line, so it may be deleted or rotated at any time."""
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    # Only its owner may read it: it will hold all that the agents say.
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and status.st_mode & 0o077:
            path.chmod(status.st_mode & 0o700)
        if line and status.st_size:
            os.lseek(descriptor, -1, os.SEEK_END)
            # A line that a full disk or a crash tore must not take this one with it.
            line = line if os.read(descriptor, 1) == b"\n" else b"\n" + line
        if line and os.write(descriptor, line) < len(line):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    finally:
        os.close(descriptor)


class _Backlog:
    """Large calls, which a thread masks and writes. It is no daemon, so an exit waits for it."""

    def __init__(self) -> None:
        self.start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.start_afresh)

    def start_afresh(self) -> None:
        """A forked child has none of its parent's threads, and leaves their work to them."""
        self.lock = threading.RLock()
        self.size = 0
        self._jobs: deque[tuple[Callable[[], None], int]] = deque()
        self._worker: threading.Thread | None = None

    def add(self, job: Callable[[], None], size: int) -> None:
        with self.lock:
            if self._worker or (size > _MOST_BYTES_AT_ONCE and self._starts_a_worker()):
                self._jobs.append((job, size))
                self.size += size
                return
        job()

    def _starts_a_worker(self) -> bool:
        processes = sys.modules.get("multiprocessing.process")
        if processes and processes.current_process().daemon:  # a pool ends it without notice
            return False
        worker = threading.Thread(target=self._work, name="urusilla-record", daemon=False)
        with contextlib.suppress(RuntimeError):  # the interpreter is shutting down
            if threading.main_thread().is_alive():
                worker.start()
                self._worker = worker
        return self._worker is not None

    def _work(self) -> None:
        while True:
            with self.lock:
                if not self._jobs:
                    self._worker = None
                    return
                job, size = self._jobs.popleft()
            job()
            with self.lock:
                self.size -= size

    def wait(self) -> None:
        """For the calls that are waiting now, and not for those that others go on adding."""
        done = threading.Event()
        self.add(done.set, 0)
        done.wait()


_backlog = _Backlog()


def is_behind() -> bool:
    """Whether a new call should wait, so that memory stays bounded."""
    return _backlog.size > _MOST_BYTES_WAITING


def is_open() -> bool:
    return bool(_open)


def is_the_last(recording: Recording) -> bool:
    return _open == [recording]


@contextlib.contextmanager
def opened(path: Path, framework: str | None) -> Iterator[Recording]:
    _open.append(recording := Recording(path, framework))
    try:
        yield recording
    finally:
        _open.remove(recording)
        _backlog.wait()
    is_empty = not (recording.calls or recording.failed or recording.lost or recording.may_be_empty)
    if is_empty and recording.file not in _said_to_be_empty:
        _said_to_be_empty.add(recording.file)
        _logger.warning(
            "No model call was recorded to %s. A call is seen if it is made inside the block, "
            "through httpx or httpx2, as the OpenAI and Anthropic SDKs do.",
            path,
        )


def record(
    describe: Callable[[], LoggedCall],
    framework: str | None,
    scope: Scope,
    at_the_wire: Sequence[Rewrite] = (),
    size: int = 0,
) -> None:
    """Adds one call to each open file, once however many blocks share it."""
    recordings = [
        each for each in tuple(_open) if each.framework in (None, framework or each.framework)
    ]
    if not recordings:
        return
    if conversation := scope.conversation:
        new = {each.file for each in recordings} - conversation.files
        conversation.files |= new
        if new and conversation.success is not None:
            _write_outcome(conversation)
    line = partial(_line, describe, framework, scope, at_the_wire)
    _backlog.add(partial(_write, line, recordings), size)


def _write(make_line: Callable[[], Body], recordings: list[Recording]) -> None:
    fields, line, written = None, b"", set()
    for each in recordings:
        try:
            fields = fields or make_line()
            line = line or msgspec.json.encode(fields) + b"\n"
            if each.file not in written:
                append_line(each.file, line)
            written.add(each.file)
            count = "calls" if fields["format"] == TRAFFIC_FORMAT else "failed"
        except Exception as error:
            count = "lost"
            each.warn(error)
        with _backlog.lock:
            setattr(each, count, getattr(each, count) + 1)


def _write_outcome(conversation: Conversation) -> None:
    """Beside its calls, although their block may have ended. Or else, as where a rating comes in
    later, to the files that are open.
    """
    fields = {"format": OUTCOME_FORMAT, **_labels(conversation), "success": conversation.success}
    for each in (recordings := tuple(_open)):
        each.may_be_empty = True
    for path in tuple(conversation.files) or {each.file for each in recordings}:
        try:
            append_line(path, msgspec.json.encode(fields) + b"\n")
        except (OSError, ValueError) as error:
            owners = [each for each in recordings if each.file == path] or [Recording(path)]
            owners[0].warn(error)


rollout.outcome_writers.append(_write_outcome)


def _labels(conversation: Conversation | None) -> Body:
    def safe(name: str) -> str:
        """An id that looks like a key is replaced by its digest, so that two stay apart."""
        name = canonical.as_unicode(name)
        return name if masked(name) == name else hashlib.sha256(name.encode()).hexdigest()[:16]

    if conversation is None:
        return {}
    labels: Body = {"conversation": safe(conversation.id)}
    if conversation.task_id is not None:
        labels["task_id"] = safe(conversation.task_id)
    if shares := dict(conversation.shares):
        labels["side"] = conversation.side
        labels |= {"share": min(shares.values()), "policy": "+".join(sorted(shares))}
    return labels


def _line(
    describe: Callable[[], LoggedCall],
    framework: str | None,
    scope: Scope,
    at_the_wire: Sequence[Rewrite],
) -> Body:
    call = describe()
    fields: Body = {
        "format": FAILURE_FORMAT if call.failure else TRAFFIC_FORMAT,
        "id": os.urandom(8).hex(),
        "at": datetime.fromtimestamp(call.at or time.time(), UTC).isoformat(
            timespec="milliseconds"
        ),
        "framework": framework,
        "agent": masked(scope.agent or call.agent),
        **_labels(scope.conversation),
        "model": masked(call.model),
        "endpoint": masked(call.endpoint),
    }
    if call.failure:
        return fields | {"failure": call.failure}
    request, before = originals.safe_to_record(call, at_the_wire, scope.rewrites)
    response, usage = call.response, call.response.usage
    counts = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.total,
        "cached_tokens": usage.cached,
        "cache_write_tokens": usage.cache_written,
        "reasoning_tokens": usage.reasoning,
    }
    if usage.written_for_an_hour:
        counts["ephemeral_1h_input_tokens"] = usage.written_for_an_hour
    return fields | {
        "served_model": masked(response.model),
        "service_tier": masked(response.service_tier),
        "settings": request.settings,
        "messages": [openai.write_message(message) for message in request.messages],
        "tools": request.tools or None,
        "tool_choice": request.tool_choice,
        "response_format": request.response_format,
        "reply": response.message and openai.write_message(masked_message(response.message)),
        "finish_reason": response.finish_reason,
        "usage": counts | ({"cost": float(usage.cost)} if usage.cost else {}),
        **before,
    }
