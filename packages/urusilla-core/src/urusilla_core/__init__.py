"""A referee for what agents send to their models. Each command is a function here."""

import importlib
from typing import TYPE_CHECKING, Any

from urusilla_core.api import (
    audit,
    board,
    checklist,
    compare,
    convert,
    demo,
    fetch,
    import_files,
    init,
    preflight,
    report,
    run,
    run_sync,
    trace,
    validate,
    verify,
)
from urusilla_core.errors import (
    ClientRefused,
    DecodeError,
    GateClosed,
    InputError,
    RunStopped,
    UrusillaError,
    ValidationError,
    VerificationError,
)

if TYPE_CHECKING:
    from urusilla_core.policy.policy import Policy
    from urusilla_core.traffic.rollout import conversation

_MODULES = {"Policy": "policy.policy", "conversation": "traffic.rollout"}

__all__ = [
    "ClientRefused",
    "DecodeError",
    "GateClosed",
    "InputError",
    "Policy",
    "RunStopped",
    "UrusillaError",
    "ValidationError",
    "VerificationError",
    "audit",
    "board",
    "checklist",
    "compare",
    "conversation",
    "convert",
    "demo",
    "fetch",
    "import_files",
    "init",
    "preflight",
    "report",
    "run",
    "run_sync",
    "trace",
    "validate",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Imported when first asked for, which keeps `--help` quick."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
