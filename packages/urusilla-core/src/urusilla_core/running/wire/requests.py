"""Holds the request that is about to leave against the plan."""

from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from urusilla_core.base import canonical
from urusilla_core.base.errors import ClientRefused
from urusilla_core.chat import Body, Message, Request
from urusilla_core.chat.shapes import APIS
from urusilla_core.chat.wire import MISSHAPEN, Api, ProtocolName
from urusilla_core.study.settings.tables import Model

_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "num_predict")
# These label or store a request; they change neither what the model reads nor how it samples.
_HARMLESS = {"user", "metadata", "store", "safety_identifier", "prompt_cache_key", "keep_alive"}


class Wanted(Struct, frozen=True):
    model: Model
    request: Request

    @property
    def is_plain_dialogue(self) -> bool:
        """Whether a fresh agent would come to hold it by being sent one text after another."""
        messages = self.request.messages
        turns = messages[1:] if messages[0].role == "system" else messages
        return (
            len(turns) % 2 == 1
            and not self.request.tools
            and all(each.text and each == Message(each.role, each.text) for each in messages)
            and all(each.role == ("user", "assistant")[i % 2] for i, each in enumerate(turns))
        )


class Seen(Struct, frozen=True):
    protocol: ProtocolName
    path: str
    settings: dict[str, Any]


def parameters(model: Model) -> dict[str, Any]:
    temperature = {} if model.temperature is None else {"temperature": model.temperature}
    return {model.output_limit_field: model.max_output_tokens, **temperature, **model.extra}


def check(url: str, content: bytes, wanted: Wanted) -> Seen:
    protocol, path = _check_endpoint(url, wanted.model.base_url)
    if wanted.model.api and protocol != wanted.model.api:
        raise ClientRefused(f'it calls {path}, and the plan has api = "{wanted.model.api}"')
    api = APIS[protocol]
    planned = wanted.request
    try:
        sent = api.read_request(canonical.parse(content.decode()))
        has_same_tools = api.carried_tools(sent) == api.carried_tools(planned)
    except MISSHAPEN:
        raise ClientRefused("it sends something other than plain text messages") from None
    settings = {k: v for k, v in sent.settings.items() if v is not None and v != []}
    if settings.pop("stream", False):
        raise ClientRefused("it streams, which loses the provider's usage. Turn streaming off")
    if not has_same_tools:
        raise ClientRefused(
            "it does not send the logged tool definitions unchanged. Use a client for an "
            "OpenAI-compatible endpoint, which Ollama has under /v1, or for Anthropic"
            if planned.tools
            else "it offers the model tools. Remove them"
        )
    ours, theirs = (list(map(api.carried_message, each.messages)) for each in (planned, sent))
    if ours != theirs:
        raise ClientRefused("it changes the prompt. Remove name prefixes and other prompt edits")
    _check_schema(api, sent.response_format, planned.response_format)
    return Seen(protocol, path, _check_settings({"model": sent.model} | settings, wanted))


@lru_cache(maxsize=32)
def _check_endpoint(url: str, base_url: str) -> tuple[ProtocolName, str]:
    sent, planned = urlsplit(url), urlsplit(base_url)
    origins = [
        (each.scheme, each.hostname, each.port or {"http": 80}.get(each.scheme, 443))
        for each in (sent, planned)
    ]
    protocol = next((name for name, api in APIS.items() if sent.path.endswith(api.path)), None)
    root = APIS[protocol or "openai"].root(planned.path.rstrip("/"))
    if origins[0] != origins[1] or not sent.path.startswith(root + "/"):
        scheme, host, port = origins[0]
        raise ClientRefused(
            f"it calls {scheme}://{host}:{port}{sent.path}, and the plan's base_url is {base_url}"
        )
    if protocol is None:
        raise ClientRefused(f"{sent.path} is not the OpenAI, Anthropic or Ollama chat API")
    return protocol, sent.path


def _check_schema(api: Api, sent: Body | None, wanted: Body | None) -> None:
    if api.carried_format(sent) != api.carried_format(wanted):
        raise ClientRefused(
            "it cannot send this `constrained_output`. Change that setting, or turn it off"
            if wanted
            else "it sets a response format. Remove it, or set `constrained_output` in study.toml"
        )


def _check_settings(body: dict[str, Any], wanted: Wanted) -> dict[str, Any]:
    """Returns the settings that are safe to record. An unknown one is named, never quoted."""
    model = wanted.model
    limit = next((name for name in _OUTPUT_LIMITS if name in body), model.output_limit_field)
    planned = {"model": model.name, "temperature": model.temperature, **model.extra}
    planned[limit] = model.max_output_tokens
    # Anthropic has no way to ask for parallel calls, which are its default.
    planned |= {k: v for k, v in wanted.request.settings.items() if k in body or v is not True}
    for name, default in (("n", 1), ("num_ctx", model.context_tokens)):
        if name in body and name not in planned:
            planned[name] = default
    for name, value in planned.items():
        if body.get(name) != (None if value == [] else value):
            raise ClientRefused(
                f"it sends {name} = {_show(body.get(name))}, and the plan has {_show(value)}. "
                + (
                    "The framework's client drops that field. Remove it from [model.extra], or use "
                    "an OpenAI-compatible client with AutoGen 0.7.5 or CAMEL 0.2.90 or later"
                    if name in model.extra and name not in body
                    else "Make the client and study.toml agree"
                )
            )
    if unknown := sorted(body.keys() - planned.keys() - _HARMLESS):
        raise ClientRefused(
            f"it sends {', '.join(unknown)}, which the plan does not have. Remove that from the "
            "client, or add it under [model.extra]"
        )
    return {name: body[name] for name in planned if name in body}


def _show(value: Any) -> str:
    return "none" if value is None else canonical.clip(canonical.dumps(value), 80)
