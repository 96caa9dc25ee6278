"""A model backend that rewrites payloads on their way to the model."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from urusilla_core import InputError
from urusilla_core.chat import Request, openai
from urusilla_core.policy.policy import Policy
from urusilla_core.traffic.applying import AppliedPolicy

Backend = TypeVar("Backend")


def with_format(
    backend: Backend, format: str, *, drop: Sequence[str] = (), teaching: str | None = None
) -> Backend:
    """A copy of `backend` that sends JSON and Python data in `format`."""
    if not (preprocess := getattr(backend, "preprocess_messages", None)):
        raise InputError(
            f"with_format takes one CAMEL model backend, and was given a {type(backend).__name__}. "
            "Call it on each model that ModelFactory.create returns."
        )
    applied = AppliedPolicy(Policy(format=format, drop=drop, teaching=teaching))

    def preprocess_messages(given: list[Any]) -> list[Any]:
        messages: list[Any] = preprocess(given)
        return applied.to_send(
            messages,
            lambda: Request(tuple(map(openai.read_message, messages))),
            lambda sent: [
                dict(old, content=new.content) if old.get("content") else old
                for old, new in zip(messages, sent.messages, strict=True)
            ],
        )

    formatted = copy.copy(backend)
    vars(formatted)["preprocess_messages"] = preprocess_messages
    return formatted
