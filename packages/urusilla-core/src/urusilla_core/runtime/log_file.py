"""Adds lines to a recording's file or pipe. It never waits, and never damages another file."""

import contextlib
import errno
import os
import re
import select
import stat
import sys
from pathlib import Path

from urusilla_core.base import files
from urusilla_core.base.errors import InputError

if sys.platform != "win32":
    import fcntl
    import termios

# Our first line, perhaps after the start of one that a crash tore; or that start alone.
_TORN = rb'\{"[^}\n]{0,150}'
_OUR_START = re.compile(
    rb'%s\Z|(%s\n)?\s*\{.{0,100}"format": ?"urusilla-lab-(traffic|outcome|failure)/'
    % (_TORN, _TORN)
)
_USUAL_PIPE_BYTES = 16_384  # where the system does not say


def check_is_a_recording(path: Path) -> None:
    """Or is new, empty or a pipe."""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(400)
        if head.strip() and not _OUR_START.match(head):
            raise InputError(f"{path} is not a recording, and was left as it is. Name a new file")


class LogFile:
    def __init__(self, path: Path) -> None:
        """Raises OSError or InputError if the path cannot be used."""
        self._pipe: tuple[int, os.stat_result] | None = None
        self._is_torn = False
        self._size = 0  # of the file, after our last line
        self.path = path.absolute()
        self.is_a_pipe = self.path.exists() and not (self.path.is_file() or self.path.is_dir())
        if not self.is_a_pipe:
            check_is_a_recording(path)
            self.append(b"")
            self.path = self.path.resolve()

    def has_room_for_text(self, size: int) -> bool:
        """Half of a pipe is kept for the figures of later calls, in case its reader is slow."""
        if not self.is_a_pipe or sys.platform == "win32":
            return True
        descriptor = self._open_pipe()
        if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            return True
        capacity = _USUAL_PIPE_BYTES
        if sys.platform == "linux":
            capacity = fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ)
        unread = int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, b"    "), sys.byteorder)
        return unread + size <= capacity / 2

    def append(self, line: bytes) -> None:
        if self.is_a_pipe:
            self._append_to_pipe(line)
        else:
            self._append_to_file(line)

    def close(self) -> None:
        if self._holds_its_pipe() and self._pipe:
            os.close(self._pipe[0])
        self._pipe = None

    def _append_to_file(self, line: bytes) -> None:
        """It is opened for each line, so it may be deleted or rotated at any time."""
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT
        try:
            descriptor = os.open(self.path, flags, files.PRIVATE)
        except FileNotFoundError:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, flags, files.PRIVATE)
        try:
            status = os.fstat(descriptor)
            if status.st_mode & 0o077:
                self.path.chmod(status.st_mode & 0o700)
            # A line that a full disk or a crash tore must not take this one with it.
            if line and status.st_size not in (0, self._size) and _is_torn(descriptor):
                line = b"\n" + line
            _try_to_lock(descriptor, alone=False)
            if line and os.write(descriptor, line) < len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._size = status.st_size + len(line) if line else 0
        finally:
            os.close(descriptor)

    def _append_to_pipe(self, line: bytes) -> None:
        descriptor, line = self._open_pipe(), b"\n" + line if self._is_torn else line
        if hasattr(select, "poll"):  # a write would raise SIGPIPE, which may end the app
            (poll := select.poll()).register(descriptor, select.POLLOUT)
            if any(events & select.POLLERR for _, events in poll.poll(0)):
                raise OSError(errno.EPIPE, "its reader has left")
        self._is_torn = os.write(descriptor, line) < len(line)
        if self._is_torn:
            raise OSError(errno.EAGAIN, "its reader is too slow")

    def _open_pipe(self) -> int:
        """It stays open, since its reader would take a close for the end."""
        if not (self._holds_its_pipe() and self._pipe):
            descriptor = os.open(self.path, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0))
            self._pipe = descriptor, os.fstat(descriptor)
            if sys.platform == "linux":
                with contextlib.suppress(OSError):
                    fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, files.MIB)
        return self._pipe[0]

    def _holds_its_pipe(self) -> bool:
        """A daemon closes all that it has open, and the number may then be another file's."""
        try:
            return bool(self._pipe and os.path.samestat(os.fstat(self._pipe[0]), self._pipe[1]))
        except OSError:
            return False


def _is_torn(descriptor: int) -> bool:
    """A line that another writer is still adding has no end yet either."""

    def lacks_an_end() -> bool:
        os.lseek(descriptor, -1, os.SEEK_END)
        return os.read(descriptor, 1) != b"\n"

    return lacks_an_end() and _try_to_lock(descriptor, alone=True) and lacks_an_end()


def _try_to_lock(descriptor: int, *, alone: bool) -> bool:
    """False only if another writer holds the file."""
    if sys.platform != "win32":
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True
