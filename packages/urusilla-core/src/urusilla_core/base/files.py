"""Reading and writing files, with errors that a user can act on."""

import contextlib
import json
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError

MIB = 1024 * 1024
PRIVATE = 0o600
T = TypeVar("T")


class Closed(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A record in which an unknown field is an error."""


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except ValueError:
        raise InputError(f"{str(path)!r} is not a usable path. Correct it.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def check_file(path: Path, limit: int | None) -> None:
    with _reading(path):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file. Name a file.")
    if limit is not None and status.st_size > limit:
        raise InputError(f"{path} is over the limit of {limit // MIB} MiB. Use a smaller file.")


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    check_file(path, limit)
    with _reading(path):
        return path.read_bytes()


def read_text(path: Path, limit: int | None = None) -> str:
    return as_text(read_bytes(path, limit), path)


def as_text(data: bytes, path: Path, *, encoding: str | None = None, advice: str = "") -> str:
    """Text with \\n line ends. Unicode is recognised; any other encoding must be named."""
    detected = json.detect_encoding(data)
    encoding = encoding if encoding and detected == "utf-8" else detected
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: byte 0x{data[error.start]:02X} is not in the {encoding} "
            f"encoding. Save the file as UTF-8{advice}."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path, limit: int | None = None) -> Any:
    return canonical.load(read_text(path, limit), path)


def read_stored(path: Path, kind: type[T], version: str) -> T:
    return as_struct(read_document(path, version), kind, path)


def read_document(path: Path, *versions: str) -> dict[str, Any]:
    """One of our own files as it was stored. It must name one of these format versions."""
    document = read_json(path)
    found = document.get("format") if isinstance(document, dict) else None
    if not isinstance(document, dict) or found not in versions:
        raise InputError(
            f"{path} has the format {found!r}, not {versions[0]!r}. "
            "If a later release wrote it, upgrade urusilla-core."
        )
    return document


def as_struct(document: dict[str, Any], kind: type[T], path: Path) -> T:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not a valid {document['format']}: {error}.") from None


def as_document(record: object) -> dict[str, Any]:
    """A struct as the plain JSON data that its file would hold."""
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(record))
    return document


def open_privately(path: str | Path, flags: int) -> int:
    """An `opener`, for a new file that only its owner may read."""
    return os.open(path, flags, PRIVATE)


def write(path: Path, *pieces: str | bytes, is_private: bool = True) -> None:
    """Replace `path` in one step, so that a crash leaves the old file or the new one.

    Most files hold users' text, and are for their owner alone. Any other keeps its mode.
    """
    temporary = path.parent / f".{path.name}.{os.getpid()}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "wb", opener=open_privately if is_private else None) as file:
            if not is_private and path.exists():
                shutil.copymode(path, temporary)
            file.writelines(each.encode() if isinstance(each, str) else each for each in pieces)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def export(path: Path, content: str | bytes, mark: bytes) -> Path:
    """Write where the user says. Only an earlier export, which holds `mark`, is replaced."""
    if path.exists() and (old := read_bytes(path)) and (mark not in old or _is_a_log(old)):
        raise InputError(f"{path} is some other file, and was left as it is. Name a new path.")
    write(path, content)
    return path


def _is_a_log(content: bytes) -> bool:
    """It may quote any of our marks."""
    return content.startswith(b'{"format":"urusilla-lab-traffic/')


def sync_folder(folder: Path) -> None:
    """Make a new name in `folder` survive a power cut, where the system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def pretty_json(value: Any) -> bytes:
    return msgspec.json.format(canonical.minified(msgspec.to_builtins(value)).encode()) + b"\n"


def write_json(path: Path, value: Any, *, is_private: bool = True) -> None:
    """One of our own files. These can be large, and are not copied as plain data first."""
    write(path, msgspec.json.format(msgspec.json.encode(value)), b"\n", is_private=is_private)
