"""Between AutoGen's messages and the core's, for a policy that changes only their texts."""

from collections.abc import Iterator, Sequence

from autogen_core.models import (
    AssistantMessage,
    FunctionExecutionResultMessage,
    LLMMessage,
    SystemMessage,
    UserMessage,
)

from urusilla_core.chat import Body, Message, ToolCall

_ROLES = {SystemMessage: "system", UserMessage: "user", AssistantMessage: "assistant"}


def read_messages(messages: Sequence[LLMMessage]) -> tuple[Message, ...]:
    return tuple(each for message in messages for each in _read(message))


def _read(message: LLMMessage) -> list[Message]:
    if isinstance(message, FunctionExecutionResultMessage):
        return [
            Message("tool", each.content, tool_call_id=each.call_id) for each in message.content
        ]
    if isinstance(message.content, str):
        role = next(name for kind, name in _ROLES.items() if isinstance(message, kind))
        return [Message(role, message.content)]
    if isinstance(message, AssistantMessage):
        calls = tuple(ToolCall(each.id, each.name, each.arguments) for each in message.content)
        return [Message("assistant", message.thought, tool_calls=calls)]
    parts: list[Body] = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
        for part in message.content
    ]
    return [Message("user", parts)]


def with_texts(messages: Sequence[LLMMessage], rewritten: Sequence[Message]) -> list[LLMMessage]:
    """Copies of `messages` that say what `rewritten` does."""
    texts = iter(rewritten)
    return [_with_text(message, texts) for message in messages]


def _with_text(message: LLMMessage, rewritten: Iterator[Message]) -> LLMMessage:
    content: object
    if isinstance(message, FunctionExecutionResultMessage):
        content = [e.model_copy(update={"content": next(rewritten).text}) for e in message.content]
    elif isinstance(new := next(rewritten).content, list) and isinstance(message, UserMessage):
        content = [part.get("text", old) for part, old in zip(new, message.content, strict=True)]
    else:
        content = new if isinstance(message.content, str) else message.content
    return message.model_copy(update={"content": content})
