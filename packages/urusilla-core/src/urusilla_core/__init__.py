"""A referee for agent message formats. Each command of `urusilla-lab` is a function here."""

from urusilla_core.api import (
    demo,
    fetch,
    init,
    preflight,
    report,
    run,
    run_sync,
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

__all__ = [
    "ClientRefused",
    "DecodeError",
    "GateClosed",
    "InputError",
    "RunStopped",
    "UrusillaError",
    "ValidationError",
    "VerificationError",
    "demo",
    "fetch",
    "init",
    "preflight",
    "report",
    "run",
    "run_sync",
]
