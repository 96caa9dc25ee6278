"""Records at the HTTP client inside a backend's OpenAI or Anthropic SDK.

A backend with another SDK is recorded from what its `run` and `arun` take and return.
"""

import contextlib
import uuid
from collections.abc import AsyncIterator, Iterator
from typing import Any

from urusilla_camel.framework import BaseModelBackend, ChatAgent
from urusilla_camel.threads import carry_conversations
from urusilla_core.chat import streams
from urusilla_core.runtime import recording, rollout
from urusilla_core.runtime.calls import LoggedCall, logged_call
from urusilla_core.runtime.http_tap import ModelCall, Taps, calling, during, patch

_DEFAULT_ROLES = ("assistant", "system")


def install(undoing: contextlib.ExitStack) -> None:
    carry_conversations()
    taps = Taps("camel", _agent)
    undoing.callback(taps.close)

    def recorded(run: Any) -> Any:
        def recorded_run(self: Any, *arguments: Any, **options: Any) -> Any:
            with during(call := taps.call_on(self)):
                result = run(self, *arguments, **options)
            return (
                result
                if call.is_covered
                else _Untapped(self, call, arguments, options).watch(result)
            )

        return recorded_run

    def recorded_async(arun: Any) -> Any:
        async def recorded_arun(self: Any, *arguments: Any, **options: Any) -> Any:
            with during(call := taps.call_on(self)):
                result = await arun(self, *arguments, **options)
            return (
                result
                if call.is_covered
                else _Untapped(self, call, arguments, options).watch(result)
            )

        return recorded_arun

    patch(undoing, BaseModelBackend, "run", recorded)
    patch(undoing, BaseModelBackend, "arun", recorded_async)


def _agent() -> str | None:
    agent = calling(ChatAgent)
    return agent and _name(agent)


def _name(agent: Any) -> str:
    """An id that the app did not choose is a new UUID for each agent, so the role says more."""
    try:
        uuid.UUID(agent.agent_id)
    except ValueError:
        return str(agent.agent_id)
    return "assistant" if agent.role_name.lower() in _DEFAULT_ROLES else str(agent.role_name)


class _Untapped:
    def __init__(
        self, backend: Any, call: ModelCall, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        names = ("messages", "response_format", "tools")
        self._request = dict(zip(names, arguments, strict=False)) | options
        self._backend, self._agent = backend, call.agent
        self._circumstances = rollout.circumstances()

    def watch(self, result: Any) -> Any:
        """Returns what the caller should get: the result, or a stream with the same chunks."""
        if hasattr(result, "__anext__"):
            return _AsyncStream(result, self)
        if hasattr(result, "__next__"):
            return _Stream(result, self)
        self.record(result)
        return result

    def record(self, result: Any) -> None:
        recording.record("camel", lambda: self._describe(result), self._circumstances)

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
        self._stream, self._call = stream, call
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
