"""Run studies on AutoGen's AssistantAgent. The framework loads only behind the gate."""

from functools import partial

import urusilla_core

__all__ = ["run", "run_sync"]

run = partial(urusilla_core.run, adapter="autogen")
run_sync = partial(urusilla_core.run_sync, adapter="autogen")
