"""A referee for what agents send to their models. Each command is a function here.

Each is imported when first asked for, so an app that records or applies a policy loads no more.
"""

import importlib
from typing import TYPE_CHECKING, Any

from urusilla_core.base.errors import (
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
    from urusilla_core.api.logs import audit, compare
    from urusilla_core.api.new_study import init
    from urusilla_core.api.studies import preflight, report, run, run_sync
    from urusilla_core.base.downloads import fetch
    from urusilla_core.cli.demo.tour import demo
    from urusilla_core.lab.evidence.conversion import checklist, convert
    from urusilla_core.lab.evidence.library import board, import_files
    from urusilla_core.lab.evidence.trace import trace
    from urusilla_core.lab.evidence.validation import validate
    from urusilla_core.lab.evidence.verification import verify
    from urusilla_core.runtime.hook import record, use
    from urusilla_core.runtime.policy.policy import Policy
    from urusilla_core.runtime.rollout import agent, conversation

_NAMES_BY_MODULE = {
    "api.logs": ("audit", "compare"),
    "api.new_study": ("init",),
    "api.studies": ("preflight", "report", "run", "run_sync"),
    "base.downloads": ("fetch",),
    "cli.demo.tour": ("demo",),
    "lab.evidence.conversion": ("checklist", "convert"),
    "lab.evidence.library": ("board", "import_files"),
    "lab.evidence.trace": ("trace",),
    "lab.evidence.validation": ("validate",),
    "lab.evidence.verification": ("verify",),
    "runtime.policy.policy": ("Policy",),
    "runtime.hook": ("record", "use"),
    "runtime.rollout": ("agent", "conversation"),
}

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
    "agent",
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
    "record",
    "report",
    "run",
    "run_sync",
    "trace",
    "use",
    "validate",
    "verify",
]


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
