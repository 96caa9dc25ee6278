"""A model backend that rewrites payloads on their way to the model."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from urusilla_core import InputError
from urusilla_core.chat import Message, Request
from urusilla_core.policy.policy import Policy
from urusilla_core.traffic.applying import apply_in_app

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
    policy = Policy(format=format, drop=drop, teaching=teaching)

    def preprocess_messages(messages: list[Any]) -> list[Any]:
        messages = [dict(message) for message in preprocess(messages)]
        plain = [message for message in messages if isinstance(message.get("content"), str)]
        request = Request(tuple(Message(each["role"], each["content"]) for each in plain))
        for message, sent in zip(plain, apply_in_app(policy, request).messages, strict=True):
            message["content"] = sent.text
        return messages

    formatted = copy.copy(backend)
    vars(formatted)["preprocess_messages"] = preprocess_messages
    return formatted
