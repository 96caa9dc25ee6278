"""A model backend that rewrites payloads on their way to the model."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from urusilla_core import InputError
from urusilla_core.traffic.rewriting import AppRewriter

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
    rewriter = AppRewriter(format, drop, teaching)

    def preprocess_messages(messages: list[Any]) -> list[Any]:
        messages = [dict(message) for message in preprocess(messages)]
        plain = [message for message in messages if isinstance(message.get("content"), str)]
        texts = rewriter.texts_to_send([(message["role"], message["content"]) for message in plain])
        for message, text in zip(plain, texts, strict=True):
            message["content"] = text
        return messages

    formatted = copy.copy(backend)
    vars(formatted)["preprocess_messages"] = preprocess_messages
    return formatted
