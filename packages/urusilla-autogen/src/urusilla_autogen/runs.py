"""Makes each run of a group chat one conversation. Importing this imports no framework."""

import contextlib
import sys
from collections.abc import AsyncGenerator
from typing import Any
from weakref import WeakKeyDictionary

from urusilla_core.runtime.patching import patches
from urusilla_core.runtime.rollout import Conversation, current, new_run, within_run

_runs: WeakKeyDictionary[Any, Conversation] = WeakKeyDictionary()  # by team, until it is reset
_running: dict[str, Conversation] = {}  # by a team's id


def run_of_the_caller() -> Conversation | None:
    """A runtime that the app started itself does not carry the scope of the team's `run`."""
    with contextlib.suppress(Exception):  # outside a team
        return _running.get(sys.modules["autogen_core"].MessageHandlerContext.agent_id().key)
    return None


def wrap_teams(module: Any) -> None:
    patches.wrap(module.BaseGroupChat, "run_stream", _as_one_conversation)
    for name in ("reset", "load_state"):
        patches.wrap(module.BaseGroupChat, name, _ending_its_conversation)


def _as_one_conversation(run_stream: Any) -> Any:
    async def running(team: Any, *arguments: Any, **options: Any) -> AsyncGenerator[Any, None]:
        run = current().conversation or run_of_the_caller() or _run_of(team)
        _running[key := getattr(team, "_team_id", "")] = run
        try:
            async with contextlib.aclosing(run_stream(team, *arguments, **options)) as stream:
                while True:
                    with within_run(run):  # not across a yield, where the app's own code runs
                        try:
                            item = await anext(stream)
                        except StopAsyncIteration:
                            return
                    yield item
        finally:
            _running.pop(key, None)

    return running


def _run_of(team: Any) -> Conversation:
    try:
        return _runs.setdefault(team, new_run())
    except TypeError:  # the app's own kind of team may have no hash
        return new_run()


def _ending_its_conversation(method: Any) -> Any:
    async def ending(team: Any, *arguments: Any, **options: Any) -> Any:
        result = await method(team, *arguments, **options)
        with contextlib.suppress(TypeError):
            _runs.pop(team, None)
        return result

    return ending
