"""Writes an app's model calls to a file. Nothing that goes wrong here may reach the app."""

import contextlib
import errno
import hashlib
import logging
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec

from urusilla_core.base import canonical
from urusilla_core.chat import openai
from urusilla_core.runtime import originals, rollout
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.masking import masked, masked_call
from urusilla_core.runtime.rollout import Conversation

TRAFFIC_FORMAT, OUTCOME_FORMAT = "urusilla-lab-traffic/1", "urusilla-lab-outcome/1"

_logger = logging.getLogger("urusilla_core")
_lock = threading.RLock()
_open: list["Recording"] = []
_uninstall: dict[str, Callable[[], None]] = {}


class Recording:
    """What a `record` block yields: how many `calls` it wrote, and how many were `lost`."""

    def __init__(self, path: Path, framework: str) -> None:
        self.path, self._framework = path, framework
        self.calls = self.lost = 0
        self._absolute = path
        self._has_warned = False
        self._descriptor: int | None = None
        self._file: object = self  # the same for two blocks that write to one file
        try:
            self._open()
        except (OSError, ValueError) as error:
            self._close()
            self._warn(error)

    def _open(self) -> None:
        self._absolute = self.path.absolute()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Only its owner may read it: it will hold all that the agents say.
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        status = os.fstat(self._descriptor)
        self._file = status.st_dev, status.st_ino
        if stat.S_ISREG(status.st_mode) and status.st_mode & 0o077:
            self.path.chmod(status.st_mode & 0o700)

    def _close(self) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(self._descriptor)
        self._descriptor = None

    def _write(self, line: bytes) -> None:
        if self._descriptor is None:
            raise OSError(errno.EBADF, "the file is not open")
        if os.fstat(self._descriptor).st_size:
            os.lseek(self._descriptor, -1, os.SEEK_END)
            # A line that a full disk or a crash tore must not take this one with it.
            line = line if os.read(self._descriptor, 1) == b"\n" else b"\n" + line
        if os.write(self._descriptor, line) < len(line):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _warn(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            _logger.warning(
                "Calls are not being recorded to %s (%s). The app goes on.", self.path, cause
            )


@contextlib.contextmanager
def recording(
    path: str | Path, framework: str, install: Callable[[contextlib.ExitStack], None]
) -> Iterator[Recording]:
    """`install` hooks into the framework, and puts its own undoing on the stack."""
    opened = Recording(Path(path), framework)
    with _lock:
        if not is_open(framework):
            undoing = contextlib.ExitStack()
            _uninstall[framework] = undoing.close
            try:
                install(undoing)
            except Exception as error:
                opened._warn(error)
        _open.append(opened)
    try:
        yield opened
    finally:
        with _lock:
            if sum(each._framework == framework for each in _open) == 1:
                _uninstall.pop(framework)()
            _open.remove(opened)
            opened._close()


def is_open(framework: str) -> bool:
    return any(each._framework == framework for each in tuple(_open))


def record(
    framework: str, describe: Callable[[], LoggedCall], circumstances: rollout.Circumstances
) -> None:
    """Adds one call to each open file of this framework, once however many blocks share it."""
    line: bytes | Exception
    try:
        line = _line(describe(), framework, circumstances)
    except Exception as error:
        line = error
    with _lock:
        written = set()
        for each in (each for each in _open if each._framework == framework):
            try:
                if isinstance(line, Exception):
                    raise line
                if each._file not in written:
                    each._write(line)
                written.add(each._file)
                each.calls += 1
                if circumstances.conversation:
                    _expect_outcome(circumstances.conversation, each)
            except Exception as error:
                each.lost += 1
                each._warn(error)


def _expect_outcome(conversation: Conversation, opened: Recording) -> None:
    if opened._file not in conversation.outcome_writers:
        write = partial(_write_outcome, conversation, opened._absolute)
        conversation.outcome_writers[opened._file] = write
        if conversation.success is not None:
            write()


def _write_outcome(conversation: Conversation, path: Path) -> None:
    """The file is opened again, since its `record` block may have ended."""
    fields = {"format": OUTCOME_FORMAT, **_labels(conversation), "success": conversation.success}
    with _lock:
        opened = Recording(path, "")
        try:
            opened._write(msgspec.json.encode(fields) + b"\n")
        except Exception as error:
            opened._warn(error)
        opened._close()


def _labels(conversation: Conversation | None) -> dict[str, str]:
    def safe(name: str) -> str:
        """An id that looks like a key is replaced by its digest, so that two stay apart."""
        return name if masked(name) == name else hashlib.sha256(name.encode()).hexdigest()[:16]

    if conversation is None:
        return {}
    labels = {
        "conversation": conversation.id,
        "task_id": conversation.task_id,
        "side": conversation.side,
    }
    return {
        key: safe(canonical.as_unicode(each)) for key, each in labels.items() if each is not None
    }


def _line(call: LoggedCall, framework: str, circumstances: rollout.Circumstances) -> bytes:
    rewrites, conversation = circumstances
    call.request, before = originals.safe_to_record(call.request, rewrites)
    request, response = masked_call(call).request, call.response
    usage, at = response.usage, datetime.fromtimestamp(call.at or time.time(), UTC)
    fields = {
        "format": TRAFFIC_FORMAT,
        "id": os.urandom(8).hex(),
        "at": at.isoformat(timespec="milliseconds"),
        "framework": framework,
        "agent": masked(call.agent),
        **_labels(conversation),
        "model": masked(call.model),
        "settings": request.settings,
        "messages": [openai.write_message(message) for message in request.messages],
        "tools": request.tools or None,
        "tool_choice": request.tool_choice,
        "response_format": request.response_format,
        "reply": response.message and openai.write_message(response.message),
        "finish_reason": response.finish_reason,
        "usage": {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.completion,
            "total_tokens": usage.total,
            "cached_tokens": usage.cached,
            "cache_write_tokens": usage.cache_written,
            "reasoning_tokens": usage.reasoning,
        },
        **before,
    }
    return msgspec.json.encode(fields) + b"\n"
