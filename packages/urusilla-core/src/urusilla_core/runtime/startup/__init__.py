"""Starts recording in a Python process that the `record` command runs, or that such a one starts.

Two things call `start`. A `.pth` file does so wherever this package is installed, whatever else
wraps the program. `sitecustomize`, from this folder on PYTHONPATH, reaches any other Python.
"""

import os

VARIABLE = "URUSILLA_LAB_RECORD"
_has_started = False


def start() -> None:
    global _has_started
    if not _has_started and VARIABLE in os.environ:
        from urusilla_core.runtime.launched import record_this_process

        record_this_process()
        _has_started = True


def start_early() -> None:
    """Not every folder is on the path yet. After a failure, `sitecustomize` tries again."""
    try:  # noqa: SIM105 (importing contextlib would slow every start)
        start()
    except Exception:
        pass
