"""Writes an app's model calls to a file. Nothing that goes wrong here may reach the app."""

import contextlib
import errno
import inspect
import logging
import os
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from urusilla_core import canonical, redaction
from urusilla_core.chat import openai
from urusilla_core.errors import InputError
from urusilla_core.traffic.calls import LoggedCall

TRAFFIC_FORMAT = "urusilla-lab-traffic/1"
_REMEMBERED_REWRITES = 4096

_logger = logging.getLogger("urusilla_core")
_lock = threading.RLock()
_open_files: list["Recording"] = []
_rewrites: dict[str, tuple[str, str]] = {}
_uninstall: dict[str, Callable[[], None]] = {}


class Recording:
    """What a `record` block yields."""

    def __init__(self, path: Path, framework: str) -> None:
        self.path, self._framework = path, framework
        self.calls = self.lost = 0
        self._descriptor: int | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Only its owner may read it: it will hold all that the agents say.
            self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise InputError(f"Cannot record to {path}: {error.strerror}.") from None

    def _write(self, line: bytes) -> None:
        if self._descriptor is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if os.fstat(self._descriptor).st_size:
            os.lseek(self._descriptor, -1, os.SEEK_END)
            # A line that a full disk or a crash tore must not take this one with it.
            line = line if os.read(self._descriptor, 1) == b"\n" else b"\n" + line
        if os.write(self._descriptor, line) < len(line):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.calls += 1

    def _lose(self, error: Exception) -> None:
        self.lost += 1
        if self.lost == 1:
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            _logger.warning(
                "A call was not recorded to %s (%s). The app goes on.", self.path, cause
            )


@contextlib.contextmanager
def recording(
    path: str | Path, framework: str, install: Callable[[], Callable[[], None]]
) -> Iterator[Recording]:
    """`install` hooks into the framework and returns its own undoing. Blocks may overlap."""
    opened = Recording(Path(path), framework)
    with _lock:
        if not _files_of(framework):
            _uninstall[framework] = install()
        _open_files.append(opened)
    try:
        yield opened
    finally:
        with _lock:
            _open_files.remove(opened)
            if not _files_of(framework):
                _uninstall.pop(framework)()
            if not _open_files:
                _rewrites.clear()
            if opened._descriptor is not None:
                with contextlib.suppress(OSError):
                    os.close(opened._descriptor)


def _files_of(framework: str) -> list[Recording]:
    return [each for each in _open_files if each._framework == framework]


def note_rewrite(sent: str, original: str, format_name: str) -> None:
    """So that a recording can say what a message was before its format was applied."""
    with _lock:
        if _open_files:
            _rewrites.pop(sent, None)
            _rewrites[sent] = format_name, original
            if len(_rewrites) > _REMEMBERED_REWRITES:
                del _rewrites[next(iter(_rewrites))]


def record(framework: str, describe: Callable[[], LoggedCall]) -> None:
    with _lock:
        line = b""
        for each in _files_of(framework):
            try:
                each._write(line := line or _line(describe(), framework))
            except Exception as error:
                each._lose(error)


def _line(call: LoggedCall, framework: str) -> bytes:
    request, reply, usage = call.request, call.response.message, call.response.usage
    texts = (message.text for message in request.messages)
    fields = {
        "at": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "framework": framework,
        "agent": call.agent,
        "model": call.model,
        "messages": [openai.write_message(message) for message in request.messages],
        "tools": list(request.tools) or None,
        "tool_choice": request.tool_choice,
        "response_format": request.response_format,
        "reply": reply and openai.write_message(reply),
        "usage": {"prompt_tokens": usage.prompt, "completion_tokens": usage.completion},
        "rewritten": [[i, *_rewrites[text]] for i, text in enumerate(texts) if text in _rewrites],
    }
    return canonical.minified({"format": TRAFFIC_FORMAT, **masked(fields)}).encode() + b"\n"


def masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item) for item in value]
    return _masked_text(value) if isinstance(value, str) else value


@lru_cache(maxsize=1024)  # most of a call's text was in the call before it
def _masked_text(text: str) -> str:
    return redaction.mask_traffic(canonical.as_unicode(text))


def calling(kind: type) -> Any:
    """The nearest object of this kind up the stack. Neither framework names the agent reliably."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_varnames[:1] == ("self",) and isinstance(
            found := frame.f_locals.get("self"), kind
        ):
            return found
    return None
