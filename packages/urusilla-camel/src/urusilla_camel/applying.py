"""Model backends that apply a policy to what they send. The agent's memory keeps the originals."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from urusilla_camel.threads import carry_conversations
from urusilla_core import InputError
from urusilla_core.chat import Body, Request, openai
from urusilla_core.policy.policy import Policy
from urusilla_core.traffic.applying import AppliedPolicy, one_call

Backend = TypeVar("Backend")


class _Call(NamedTuple):
    backend: Any
    messages: list[Any]
    tools: list[Any] | None


def with_policy(backend: Backend, policy: Policy, *, share: float = 1) -> Backend:
    """A copy of `backend` that applies `policy` to every request, of any agent that shares it.

    With a `share` below 1, only that share of conversations get it.
    """
    _check(backend, "with_policy")
    wrapped = copy.copy(backend)
    policies = AppliedPolicy(policy, share), *vars(backend).get("_urusilla_policies", ())
    if share < 1:
        carry_conversations()
    # A method that the app has put on this one object is kept.
    patched = vars(backend).get("_urusilla_patched", dict(vars(backend)))
    patched = {name: patched[name] for name in ("run", "arun") if name in patched}

    def send(method: str, messages: list[Any], response_format: Any, tools: Any) -> Any:
        call = _Call(wrapped, messages, tools)
        for each in policies:
            call = _to_send(each, call)
        function = patched.get(method) or partial(getattr(type(wrapped), method), call.backend)
        return function(call.messages, response_format, call.tools)

    def run(messages: list[Any], response_format: Any = None, tools: Any = None) -> Any:
        with one_call():
            return send("run", messages, response_format, tools)

    async def arun(messages: list[Any], response_format: Any = None, tools: Any = None) -> Any:
        with one_call():
            return await send("arun", messages, response_format, tools)

    vars(wrapped).update(run=run, arun=arun, _urusilla_policies=policies, _urusilla_patched=patched)
    return wrapped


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
    )


def _changed(backend: Any, body: Body, read: Request, sent: Request) -> _Call:
    new, settings = openai.with_changes(body, read, sent), backend.model_config_dict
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
