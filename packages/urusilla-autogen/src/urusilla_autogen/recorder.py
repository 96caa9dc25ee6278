"""Tells the hook which AutoGen agent is calling. Importing this imports no framework.

A client that speaks no HTTP that the hook knows is recorded from its event for AutoGen's logger.
"""

import contextlib
import sys
from collections.abc import AsyncGenerator
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from urusilla_autogen.runs import run_of_the_caller, wrap_teams
from urusilla_core.runtime import hook, recording
from urusilla_core.runtime.calls import LoggedCall, autogen_agent_name, logged_call
from urusilla_core.runtime.patching import calling, patches
from urusilla_core.runtime.rollout import ModelCall, scope, within, within_run

# These send from a task of their own, whose stack shows no agent.
_CLIENTS = {
    "autogen_ext.models.openai": "OpenAIChatCompletionClient",
    "autogen_ext.models.anthropic": "AnthropicChatCompletionClient",
    "autogen_ext.models.ollama": "OllamaChatCompletionClient",
}
# A stream's two events share no id, but they come from one task.
_stream_start: ContextVar[Any] = ContextVar("urusilla_stream_start", default=None)
# Other clients, by id, since a dataclass has no hash.
_seen_by_the_hook: WeakValueDictionary[int, Any] = WeakValueDictionary()


def agent_name() -> str | None:
    with contextlib.suppress(Exception):  # outside a team
        if agent := calling("autogen_agentchat.agents", "BaseChatAgent"):
            return str(agent.name)
        return autogen_agent_name(str(sys.modules["autogen_core"].MessageHandlerContext.agent_id()))
    return None


def _calling_client() -> Any:
    return calling("autogen_core.models", "ChatCompletionClient")


def _find_call() -> ModelCall | None:
    if not (client := _calling_client()):
        return None
    _seen_by_the_hook[id(client)] = client
    return ModelCall("autogen", agent_name())


def _wrap_client(name: str, module: Any) -> None:
    client = next(each for each in getattr(module, name).__mro__ if "create" in vars(each))
    patches.wrap(client, "create", _named)
    patches.wrap(client, "create_stream", _named_stream)


def _named(create: Any) -> Any:
    async def named(self: Any, *arguments: Any, **options: Any) -> Any:
        with hook.model_call("autogen", agent_name()), within_run(run_of_the_caller()):
            return await create(self, *arguments, **options)

    return named


def _named_stream(create: Any) -> Any:
    async def named(self: Any, *arguments: Any, **options: Any) -> AsyncGenerator[Any, None]:
        call, run = ModelCall("autogen", agent_name()), run_of_the_caller()
        async with contextlib.aclosing(create(self, *arguments, **options)) as stream:
            while True:
                # Not across a yield, where the app's own code runs.
                with within(call=call), within_run(run):
                    try:
                        item = await anext(stream)
                    except StopAsyncIteration:
                        return
                yield item

    return named


def _wrap_events(module: Any) -> None:
    for name in ("LLMCallEvent", "LLMStreamStartEvent", "LLMStreamEndEvent"):
        patches.wrap(getattr(module, name), "__init__", _overheard)


def _overheard(initialise: Any) -> Any:
    """An event is made whether or not logging is on."""

    def overheard(self: Any, *arguments: Any, **options: Any) -> None:
        initialise(self, *arguments, **options)
        now = scope.get()
        if not recording.is_open() or (now.call and now.call.is_covered):
            return
        if self.kwargs["type"] == "LLMStreamStart":
            _stream_start.set(self.kwargs)
        elif id(_calling_client()) not in _seen_by_the_hook:
            request = _stream_start.get() if self.kwargs["type"] == "LLMStreamEnd" else self.kwargs
            describe = partial(_describe, request, self.kwargs["response"], agent_name())
            recording.record(describe, "autogen", now)

    return overheard


def _describe(request: Any, response: Any, agent: str | None) -> LoggedCall:
    sent = {"messages": request["messages"], "tools": request.get("tools")}
    return logged_call(sent, response, agent=agent)


for _module, _client in _CLIENTS.items():
    patches.register(_module, partial(_wrap_client, _client))
patches.register("autogen_agentchat.teams", wrap_teams)
patches.register("autogen_core.logging", _wrap_events)
hook.call_finders.append(_find_call)
