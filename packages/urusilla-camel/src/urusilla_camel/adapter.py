"""ChatAgent behind the core's adapter protocol."""

import copy
import sys
from collections.abc import Sequence
from typing import Any

import openai

from urusilla_camel.framework import (
    AnthropicModel,
    BaseMessage,
    BaseModelBackend,
    BaseTokenCounter,
    ChatAgent,
    OpenAIBackendRole,
    OpenAICompatibleModel,
)
from urusilla_core import ClientRefused
from urusilla_core.adapters import ClientSettings, Request, write_request


class CamelAdapter:
    distributions = ("urusilla-camel", "camel-ai", "openai")

    def build_client(self, settings: ClientSettings) -> BaseModelBackend:
        if settings.api == "anthropic":
            known = ("max_tokens", "temperature")  # the core adds the others
            return AnthropicModel(
                settings.model,
                {name: value for name, value in settings.parameters.items() if name in known},
                api_key=settings.api_key,
                url=settings.base_url.rstrip("/").removesuffix("/v1"),
                max_retries=0,
            )
        sdk = openai.AsyncOpenAI(
            base_url=settings.base_url,
            api_key=settings.api_key,
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(verify=settings.verify),
        )
        return OpenAICompatibleModel(
            settings.model,
            model_config_dict={"extra_body": settings.parameters},
            api_key=settings.api_key,
            url=settings.base_url,
            client=sdk,  # never called: it only spares CAMEL building a blocking client too
            async_client=sdk,
        )

    def connect(self, client: Any) -> "_Connection":
        if not (isinstance(client, BaseModelBackend) and hasattr(client, "_async_client")):
            raise ClientRefused(
                f"a {type(client).__name__} is not a CAMEL model backend with an async client. "
                "Return one model from ModelFactory.create, with no cache or manager around it"
            )
        if client.model_config_dict.get("stream"):
            raise ClientRefused("it streams, which garbles usage and text. Turn streaming off")
        return _Connection(client)

    async def close(self, client: Any) -> None:
        # CAMEL's models have no close() of their own.
        for model in getattr(client, "models", [client]):
            await model._async_client.close()
            if model._client is not model._async_client:
                model._client.close()


class _NoCounter(BaseTokenCounter):
    """CAMEL counts only to trim history, and its counters download files or call the provider."""

    def count_tokens_from_messages(self, messages: list[Any]) -> int:
        return 0

    def encode(self, text: str) -> list[int]:
        return list(text.encode())

    def decode(self, token_ids: list[int]) -> str:
        return bytes(token_ids).decode()


class _Connection:
    def __init__(self, model: Any) -> None:
        self.sdk = model._async_client
        self._model = model
        model._token_counter = _NoCounter()
        model._extract_thinking_from_response = False  # it would edit our prompts too

    def open_agent(
        self,
        system: str,
        history: Sequence[tuple[str, str]],
        response_format: dict[str, Any] | None,
    ) -> "_Agent":
        model = (
            self._sending({"response_format": response_format}) if response_format else self._model
        )
        agent = _fresh_agent(system, model)
        for role, text in history:
            make = (
                BaseMessage.make_user_message
                if role == "user"
                else BaseMessage.make_assistant_message
            )
            agent.update_memory(make(role, text), OpenAIBackendRole(role))
        return _Agent(agent)

    async def send_request(self, request: Request) -> None:
        # An agent's step must end in a user's message, and a logged call need not.
        body = write_request(request)
        # The core writes Anthropic's own shape.
        is_openai = isinstance(self.sdk, openai.AsyncOpenAI)
        view = self._sending(body) if is_openai else copy.copy(self._model)
        view.preprocess_messages = lambda _: copy.deepcopy(body["messages"])
        await _fresh_agent("", view).astep("Go on.")

    def _sending(self, fields: dict[str, Any]) -> Any:
        """A view of the model that sends these fields as they are, since agents share the model.

        Given under their own names, CAMEL would take a schema for a Pydantic class, and edit tools.
        """
        view, settings = copy.copy(self._model), self._model.model_config_dict
        if type(self._model).__name__ == "GeminiModel":  # it nests `extra_body` a level deeper
            prepare = view._prepare_request_config
            view._prepare_request_config = lambda tools=None: _with_extra(prepare(tools), fields)
            return view
        view.model_config_dict = _with_extra(settings, fields)
        return view


def _with_extra(settings: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    return settings | {"extra_body": (settings.get("extra_body") or {}) | fields}


def _fresh_agent(system: str, model: Any) -> Any:
    agent = ChatAgent(
        system or None,
        model,
        summarize_threshold=None,  # a summary is a second, uncounted call
        token_limit=sys.maxsize,
        max_iteration=1,
        retry_attempts=1,
        step_timeout=None,
    )
    # To learn this CAMEL reads the source of every stack frame, at a third of a call's cost.
    vars(agent)["_is_called_from_registered_toolkit"] = lambda: False
    return agent


class _Agent:
    def __init__(self, agent: Any) -> None:
        self._agent = agent

    async def send(self, text: str) -> str | None:
        replies = (await self._agent.astep(text)).msgs
        # With several choices or a reasoning field, the history is not just this text.
        plain = len(replies) == 1 and not getattr(replies[0], "reasoning_content", None)
        return replies[0].content if plain else None
