"""Holds the request that is about to leave against the plan."""

from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from urusilla_core import canonical
from urusilla_core.errors import ClientRefused
from urusilla_core.protocols import APIS
from urusilla_core.protocols.base import Api, Body, ProtocolName
from urusilla_core.settings.tables import Model

_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "num_predict")
# These label or store a request; they change neither what the model reads nor how it samples.
_HARMLESS = {"user", "metadata", "store", "safety_identifier", "prompt_cache_key", "keep_alive"}


class Wanted(Struct, frozen=True):
    model: Model
    messages: list[Body]
    response_format: dict[str, Any] | None


class Seen(Struct, frozen=True):
    protocol: ProtocolName
    path: str
    settings: dict[str, Any]


def parameters(model: Model) -> dict[str, Any]:
    temperature = {} if model.temperature is None else {"temperature": model.temperature}
    return {model.output_limit_field: model.max_output_tokens, **temperature, **model.extra}


def check(url: str, content: bytes, wanted: Wanted) -> Seen:
    api, path = _check_endpoint(url, wanted.model.base_url)
    try:
        body = api.fields(canonical.parse(content.decode()))
        body = {key: value for key, value in body.items() if value is not None and value != []}
        messages = api.pop_messages(body)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ClientRefused("it sends something other than plain text messages") from None
    if body.pop("stream", False):
        raise ClientRefused("it streams, which loses the provider's usage. Turn streaming off")
    if body.keys() & {"tools", "functions"}:
        raise ClientRefused("it offers the model tools. Remove them")
    if list(map(api.comparable, messages)) != list(map(api.comparable, wanted.messages)):
        raise ClientRefused("it changes the prompt. Remove name prefixes and other prompt edits")
    _check_schema(body, api, wanted.response_format)
    return Seen(api.name, path, _check_settings(body, wanted.model))


def _check_endpoint(url: str, base_url: str) -> tuple[Api, str]:
    sent, planned = urlsplit(url), urlsplit(base_url)
    origins = [
        (each.scheme, each.hostname, each.port or {"http": 80}.get(each.scheme, 443))
        for each in (sent, planned)
    ]
    api = next((each for each in APIS.values() if sent.path.endswith(each.path)), None)
    root = api.root(planned.path.rstrip("/")) if api else planned.path.rstrip("/")
    if origins[0] != origins[1] or not sent.path.startswith(root + "/"):
        scheme, host, port = origins[0]
        raise ClientRefused(
            f"it calls {scheme}://{host}:{port}{sent.path}, and the plan's base_url is {base_url}"
        )
    if api is None:
        raise ClientRefused(f"{sent.path} is not the OpenAI, Anthropic or Ollama chat API")
    return api, sent.path


def _check_schema(body: Body, api: Api, wanted: Body | None) -> None:
    spelled = wanted and api.response_format(wanted)
    if api.pop_response_format(body) != spelled or bool(wanted) != bool(spelled):
        raise ClientRefused(
            "it cannot send this `constrained_output`. Change that setting, or turn it off"
            if wanted
            else "it sets a response format. Remove it, or set `constrained_output` in study.toml"
        )


def _check_settings(body: dict[str, Any], model: Model) -> dict[str, Any]:
    """Returns the settings that are safe to record. An unknown one is named, never quoted."""
    limit = next((name for name in _OUTPUT_LIMITS if name in body), model.output_limit_field)
    planned = {"model": model.name, "temperature": model.temperature, **model.extra}
    planned[limit] = model.max_output_tokens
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
