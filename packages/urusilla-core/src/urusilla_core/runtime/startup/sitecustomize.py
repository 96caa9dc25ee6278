"""Python imports this as it starts. It records the process, and gives way to the app's own."""

import importlib.util
import os
import sys

if __name__ == "sitecustomize":
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]  # noqa: PTH120
    try:
        from urusilla_core.runtime.startup import start

        start()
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
