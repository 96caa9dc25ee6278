"""Model backends that apply a policy to what they send. The agent's memory keeps the originals."""

import copy
import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from openai.lib.streaming.chat import AsyncChatCompletionStreamManager, ChatCompletionStreamManager

from urusilla_camel.recorder import agent_name, carry_scopes
from urusilla_core import InputError
from urusilla_core.chat import Body, Request, openai
from urusilla_core.runtime import hook
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.rollout import AppliedPolicy

Backend = TypeVar("Backend")


class _Call(NamedTuple):
    backend: Any
    messages: list[Any]
    tools: list[Any] | None


class _Route(NamedTuple):
    """What a wrapped `run` or `arun` does: apply these, and then call the method."""

    policies: tuple[AppliedPolicy, ...]
    patched: Callable[..., Any] | None  # a method that the app had put on this one object


_routes: WeakKeyDictionary[Callable[..., Any], _Route] = WeakKeyDictionary()


def with_policy(backend: Backend, policy: Policy, *, share: float = 1) -> Backend:
    """A copy of `backend` that applies `policy` to every request, of any agent that shares it.

    With a `share` below 1, only that share of conversations get it.
    """
    _check(backend, "with_policy")
    applied = AppliedPolicy(policy, share)
    carry_scopes(importlib.import_module("camel.agents"))
    return _wrap(copy.copy(backend), applied)


def _wrap(backend: Backend, *added: AppliedPolicy) -> Backend:
    def run(*arguments: Any, **options: Any) -> Any:
        with hook.applying(*_routes[run].policies):
            result = _send(backend, "run", _routes[run], *arguments, **options)
        return _sent_under(_routes[run].policies, result)

    async def arun(*arguments: Any, **options: Any) -> Any:
        with hook.applying(*_routes[arun].policies):
            result = await _send(backend, "arun", _routes[arun], *arguments, **options)
        return _sent_under(_routes[arun].policies, result)

    fields = vars(backend)
    for name, method in ("run", run), ("arun", arun):
        present = fields.get(name)
        policies, patched = _routes[present] if present and present in _routes else ((), present)
        fields[name], _routes[method] = method, _Route((*added, *policies), patched)
    # `copy` calls this, so that a copy sends with its own settings and not with these.
    fields["__reduce_ex__"] = lambda _: (_copied, (type(backend), fields))
    return backend


def _copied(kind: type[Backend], fields: dict[str, Any]) -> Backend:
    backend = object.__new__(kind)
    vars(backend).update(fields)
    return _wrap(backend)


def _send(
    backend: Any, name: str, route: _Route, /, messages: list[Any], *arguments: Any, **options: Any
) -> Any:
    """Arguments go on as they came, since the app's own method may take them in no other way."""
    tools = arguments[1] if len(arguments) > 1 else options.get("tools")
    call = _Call(backend, messages, tools)
    if not hook.can_rewrite(backend):
        for each in route.policies:
            call = _to_send(each, call)
    if len(arguments) > 1:
        arguments = arguments[0], call.tools, *arguments[2:]
    elif call.tools is not tools:
        options["tools"] = call.tools
    method = route.patched or partial(getattr(type(backend), name), call.backend)
    return method(call.messages, *arguments, **options)


def _to_send(applied: AppliedPolicy, call: _Call) -> _Call:
    settings = call.backend.model_config_dict
    body = {
        "messages": call.messages,
        "tools": settings.get("tools") if call.tools is None else call.tools,
        "tool_choice": settings.get("tool_choice"),
    }
    return applied.to_send(
        call,
        lambda: openai.OpenAi().read_request(body),
        lambda read, sent: _changed(call.backend, body, read, sent),
        agent_name(),
    )


def _changed(backend: Any, body: Body, read: Request, sent: Request) -> _Call:
    new, settings = openai.OpenAi().write_back(body, read, sent), backend.model_config_dict
    if sent.tool_choice != read.tool_choice or (read.tools and not sent.tools):
        # CAMEL would take these from its settings again.
        stale = (
            ("tools", "tool_choice")
            if sent.tools
            else ("tools", "tool_choice", "parallel_tool_calls")
        )
        backend = copy.copy(backend)
        backend.model_config_dict = {k: v for k, v in settings.items() if k not in stale}
        if sent.tool_choice:
            backend.model_config_dict["tool_choice"] = sent.tool_choice
    return _Call(backend, new["messages"], new.get("tools"))


def _sent_under(policies: tuple[AppliedPolicy, ...], result: Any) -> Any:
    """A stream of structured output sends its request when it is entered, after `run` returns."""
    if isinstance(result, ChatCompletionStreamManager):
        return _Manager(result, policies)
    if isinstance(result, AsyncChatCompletionStreamManager):
        return _AsyncManager(result, policies)
    return result


class _Deferred:
    def __init__(self, manager: Any, policies: tuple[AppliedPolicy, ...]) -> None:
        self._manager = manager
        self._policies = policies


class _Manager(_Deferred, ChatCompletionStreamManager[Any]):
    def __enter__(self) -> Any:
        with hook.applying(*self._policies):
            return self._manager.__enter__()

    def __exit__(self, *trouble: object) -> None:
        self._manager.__exit__(*trouble)


class _AsyncManager(_Deferred, AsyncChatCompletionStreamManager[Any]):
    async def __aenter__(self) -> Any:
        with hook.applying(*self._policies):
            return await self._manager.__aenter__()

    async def __aexit__(self, *trouble: object) -> None:
        await self._manager.__aexit__(*trouble)


def with_format(
    backend: Backend, format: str, *, drop: Sequence[str] = (), teaching: str | None = None
) -> Backend:
    """A copy of `backend` that sends JSON and Python data in `format`."""
    _check(backend, "with_format")
    return with_policy(backend, Policy(format=format, drop=drop, teaching=teaching))


def _check(backend: object, function: str) -> None:
    if not hasattr(backend, "preprocess_messages"):
        raise InputError(
            f"{function} takes one CAMEL model backend, and was given a {type(backend).__name__}. "
            "Call it on each model that ModelFactory.create returns."
        )
