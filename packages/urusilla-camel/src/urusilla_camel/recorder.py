"""Tells the hook which CAMEL agent is calling. Importing this imports no framework.

A backend that speaks no HTTP that the hook knows is recorded from what it takes and returns.
"""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from urusilla_camel import runs
from urusilla_core.chat import streams
from urusilla_core.runtime import hook, recording
from urusilla_core.runtime.calls import LoggedCall, logged_call
from urusilla_core.runtime.patching import calling, patches
from urusilla_core.runtime.rollout import ModelCall, scope, within


def _wrap_backends(models: Any) -> None:
    def watched(backend: Any, call: ModelCall, result: Any, *request: Any) -> Any:
        if call.is_covered or hook.can_rewrite(backend) or not recording.is_open():
            return result
        return _Untapped(backend, call, *request).watch(result)

    def named(run: Any) -> Any:
        def named_run(self: Any, *arguments: Any, **options: Any) -> Any:
            with hook.model_call("camel", agent_name()) as call:
                result = run(self, *arguments, **options)
            return watched(self, call, result, arguments, options)

        return named_run

    def named_async(arun: Any) -> Any:
        async def named_arun(self: Any, *arguments: Any, **options: Any) -> Any:
            with hook.model_call("camel", agent_name()) as call:
                result = await arun(self, *arguments, **options)
            return watched(self, call, result, arguments, options)

        return named_arun

    patches.wrap(models.BaseModelBackend, "run", named)
    patches.wrap(models.BaseModelBackend, "arun", named_async)


class _InCallersScope:
    """A method that is looked up in one thread and called in another."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        bound, now = self._method.__get__(agent, owner), scope.get()
        if not (now.conversation or now.agent or now.used):
            return bound

        def carried(*arguments: Any, **options: Any) -> Any:
            with within(conversation=now.conversation, agent=now.agent, used=now.used):
                return bound(*arguments, **options)

        return carried


def carry_scopes(agents: Any) -> None:
    """With a `step_timeout`, which is its default, a ChatAgent runs each step in a new thread.

    This stays for good, and changes nothing outside our blocks.
    """
    step = vars(agents.ChatAgent).get("_step_impl")
    if step and not isinstance(step, _InCallersScope):
        agents.ChatAgent._step_impl = _InCallersScope(step)


def agent_name() -> str | None:
    with contextlib.suppress(Exception):
        if agent := calling("camel.agents", "ChatAgent"):
            return runs.name_of(agent)
    return None


def _find_call() -> ModelCall | None:
    """A stream of structured output is sent after `run` has returned."""
    return ModelCall("camel", name) if (name := agent_name()) else None


class _Untapped:
    def __init__(
        self, backend: Any, call: ModelCall, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        names = ("messages", "response_format", "tools")
        self._request = dict(zip(names, arguments, strict=False)) | options
        self._backend = backend
        self._agent = call.agent
        self._scope = scope.get()

    def watch(self, result: Any) -> Any:
        """Returns what the caller should get: the result, or a stream with the same chunks."""
        if hasattr(result, "__anext__"):
            return _AsyncStream(result, self)
        if hasattr(result, "__next__"):
            return _Stream(result, self)
        self.record(result)
        return result

    def record(self, result: Any) -> None:
        recording.record(lambda: self._describe(result), "camel", self._scope)

    def _describe(self, result: Any) -> LoggedCall:
        backend, settings = self._backend, self._backend.model_config_dict
        shape = self._request.get("response_format") or settings.get("response_format")
        if hasattr(shape, "model_json_schema"):
            shape = {"type": "json_schema", "json_schema": {"schema": shape.model_json_schema()}}
        request = {
            name: settings[name]
            for name in ("temperature", "max_tokens", "tool_choice")
            if name in settings
        } | {
            "model": str(backend.model_type),
            "messages": backend.preprocess_messages(self._request["messages"]),
            "tools": self._request.get("tools") or settings.get("tools"),
            "response_format": shape,
        }
        if isinstance(result, list):
            response = streams.from_chunks([chunk.model_dump(warnings=False) for chunk in result])
        else:
            response = result.model_dump(warnings=False) if hasattr(result, "choices") else {}
        return logged_call(request, response, agent=self._agent)


class _Overheard:
    """A stream that keeps its chunks, and is in every other way the one that it wraps."""

    def __init__(self, stream: Any, call: _Untapped) -> None:
        self._stream = stream
        self._call = call
        self._chunks: list[Any] | None = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _keep(self, chunk: Any) -> Any:
        if self._chunks is not None:
            self._chunks.append(chunk)
        return chunk

    def _finish(self) -> None:
        chunks, self._chunks = self._chunks, None
        if chunks is not None:
            self._call.record(chunks)


class _Stream(_Overheard, Iterator[Any]):
    def __next__(self) -> Any:
        try:
            return self._keep(next(self._stream))
        except BaseException:
            self._finish()
            raise

    def __enter__(self) -> "_Stream":
        self._stream.__enter__()
        return self

    def __exit__(self, *trouble: object) -> Any:
        self._finish()
        return self._stream.__exit__(*trouble)


class _AsyncStream(_Overheard, AsyncIterator[Any]):
    async def __anext__(self) -> Any:
        try:
            return self._keep(await anext(self._stream))
        except BaseException:
            self._finish()
            raise

    async def __aenter__(self) -> "_AsyncStream":
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *trouble: object) -> Any:
        self._finish()
        return await self._stream.__aexit__(*trouble)


patches.register("camel.models", _wrap_backends)
patches.register("camel.societies", runs.wrap_role_play)
patches.register("camel.societies.workforce", runs.wrap_workforce)
patches.register("camel.agents", carry_scopes)
hook.call_finders.append(_find_call)
