"""Records at the HTTP client inside AutoGen's OpenAI, Azure, Anthropic and Ollama clients.

Any other client is recorded from the event that it makes for AutoGen's logger.
"""

import contextlib
import pkgutil
from collections.abc import AsyncGenerator
from contextvars import ContextVar
from typing import Any

from autogen_agentchat.agents import BaseChatAgent
from autogen_core import MessageHandlerContext
from autogen_core.logging import LLMCallEvent, LLMStreamEndEvent, LLMStreamStartEvent

from urusilla_core.runtime import recording, rollout
from urusilla_core.runtime.calls import LoggedCall, autogen_agent_name, logged_call
from urusilla_core.runtime.http_tap import Taps, calling, current_call, during, patch

_CLIENTS = (
    "autogen_ext.models.openai:OpenAIChatCompletionClient",
    "autogen_ext.models.anthropic:AnthropicChatCompletionClient",
    "autogen_ext.models.ollama:OllamaChatCompletionClient",
)
# A stream's two events share no id, but they come from one task.
_stream_start: ContextVar[Any] = ContextVar("urusilla_stream_start", default=None)


def install(undoing: contextlib.ExitStack) -> None:
    taps = Taps("autogen", _agent)
    undoing.callback(taps.close)
    for name in _CLIENTS:
        try:
            client = next(c for c in pkgutil.resolve_name(name).__mro__ if "create" in vars(c))
        except Exception:  # its SDK is not installed, so the app does not use it
            continue
        patch(undoing, client, "create", lambda create: _recorded(create, taps))
        patch(undoing, client, "create_stream", lambda create: _recorded_stream(create, taps))
    for event in (LLMCallEvent, LLMStreamStartEvent, LLMStreamEndEvent):
        patch(undoing, event, "__init__", _overheard)


def _agent() -> str | None:
    if agent := calling(BaseChatAgent):
        return str(agent.name)
    with contextlib.suppress(RuntimeError):  # outside a team
        return autogen_agent_name(str(MessageHandlerContext.agent_id()))
    return None


def _recorded(create: Any, taps: Taps) -> Any:
    async def recorded(self: Any, *arguments: Any, **options: Any) -> Any:
        with during(taps.call_on(self)):
            return await create(self, *arguments, **options)

    return recorded


def _recorded_stream(create: Any, taps: Taps) -> Any:
    async def recorded(self: Any, *arguments: Any, **options: Any) -> AsyncGenerator[Any, None]:
        call = taps.call_on(self)
        async with contextlib.aclosing(create(self, *arguments, **options)) as stream:
            while True:
                with during(call):  # not across a yield, where the app's own code runs
                    try:
                        item = await anext(stream)
                    except StopAsyncIteration:
                        return
                yield item

    return recorded


def _overheard(initialise: Any) -> Any:
    """An event is made whether or not logging is on."""

    def overheard(self: Any, *arguments: Any, **options: Any) -> None:
        initialise(self, *arguments, **options)
        if (call := current_call.get()) and call.is_covered:
            return
        if isinstance(self, LLMStreamStartEvent):
            _stream_start.set(self.kwargs)
        else:
            recording.record("autogen", lambda: _describe(self), rollout.circumstances())

    return overheard


def _describe(event: LLMCallEvent | LLMStreamEndEvent) -> LoggedCall:
    request = _stream_start.get() if isinstance(event, LLMStreamEndEvent) else event.kwargs
    sent = {"messages": request["messages"], "tools": request.get("tools")}
    return logged_call(sent, event.kwargs["response"], agent=_agent())
