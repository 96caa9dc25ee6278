"""A model client that applies a policy to what it sends. Agents' contexts keep the originals."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, Self

from autogen_core import Component, ComponentModel
from autogen_core.models import (
    ChatCompletionClient,
    CreateResult,
    LLMMessage,
    ModelInfo,
    RequestUsage,
    SystemMessage,
)
from pydantic import BaseModel

from urusilla_autogen.messages import read_messages, write_messages
from urusilla_autogen.recorder import agent_name
from urusilla_core import InputError
from urusilla_core.chat import Request
from urusilla_core.chat.wire import others
from urusilla_core.runtime import hook
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.rollout import AppliedPolicy, scope, within

_Call = tuple[Sequence[LLMMessage], dict[str, Any]]  # the messages, and the keyword arguments
_Stream = AsyncGenerator[str | CreateResult, None]


def with_policy(
    client: ChatCompletionClient, policy: Policy, *, share: float = 1
) -> "PolicyClient":
    """A client that applies `policy` to every request, of any agent or selector that shares it.

    With a `share` below 1, only that share of conversations get it.
    """
    if not isinstance(client, ChatCompletionClient):
        raise InputError(
            f"with_policy takes an AutoGen model client, and was given a {type(client).__name__}."
        )
    return PolicyClient(client, policy, share)


class PolicyClientConfig(BaseModel):
    client: ComponentModel
    policy: dict[str, Any]
    share: float = 1


class PolicyClient(ChatCompletionClient, Component[PolicyClientConfig]):
    """What `with_policy` returns."""

    component_type = "model"
    component_config_schema = PolicyClientConfig
    component_provider_override = "urusilla_autogen.PolicyClient"

    def __init__(self, client: ChatCompletionClient, policy: Policy, share: float = 1) -> None:
        self._wrapped = client
        self._applied = AppliedPolicy(policy, share)

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        with hook.applying(self._applied):
            messages, options = self._to_send(messages, options)
            return await self._wrapped.create(messages, **options)

    def create_stream(self, messages: Sequence[LLMMessage], **options: Any) -> _Stream:
        with hook.applying(self._applied):
            messages, options = self._to_send(messages, options)
            stream = self._wrapped.create_stream(messages, **options)
            return self._read(stream, scope.get().rewrites)

    async def _read(self, stream: _Stream, rewrites: object) -> _Stream:
        """A stream is sent and recorded while it is read, perhaps after other calls were made."""
        async with aclosing(stream):
            while True:
                # Not across a yield, where the app's own code runs.
                with hook.applying(self._applied), within(rewrites=rewrites):
                    piece = await anext(stream, None)
                if piece is None:
                    return
                yield piece

    def _to_send(self, messages: Sequence[LLMMessage], options: dict[str, Any]) -> _Call:
        """Rewrites the call here only if the hook will not."""
        client = self._wrapped
        while isinstance(client, PolicyClient):
            client = client._wrapped
        # A client may join system messages, of which `system` replaces only the first.
        has_two = len(messages) > 1 and isinstance(messages[1], SystemMessage)
        is_too_late = has_two and any(each.system for each in self._applied.policy.settings.each())
        if hook.can_rewrite(client) and not is_too_late:
            return messages, options

        def read() -> Request:
            schemas = (getattr(tool, "schema", tool) for tool in options.get("tools", ()))
            choice = options.get("tool_choice")
            return Request(
                read_messages(messages),
                tuple({"type": "function", "function": dict(schema)} for schema in schemas),
                {"function": {"name": name}} if (name := getattr(choice, "name", None)) else choice,
            )

        def write(request: Request, sent: Request) -> _Call:
            changed = dict(options)
            if sent.tools != request.tools:
                changed["tools"] = [tool["function"] for tool in sent.tools]
            if request.tools and not sent.tools:
                changed.pop("tool_choice", None)
                # OpenAI refuses this setting in a request without tools.
                extra = options.get("extra_create_args", {})
                changed["extra_create_args"] = others(extra, ("parallel_tool_calls",))
            return write_messages(messages, request.messages, sent.messages), changed

        return self._applied.to_send((messages, options), read, write, agent_name())

    async def close(self) -> None:
        await self._wrapped.close()

    def actual_usage(self) -> RequestUsage:
        return self._wrapped.actual_usage()

    def total_usage(self) -> RequestUsage:
        return self._wrapped.total_usage()

    def count_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self._wrapped.count_tokens(messages, **options)

    def remaining_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self._wrapped.remaining_tokens(messages, **options)

    @property
    def capabilities(self) -> Any:
        return self._wrapped.capabilities

    @property
    def model_info(self) -> ModelInfo:
        return self._wrapped.model_info

    def _to_config(self) -> PolicyClientConfig:
        policy = self._applied.policy.settings.as_data()
        return PolicyClientConfig(
            client=self._wrapped.dump_component(), policy=policy, share=self._applied.share
        )

    @classmethod
    def _from_config(cls, config: PolicyClientConfig) -> Self:
        return cls(
            ChatCompletionClient.load_component(config.client),
            Policy(**config.policy),
            config.share,
        )
