"""A stream of structured output sends its request when it is entered, after `run` has returned."""

from typing import Any

from openai.lib.streaming.chat import AsyncChatCompletionStreamManager, ChatCompletionStreamManager

from urusilla_core.runtime.rollout import Rewrites, one_call


def sent_under(rewrites: Rewrites, result: Any) -> Any:
    """`result`, such that a recording will still know what its request was before the policy."""
    if isinstance(result, ChatCompletionStreamManager):
        return _Manager(result, rewrites)
    if isinstance(result, AsyncChatCompletionStreamManager):
        return _AsyncManager(result, rewrites)
    return result


class _Manager(ChatCompletionStreamManager[Any]):
    def __init__(self, manager: Any, rewrites: Rewrites) -> None:
        self._manager, self._rewrites = manager, rewrites

    def __enter__(self) -> Any:
        with one_call(self._rewrites):
            return self._manager.__enter__()

    def __exit__(self, *trouble: object) -> None:
        self._manager.__exit__(*trouble)


class _AsyncManager(AsyncChatCompletionStreamManager[Any]):
    def __init__(self, manager: Any, rewrites: Rewrites) -> None:
        self._manager, self._rewrites = manager, rewrites

    async def __aenter__(self) -> Any:
        with one_call(self._rewrites):
            return await self._manager.__aenter__()

    async def __aexit__(self, *trouble: object) -> None:
        await self._manager.__aexit__(*trouble)
