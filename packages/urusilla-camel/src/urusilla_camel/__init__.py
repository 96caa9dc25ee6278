"""Record, study and apply message formats in CAMEL. Importing this imports no framework."""

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import urusilla_core

if TYPE_CHECKING:
    from urusilla_camel.applying import with_format, with_policy
    from urusilla_core.runtime.recording import Recording

    run = partial(urusilla_core.run, adapter="camel")
    run_sync = partial(urusilla_core.run_sync, adapter="camel")

__all__ = ["record", "run", "run_sync", "with_format", "with_policy"]


def record(path: str | Path, *, text: bool = True) -> "AbstractContextManager[Recording]":
    """As `urusilla_core.record`, without the calls that another framework makes."""
    from urusilla_core.runtime.hook import recording_of

    return recording_of("camel", path, text=text)


def __getattr__(name: str) -> Any:
    if name in ("run", "run_sync"):
        return partial(getattr(urusilla_core, name), adapter="camel")
    if name not in ("with_format", "with_policy"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from urusilla_camel import applying

    return getattr(applying, name)
