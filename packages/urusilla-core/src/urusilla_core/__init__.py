"""A referee for agent message formats. Each command of `urusilla-lab` is a function here."""

from typing import TYPE_CHECKING, Any

from urusilla_core.api import (
    audit,
    board,
    checklist,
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
    if name != "Policy":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from urusilla_core.policy.policy import Policy

    return Policy
