"""AssistantAgent behind the core's adapter protocol."""

from collections.abc import Sequence
from typing import Any

import openai
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import TextMessage
from autogen_core import CancellationToken
from autogen_core.model_context import UnboundedChatCompletionContext
from autogen_core.models import (
    AssistantMessage,
    ChatCompletionClient,
    LLMMessage,
    ModelFamily,
    ModelInfo,
    UserMessage,
)
from autogen_ext.models.openai import OpenAIChatCompletionClient

from urusilla_autogen.messages import as_autogen_message
from urusilla_core import ClientRefused
from urusilla_core.adapters import ClientSettings, Request, write_request

_KNOWN_FIELDS = ("temperature", "max_tokens", "max_completion_tokens")
_PLAIN_MODEL = ModelInfo(
    vision=False,
    function_calling=False,
    json_output=True,
    structured_output=True,
    family=ModelFamily.UNKNOWN,
    multiple_system_messages=True,
)


class AutoGenAdapter:
    distributions = ("urusilla-autogen", "autogen-agentchat", "autogen-ext", "openai")

    def build_client(self, settings: ClientSettings) -> ChatCompletionClient:
        if settings.api == "anthropic":
            return _anthropic_client(settings)
        configuration: dict[str, Any] = {
            "model": settings.model,
            "base_url": settings.base_url,
            "api_key": settings.api_key,
            "model_info": _PLAIN_MODEL,
            "max_retries": 0,
            "http_client": openai.DefaultAsyncHttpxClient(verify=settings.verify),
            # AutoGen drops request fields that it does not know; from 0.7.5 this goes on whole.
            "extra_body": settings.parameters,
            **{name: value for name, value in settings.parameters.items() if name in _KNOWN_FIELDS},
        }
        return OpenAIChatCompletionClient(**configuration)

    def connect(self, client: Any) -> "_Connection":
        if not isinstance(client, ChatCompletionClient):
            raise ClientRefused(f"a {type(client).__name__} is not an AutoGen ChatCompletionClient")
        if not (hasattr(client, "_client") and hasattr(client, "_create_args")):
            raise ClientRefused(
                f"{type(client).__name__} is a cache or another wrapper, whose usage may not be "
                "the provider's. Return the OpenAI, Azure OpenAI, Anthropic or Ollama client itself"
            )
        return _Connection(client)

    async def close(self, client: Any) -> None:
        await client.close()
        if hasattr(client, "_client"):  # the Ollama client's own close() does nothing
            await client._client._client.aclose()


def _anthropic_client(settings: ClientSettings) -> ChatCompletionClient:
    from autogen_ext.models.anthropic import AnthropicChatCompletionClient

    return AnthropicChatCompletionClient(
        model=settings.model,
        base_url=settings.base_url.rstrip("/").removesuffix("/v1"),
        api_key=settings.api_key,
        model_info=_PLAIN_MODEL,
        max_retries=0,
        **{name: value for name, value in settings.parameters.items() if name in _KNOWN_FIELDS},
    )


class _Connection:
    def __init__(self, client: Any) -> None:
        self.sdk = client._client
        self._client = client
        self._sdk_name = type(self.sdk).__module__.partition(".")[0]
        client._include_name_in_message = False
        client._resolved_model = None  # the report flags a changed model; AutoGen would only warn
        if self._sdk_name == "anthropic":
            import anthropic

            # Left out, AutoGen would send a temperature of its own.
            client._create_args.setdefault("temperature", anthropic.NOT_GIVEN)

    def open_agent(
        self,
        system: str,
        history: Sequence[tuple[str, str]],
        response_format: dict[str, Any] | None,
    ) -> "_Agent":
        earlier: list[LLMMessage] = [
            (UserMessage if role == "user" else AssistantMessage)(content=text, source=role)
            for role, text in history
        ]
        return _Agent(
            AssistantAgent(
                "assistant",
                self._view(response_format) if response_format else self._client,
                system_message=system or None,
                model_context=UnboundedChatCompletionContext(earlier),
            )
        )

    async def send_request(self, request: Request) -> None:
        client = self._view(request.response_format)
        client._include_name_in_message = any(message.name for message in request.messages)
        if self._sdk_name == "openai":
            # AutoGen has no place for some of what a log holds, and a workbench edits the schemas.
            extra_body = (client._create_args.get("extra_body") or {}) | write_request(request)
            client._create_args = client._create_args | {"extra_body": extra_body}
        context = UnboundedChatCompletionContext(
            [as_autogen_message(each) for each in request.messages]
        )
        agent = AssistantAgent("assistant", client, system_message=None, model_context=context)
        await agent.on_messages([], CancellationToken())

    def _view(self, response_format: dict[str, Any] | None) -> Any:
        """A view of the client for one agent's own settings, since agents share the client."""
        # copy.copy() would go through __getstate__, and build a second HTTP client.
        view = object.__new__(type(self._client))
        view.__dict__.update(self._client.__dict__)
        if response_format is None:
            return view
        view._create_args = self._client._create_args | (
            {"format": response_format["json_schema"]["schema"]}
            if self._sdk_name == "ollama"
            else {"response_format": response_format}
        )
        return view


class _Agent:
    def __init__(self, agent: AssistantAgent) -> None:
        self._agent = agent

    async def send(self, text: str) -> str | None:
        message = TextMessage(content=text, source="user")
        response = await self._agent.on_messages([message], CancellationToken())
        reply = response.chat_message
        # A reasoning field would be resent with the history, so such an agent is not reused.
        thought = bool(response.inner_messages)
        return reply.content if isinstance(reply, TextMessage) and not thought else None
