"""Record, study and apply message formats in AutoGen. Importing this imports no framework."""

import importlib
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import urusilla_core

if TYPE_CHECKING:
    from urusilla_autogen.applying import FormatContext
    from urusilla_autogen.policy_client import PolicyClient, with_policy
    from urusilla_core.runtime.recording import Recording

    run = partial(urusilla_core.run, adapter="autogen")
    run_sync = partial(urusilla_core.run_sync, adapter="autogen")

__all__ = ["FormatContext", "PolicyClient", "record", "run", "run_sync", "with_policy"]

# These import AutoGen, and so are loaded when first asked for.
_MODULES = {
    "FormatContext": "applying",
    "PolicyClient": "policy_client",
    "with_policy": "policy_client",
}


def record(path: str | Path, *, text: bool = True) -> "AbstractContextManager[Recording]":
    """As `urusilla_core.record`, without the calls that another framework makes."""
    from urusilla_core.runtime.hook import recording_of

    return recording_of("autogen", path, text=text)


def __getattr__(name: str) -> Any:
    if name in ("run", "run_sync"):
        return partial(getattr(urusilla_core, name), adapter="autogen")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
