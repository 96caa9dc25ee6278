"""Passes to Anthropic's SDK what both frameworks drop on the way there."""

from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

from urusilla_core.base.canonical import is_number
from urusilla_core.chat import anthropic
from urusilla_core.running.wire.requests import Wanted


def is_anthropic(client: Any) -> bool:
    return "anthropic" in type(client).__module__


def version_advice(cause: str) -> str:
    """For a client of Anthropic's that was refused for this cause."""
    try:
        version = metadata.version("anthropic")
    except metadata.PackageNotFoundError:
        return " (anthropic is not installed: pip install anthropic)"
    if version.startswith("0.") or "TypeError" not in cause:
        return ""
    return (
        f" (this framework cannot use anthropic {version}. Use --adapter autogen, or in an "
        'environment apart from your app\'s: pip install "anthropic<1")'
    )


def install(sdk: Any, wanted_now: Callable[[], Wanted | None]) -> None:
    for messages in (sdk.messages, sdk.beta.messages):
        messages.create = partial(_create, messages.create, wanted_now)


def _create(create: Any, wanted_now: Callable[[], Wanted | None], **request: Any) -> Any:
    if (wanted := wanted_now()) is None:
        return create(**request)
    if not request.get("tools"):  # AutoGen adds both after a tool's result
        request.pop("tools", None)
        request.pop("tool_choice", None)
    extra = {name: value for name, value in wanted.model.extra.items() if name not in request}
    # From 1.0 on, the SDK has no arguments for these, and the frameworks still pass them.
    sampling = {name: request.pop(name, None) for name in ("temperature", "top_p", "top_k")}
    extra |= {name: value for name, value in sampling.items() if is_number(value)}
    if described := (wanted.request.response_format or {}).get("json_schema"):
        shape = {"type": "json_schema", "schema": described.get("schema")}
        extra["output_config"] = extra.get("output_config", {}) | {"format": shape}
    if not wanted.is_plain_dialogue:
        extra |= anthropic.write_prompt(wanted.request)
    # With no timeout of its own, the SDK refuses a large output limit unless it may stream.
    request["timeout"] = wanted.model.timeout_s
    return create(**request | {"extra_body": extra | (request.get("extra_body") or {})})
