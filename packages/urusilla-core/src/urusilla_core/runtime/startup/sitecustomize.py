"""Python imports this as it starts. It records the process, and gives way to the app's own."""

import atexit
import contextlib
import importlib.util
import json
import os
import sys


def _record() -> None:
    from urusilla_core import Policy, record, use
    from urusilla_core.runtime.recording import Recording

    job = json.loads(os.environ["URUSILLA_LAB_RECORD"])
    blocks = contextlib.ExitStack()
    atexit.register(blocks.close)
    recording: Recording = blocks.enter_context(record(job["log"]))
    recording.may_be_empty = True  # the command speaks for all of the program's processes
    if job["policy"]:
        blocks.enter_context(use(Policy.load(job["policy"]), share=job["share"]))


if __name__ == "sitecustomize":
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]  # noqa: PTH120
    try:
        _record()
    except Exception as error:
        # Any other Python cannot make a call that we see, and its output may be a tool's result.
        if any(map(importlib.util.find_spec, ("httpx", "httpx2"))):
            hint = " It needs urusilla-core installed." if isinstance(error, ImportError) else ""
            print(
                f"urusilla-lab is not set up in {sys.executable}: {error}.{hint}", file=sys.stderr
            )
    _ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _ours)
