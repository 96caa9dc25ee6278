"""Records by wrapping the public `run` and `arun` that CAMEL's model backends share."""

import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from functools import wraps
from typing import Any

import openai

from urusilla_camel.framework import BaseModelBackend, ChatAgent
from urusilla_core.traffic import recording
from urusilla_core.traffic.calls import LoggedCall, logged_call

_DEFAULT_ROLES = ("assistant", "system")


def install() -> Callable[[], None]:
    backend: Any = BaseModelBackend
    run, arun = backend.run, backend.arun

    @wraps(run)
    def recorded_run(self: Any, *arguments: Any, **options: Any) -> Any:
        return _Call(self, arguments, options).watch(run(self, *arguments, **options))

    @wraps(arun)
    async def recorded_arun(self: Any, *arguments: Any, **options: Any) -> Any:
        return _Call(self, arguments, options).watch(await arun(self, *arguments, **options))

    def uninstall() -> None:
        backend.run, backend.arun = run, arun

    backend.run, backend.arun = recorded_run, recorded_arun
    return uninstall


class _Call:
    def __init__(self, backend: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        names = ("messages", "response_format", "tools")
        self._request = dict(zip(names, arguments, strict=False)) | options
        self._backend, self._agent = backend, recording.calling(ChatAgent)

    def watch(self, result: Any) -> Any:
        """Returns what the caller should get: the result, or a stream with the same chunks."""
        if hasattr(result, "__anext__"):
            return self._async_stream(result)
        if hasattr(result, "__next__"):
            return self._stream(result)
        # A structured stream is read through a manager, so its reply cannot be seen from here.
        self._record(
            lambda: result.model_dump(warnings=False) if hasattr(result, "choices") else None
        )
        return result

    def _stream(self, stream: Iterator[Any]) -> Iterator[Any]:
        chunks = []
        try:
            for chunk in stream:
                chunks.append(chunk)
                yield chunk
        finally:
            self._record(lambda: _assembled(chunks))

    async def _async_stream(self, stream: AsyncIterator[Any]) -> AsyncIterator[Any]:
        chunks = []
        try:
            async for chunk in stream:
                chunks.append(chunk)
                yield chunk
        finally:
            self._record(lambda: _assembled(chunks))

    def _record(self, response: Callable[[], Any]) -> None:
        recording.record("camel", lambda: self._describe(response()))

    def _describe(self, response: Any) -> LoggedCall:
        backend, shape = self._backend, self._request.get("response_format")
        schema = shape and {
            "type": "json_schema",
            "json_schema": {"schema": _schema_as_sent(backend, shape)},
        }
        request = {
            "model": str(backend.model_type),
            "messages": backend.preprocess_messages(self._request["messages"]),
            "tools": self._request.get("tools") or backend.model_config_dict.get("tools"),
            "response_format": schema,
        }
        return logged_call(request, response, agent=self._agent and _name(self._agent))


def _schema_as_sent(backend: Any, shape: Any) -> Any:
    """OpenAI's SDK closes every object of a Pydantic class, for strict mode."""
    if isinstance(getattr(backend, "_async_client", None), openai.AsyncOpenAI):
        return openai.pydantic_function_tool(shape)["function"]["parameters"]
    return shape.model_json_schema()


def _name(agent: Any) -> str:
    """An id that the app did not choose is a new UUID for each agent, so the role says more."""
    try:
        uuid.UUID(agent.agent_id)
    except ValueError:
        return str(agent.agent_id)
    return "assistant" if agent.role_name.lower() in _DEFAULT_ROLES else str(agent.role_name)


def _assembled(chunks: list[Any]) -> dict[str, Any]:
    choices = [choice for chunk in chunks for choice in chunk.choices[:1]]
    calls: dict[int, dict[str, str]] = {}
    for piece in (call for choice in choices for call in choice.delta.tool_calls or ()):
        call = calls.setdefault(piece.index, {"id": piece.id, "name": "", "arguments": ""})
        for name in ("name", "arguments"):
            call[name] += getattr(piece.function, name, None) or ""
    text = "".join(choice.delta.content or "" for choice in choices)
    is_whole = any(choice.finish_reason for choice in choices)
    usage = next((chunk.usage for chunk in reversed(chunks) if chunk.usage), None)
    return {
        "message": {"content": text, "tool_calls": list(calls.values())} if is_whole else None,
        "usage": usage and usage.model_dump(),
    }
