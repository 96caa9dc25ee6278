"""Makes each run of a society one conversation, and names its agents. It imports no framework."""

import contextlib
import inspect
import uuid
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from urusilla_core.base import canonical
from urusilla_core.runtime.patching import patches
from urusilla_core.runtime.rollout import Conversation, current, new_run, within_run

_DEFAULT_ROLES = ("assistant", "system", "user")
_LONGEST_NAME = 60

_runs: WeakKeyDictionary[Any, Conversation] = WeakKeyDictionary()  # by society
_has_begun: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
_places: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # by agent, its name in a workforce


def name_of(agent: Any) -> str:
    """An id that the app did not choose is a new UUID for each agent, so the role says more."""
    try:
        uuid.UUID(str(agent.agent_id))
    except ValueError:
        return str(agent.agent_id)
    role = "assistant" if agent.role_name.lower() in _DEFAULT_ROLES else str(agent.role_name)
    return _places.get(agent, role)


def _name(agent: Any, like: Any, otherwise: str) -> None:
    own = name_of(like)
    _places[agent] = otherwise if own == "assistant" else own


def _in_a_run(run_of: Callable[[Any], Conversation]) -> Callable[[Any], Any]:
    def found(society: Any) -> Conversation | None:
        with contextlib.suppress(Exception):
            return run_of(society)
        return None

    def wrap(method: Any) -> Any:
        def running(society: Any, *arguments: Any, **options: Any) -> Any:
            with within_run(run := found(society)):
                result = method(society, *arguments, **options)
            # A decorator may hide that the method is async.
            return _awaited_in(run, result) if inspect.iscoroutine(result) else result

        async def running_async(society: Any, *arguments: Any, **options: Any) -> Any:
            with within_run(found(society)):
                return await method(society, *arguments, **options)

        return running_async if inspect.iscoroutinefunction(method) else running

    return wrap


async def _awaited_in(run: Conversation | None, coroutine: Any) -> Any:
    with within_run(run):
        return await coroutine


def _same_run(society: Any) -> Conversation:
    return _runs.setdefault(society, new_run())


def _next_chat(society: Any) -> Conversation:
    """The first goes on from the calls that specified its task. A later one resets the agents."""
    if _has_begun.get(society):
        _runs[society] = new_run()
    _has_begun[society] = True
    return _same_run(society)


def wrap_role_play(module: Any) -> None:
    for name in ("__init__", "step", "astep"):
        patches.wrap(module.RolePlaying, name, _in_a_run(_same_run))
    for name in ("init_chat", "ainit_chat"):
        patches.wrap(module.RolePlaying, name, _in_a_run(_next_chat))


def _hand_over(workforce: Any) -> Conversation:
    """Inside an event loop, `process_task` goes on in a thread that lacks the caller's scope."""
    _runs[workforce] = current().conversation or new_run()
    return _runs[workforce]


def _next_job(workforce: Any) -> Conversation:
    _name_its_managers(workforce)
    return _runs.pop(workforce, None) or new_run()


def _name_its_managers(workforce: Any) -> None:
    _name(workforce.coordinator_agent, workforce.coordinator_agent, "coordinator")
    _name(workforce.task_agent, workforce.task_agent, "planner")
    for child in workforce._children:
        if hasattr(child, "coordinator_agent"):
            _name_its_managers(child)


def _named_as_its_worker(take_an_agent: Any) -> Any:
    """Each task goes to a clone, which has lost any id that the app chose."""

    async def named(worker: Any, *arguments: Any, **options: Any) -> Any:
        agent = await take_an_agent(worker, *arguments, **options)
        with contextlib.suppress(Exception):
            described = canonical.clip(" ".join(worker.description.split()), _LONGEST_NAME)
            _name(agent, worker.worker, described)
        return agent

    return named


def wrap_workforce(module: Any) -> None:
    patches.wrap(module.Workforce, "process_task", _in_a_run(_hand_over))
    patches.wrap(module.Workforce, "process_task_async", _in_a_run(_next_job))
    patches.wrap(module.SingleAgentWorker, "_get_worker_agent", _named_as_its_worker)
