"""A model context that rewrites payloads on their way to the model."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from autogen_core import Component, ComponentModel
from autogen_core.model_context import ChatCompletionContext, UnboundedChatCompletionContext
from autogen_core.models import LLMMessage
from pydantic import BaseModel

from urusilla_autogen.messages import read_messages, write_messages
from urusilla_core.chat import Request
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.rollout import AppliedPolicy


class FormatContextConfig(BaseModel):
    format: str
    drop: list[str] = []
    teaching: str | None = None
    context: ComponentModel | None = None


class FormatContext(ChatCompletionContext, Component[FormatContextConfig]):
    """Sends JSON and Python data in `format`. The messages stay in `context`, unchanged."""

    component_config_schema = FormatContextConfig
    component_provider_override = "urusilla_autogen.FormatContext"

    def __init__(
        self,
        format: str,
        context: ChatCompletionContext | None = None,
        *,
        drop: Sequence[str] = (),
        teaching: str | None = None,
    ) -> None:
        super().__init__()
        self._applied = AppliedPolicy(Policy(format=format, drop=drop, teaching=teaching))
        self._config = FormatContextConfig(format=format, drop=list(drop), teaching=teaching)
        self._context = UnboundedChatCompletionContext() if context is None else context

    async def get_messages(self) -> list[LLMMessage]:
        messages = await self._context.get_messages()
        return self._applied.to_send(
            messages,
            lambda: Request(read_messages(messages)),
            lambda read, sent: write_messages(messages, read.messages, sent.messages),
        )

    async def add_message(self, message: LLMMessage) -> None:
        await self._context.add_message(message)

    async def clear(self) -> None:
        await self._context.clear()

    async def save_state(self) -> Mapping[str, Any]:
        return await self._context.save_state()

    async def load_state(self, state: Mapping[str, Any]) -> None:
        await self._context.load_state(state)

    def _to_config(self) -> FormatContextConfig:
        return self._config.model_copy(update={"context": self._context.dump_component()})

    @classmethod
    def _from_config(cls, config: FormatContextConfig) -> Self:
        context = ChatCompletionContext.load_component(config.context) if config.context else None
        return cls(config.format, context, drop=config.drop, teaching=config.teaching)
