"""Writes an app's model calls to a file. Nothing that goes wrong here may reach the app.

A call is written by the thread that made it, before the app gets its reply. So there is nothing to
wait for, and nothing that an exit, a signal or a fork could lose.
"""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from urusilla_core.base import files
from urusilla_core.base.errors import InputError
from urusilla_core.base.masking import own_secrets, scanning
from urusilla_core.chat import Body
from urusilla_core.runtime import lines, rollout
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.lines import WhyNoText
from urusilla_core.runtime.log_file import LogFile
from urusilla_core.runtime.rollout import Conversation, Rewrite, Scope

# Past either, a call is recorded without its text.
_MOST_BYTES, _MOST_MASKING_S = 8 * files.MIB, 0.15

_logger = logging.getLogger("urusilla_core")
_open: list["Recording"] = []
_said_to_be_empty: set[Path] = set()


class Recording:
    """What a `record` block yields. It counts the `calls` that it wrote, those that `failed`, and
    those that were `lost`.
    """

    def __init__(self, path: Path, framework: str | None = None, *, text: bool = True) -> None:
        self.path = path
        self.framework = framework
        self.keeps_text = text
        self.id = os.urandom(4).hex()
        self.calls = self.failed = self.lost = 0
        self.may_be_empty = False
        self._has_warned = False
        self._file: LogFile | None = None
        self._absolute = path
        try:
            self._absolute = path.absolute()
            self._open_file()
        except (OSError, ValueError, InputError) as error:
            self.warn(error)

    def _open_file(self) -> LogFile:
        """Tried again for each call, since the cause of a refusal may have gone."""
        self._file = self._file or LogFile(self._absolute)
        return self._file

    @property
    def file(self) -> Path:
        return self._file.path if self._file else self.path

    def add_call(self, line: "_Line", written: set[Path]) -> None:
        """`written` are the files that have this call already."""
        try:
            file = self._open_file()
            if file.path not in written:
                file.append(line.for_file(file, self.id, self.keeps_text))
            written.add(file.path)
        except Exception as error:
            self.lost += 1
            self.warn(error)
        else:
            if line.has_failed:
                self.failed += 1
            else:
                self.calls += 1

    def add_outcome(self, line: bytes) -> None:
        try:
            self._open_file().append(line)
        except (OSError, ValueError, InputError) as error:
            self.warn(error)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def warn(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            cause = str(error) if isinstance(error, InputError) else type(error).__name__
            cause = getattr(error, "strerror", None) or cause
            _logger.warning(
                "Calls are not being recorded to %s (%s). The app goes on.", self.path, cause
            )


class _Line:
    """One call's line, which is worked out only as far as some file needs it."""

    def __init__(
        self,
        describe: Callable[[], LoggedCall],
        framework: str | None,
        scope: Scope,
        at_the_wire: Sequence[Rewrite],
        size: int,
    ) -> None:
        self._describe = describe
        self._framework = framework
        self._scope = scope
        self._at_the_wire = at_the_wire
        self._size = size
        self._described: tuple[LoggedCall, Body] | None = None
        self.has_failed = False

    def for_file(self, file: LogFile, recording: str, keeps_text: bool) -> bytes:
        if not self._described:
            call = self._describe()
            self._described = call, lines.figures(call, self._framework, self._scope)
        call, figures = self._described
        figures["recording"] = recording
        self.has_failed = bool(call.failure)
        if call.failure:
            return _encoded(figures)
        why: WhyNoText = "too-large" if keeps_text else "not-asked-for"
        if keeps_text and not call.request.messages:
            why = "unreadable"
        elif keeps_text and self._size <= _MOST_BYTES and not call.outline:
            with contextlib.suppress(scanning.OutOfTimeError, RecursionError):
                with scanning.time_limit(_MOST_MASKING_S):
                    text = lines.text(call, self._at_the_wire, self._scope.rewrites)
                if file.has_room_for_text(len(whole := _encoded(figures | text))):
                    return whole
                why = "slow-reader"
        rewrites = (*self._at_the_wire, *self._scope.rewrites)
        return _encoded(figures | lines.in_place_of_text(call, why, rewrites))


def _encoded(fields: Body) -> bytes:
    return msgspec.json.encode(fields) + b"\n"


def is_open() -> bool:
    return bool(_open)


def keeps_text() -> bool:
    return any(each.keeps_text for each in tuple(_open))


def is_the_last(recording: Recording) -> bool:
    return _open == [recording]


@contextlib.contextmanager
def opened(path: Path, framework: str | None, *, text: bool) -> Iterator[Recording]:
    own_secrets.read.cache_clear()
    _open.append(recording := Recording(path, framework, text=text))
    try:
        yield recording
    finally:
        _open.remove(recording)
        recording.close()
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
    if conversation := scope.conversation:
        new = {each.file for each in recordings} - conversation.files
        conversation.files |= new
        if new and conversation.success is not None:
            _write_outcome(conversation)
    line, written = _Line(describe, framework, scope, at_the_wire, size), set[Path]()
    # Where two blocks share a file, the one that keeps no text decides.
    for each in sorted(recordings, key=lambda each: each.keeps_text):
        each.add_call(line, written)


def _write_outcome(conversation: Conversation) -> bool:
    """Beside its calls, although their block may have ended. Or else, as where a rating comes in
    later, to the files that are open. False if there is no such file.
    """
    line = _encoded(lines.outcome(conversation))
    by_file = {each.file: each for each in tuple(_open)}
    for each in tuple(_open):
        each.may_be_empty = True
    for path in (paths := tuple(conversation.files or by_file)):
        if path in by_file:
            by_file[path].add_outcome(line)
        else:
            with contextlib.closing(Recording(path)) as ended:
                ended.add_outcome(line)
    return bool(paths)


rollout.outcome_writers.append(_write_outcome)
