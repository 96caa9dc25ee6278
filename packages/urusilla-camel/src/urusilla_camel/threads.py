"""With a `step_timeout`, which is its default, a ChatAgent runs each step in a new thread."""

from typing import Any

from urusilla_camel.framework import ChatAgent
from urusilla_core.runtime import rollout


class _InCallersConversation:
    """A method that is looked up in one thread and called in another."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        bound, conversation = self._method.__get__(agent, owner), rollout.current.get()
        if conversation is None:
            return bound

        def carried(*arguments: Any, **options: Any) -> Any:
            with rollout.inside(conversation):
                return bound(*arguments, **options)

        return carried


def carry_conversations() -> None:
    """It stays for good, and changes nothing outside a conversation."""
    step = vars(ChatAgent).get("_step_impl")
    if step and not isinstance(step, _InCallersConversation):
        ChatAgent._step_impl = _InCallersConversation(step)  # type: ignore[assignment,method-assign]
