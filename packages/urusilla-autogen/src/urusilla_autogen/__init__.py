"""Record, study and apply message formats in AutoGen. Importing this imports no framework."""

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import urusilla_core

if TYPE_CHECKING:
    from urusilla_autogen.applying import FormatContext
    from urusilla_core.traffic.recording import Recording

__all__ = ["FormatContext", "record", "run", "run_sync"]

run = partial(urusilla_core.run, adapter="autogen")
run_sync = partial(urusilla_core.run_sync, adapter="autogen")


def record(path: str | Path) -> "AbstractContextManager[Recording]":
    """Inside this block, every model call that AutoGen makes is added to the file at `path`."""
    from urusilla_autogen.recorder import install
    from urusilla_core.traffic.recording import recording

    return recording(path, "autogen", install)


def __getattr__(name: str) -> Any:
    if name != "FormatContext":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from urusilla_autogen.applying import FormatContext

    return FormatContext
