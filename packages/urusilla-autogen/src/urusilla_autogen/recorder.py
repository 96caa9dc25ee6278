"""Records through AutoGen's event logger."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from autogen_agentchat.agents import BaseChatAgent
from autogen_core import EVENT_LOGGER_NAME
from autogen_core.logging import LLMCallEvent, LLMStreamEndEvent, LLMStreamStartEvent

from urusilla_core.traffic import recording
from urusilla_core.traffic.calls import LoggedCall, logged_call
from urusilla_core.traffic.readers.autogen import agent_name


def install() -> Callable[[], None]:
    logger = logging.getLogger(EVENT_LOGGER_NAME)
    own_level, listener = logger.level, _Listener(logger.getEffectiveLevel())
    logger.filters.insert(0, listener)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))

    def uninstall() -> None:
        logger.removeFilter(listener)
        logger.setLevel(own_level)

    return uninstall


class _Listener(logging.Filter):
    """A filter and not a handler, so that the app's own logs get no more than before."""

    def __init__(self, apps_level: int) -> None:
        super().__init__()
        self._apps_level = apps_level
        # A stream's two events share no id, but they come from one task and one agent.
        self._streams: WeakKeyDictionary[Any, dict[int, Any]] = WeakKeyDictionary()

    def filter(self, record: logging.LogRecord) -> bool:
        event = record.msg
        if isinstance(event, LLMCallEvent | LLMStreamEndEvent):
            recording.record("autogen", lambda: self._describe(event))
        elif isinstance(event, LLMStreamStartEvent):
            with contextlib.suppress(RuntimeError, TypeError):  # outside any task
                started = self._streams.setdefault(asyncio.current_task(), {})
                started[id(recording.calling(BaseChatAgent))] = event.kwargs
        return record.levelno >= self._apps_level

    def _describe(self, event: LLMCallEvent | LLMStreamEndEvent) -> LoggedCall:
        agent, request = recording.calling(BaseChatAgent), event.kwargs
        if isinstance(event, LLMStreamEndEvent):
            request = self._streams[asyncio.current_task()].pop(id(agent))
        return logged_call(
            {"messages": request["messages"], "tools": request.get("tools")},
            event.kwargs["response"],
            agent=agent.name if agent else agent_name(request["agent_id"]),
        )
