"""Operators' own clients, as each framework's users would build them."""

INFO = {
    "vision": False,
    "function_calling": True,
    "json_output": True,
    "structured_output": True,
    "family": "unknown",
}
KEY = "operator-key-1234"


def build(adapter, kind, origin, model="scripted", **changes):
    settings = {
        k: v for k, v in ({"temperature": 0, "max_tokens": 200} | changes).items() if v is not None
    }
    return {"autogen": _autogen, "camel": _camel}[adapter](kind, origin, model, settings)


def _autogen(kind, origin, model, settings):
    from autogen_ext.models import anthropic, ollama, openai

    common = {"model": model, "model_info": INFO}
    if kind == "ollama":
        settings["num_predict"] = settings.pop("max_tokens")
        return ollama.OllamaChatCompletionClient(host=origin, options=settings, **common)
    common |= settings | {"api_key": KEY}
    if kind == "anthropic":
        return anthropic.AnthropicChatCompletionClient(base_url=origin, **common)
    if kind == "azure":
        return openai.AzureOpenAIChatCompletionClient(
            azure_endpoint=origin, azure_deployment="mine", api_version="2024-10-21", **common
        )
    return openai.OpenAIChatCompletionClient(base_url=f"{origin}/v1", **common)


def _camel(kind, origin, model, settings):
    from camel.models import ModelFactory

    extra = {"api_version": "2024-10-21"} if kind == "azure" else {}
    return ModelFactory.create(
        model_platform=kind,
        model_type=model,
        url=origin if kind in ("azure", "anthropic") else f"{origin}/v1",
        api_key=KEY,
        model_config_dict=settings,
        **extra,
    )


def is_closed(client):
    sdk = getattr(client, "_async_client", None) or client._client
    return sdk._client.is_closed
